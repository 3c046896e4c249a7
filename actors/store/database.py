"""A connection to the store, and its transactions."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apsw

from peerbus.actors.domain.errors import BusError
from peerbus.actors.store import migrations, schema
from peerbus.actors.store.sqlite import checkpoints, connecting, files, forks
from peerbus.actors.store.sqlite.guard import Guard, UnixGuard
from peerbus.supervision.byte_locks import Refused
from peerbus.transport.paths import private_file

Busy = apsw.BusyError
Failure = (apsw.Error, UnicodeDecodeError, json.JSONDecodeError)  # the last two come from damaged rows
Row = tuple[Any, ...]

FILE = "bus.db"
MEMORY = ":memory:"

# Seconds for which a writer waits for the lock on the spot. That stalls the loop, but a timer takes a millisecond.
_COMMIT_PATIENCE = 0.0001  # outlasts a small commit; longer, and many hosts take the processor from the one that writes
_CHECKPOINT_PATIENCE = 0.003  # outlasts a checkpoint's last step
_READ_PATIENCE = 2.0  # seconds; a read waits only for a commit's last step, a checkpoint, or a rebuilt index
_READ_PAUSE = 0.0002
_LOG_ROOM = 256 << 10  # bytes by which the log's file grows at once, where commits are synced
_LOG_FRAME = connecting.PAGE + 24  # bytes of a page in the log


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


class Database:
    """One connection, for one thread. Only `sync` may be called from another.

    Every write belongs between `begin` and `commit`, or in `with database:`. Outside of these, read with `all`,
    `one` or `value`, which make sure of what they read; `run` does not.
    """

    writes = True

    def __init__(self, path: str) -> None:
        """Creates the store, or upgrades an older one. Raises `Busy` while another process is opening it."""
        self.guard = Guard()
        self._path = path
        self._cleanup = cleanup = contextlib.ExitStack()
        self._whereabouts: files.Whereabouts | None = None
        self._log: int | None = None  # a descriptor to sync
        self._syncing = threading.Lock()
        self._steady = False  # whether a lock keeps pages from changing under a read
        with cleanup:  # closes what was opened if this fails
            self._open(cleanup)
            if self.writes:
                self._prepare(cleanup)
            self._cleanup = cleanup.pop_all()

    def _open(self, cleanup: contextlib.ExitStack) -> None:
        path, has_log = self._path, False
        if path != MEMORY:
            if self.writes:
                private_file(path)
            forks.opening(self, path)
            cleanup.callback(forks.closed, self)
            has_log = connecting.has_log(path)
            if self.writes and not has_log:
                connecting.start_log(path)
                has_log = True
        if has_log and sys.platform != "win32":
            try:
                self.guard = cleanup.enter_context(contextlib.closing(UnixGuard(path, writes=self.writes)))
            except OSError as error:
                # A reader that may not write to the home, as in a sandbox, can harm nothing there.
                if self.writes or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                    raise
        with self.guard.opening():
            self._connection = cleanup.enter_context(contextlib.closing(connecting.connect(path)))
            self.version = connecting.version(self._connection, path)
        self.run: Callable[..., apsw.Cursor] = self._connection.cursor().execute
        self.run_many: Callable[..., apsw.Cursor] = self._connection.cursor().executemany
        self.changes = self._connection.changes
        self.rows_written = self._connection.total_changes
        self.last_row = self._connection.last_insert_rowid
        self.version_now = self._connection.data_version  # moves with every commit, this connection's included
        if has_log:
            self._whereabouts = files.Whereabouts(os.path.dirname(os.path.abspath(path)), self.guard.file_ids(path))

    def _prepare(self, cleanup: contextlib.ExitStack) -> None:
        path = self._path
        self.all(connecting.SETTINGS)
        if self.version < schema.VERSION:
            with self:
                self._make_tables()
            self.version = schema.VERSION
        if path != MEMORY:
            self._log = os.open(path + files.LOG, os.O_RDWR | getattr(os, "O_BINARY", 0))
            cleanup.callback(self._close_log)
            cleanup.callback(self._empty_log_if_last)
            self._checkpointer = checkpoints.Checkpointer(
                path, self.guard, lambda: connecting.connect_for_checkpoints(path), self._verify_names
            )
            cleanup.callback(self._checkpointer.finish)
            self._connection.set_wal_hook(self._checkpointer.after_commit)

    def _make_tables(self) -> None:
        version = connecting.version(self._connection, self._path)  # another host may have been first
        if not version:
            self.run(schema.TABLES)
            self.run(f"PRAGMA application_id = {schema.APPLICATION}; PRAGMA user_version = {schema.VERSION}")
        elif version < schema.VERSION:
            with contextlib.closing(connecting.connect(self._path)) as reader:
                migrations.upgrade(self, self._path, reader)

    # Reading.

    def tables(self) -> list[str]:
        sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        return [name for (name,) in self.all(sql)]

    def all(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        if self._steady:
            return self.run(sql, values).fetchall()
        stamp = self.guard.stamp
        for _ in range(3):  # a checkpoint seldom begins during a read, and a lock would cost two system calls
            before = stamp()
            try:
                rows = self.run(sql, values).fetchall()
            except Busy:
                break
            except Failure:
                if stamp() == before:
                    raise
            else:
                if stamp() == before:
                    return rows
        with self.steady():
            return self.run(sql, values).fetchall()

    def one(self, sql: str, values: Sequence[Any] = ()) -> Row | None:
        rows = self.run(sql, values).fetchall() if self._steady else self.all(sql, values)
        return rows[0] if rows else None

    def value(self, sql: str, values: Sequence[Any] = ()) -> Any:
        rows = self.run(sql, values).fetchall() if self._steady else self.all(sql, values)
        return rows[0][0] if rows else None

    def outside_writes(self) -> int:
        """A number that changes whenever another connection commits, and after a checkpoint."""
        return int(self.value("PRAGMA data_version"))

    @contextlib.contextmanager
    def steady(self) -> Iterator[None]:
        """Keep checkpoints away from the block's reads. Not for use in a write transaction, which needs none."""
        deadline = time.monotonic() + _READ_PATIENCE

        def wait(tries: int = 0) -> bool:
            time.sleep(_READ_PAUSE)
            return time.monotonic() < deadline

        # A checkpoint that outlasts our patience is suspended. That is no reason to refuse a read.
        while not self.guard.lock_checkpoints(exclusive=False) and wait():
            pass
        self._connection.set_busy_handler(wait)
        self._steady = True
        try:
            yield
        finally:
            self._steady = False
            self._connection.set_busy_handler(connecting.spin)
            self.guard.unlock_checkpoints()

    # Writing.

    def begin(self) -> None:
        """Begin a write transaction. Raises `Busy` rather than wait for more than a moment."""
        try:
            self.guard.lock_writers()
        except Refused:
            self._lock_writers_soon()
        try:
            self.run("BEGIN IMMEDIATE")
        except BaseException as error:
            self.rollback()
            if isinstance(error, Busy):  # perhaps a killed writer left the index to be rebuilt, which our lock bars
                self.run("PRAGMA data_version").fetchall()
            raise
        self._steady = True

    def _lock_writers_soon(self) -> None:
        patience = _CHECKPOINT_PATIENCE if self.guard.is_checkpointing() else _COMMIT_PATIENCE
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            time.sleep(0)
            with contextlib.suppress(*Refused):
                self.guard.lock_writers()
                return
        raise Busy("another connection is writing")

    def commit(self) -> None:
        """If this raises, the transaction has been rolled back."""
        try:
            self.run("COMMIT")
        except BaseException:
            self.rollback()
            raise
        self._steady = False
        self.guard.unlock_writers()

    def rollback(self) -> None:
        """Harmless if no transaction is open."""
        try:
            if self._connection.in_transaction:
                self.run("ROLLBACK")
        finally:
            self._steady = False
            self.guard.unlock_writers()

    def __enter__(self) -> Database:
        self.verify()
        self.begin()
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.commit() if kind is None else self.rollback()

    # The files.

    def verify(self) -> None:
        """Raise `store-failed` if the home, the store or its log was deleted, moved or replaced, now or earlier.

        Call it *before* a commit that accepts mail. An error then means that nothing was queued, and a loss that
        comes later is no different from one just after "sent". After the commit, a moved store would have the mail.
        """
        try:
            self._verify_names()
        except BusError:
            if self._log is not None and not self._connection.in_transaction:
                self._empty_log()  # if only the log is gone, this saves what it held
            raise

    @property
    def is_lost(self) -> bool:
        """Whether `verify` has failed for good, and not just because the home could not be reached."""
        return self._whereabouts is not None and self._whereabouts.loss is not None

    def _verify_names(self) -> None:
        if self._whereabouts is not None:
            self._whereabouts.verify()

    def sync(self) -> None:
        """Make every commit so far, by any host, survive a power cut. It blocks.

        What is no longer in the log was synced by the checkpoint that took it out.
        """
        with self._syncing:
            if self._log is None:
                raise BusError("store-failed", "the store is closed")
            try:
                files.sync(self._log)
            except OSError as error:
                raise failed(error) from None

    def make_room_for_syncs(self) -> None:
        """Keep the log's file longer than the log. Call it inside a write transaction, so that nobody else appends.

        Syncing a file that has grown takes more than twice as long, since the file system must record its new size.
        SQLite ignores whatever follows the last valid page.
        """
        if self._log is not None:
            with contextlib.suppress(OSError):  # a commit that finds the disk full says so
                if os.lseek(self._log, 0, os.SEEK_END) < self._checkpointer.pages * _LOG_FRAME + _LOG_ROOM // 4:
                    os.write(self._log, bytes(_LOG_ROOM))

    def _empty_log(self) -> None:
        """As far as that goes without waiting. What stays in the log is safe there."""
        if self.guard.lock_checkpoints(exclusive=True):
            try:
                with contextlib.suppress(apsw.Error, *Refused):
                    self.guard.lock_writers()
                    self.run("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                self.guard.unlock_writers()
                self.guard.unlock_checkpoints()

    def _empty_log_if_last(self) -> None:
        if self.guard.leave_writers():
            self._empty_log()

    def _close_log(self) -> None:
        with self._syncing:
            if self._log is not None:
                os.close(self._log)
                self._log = None

    def close(self) -> None:
        self._cleanup.close()

    def abandon(self) -> None:
        """In a forked child, where the connection is still the parent's. Every later use is refused."""

        def refuse(*_: object) -> Any:
            raise BusError("disposed", f"a host does not survive a fork; {forks.ADVICE}")

        self._inherited = dict(vars(self))  # so that none of it is collected
        self.run = refuse
        self.guard = Guard()
        self._cleanup = contextlib.ExitStack()
        self._syncing = threading.Lock()
        self._log = None
