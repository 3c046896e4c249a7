"""`peerbus demo`."""

from argparse import Namespace

from peerbus.demo import main


def run_demo(args: Namespace) -> int:
    """It needs no config and no model, and leaves your own home alone."""
    return main()
