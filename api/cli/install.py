"""`peerbus install` and `uninstall`. Each client's wiring is in its adapter."""

from __future__ import annotations

import importlib
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Protocol, cast

from peerbus.cli import options
from peerbus.cli.finding import Finding

CLIENTS = {
    "claude": "peerbus.agents.coding.claude",
    "codex": "peerbus.agents.coding.codex",
    "dsh": "peerbus.agents.dsh.installer",
}


class Wiring(Protocol):
    """What a module of `CLIENTS` provides. Both commands can be repeated, and return an exit code."""

    def arguments(self, parser: ArgumentParser, *, installing: bool) -> None: ...

    def install(self, args: Namespace) -> int: ...

    def uninstall(self, args: Namespace) -> int: ...

    def findings(self, home: str) -> Iterable[Finding]:
        """For `doctor`: nothing if the client is not wired up."""


def _wiring(client: str) -> Wiring:
    return cast("Wiring", importlib.import_module(CLIENTS[client]))


def _arguments(parser: ArgumentParser, *, installing: bool) -> None:
    clients = parser.add_subparsers(dest="client", metavar="CLIENT", required=True, help=", ".join(CLIENTS))
    for client in CLIENTS:
        own = clients.add_parser(client, allow_abbrev=False)
        _wiring(client).arguments(own, installing=installing)
        options.add_common(own, reports=True, nested=True)


def install_arguments(parser: ArgumentParser) -> None:
    _arguments(parser, installing=True)


def uninstall_arguments(parser: ArgumentParser) -> None:
    _arguments(parser, installing=False)


def run_install(args: Namespace) -> int:
    """Changes only what peerbus needs in the client's settings, and can be repeated.
    `peerbus install CLIENT --help` has that client's options.
    """
    return _wiring(args.client).install(args)


def run_uninstall(args: Namespace) -> int:
    """Takes out what `install` put in. The bus's mail and grants stay."""
    return _wiring(args.client).uninstall(args)


def findings(client: str, home: str) -> Iterable[Finding]:
    return _wiring(client).findings(home)
