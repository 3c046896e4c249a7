"""Finding damage in a store. Shape only: what was stored under yesterday's limits and rules is sound."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, get_args

from peerbus.actors.domain import checks, ids, settings
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.post import NOTE
from peerbus.actors.domain.records import AskStatus, Kind, Source
from peerbus.actors.store import database
from peerbus.actors.store.database import Database
from peerbus.actors.store.inspection import PATIENCE, PAUSE, snapshot
from peerbus.actors.store.schema import DISCARDED, INBOX, OPEN, QUEUED

_MAX_NAMED = 5  # damaged rows named for each fault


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
    deadline = time.monotonic() + PATIENCE
    try:
        while time.monotonic() < deadline:
            with contextlib.suppress(database.Busy), db:
                return False
            time.sleep(PAUSE)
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


def find(db: Database) -> list[Damage]:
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
