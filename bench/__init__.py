"""The benchmark harness. Run it from a checkout with `python -m bench`."""
