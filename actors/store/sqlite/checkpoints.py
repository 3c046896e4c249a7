"""Keeps the log short, on a thread that lives only while there is something to copy.

A checkpoint copies the log into the store. The log can start over only at a moment when all of it is copied,
which never comes while hosts keep writing. So most is copied beside the writers, and only the rest with them
locked out.
"""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable

import apsw

from peerbus.actors.domain.errors import BusError
from peerbus.actors.store import schema
from peerbus.actors.store.sqlite import files
from peerbus.actors.store.sqlite.guard import Guard
from peerbus.supervision.byte_locks import Refused

log = logging.getLogger("peerbus")

PAGES = 8192  # in the log, from which it is copied; each time costs the writers one short pause
_RETRY_PAGES = PAGES // 8  # more of them, before the next try
_SHORT_REST = 32  # pages that take no longer to sync than one does
_LOCK_PATIENCE = 1.0  # seconds; a writer that keeps its lock longer is suspended, and the log does not grow


class Checkpointer:
    """`connect` gives a new connection to the store, and `verify` raises if its files are no longer in place."""

    def __init__(
        self, path: str, guard: Guard, connect: Callable[[], apsw.Connection], verify: Callable[[], object]
    ) -> None:
        self._path = path
        self._guard = guard
        self._connect = connect
        self._verify = verify
        self._thread: threading.Thread | None = None
        self._tried_at = 0  # the log's length then
        self.pages = 0  # in the log after this connection's last commit

    def after_commit(self, connection: object, name: str, pages: int) -> int:
        """SQLite's WAL hook. Setting one turns off its own checkpoints, which run inside a commit."""
        self.pages = pages
        if pages < PAGES:
            self._tried_at = 0
        elif abs(pages - self._tried_at) >= _RETRY_PAGES and not (self._thread and self._thread.is_alive()):
            self._tried_at = pages
            thread = threading.Thread(target=self._run, name="peerbus-checkpoint", daemon=True)
            with contextlib.suppress(RuntimeError):  # no thread to be had just now, which must not fail the commit
                thread.start()
                self._thread = thread
        return apsw.SQLITE_OK

    def finish(self) -> None:
        """Wait for a checkpoint that is under way."""
        if self._thread is not None:
            self._thread.join()

    def _run(self) -> None:
        try:
            with contextlib.ExitStack() as cleanup:
                guard = cleanup.enter_context(contextlib.closing(self._guard.for_another_thread()))
                if not guard.lock_checkpoints(exclusive=True):
                    return
                store = os.open(self._path, os.O_RDWR)
                cleanup.callback(os.close, store)
                self._verify()
                connection = cleanup.enter_context(contextlib.closing(self._connect()))
                self._verify()  # all of these were opened by name
                if _copy_most(connection, store) and _lock_writers(guard):
                    try:
                        _start_over(connection)
                    finally:
                        guard.unlock_writers()
        except (apsw.BusyError, BusError):
            pass  # a later commit tries again, and the host reports lost files itself
        except (apsw.Error, OSError) as error:
            log.warning("the store's log could not be shortened, which is tried again as it grows: %s", error)


def _copy_most(connection: apsw.Connection, store: int) -> bool:
    """Copy in rounds, each of which takes what was written during the last. False if a reader holds the log."""
    length, copied = _checkpoint(connection, "NOOP")
    if length < PAGES:  # another host has just done it
        return False
    rest = length - copied
    while True:
        copied_before = copied
        length, copied = _checkpoint(connection, "PASSIVE")
        if copied == copied_before < length:
            return False
        files.sync(store)  # SQLite would leave all of that to the last round
        rest_before, rest = rest, _checkpoint(connection, "NOOP")[0] - copied
        if rest <= _SHORT_REST or rest > rest_before * 0.75:
            return True


def _lock_writers(guard: Guard) -> bool:
    deadline = time.monotonic() + _LOCK_PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(*Refused):
            guard.lock_writers()
            return True
        time.sleep(0)
    return False


def _start_over(connection: apsw.Connection) -> None:
    length, copied = _checkpoint(connection, "RESTART")
    if copied == length:
        # The next write starts the log over and syncs its header. This one changes nothing, and spares a host that.
        connection.execute(f"PRAGMA application_id = {schema.APPLICATION}")


def _checkpoint(connection: apsw.Connection, mode: str) -> tuple[int, int]:
    """The pages in the log, and how many of them are copied."""
    _, length, copied = connection.execute(f"PRAGMA wal_checkpoint({mode})").get
    return length, copied
