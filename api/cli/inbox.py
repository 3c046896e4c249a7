"""`peerbus wait` and `reply`. They are timed from the start of the process, so imports here stay light."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from peerbus.actors.domain import ages
from peerbus.cli import acting, options, output, relay, shell
from peerbus.cli.output import Fields

if TYPE_CHECKING:
    from peerbus.host import Host


class _Unprinted(Exception):
    """A message did not get out whole."""


def wait_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sender", "--from", metavar="ID", type=options.filled, help="only a message from this session"
    )
    parser.add_argument("--ask-id", metavar="ID", type=options.filled, help="only the answer to this question of yours")
    options.add_timeout(parser)
    options.add_identity(parser)


def run_wait(args: Namespace) -> int:
    """Takes the oldest message that matches. Only its text and data go to standard output; --json adds
    the sender, the kind and the ids. Exits with 3 if nothing came, and with 1 for a failed ask's outcome.
    A message that cannot be written out stays in the inbox, which also exits with 1.

      peerbus wait --as inbox --timeout 600
    """
    wanted = {"from": args.sender and acting.address(args, args.sender), "askId": args.ask_id}
    try:
        code = _take_through_host(args, wanted)
        return _wait_here(args, wanted) if code is None else code
    except _Unprinted:
        output.note("The message could not be written out, so it stays in the inbox.")
        return output.REFUSED


def _take_through_host(args: Namespace, wanted: Fields) -> int | None:
    """Print a message that is there already. None if there is no running host, or a message must be waited for."""
    try:
        taken = relay.open_through_any(args.home, acting.request(args, "take", **wanted))
    except relay.Unrelayed:
        return None
    with taken.connection:
        if not taken.result["received"]:
            return _print_wait(args, taken.result) if args.timeout == 0 else None
        try:
            code = _print_wait(args, taken.result)
        except _Unprinted:
            taken.settle(keep=False)  # so that it is back before the next command looks
            raise
        if taken.settle(keep=True):
            return code
    output.note("A host went away before it confirmed that the message was read, so it may still be in the inbox.")
    return output.REFUSED


def _wait_here(args: Namespace, wanted: Fields) -> int:
    import trio

    from peerbus import client_requests
    from peerbus.cli import local

    arguments = {**wanted, "timeoutMs": None if args.timeout is None else args.timeout * 1000}

    async def take(host: Host) -> int:
        session = await client_requests.identify(host._caller, acting.name(args), shell.named_sessions(args.home))
        async with client_requests.taking(session, arguments) as message:
            # In a thread, so that a signal ends the command even while the reader does not read.
            return await trio.to_thread.run_sync(_print_wait, args, message, abandon_on_cancel=True)

    return local.run(args.home, take, create=True)


def _print_wait(args: Namespace, message: Fields) -> int:
    if not message["received"]:
        output.data(message) if args.json else output.note("Nothing arrived in time.")
        return output.TIMED_OUT
    ago = ages.age(message["sentAt"] / 1000)
    about = f"{message['kind'].capitalize()} from {output.sender_of(message) or 'the application'}"
    about += f", sent {ago}" if ago else ""
    if not args.json and message["kind"] == "question":
        output.note(f"{about}; answer with {acting.next_command(args, 'reply TEXT --ask-id ' + message['askId'])}.")
    elif not args.json and (ago or sys.stdout.isatty()):
        output.note(f"{about}:")
    if not output.taken(args, message):
        raise _Unprinted
    return output.REFUSED if output.is_failure(message) else output.DONE


def reply_arguments(parser: ArgumentParser) -> None:
    options.add_text(parser, "the answer")
    parser.add_argument("--ask-id", metavar="ID", type=options.filled, help="which question, if you hold more than one")
    options.add_identity(parser)


def run_reply(args: Namespace) -> int:
    """A mailbox takes a question with `peerbus wait`. In an agent's shell, this answers the question
    that started the turn.
    """
    text, data = options.content(args)
    request = acting.request(args, "reply", text=text, data=data, askId=args.ask_id)
    try:
        result = relay.through_any(args.home, request)
    except relay.Unrelayed as failure:
        if failure.had_for:  # it has no key, and a second try could answer the next question
            output.note(
                "A host went away with the answer, and may have stored it. "
                "Repeat the command with --ask-id: a question keeps only its first answer."
            )
            return output.REFUSED
        result = acting.run_here(args, request)
    return output.report(args, result["data"], result["text"])
