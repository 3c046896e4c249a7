"""`peerbus allow`, `revoke` and `grants`."""

from __future__ import annotations

import dataclasses
import os
from argparse import ArgumentParser, Namespace

from peerbus.actors.domain import checks
from peerbus.actors.domain.errors import shown
from peerbus.actors.domain.records import Grant
from peerbus.cli import local, options, output, tables


def allow_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s (SENDER TARGET | --workspace DIR) [--json] [--home DIR]"
    parser.add_argument(
        "sender", metavar="SENDER", nargs="?", help="the session that writes: its id, or the start of a random one"
    )
    parser.add_argument("target", metavar="TARGET", nargs="?", help="the session that is written to")
    help = "all root sessions in this folder, present and future, to each other"
    parser.add_argument("--workspace", metavar="DIR", type=options.filled, help=help)


revoke_arguments = allow_arguments


def _check_usage(args: Namespace) -> None:
    if [args.sender, args.target].count(None) != (2 if args.workspace else 0):
        args.parser.error("give either SENDER and TARGET, or --workspace DIR")
    if "*" in f"{args.sender}{args.target}":
        args.parser.error("a grant is between two sessions; a pattern with * is an [[allow]] rule in the config")


def run_allow(args: Namespace) -> int:
    """Nothing is allowed by default. A grant goes one way (answers always come back), is durable, and
    holds in every running host at once. For patterns such as worker-*, write a rule in the config.

      peerbus allow cli reviewer
      peerbus allow --workspace .
    """
    _check_usage(args)
    if args.workspace and not os.path.isdir(os.path.expanduser(args.workspace)):
        raise checks.invalid(f"there is no folder {shown(args.workspace)}")
    grant = local.run(
        args.home,
        lambda host: host.allow(args.sender, args.target, workspace=args.workspace),
        create=args.workspace is not None,
    )
    pair, folder = f"{grant.sender} may write to {grant.target}.", grant.workspace
    text = f"The sessions in {folder} may write to each other." if folder else pair
    return output.report(args, dataclasses.asdict(grant), text)


def run_revoke(args: Namespace) -> int:
    """It cannot subtract from the config's rules, and says so if one of them still allows the same."""
    _check_usage(args)
    revoked = local.run(args.home, lambda host: host.revoke(args.sender, args.target, workspace=args.workspace))
    text = "Revoked" if revoked.removed else "There was no such grant"
    data = {"removed": revoked.removed, "stillAllowed": revoked.still_allowed, "note": revoked.note}
    return output.report(args, data, f"{text}, but {revoked.note}." if revoked.note else f"{text}.")


def grants_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a session's id, or the start of a random one")


def run_grants(args: Namespace) -> int:
    """Shows grants, which `peerbus revoke` takes back, and the rules of the config and of the application."""
    grants = local.run(args.home, lambda host: host.grants(args.target))
    if args.json:
        output.data({"grants": [dataclasses.asdict(grant) for grant in grants]})
    elif grants:
        tables.show(tables.table(["SENDER", "TARGET", "SOURCE"], map(_cells, grants)))
    else:
        output.note(f"Nobody may write to {args.target}.")
    return output.DONE


def _cells(grant: Grant) -> list[str]:
    return [f"sessions in {grant.workspace}" if grant.workspace else grant.sender, grant.target, grant.source]
