"""The SQLite store: the schema and every SQL statement."""
