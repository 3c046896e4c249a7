"""Reading a store from outside, for the commands that show it. Nothing here creates or changes one."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, get_args

from peerbus.actors.domain import checks, ids, settings
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import NOTE
from peerbus.actors.domain.records import AskStatus, Kind, Source
from peerbus.actors.store import database, receipts, schema
from peerbus.actors.store.database import Database
from peerbus.actors.store.schema import DISCARDED, INBOX, OPEN, QUEUED, RUNNING

_PATIENCE_MS = 2000  # a reader waits only for a WAL's recovery, and no sound writer holds its lock this long
# Ids are made before the commit, which a silent peer and a locked store can delay by 12 s together.
_LATE_COMMIT = 15 * 10**6 << 12  # seconds, as a difference of ids
_MAX_NAMED = 5  # damaged rows named for each fault


class _Blank(Exception):
    """The file is there, and no host has made its tables yet."""


class Reader(Database):
    def _prepare(self, path: str, durability: str) -> None:
        self._connection.set_busy_timeout(_PATIENCE_MS)
        self.all("PRAGMA query_only = 1")
        ((version, tables),) = self.all("SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version")
        if not (version or tables):
            raise _Blank
        if version != schema.VERSION:
            super()._prepare(path, durability)  # which says who wrote it


@contextlib.contextmanager
def reading(home: str) -> Iterator[Database]:
    """The home's store, or an empty one if it has none. Failures are `store-failed`."""
    path = os.path.join(home, database.FILE)
    try:
        try:
            db = Reader(path) if database.exists(home) else Database(":memory:")
        except _Blank:
            db = Database(":memory:")
        with contextlib.closing(db):
            yield db
    except database.Failure as error:
        raise database.failed(error) from None


@contextlib.contextmanager
def snapshot(db: Database) -> Iterator[None]:
    """The reads in the block see one moment."""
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


# Damage. Shape only: what was stored under yesterday's limits and rules is sound.


class Damage(NamedTuple):
    """`count` rows of `table` have a `fault`. `rows` names some, and `sessions` those that they belong to."""

    table: str
    fault: str
    count: int  # type: ignore[assignment]
    rows: list[str]
    sessions: list[str]


def corruption(db: Database) -> list[str]:
    """What SQLite finds wrong with the file."""
    return [line for (line,) in db.all(f"PRAGMA integrity_check({_MAX_NAMED})") if line != "ok"]


def is_locked(db: Database) -> bool:
    """Whether another process keeps the write lock. The transaction that finds out is empty."""
    db.all("PRAGMA query_only = 0")
    try:
        with db:
            return False
    except database.Busy:
        return True
    finally:
        db.all("PRAGMA query_only = 1")


def _passes(check: Callable[[Any], object]) -> Callable[..., bool]:
    def test(value: Any) -> bool:
        try:
            return value is None or check(value) is not False
        except (BusError, ValueError, TypeError, AttributeError, RecursionError):
            return False

    return test


_TESTS: dict[str, Callable[[Any], object]] = {
    "is_utf8": bytes.decode,
    "is_id": lambda value: ids.is_session_id(value.decode()),
    "is_packed": lambda value: [checks.unpack(value)],
    "is_policy": lambda value: settings.check(settings.from_policy(json.loads(value))),
    "is_names": lambda value: isinstance(json.loads(value), list),
}


def _fails(test: str, column: str) -> str:
    return f"NOT {test}(CAST(r.{column} AS BLOB))"


def _outside(column: str, words: Any) -> str:
    return f"{column} NOT IN {get_args(words)}"


def _session(key: str) -> str:
    return f"(SELECT id FROM sessions WHERE key = r.{key})"


# For each table: what names a row, the session that it belongs to, and faults beyond its columns' types.
_SHAPES: dict[str, tuple[str, str, dict[str, str]]] = {
    "sessions": (
        "id",
        "id",
        {
            "an invalid id": _fails("is_id", "id"),
            "an owner that is no host": "owner NOT IN (SELECT name FROM hosts) AND owner NOT NULL",
        },
    ),
    "session_data": (
        f"coalesce({_session('key')}, key)",
        _session("key"),
        {f"unreadable {column}": _fails("is_packed", column) for column in ("settings", "state", "binding")},
    ),
    "messages": (
        "printf('m%016x', id)",
        f"iif({OPEN} OR state > {DISCARDED}, {_session('target')}, NULL)",
        {
            "an unknown state": f"state NOT BETWEEN {QUEUED} AND {DISCARDED}",
            "an unknown lane": f"lane NOT BETWEEN 0 AND {NOTE}",
            "an unknown kind": _outside("kind", Kind),
            "an unknown source": _outside("source", Source),
            "an unknown ask status": _outside("ask_status", AskStatus),
            "a target that does not exist": f"{OPEN} AND target NOT IN (SELECT key FROM sessions)",
        },
    ),
    "backlog": (
        f"coalesce({_session('target')}, target)",
        _session("target"),
        {
            "a count that differs from the queue": f"""pending != (SELECT count(*) FROM {INBOX} WHERE {OPEN}
            AND state = {QUEUED} AND m.target = r.target AND m.sender = r.sender AND number NOT NULL)"""
        },
    ),
    "hosts": (
        "name",
        "NULL",
        {"unreadable rules": _fails("is_policy", "policy"), "unreadable agents": _fails("is_names", "agents")},
    ),
    "apps": ("name", "NULL", {"unreadable rules": _fails("is_policy", "policy")}),
    "grants": (f"coalesce({_session('target')}, target)", _session("target"), {}),
    "workspace_grants": ("cwd", "NULL", {}),
    "waits": (f"coalesce({_session('session')}, session)", _session("session"), {}),
    "holds": (f"coalesce({_session('session')}, session)", _session("session"), {}),
    "due": ("id", "id", {}),
}


def damage(db: Database) -> list[Damage]:
    for function, check in _TESTS.items():
        db._connection.create_scalar_function(function, _passes(check), 1)
    found = []
    with snapshot(db):
        for table, (name, session, faults) in _SHAPES.items():
            faults = {**_column_faults(db, table), **faults}
            # One pass says which faults there are, since a table can have millions of sound rows.
            totals = ", ".join(f"total({condition})" for condition in faults.values())
            (counts,) = db.all(f"SELECT {totals} FROM {table} r")
            for (fault, condition), count in zip(faults.items(), counts, strict=True):
                if count:
                    sql = f"SELECT CAST({name} AS BLOB), CAST({session} AS BLOB) FROM {table} r WHERE {condition}"
                    names, owners = zip(*db.all(f"{sql} LIMIT {_MAX_NAMED}"), strict=True)
                    found.append(Damage(table, fault, int(count), _readable(names), _readable(owners)))
    return found


def _column_faults(db: Database, table: str) -> dict[str, str]:
    faults = {}
    for column, kind in db.all("SELECT name, lower(type) FROM pragma_table_info(?)", (table,)):
        faults[f"a value of the wrong type in {column}"] = f"typeof(r.{column}) NOT IN ('null', '{kind}')"
        if kind == "text":  # only what is not plain ASCII is worth a call into Python
            wide = f"r.{column} GLOB '*[^' || char(1) || '-~]*'"
            faults[f"text that is not UTF-8 in {column}"] = f"({wide} AND {_fails('is_utf8', column)})"
    return faults or {"no such table": "1"}


def _readable(names: Iterable[bytes | None]) -> list[str]:
    return list(dict.fromkeys(name.decode(errors="replace") for name in names if name is not None))
