"""The wiring of a coding client."""

from argparse import ArgumentParser
from collections.abc import Iterator

from peerbus.cli.finding import Finding


def arguments(parser: ArgumentParser, *, installing: bool) -> None:
    pass


def findings(home: str) -> Iterator[Finding]:
    yield from ()
