"""What peerbus is timed at."""
