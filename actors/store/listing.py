"""Sessions in id order, from whichever index holds the wanted ones, so that a page costs a page."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from peerbus.actors.store import sessions
from peerbus.actors.store.database import Database, Row
from peerbus.actors.store.schema import INBOX, OPEN, RUNNING

END = "~"  # sorts after every character of an id

_COLUMNS = f"""id, title, cwd, subagent, app, agent, owner, CASE WHEN owner NOT NULL THEN busy OR
    EXISTS (SELECT 1 FROM {INBOX} WHERE target = s.key AND {OPEN} AND state = {RUNNING}) END"""
_FIRST_READ = 128  # rows: a tool's page and a little more
_LARGEST_READ = 8192


class Listing:
    """Unarchived sessions with `after < id < before`: all, or only those that have an owner.

    Rows are id, title, cwd, subagent, app, agent, owner, running.
    """

    def __init__(self, db: Database, after: str, before: str = END, *, owned: bool = False) -> None:
        self._db = db
        self._after = after
        self._before = before
        self._owned = owned

    def with_prefix(self, prefix: str) -> Iterator[Row]:
        # No id lies between a prefix and the text just before it, so the prefix itself is included.
        below = f"{prefix[:-1]}{chr(ord(prefix[-1]) - 1)}\x7f" if prefix else ""
        table = "sessions s INDEXED BY owned" if self._owned else "sessions s"
        return self._read(table, "1", (), max(self._after, below), min(self._before, prefix + END))

    def among(self, ids: Iterable[str]) -> Iterator[Row]:
        wanted = sorted(id for id in ids if self._after < id < self._before)
        for start in range(0, len(wanted), _FIRST_READ):
            chunk = json.dumps(wanted[start : start + _FIRST_READ])
            yield from self._db.all(
                f"""SELECT {_COLUMNS} FROM sessions s WHERE id IN (SELECT value FROM json_each(?))
                AND NOT archived {"AND +owner NOT NULL" if self._owned else ""} ORDER BY id""",
                (chunk,),
            )

    def in_folder(self, cwd: str) -> Iterator[Row]:
        return self._read("sessions s INDEXED BY by_cwd", "cwd = ?", (cwd,), self._after, self._before)

    def titled(self, title: str) -> Iterator[Row]:
        table = "sessions s INDEXED BY by_title"
        return self._read(table, "folded_title = ?", (sessions.fold(title),), self._after, self._before)

    def _read(self, table: str, where: str, values: tuple[Any, ...], after: str, before: str) -> Iterator[Row]:
        sql = f"""SELECT {_COLUMNS} FROM {table} WHERE {where} AND id > ? AND id < ? AND NOT archived
            {"AND owner NOT NULL" if self._owned else ""} ORDER BY id LIMIT ? + 0"""
        size = _FIRST_READ
        while True:
            rows = self._db.all(sql, (*values, after, before, size))
            yield from rows
            if len(rows) < size:
                return
            after, size = rows[-1][0], min(size * 4, _LARGEST_READ)
