"""The new host's output: it goes where the old one's went, and its end is kept in case the start fails.

A file of the application's own is handed over directly, and read back. Anything else cannot be read back, or
lies in the home, where no secret may land; it takes a detour through the helper. A Python host ends the
detour once the restart is decided. For any other writer the helper relays until that writer closes.
"""

import os
import threading
from contextlib import suppress

from peerbus.supervision.restart.marker import Detour
from peerbus.supervision.restart.redaction import Redactor

# Kept of each stream: room for a long chained traceback.
_TAIL = 16384
# A dead host's pipe is at its end at once. This only bounds the wait when its children hold the pipe open.
_LAST_WORDS = 0.2


def open_destination(path: str) -> int:
    """Open a file or terminal to append to it, or the null device if it has gone."""
    try:
        return os.open(path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_NOCTTY", 0))
    except OSError:
        return os.open(os.devnull, os.O_WRONLY)


class FileTail:
    """What a file gains from now on. Empty for anything but a regular file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._start = os.path.getsize(path) if os.path.isfile(path) else None

    def read(self) -> bytes:
        if self._start is not None:
            with suppress(OSError), open(self._path, "rb") as file:
                file.seek(max(self._start, os.path.getsize(self._path) - _TAIL))
                return file.read(_TAIL)
        return b""


class Relay:
    """Copies a pipe to ``path`` on a thread that keeps the helper alive, so that no writer gets SIGPIPE."""

    def __init__(self, descriptor: int, path: str, redact: Redactor) -> None:
        source, self.inlet = os.pipe()
        self.detour = Detour(descriptor, os.fstat(self.inlet).st_ino, path)
        self._redact = redact if os.path.isfile(path) else None
        self._tail = b""
        self._thread = threading.Thread(target=self._copy, args=(source, open_destination(path)))
        self._thread.start()

    def read(self) -> bytes:
        self._thread.join(_LAST_WORDS)
        return self._tail

    def _copy(self, source: int, target: int) -> None:
        line, overlong = b"", False
        while data := os.read(source, _TAIL):
            self._tail = (self._tail + data)[-_TAIL:]
            if self._redact:
                # Only whole lines can be redacted. One that never ends is dropped, to bound the memory.
                if overlong:
                    _, newline, data = data.partition(b"\n")
                    overlong = not newline
                lines, newline, line = (line + data).rpartition(b"\n")
                data = self._redact(lines + newline).encode()
                if len(line) > _TAIL:
                    data, line, overlong = data + b"[an overlong line was left out]\n", b"", True
            _write(target, data)
        if self._redact:
            _write(target, self._redact(line).encode())
        os.close(source)
        os.close(target)


class Output:
    """Both streams of one start."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._sources: dict[object, FileTail | Relay] = {}
        self.detours: list[Detour] = []

    def watch(self, path: str) -> None:
        """Read back what the host adds to ``path``, if that is a file."""
        self._sources[path] = FileTail(path)

    def connect(self, descriptor: int, path: str, home: str) -> int:
        """A descriptor to give the new host as its ``descriptor``. The caller closes it."""
        if os.path.isfile(path) and os.path.commonpath([home, path]) != home:
            self.watch(path)
            return open_destination(path)
        relay = self._sources[descriptor] = Relay(descriptor, path, self._redact)
        self.detours.append(relay.detour)
        return relay.inlet

    def text(self) -> str | None:
        """The end of the output, fit for the journal."""
        tails = [source.read() for source in self._sources.values()]
        # A full tail begins in mid-line, perhaps in mid-secret.
        whole = (tail.partition(b"\n")[2] if len(tail) >= _TAIL else tail for tail in tails)
        return "\n".join(filter(None, (self._redact(tail).strip() for tail in whole))) or None


def _write(descriptor: int, data: bytes) -> None:
    with suppress(OSError):  # A closed terminal or a full disk must not stop the host.
        while data:
            data = data[os.write(descriptor, data) :]
