"""Errors, records, settings and rules. Nothing here does I/O."""
