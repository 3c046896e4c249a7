"""Which of the answers that other hosts handed to this one have reached their callers.

The answering host commits such an answer as taken, so that the asker needs no commit of its own before
it returns. If the asking host then dies, its answers must be put back, except for those that a caller
got. It notes these in a file, which costs one write and survives `kill -9`, and tells the store in batches.
"""

import os
import struct

from peerbus.transport.paths import private_dir

_ID = struct.Struct("<q")


def _path(home: str, slot: int) -> str:
    return os.path.join(home, "hosts", f"{slot}.taken")


def taken_by(home: str, slot: int) -> set[int]:
    """Ids are never reused, so what an earlier batch or host left in the file does no harm."""
    try:
        with open(_path(home, slot), "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return set()
    return {ask for (ask,) in _ID.iter_unpack(data[: len(data) - len(data) % _ID.size])}


class TakenLog:
    def __init__(self, home: str, slot: int) -> None:
        path = _path(home, slot)
        private_dir(os.path.dirname(path))
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        self.unconfirmed: list[int] = []

    def add(self, ask: int) -> None:
        os.write(self._file, _ID.pack(ask))
        self.unconfirmed.append(ask)

    def confirmed(self) -> None:
        """The store has them all, so the file may be written over."""
        self.unconfirmed.clear()
        os.lseek(self._file, 0, os.SEEK_SET)

    def close(self) -> None:
        os.close(self._file)
