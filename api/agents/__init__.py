"""Adapters that put other programs' agents on the bus."""
