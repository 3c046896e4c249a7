"""The same work through other tools. Only a worker imports these, so any of them may be absent."""
