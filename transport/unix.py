"""Unix sockets, without an event loop. The counterpart of `pipe`."""

import os
import socket
import sys
import threading
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

from peerbus.transport.errors import UnsafePath
from peerbus.transport.paths import private_dir, verify_address
from peerbus.transport.sizes import READ_SIZE

assert sys.platform != "win32" or not TYPE_CHECKING

# An application may have restored SIGPIPE's default, and a dead peer must not kill it.
SEND_FLAGS: int = getattr(socket, "MSG_NOSIGNAL", 0)
# Room for a burst of command-line calls while the host is busy. macOS allows no more.
_BACKLOG = 128

# A forked child closes its copies. They would keep a dead host's links open and its address answering.
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_no_fork = threading.RLock()  # a fork must not come between making a socket and listing it


def _new_socket() -> socket.socket:
    with _no_fork:
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        _sockets.add(sock)
    return sock


def _close_in_child() -> None:
    for sock in list(_sockets):
        sock.close()
    _no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_in_child)


def listen(address: str) -> socket.socket:
    """A non-blocking listening socket of mode 0600, in place of whatever a dead host left at `address`."""
    private_dir(os.path.dirname(address))
    verify_address(address)
    unlink(address)
    sock = _new_socket()
    try:
        sock.setblocking(False)
        sock.bind(address)
        os.chmod(address, 0o600)  # before `listen`, so nobody connects under the umask's mode
        sock.listen(_BACKLOG)
    except BaseException:
        sock.close()
        raise
    return sock


def accept(listening: socket.socket) -> socket.socket:
    """The next client's socket, non-blocking. Raises `BlockingIOError` if none is waiting."""
    with _no_fork:
        sock, _ = listening.accept()
        _sockets.add(sock)
    sock.setblocking(False)
    return sock


def connect(address: str) -> socket.socket | None:
    """A non-blocking connected socket, or None while the listener's backlog is full."""
    verify_address(address)
    sock = _new_socket()
    try:
        sock.setblocking(False)
        sock.connect(address)
    except BlockingIOError:
        # Unlike TCP, nothing is in progress: this socket would report writable and never be connected.
        sock.close()
        return None
    except BaseException:
        sock.close()
        raise
    return sock


def send_all(sock: socket.socket, data: bytes, timeout: float) -> None:
    """Raises `TimeoutError`, or `BlockingIOError` if there was no time to wait at all."""
    sock.settimeout(max(timeout, 0))
    sock.sendall(data, SEND_FLAGS)


def receive(sock: socket.socket, timeout: float | None) -> bytes:
    """Some bytes, or none at the end of the stream. Raises like `send_all`, which loses nothing."""
    sock.settimeout(None if timeout is None else max(timeout, 0))
    return sock.recv(READ_SIZE)


def unlink(address: str) -> None:
    """Remove the socket's name, if it is there and its folder can be trusted."""
    with suppress(OSError, UnsafePath):
        verify_address(address)
        os.unlink(address)
