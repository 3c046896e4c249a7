"""Locks between processes, which the system frees when their holder dies or calls ``exec``.

Anyone may open or read a lock file. The files are empty and are never deleted: deleting one would allow two
holders. A forked child holds none of its parent's locks.

On Windows these are fasteners' locks. On Unix fasteners has only locks that the holder's own process drops by
reading the file, so there they come from `byte_locks`.
"""

import os
import sys
import threading
import time
from collections.abc import Callable

Release = Callable[[], object]

_guard = threading.Lock()
_held: dict[str, Release] = {}


def acquire(path: str) -> bool:
    """Take the lock unless it is held, by this process or another. Never waits for a holder.

    Creates the file (0600) and its folder (0700) if they are missing.
    """
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with _guard:
        if path not in _held and (free := _take(path)):
            _held[path] = free
            return True
    return False


def release(path: str) -> None:
    """Free the lock. Does nothing if this process does not hold it."""
    path = os.path.realpath(path)
    with _guard:
        if free := _held.pop(path, None):
            free()


def is_held(path: str) -> bool:
    """Whether any process, this one included, holds the lock. Creates nothing.

    Raises `OSError` if it cannot tell, as when the process is out of descriptors.
    """
    path = os.path.realpath(path)
    with _guard:
        return path in _held or (os.path.exists(path) and _probe(path))


if sys.platform == "win32":
    from fasteners import InterProcessReaderWriterLock

    # A probe holds the lock for microseconds, unless it loses the processor meanwhile: allow a few time slices.
    _PROBE_PATIENCE = 0.1
    _PROBE_RETRY = 0.0002

    def _take(path: str) -> Release | None:
        deadline = time.monotonic() + _PROBE_PATIENCE
        while True:
            lock = InterProcessReaderWriterLock(path)
            if lock.acquire_write_lock(blocking=False):
                free: Release = lock.release_write_lock
                return free
            lock.lockfile.close()  # fasteners leaves it open after a failed attempt
            if _probe(path) or time.monotonic() > deadline:  # otherwise only a probe was in the way
                return None
            time.sleep(_PROBE_RETRY)

    def _probe(path: str) -> bool:
        """With a shared lock, so that two probers never mistake each other for a holder."""
        lock = InterProcessReaderWriterLock(path)
        if lock.acquire_read_lock(blocking=False):
            lock.release_read_lock()
            return False
        lock.lockfile.close()
        return True

else:
    from contextlib import ExitStack, closing

    from peerbus.supervision.byte_locks import EXCLUSIVE, LockableFile

    def _take(path: str) -> Release | None:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(closing(LockableFile(path, os.O_RDWR | os.O_CREAT)))
            return cleanup.pop_all().close if file.lock(EXCLUSIVE) else None

    def _probe(path: str) -> bool:
        with closing(LockableFile(path, os.O_RDONLY)) as file:
            return file.is_locked_by_another()

    def _forget_in_child() -> None:
        _held.clear()  # `byte_locks` has closed the files
        _guard.release()

    os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_forget_in_child)
