"""Windows named pipes, without an event loop. The counterpart of `unix`.

Every read, write and accept is overlapped: the owner's thread starts it and collects its result, and neither
step blocks. Only a `Wait` blocks. It consumes nothing, so any thread may run it, and may be abandoned in it.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from peerbus.transport import pipe_security
from peerbus.transport.sizes import READ_SIZE

assert sys.platform == "win32" or not TYPE_CHECKING
if sys.platform == "win32":
    import _winapi

# A byte stream, and PIPE_REJECT_REMOTE_CLIENTS: by default a pipe can be reached over the network.
_MODE = 0x8
# SECURITY_SQOS_PRESENT and SECURITY_IDENTIFICATION: whoever listens cannot act as us.
_NO_IMPERSONATION = 0x0011_0000
# Bytes each way, about a Linux socket's. A write that does not fit stays under way until the peer reads.
_BUFFER = 4 * READ_SIZE
# Instances that wait for clients: room for a burst of command-line calls. One wait covers at most 63.
_BACKLOG = 32


class Wait:
    """For any of some operations to end. None stands for one that has."""

    def __init__(self, operations: Iterable[_winapi.Overlapped | None]) -> None:
        self._operations = list(operations)  # which keeps their events open, whatever becomes of the pipe

    def __call__(self, timeout: float | None) -> bool:
        """False if `timeout` seconds passed first. Closing a pipe ends its operations."""
        events = [operation.event for operation in self._operations if operation is not None]
        if len(events) < len(self._operations):
            return True
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            left = _winapi.INFINITE if deadline is None else math.ceil(max(deadline - time.monotonic(), 0) * 1000)
            with suppress(InterruptedError):  # Ctrl-C, with a handler that did not raise
                return _winapi.WaitForMultipleObjects(events, False, left) != _winapi.WAIT_TIMEOUT


class Pipe:
    """One end of a connection, with at most one read and one write under way."""

    def __init__(self, handle: int) -> None:
        self._handle: int | None = handle
        self._reading: _winapi.Overlapped | None = None
        self._writing: _winapi.Overlapped | None = None

    def readable(self) -> Wait:
        if self._reading is None and self._handle is not None:
            with suppress(OSError):  # the peer has gone: with no read under way, `read` reports the end
                self._reading, _ = _winapi.ReadFile(self._handle, READ_SIZE, overlapped=True)
        return Wait([self._reading])

    def writable(self) -> Wait:
        return Wait([self._writing])

    def read(self) -> bytes:
        """Some bytes, or none at the end of the stream. Raises `BlockingIOError` if it is too early."""
        if not self.readable()(0):
            raise BlockingIOError
        reading, self._reading = self._reading, None
        if reading is None:
            return b""
        try:
            reading.GetOverlappedResult(True)
        except OSError:
            return b""
        if data := reading.getbuffer():
            return data
        raise BlockingIOError  # the peer wrote no bytes, or the thread that started this read has ended

    def write(self, data: bytes | bytearray | memoryview) -> int:
        """How much of `data` the system took, maybe nothing. Raises `OSError` if the peer has gone."""
        if self._handle is None:
            raise BrokenPipeError("the pipe is closed")
        taken = 0
        while self.writable()(0):
            self._finish_write()
            if taken == len(data):
                break
            piece = bytes(data[taken : taken + READ_SIZE])  # a copy: the system reads it after we return
            self._writing, _ = _winapi.WriteFile(self._handle, piece, overlapped=True)
            taken += len(piece)
        return taken

    def _finish_write(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None and writing.GetOverlappedResult(True)[1]:
            self.close()  # it was cut short, and nothing can follow half a frame
            raise BrokenPipeError("a write to the pipe was aborted")

    def close(self) -> None:
        """The peer can still read what is in the pipe's buffer. A write that is under way is lost."""
        handle, self._handle = self._handle, None
        if handle is not None:
            _close(handle, self._reading, self._writing)
            self._reading = self._writing = None


class Server:
    """The instances of a pipe that wait for clients, oldest first. While it is open, the name stays ours."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._waiting: dict[int, _winapi.Overlapped | None] = {}
        try:
            for _ in range(_BACKLOG):
                self._add_instance()
        except BaseException:
            self.close()
            raise

    def acceptable(self) -> Wait:
        return Wait(self._waiting.values() or [None])

    def accept(self) -> Pipe:
        """A client. Raises `BlockingIOError` if there is none, and loses none to another `OSError`."""
        for handle, connecting in self._waiting.items():
            if Wait([connecting])(0):
                self._add_instance()
                del self._waiting[handle]
                _settle(connecting)
                return Pipe(handle)
        raise BlockingIOError

    def close(self) -> None:
        while self._waiting:
            _close(*self._waiting.popitem())

    def _add_instance(self) -> None:
        # With the flag, creation fails if the name exists: we never join a pipe that somebody else made.
        first = 0 if self._waiting else _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
        access = _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED | first
        with pipe_security.owner_only() as security:
            handle = _winapi.CreateNamedPipe(
                self._address, access, _MODE, _winapi.PIPE_UNLIMITED_INSTANCES, _BUFFER, _BUFFER, 0, security
            )
        self._waiting[handle] = None
        with suppress(OSError):  # a client has come and gone already, and is accepted like any other
            self._waiting[handle] = _winapi.ConnectNamedPipe(handle, overlapped=True)


def connect(address: str) -> Pipe | None:
    """A connected pipe, or None while the listener's backlog is full."""
    access, flags = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, _winapi.FILE_FLAG_OVERLAPPED | _NO_IMPERSONATION
    try:
        handle = _winapi.CreateFile(address, access, 0, _winapi.NULL, _winapi.OPEN_EXISTING, flags, _winapi.NULL)
    except OSError as error:
        if error.winerror == _winapi.ERROR_PIPE_BUSY:
            return None
        raise
    try:
        if pipe_security.owner(handle) != pipe_security.this_user():  # anyone can take a dead host's name
            raise PermissionError("the pipe belongs to another user")
    except BaseException:
        _winapi.CloseHandle(handle)
        raise
    return Pipe(handle)


def send_all(pipe: Pipe, data: bytes, timeout: float) -> None:
    """Returns once all of `data` is in the pipe, where a close cannot take it back. Raises `TimeoutError`."""
    deadline, rest = time.monotonic() + timeout, memoryview(data)
    while True:
        rest = rest[pipe.write(rest) :]
        if not pipe.writable()(deadline - time.monotonic()):
            raise TimeoutError
        if not rest:
            pipe.write(b"")  # raises if the last piece failed
            return


def receive(pipe: Pipe, timeout: float | None) -> bytes:
    """Some bytes, or none at the end of the stream. Raises `TimeoutError`, which loses nothing."""
    deadline = None if timeout is None else time.monotonic() + timeout
    while pipe.readable()(None if deadline is None else deadline - time.monotonic()):
        with suppress(BlockingIOError):
            return pipe.read()
    raise TimeoutError


def _close(handle: int, *operations: _winapi.Overlapped | None) -> None:
    for operation in operations:
        _settle(operation)
    _winapi.CloseHandle(handle)


def _settle(operation: _winapi.Overlapped | None) -> None:
    """The system writes to an operation's memory until it has ended, even after a cancellation."""
    if operation is not None:
        with suppress(OSError):
            operation.cancel()
        with suppress(OSError):
            operation.GetOverlappedResult(True)
