"""What Unix sockets and named pipes have in common."""

# One read, and so one batch of frames: large enough to be cheap, small enough not to hog the loop.
READ_SIZE = 64 * 1024
# Seconds between tries while a listener's backlog is full, for which a socket offers nothing to wait on.
CONNECT_RETRY = 0.01
