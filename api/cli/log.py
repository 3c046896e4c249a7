"""`peerbus log`."""

from __future__ import annotations

import contextlib
import json
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Generator

from rich.console import Console
from rich.text import Text

from peerbus.actors.domain import data
from peerbus.actors.domain.post import LANES
from peerbus.actors.store import inspection
from peerbus.actors.store.inspection import Entry, Traffic
from peerbus.cli import options, output, tables

_POLL = 0.2  # seconds between reads: prompt to the eye, and nothing to the hosts
_EXCERPT = 200  # characters of a text on a line: about what a wide terminal shows
_MODES = {lane: mode for mode, lane in LANES.items()}


def log_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", nargs="?", help="only what this id sent or was sent")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing new messages, until Ctrl-C")
    parser.add_argument("-n", "--lines", metavar="N", type=options.count, default=20, help="the last N (default: 20)")


def run_log(args: Namespace) -> int:
    """One line for each stored message, with its state at the time of printing and the start of its text.
    With --json, one object per line, with the whole text and data. A refused message was never stored,
    and is not here. What the agents print and raise is in the output of their host.
    """
    console = tables.console()
    try:
        printed = False
        with contextlib.closing(_entries(args)) as entries:
            for entry in entries:
                printed = True
                if not (output.data(fields(entry)) if args.json else show(console, entry)):
                    break
        if not printed and not args.json:
            output.note(f"There are no messages{f' of {args.session}' if args.session else ''} in {args.home}.")
    except KeyboardInterrupt:
        if not args.follow:
            raise
    return output.DONE


def _entries(args: Namespace) -> Generator[Entry, None, None]:
    traffic = Traffic(args.session)
    with inspection.reading(args.home) as db:
        yield from traffic.latest(db, args.lines)
    while args.follow:
        time.sleep(_POLL)
        with inspection.reading(args.home) as db:  # anew each time: the home may be yet to come
            yield from traffic.since(db)


def fields(entry: Entry) -> dict[str, object]:
    return {
        "messageId": entry.id,
        "sentAt": round(entry.sent_at * 1000),
        "from": entry.sender,
        "to": entry.target,
        "kind": entry.kind,
        "mode": _MODES.get(entry.lane),
        "state": entry.state,
        "reason": entry.reason,
        "text": entry.text,
        "data": json.loads(data.as_json(entry.data)),
        "dueAt": None if entry.due_at is None else round(entry.due_at * 1000),
    }


def show(console: Console, entry: Entry, *, with_id: bool = False) -> bool:
    mode = _MODES.get(entry.lane, "followup")
    remark = entry.reason if entry.due_at is None else f"due {_clock(entry.due_at)}"
    parts = [remark and f"({remark})", entry.text, None if entry.data is None else data.as_json(entry.data)]
    text = " ".join(filter(None, parts))
    excerpt = " ".join(text[:_EXCERPT].split()) + "…" * (len(text) > _EXCERPT)
    nobody = "(bus)" if entry.kind == "notice" else "(user)"
    columns = [
        (tables.cell(_clock(entry.sent_at), "dim"), 0),
        (tables.cell(f"{entry.sender or nobody} → {entry.target or '(user)'}", "bold"), 22),
        (tables.cell(entry.kind if mode == "followup" else mode), 8),
        (tables.state(entry.state), 9),
        (tables.cell(excerpt), 0),
    ]
    if with_id:
        columns.insert(0, (tables.cell(entry.id), 0))
    for column, width in columns:
        column.pad_right(width - column.cell_len if column.cell_len < width else 0)
    line = Text("  ").join(column for column, _ in columns)
    line.truncate(console.width, overflow="ellipsis")
    return tables.show(line, console)


def _clock(moment: float) -> str:
    return time.strftime("%m-%d %H:%M:%S", time.localtime(moment))
