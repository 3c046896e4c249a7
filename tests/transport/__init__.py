"""Tests of `peerbus.transport`."""
