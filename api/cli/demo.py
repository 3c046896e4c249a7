"""`peerbus demo`."""

from argparse import Namespace

from peerbus import demo


def run_demo(args: Namespace) -> int:
    """It needs no config and no model, and leaves your own home alone."""
    return demo.main()
