"""`peerbus mcp`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import trio

from peerbus.cli import options, output, shell
from peerbus.mcp.mailbox import Mailbox


def mcp_arguments(parser: ArgumentParser) -> None:
    help = "act as this session, a new mailbox if there is none (default: one for this client and repository)"
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--as", dest="name", metavar="NAME", type=options.filled, help=help)
    who.add_argument("--client", choices=["claude", "codex"], help="act as this client's sessions; `install` sets it")


def run_mcp(args: Namespace) -> int:
    """Give this command to any MCP client. There is no daemon to start. The session is live while the
    client runs, and keeps its mail when it does not. Waits return within 50 seconds.
    For Claude Code and Codex use `peerbus install`, which also lets mail wake them.
    """
    try:
        from peerbus.agents.coding.dialects import KEEPERS
        from peerbus.mcp import server
    except ImportError as error:
        output.note(f"peerbus mcp needs the MCP SDK ({error}); in the clone, run: pip install '.[mcp]'")
        return output.REFUSED
    callers = KEEPERS[args.client](args.home) if args.client else Mailbox(args.home, args.name, shell.named_sessions())
    stopped_by = trio.run(server.serve, callers)
    return output.DONE if stopped_by is None else output.die_of(stopped_by)
