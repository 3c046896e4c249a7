"""The bus: one file per actor, over the rules in `domain` and the SQL in `store`."""
