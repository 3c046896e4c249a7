"""The bus: one file for each actor, over the rules in `domain` and the SQL in `store`."""
