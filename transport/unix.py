"""Unix sockets: with `stream`, the seam that another kind of local channel would fill."""

import os
import socket
from contextlib import suppress

from peerbus.transport.errors import UnsafePath
from peerbus.transport.paths import private_dir, verify_address

# An application may have restored SIGPIPE's default, and a dead peer must not kill it.
SEND_FLAGS: int = getattr(socket, "MSG_NOSIGNAL", 0)
# One read, and so one batch of frames: large enough to be cheap, small enough not to hog the loop.
READ_SIZE = 64 * 1024
# Seconds between tries while a listener's backlog is full, for which the system offers nothing to wait on.
CONNECT_RETRY = 0.01
# Room for a burst of command-line calls while the host is busy. macOS allows no more.
_BACKLOG = 128


def listen(address: str) -> socket.socket:
    """A non-blocking listening socket of mode 0600, in place of whatever a dead host left at `address`."""
    private_dir(os.path.dirname(address))
    verify_address(address)
    unlink(address)
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        sock.bind(address)
        os.chmod(address, 0o600)  # before `listen`, so nobody connects under the umask's mode
        sock.listen(_BACKLOG)
    except BaseException:
        sock.close()
        raise
    return sock


def connect(address: str) -> socket.socket | None:
    """A non-blocking connected socket, or None while the listener's backlog is full."""
    verify_address(address)
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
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


def unlink(address: str) -> None:
    """Remove the socket's name, if it is there and its folder can be trusted."""
    with suppress(OSError, UnsafePath):
        verify_address(address)
        os.unlink(address)
