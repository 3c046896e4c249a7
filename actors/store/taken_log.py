"""Which of the answers that other hosts reserved for this one's asks have reached their callers.

An answer must arrive once, so its ask may return only when that is on record. A commit would do, but it would be
the ask's third, and each commit by one host empties the other's page cache. So the host notes the ask in this file,
which costs one write and survives `kill -9`, and tells the store in batches. Whoever reaps it reads the rest.
"""

import os
import struct
import threading

from peerbus.actors.store.sqlite import files
from peerbus.transport.paths import private_dir, sync_folder

_ID = struct.Struct("<q")


def file(home: str, slot: int) -> str:
    return os.path.join(home, "hosts", f"{slot}.taken")


def read(home: str, slot: int) -> set[int]:
    """Ids are never reused, so what an earlier batch or host left in the file does no harm."""
    try:
        with open(file(home, slot), "rb") as log:
            data = log.read()
    except FileNotFoundError:
        return set()
    return {ask for (ask,) in _ID.iter_unpack(data[: len(data) - len(data) % _ID.size])}


class TakenLog:
    def __init__(self, home: str, slot: int) -> None:
        path = file(home, slot)
        private_dir(os.path.dirname(path))
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        self._folders = [os.path.dirname(path), home]  # whose names are not yet known to be on the disk
        self._syncing = threading.Lock()

    def add(self, ask: int) -> None:
        os.write(self._file, _ID.pack(ask))

    def sync(self) -> None:
        """It blocks, and may be called on another thread."""
        with self._syncing:
            if self._file >= 0:
                while self._folders:
                    sync_folder(self._folders[-1])
                    self._folders.pop()
                files.sync(self._file)

    def start_over(self) -> None:
        """The store has all that is in the file, so it may be written over."""
        os.lseek(self._file, 0, os.SEEK_SET)

    def close(self) -> None:
        with self._syncing:
            os.close(self._file)
            self._file = -1
