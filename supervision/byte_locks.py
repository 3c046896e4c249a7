"""Locks on bytes of a file that belong to one descriptor, not to the process. Linux and macOS.

An ordinary `fcntl` lock is dropped when its process closes *any* descriptor of the file, as a backup thread or
an agent's file search does. These "open file description" locks are not. They conflict with each other and with
ordinary locks, also within one process. A forked child would share them, so it closes its copies at once.
"""

import functools
import os
import struct
import sys
import threading
from collections.abc import Callable

if sys.platform == "win32":  # there, every lock belongs to its handle

    def _control(descriptor: int, command: int, request: bytes) -> bytes:
        raise NotImplementedError("Windows needs no byte locks")

    SHARED = EXCLUSIVE = FREE = 0
else:
    import fcntl

    _control = fcntl.fcntl
    SHARED, EXCLUSIVE, FREE = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK

TO_THE_END = 0  # as a length

# F_OFD_SETLK and F_OFD_GETLK, which Python names only if its build's headers did, and `struct flock`.
if sys.platform == "darwin":
    _SET, _GET = 90, 92
    _FLOCK, _FIELDS = struct.Struct("qqihh"), ("start", "length", "pid", "kind", "whence")
else:
    _SET, _GET = 37, 36
    _FLOCK, _FIELDS = struct.Struct("hhqqi0q"), ("kind", "whence", "start", "length", "pid")

Refused = (BlockingIOError, PermissionError)  # POSIX allows either for a lock that somebody else has

_no_fork = threading.RLock()  # a fork must not come between opening a file and listing it
_open: set["LockableFile"] = set()


def _request(kind: int, start: int, length: int) -> bytes:
    values = {"kind": kind, "whence": os.SEEK_SET, "start": start, "length": length, "pid": 0}
    return _FLOCK.pack(*(values[field] for field in _FIELDS))


class LockableFile:
    """An open file. An exclusive lock needs `flags` that allow writing. A file that it creates is private."""

    def __init__(self, path: str, flags: int) -> None:
        with _no_fork:
            self.descriptor = os.open(path, flags, 0o600)
            _open.add(self)

    def lock(self, kind: int, start: int = 0, length: int = 1) -> bool:
        """Take, change or free a lock. False if somebody else's is in the way; it never waits."""
        try:
            _control(self.descriptor, _SET, _request(kind, start, length))
        except Refused:
            return False
        return True

    def prepared(self, kind: int, start: int) -> Callable[[], object]:
        """`lock` of one byte as a bare system call, which raises `Refused`. Not for use after `close` or a fork."""
        return functools.partial(_control, self.descriptor, _SET, _request(kind, start, 1))

    def is_locked_by_another(self, start: int = 0, length: int = 1) -> bool:
        """Only looks, so it is never in a claimant's way."""
        found = _FLOCK.unpack(_control(self.descriptor, _GET, _request(EXCLUSIVE, start, length)))
        return bool(found[_FIELDS.index("kind")] != FREE)

    def close(self) -> None:
        with _no_fork:
            if self in _open:
                # Closing alone frees nothing while a child that is yet to call `exec` has a copy.
                self.lock(FREE, 0, TO_THE_END)
                self._close_descriptor()

    def _close_descriptor(self) -> None:
        _open.remove(self)
        descriptor, self.descriptor = self.descriptor, -1
        os.close(descriptor)


def _close_in_child() -> None:
    for file in list(_open):
        file._close_descriptor()
    _no_fork.release()


if sys.platform != "win32":
    os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_in_child)
