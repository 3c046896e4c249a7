"""How an ACP agent's `peerbus mcp` learns which turn its calls belong to."""

NAME = "PEERBUS_TURN"  # its value is a turn's number, or:
RUNNING = "running"  # whichever turn the session is running; a pool runs several
