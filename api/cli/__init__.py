"""The `peerbus` command."""
