"""Locks between processes, which the system frees when their holder dies or calls ``exec``.

These are ``fcntl`` locks. They belong to the process, and closing *any* descriptor of the file drops them,
so nothing but this module may open a lock file. The files are empty and are never deleted: deleting one
would allow two holders. A forked child holds none of its parent's locks.
"""

import os
import threading
import time

from fasteners import InterProcessReaderWriterLock

# A probe holds the lock for microseconds, unless it loses the processor meanwhile: allow a few time slices.
_PROBE_PATIENCE = 0.1
_PROBE_RETRY = 0.0002

_guard = threading.Lock()
_held: dict[str, InterProcessReaderWriterLock] = {}


def acquire(path: str) -> bool:
    """Take the lock unless it is held, by this process or another. Never waits for a holder.

    Creates the file (0600) and its folder (0700) if they are missing.
    """
    path = os.path.realpath(path)
    deadline = time.monotonic() + _PROBE_PATIENCE
    while True:
        with _guard:
            if path in _held:
                return False
            _create(path)
            lock = InterProcessReaderWriterLock(path)
            try:
                if lock.acquire_write_lock(blocking=False):
                    _held[path] = lock
                    return True
                # A holder refuses a shared lock too. If this succeeds, only a probe was in the way.
                if not lock.acquire_read_lock(blocking=False) or time.monotonic() > deadline:
                    return False
            finally:
                if path not in _held:
                    _close(lock)
        time.sleep(_PROBE_RETRY)


def release(path: str) -> None:
    """Free the lock. Does nothing if this process does not hold it."""
    path = os.path.realpath(path)
    with _guard:
        if lock := _held.pop(path, None):
            lock.release_write_lock()


def is_held(path: str) -> bool:
    """Whether any process, this one included, holds the lock. Creates nothing.

    The probe is shared, so that two probers never mistake each other for a holder.
    """
    path = os.path.realpath(path)
    with _guard:
        if path in _held:
            return True
        if not os.path.exists(path):
            return False
        lock = InterProcessReaderWriterLock(path)
        try:
            return not lock.acquire_read_lock(blocking=False)
        finally:
            _close(lock)


def _create(path: str) -> None:
    # fasteners would create the file 0644 and the folder 0755.
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def _close(lock: InterProcessReaderWriterLock) -> None:
    # fasteners leaves the file open after a failed attempt. Collected later, it would drop a newer lock.
    if lock.lockfile is not None:
        lock.lockfile.close()


def _forget_in_child() -> None:
    for lock in _held.values():
        _close(lock)
    _held.clear()
    _guard.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_forget_in_child)
