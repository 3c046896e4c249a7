"""Reading a store from outside, for the commands that show it. Nothing here creates or changes one."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from peerbus.actors.domain import ids
from peerbus.actors.domain.post import NOTE
from peerbus.actors.store import database, receipts
from peerbus.actors.store.database import Database
from peerbus.actors.store.schema import INBOX, OPEN, QUEUED, RUNNING

PATIENCE = 2.0  # seconds; no sound host holds a lock this long
PAUSE = 0.002  # between tries
# Ids are made before the commit, which a silent peer and a locked store can delay by 12 s together.
_LATE_COMMIT = 15 * 10**6 << 12  # seconds, as a difference of ids


class Reader(Database):
    writes = False


def _open(home: str) -> Database:
    deadline = time.monotonic() + PATIENCE
    while database.exists(home):
        try:
            db = Reader(os.path.join(home, database.FILE))
        except database.Busy:
            if time.monotonic() > deadline:
                raise
            time.sleep(PAUSE)
            continue
        except OSError as error:
            raise database.failed(error) from None
        if db.version:
            db.run("PRAGMA query_only = 1")
            return db
        db.close()  # the file is there, and no host has made its tables yet
        break
    return Database(database.MEMORY)


@contextlib.contextmanager
def reading(home: str) -> Iterator[Database]:
    """The home's store, or an empty one if it has none. Failures are `store-failed`."""
    try:
        with contextlib.closing(_open(home)) as db:
            yield db
    except database.Failure as error:
        raise database.failed(error) from None


@contextlib.contextmanager
def snapshot(db: Database) -> Iterator[None]:
    """The reads in the block see one moment."""
    with db.steady():
        db.run("BEGIN")
        try:
            yield
        finally:
            db.run("ROLLBACK")


# Sessions and waits.


class SessionRow(NamedTuple):
    id: str
    app: str | None
    agent: str | None
    title: str | None
    cwd: str | None
    subagent: bool
    archived: bool
    owner: str | None
    turn: int
    attempt: int
    external: bool  # its turns run in a client,
    busy: bool  # which says that one is running
    held: bool  # for a restart that it asked for
    queued: int
    waking: int  # of those, all but notes
    queued_at: float | None  # when the oldest of these was sent
    turn_began: float | None  # set while a turn is open, even one that was cut off


class WaitRow(NamedTuple):
    """`target` is set for an ask, and `sender` for a wait that names one."""

    session: str | None  # None for an application's own ask
    host: str
    target: str | None
    sender: str | None
    ask_id: str | None


def sessions(db: Database, *, busy_only: bool = False) -> list[SessionRow]:
    """By id. With `busy_only`, those that have an owner or open mail."""
    busy = """WHERE key IN (SELECT key FROM sessions INDEXED BY owned WHERE owner IS NOT NULL
        UNION SELECT target FROM mail)"""
    rows = db.all(
        f"""WITH mail AS (
            SELECT target, sum(state = {QUEUED}) AS queued, sum(state = {QUEUED} AND lane < {NOTE}) AS waking,
                min(iif(state = {QUEUED} AND lane < {NOTE}, CAST(sent_at AS REAL), NULL)) AS queued_at,
                min(iif(state = {RUNNING}, CAST(settled_at AS REAL), NULL)) AS turn_began
            FROM {INBOX} WHERE {OPEN} AND state <= {RUNNING} GROUP BY target)
        SELECT id, app, agent, title, cwd, subagent, archived, owner, turn, attempt, external, busy, held,
            coalesce(queued, 0), coalesce(waking, 0), queued_at, turn_began
        FROM sessions LEFT JOIN mail ON target = key {busy if busy_only else ""} ORDER BY id"""
    )
    return [SessionRow(*row) for row in rows]


def waits(db: Database) -> list[WaitRow]:
    rows = db.all(
        """SELECT s.id, host, coalesce(t.id, q.target_id), w.sender_id, ask FROM waits w
        LEFT JOIN sessions s ON s.key = session LEFT JOIN sessions t ON t.key = w.target
        LEFT JOIN messages q ON q.id = ask WHERE until > ? ORDER BY w.id""",
        (time.time(),),
    )
    return [WaitRow(*row[:4], None if row[4] is None else ids.show(row[4])) for row in rows]  # type: ignore[call-arg]


# Traffic.


class Entry(NamedTuple):
    """A message as it stands now. `state` is an answer's status, a turn's outcome, or else the receipt's status."""

    id: str
    sent_at: float
    sender: str | None
    target: str | None
    kind: str
    lane: int
    state: str
    reason: str | None
    text: str


_INVOLVES = "(?1 IS NULL OR ?1 IN (sender_id, target_id))"


def _entries(db: Database, numbers: Iterable[int], session: str | None) -> Iterator[Entry]:
    for number in numbers:  # one at a time: each body can have megabytes
        row = db.one(
            f"""SELECT CAST(sent_at AS REAL), sender_id, target_id, kind, lane, reason, CAST(body AS BLOB),
            state, ask_status FROM messages WHERE id = ?2 AND {_INVOLVES}""",
            (session, number),
        )
        if row is not None:
            sent_at, sender, target, kind, lane, reason, body, state, verdict = row
            status, outcome = receipts.STATUS.get(state, ("unknown", None))
            shown = verdict or outcome or status
            yield Entry(
                ids.show(number), sent_at, sender, target, kind, lane, shown, reason, body.decode(errors="replace")
            )


class Traffic:
    """Gives each message once, in the order of sending.

    Ids are not in the order of commits: an answer's is next to its question's, and any may commit late.
    So it remembers the ids above a floor, and which older questions are yet to be answered.
    """

    def __init__(self, session: str | None) -> None:
        self._session = session
        self._floor = 0
        self._seen: set[int] = set()
        self._awaited: list[int] = []

    def latest(self, db: Database, count: int) -> Iterator[Entry]:
        with snapshot(db):
            sql = f"SELECT id FROM messages WHERE {_INVOLVES} ORDER BY sent_at DESC, id DESC LIMIT ?2"
            found = db.all(sql, (self._session, count))
            self._mark(db)
        return _entries(db, (number for (number,) in reversed(found)), self._session)

    def since(self, db: Database) -> Iterator[Entry]:
        """What was committed after the last call."""
        with snapshot(db):
            found = db.all(
                """SELECT sent_at, id FROM messages WHERE id > ?
                UNION SELECT sent_at, id FROM messages WHERE id IN (SELECT value FROM json_each(?)) ORDER BY 1, 2""",
                (self._floor, json.dumps(self._awaited)),
            )
            fresh = [number for _, number in found if number not in self._seen]
            self._mark(db)
        return _entries(db, fresh, self._session)

    def _mark(self, db: Database) -> None:
        self._floor = max(self._floor, (db.value("SELECT max(id) FROM messages") or 0) - _LATE_COMMIT)
        self._seen = {number for (number,) in db.all("SELECT id FROM messages WHERE id > ?", (self._floor,))}
        unanswered = db.all(
            f"""SELECT id + 1 FROM {INBOX} WHERE {OPEN} AND kind = 'question'
            AND NOT EXISTS (SELECT 1 FROM messages WHERE id = m.id + 1)"""
        )
        self._awaited = [number for (number,) in unanswered]
