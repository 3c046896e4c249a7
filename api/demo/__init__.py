"""`peerbus demo`: the real bus on built-in agents, in a throw-away home."""

from __future__ import annotations


def main() -> int:
    """Print the transcript. Returns 0 only if the bus did everything that it tells."""
    from peerbus.demo.run import run  # the second host imports this package too, and needs none of it

    return run()
