"""DeepSeek Harness (DSH) on the bus: a plugin in DSH, and the Python host that it runs as its child."""
