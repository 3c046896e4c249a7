"""Tests against real agent clients and a scripted model. Run them with ``python -m tests.clients``."""
