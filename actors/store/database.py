"""The connection, and transactions whose side effects happen only after they commit."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import apsw

from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import Taken
from peerbus.actors.store import schema

Busy = apsw.BusyError
Failure = (apsw.Error, UnicodeDecodeError, json.JSONDecodeError)  # the last two come from damaged rows
Conflict = apsw.ConstraintError
Row = tuple[Any, ...]

FILE = "bus.db"

_PAGE = 2048  # a commit writes a handful of whole pages, so small ones halve its cost
_CHECKPOINT = 8192  # pages; a checkpoint syncs twice, and this makes it rarer than one commit in 1,000
_SPIN = 8  # tries, about 0.5 ms in all: enough to outlast another host's commit, too short to stall the loop


class Look(NamedTuple):
    """A session's owner, or a host that can run it, has something to see."""

    id: str
    owner: str | None


class Offer(NamedTuple):
    """There is mail for a wait."""

    wait: int
    host: str


class Answered(NamedTuple):
    """An answer was committed as taken by the ask that waits in `host`."""

    wait: int
    host: str
    session: int
    taken: Taken


Notice = Look | Offer | Answered


def exists(home: str) -> bool:
    """Whether a home has a store. One that may not be looked at is an error, not an empty home."""
    try:
        os.stat(os.path.join(home, FILE))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise BusError("store-failed", f"{home} cannot be read: {error.strerror}; is it another user's?") from None
    return True


def failed(error: Exception) -> BusError:
    return BusError("store-failed", f"the store could not be used ({error}); check the disk, then run `peerbus doctor`")


def _spin(tries: int) -> bool:
    time.sleep(0)
    return tries < _SPIN


class Database:
    """`with database:` is one write transaction. It raises `Busy` rather than wait for a lock."""

    def __init__(self, path: str, *, durability: str = "process") -> None:
        self.notices: list[Notice] = []
        self.on_notice: Callable[[Notice], object] = lambda notice: None
        self.before_write: Callable[[], object] | None = None
        if os.path.exists(path) and os.path.getsize(path) == 1:  # the one stump that SQLite would take for new
            raise BusError("store-failed", f"{path} is damaged; move it away, or restore it from a backup")
        self._connection = apsw.Connection(path, statementcachesize=256)
        self.run: Callable[..., apsw.Cursor] = self._connection.cursor().execute
        self.changes = self._connection.changes
        try:
            # Or SQLite plans a statement anew for each value that could bear on a partial index.
            self._connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
            self._connection.set_busy_handler(_spin)
            self._prepare(path, durability)
        except BaseException:
            self.close()
            raise

    def _prepare(self, path: str, durability: str) -> None:
        ((application, version, tables),) = self.all(_HEADER)
        if (application or version or tables) and application != schema.APPLICATION:
            raise BusError("store-failed", f"{path} was written by something else; move it, or use another home")
        if version > schema.VERSION:
            raise BusError("store-failed", f"{path} was written by a newer peerbus (format {version}); upgrade")
        self.all(
            f"PRAGMA page_size = {_PAGE}; PRAGMA journal_mode = WAL;"
            f"PRAGMA synchronous = {'FULL' if durability == 'power' else 'NORMAL'};"
            f"PRAGMA fullfsync = {durability == 'power'}; PRAGMA temp_store = MEMORY;"
            f"PRAGMA wal_autocheckpoint = {_CHECKPOINT}; PRAGMA journal_size_limit = {2 * _CHECKPOINT * _PAGE}"
        )
        if not version:
            with self:
                if not self.value("PRAGMA user_version"):
                    self.run(schema.TABLES)
                    self.run(f"PRAGMA application_id = {schema.APPLICATION}; PRAGMA user_version = {schema.VERSION}")

    def all(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        return self.run(sql, values).fetchall()

    def one(self, sql: str, values: Sequence[Any] = ()) -> Row | None:
        rows = self.run(sql, values).fetchall()
        return rows[0] if rows else None

    def value(self, sql: str, values: Sequence[Any] = ()) -> Any:
        rows = self.run(sql, values).fetchall()
        return rows[0][0] if rows else None

    def outside_writes(self) -> int:
        """A number that changes whenever another connection commits."""
        return int(self.value("PRAGMA data_version"))

    def __enter__(self) -> Database:
        if self.before_write is not None:
            self.before_write()
        self.run("BEGIN IMMEDIATE")
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        notices, self.notices = self.notices, []
        try:
            if kind is None:
                self.run("COMMIT")
        finally:
            if self._connection.in_transaction:
                self.run("ROLLBACK")
        if kind is None:
            for notice in notices:
                self.on_notice(notice)

    def close(self) -> None:
        self._connection.close()


# One statement, so that a host that is creating the tables just now is not taken for a stranger.
_HEADER = """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
    FROM pragma_application_id, pragma_user_version"""
