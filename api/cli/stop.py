"""`peerbus stop`. It asks over the link and signals nothing, so no stale pid can hit a bystander."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace

from peerbus.cli import find_server, options, output, sandbox
from peerbus.supervision import locks, processes

_PATIENCE = 30.0  # seconds; closing takes twice close_timeout and 3 more at most, which is 13 by default


def stop_arguments(parser: ArgumentParser) -> None:
    help = f"how long to wait for it to go (default: {_PATIENCE:g})"
    parser.add_argument("--timeout", metavar="SECONDS", type=options.seconds, default=_PATIENCE, help=help)


def run_stop(args: Namespace) -> int:
    """Returns when the process has gone. Running turns get the config's close_timeout to end; any that
    is cut off runs again at the next start. It is no error if nothing was running.
    """
    deadline, lock = time.monotonic() + args.timeout, find_server.lock_path(args.home)
    asked = False
    pid = None  # stays None for a server in a pid namespace that cannot be seen from here
    # Asked again and again: one that was already making way for a restart has a successor to stop too.
    while (
        (answer := find_server.call(args.home, "serving"))
        or find_server.is_restarting(args.home)
        or locks.is_held(lock)
        or (pid is not None and not processes.is_gone(pid))
    ):
        if answer:
            pid = processes.pid_here(answer["pid"], lock) or pid  # first, since it may be gone just after the stop
            find_server.call(args.home, "stop")
            asked = True
        elif not asked:
            sandbox.require_sockets(args.home)
        if time.monotonic() >= deadline:
            what = f"{_name(pid)} is still closing" if asked else f"{find_server.name(args.home)} does not answer"
            output.note(f"{what}. Try again, or end it with `kill -9`, which loses no mail.")
            if args.json:
                output.data({"stopped": False, "pid": pid})
            return output.TIMED_OUT
        time.sleep(find_server.POLL)
    text = f"Stopped {_name(pid)}." if asked else f"`peerbus serve` is not running in {args.home}."
    return output.report(args, {"stopped": asked, "pid": pid}, text)


def _name(pid: int | None) -> str:
    return f"`peerbus serve` ({f'pid {pid}' if pid else 'its pid cannot be seen from here'})"
