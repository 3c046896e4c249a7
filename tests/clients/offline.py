"""Runs a command in a new network namespace that has only loopback: ``python offline.py COMMAND...``."""

import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_INSIDE = "--inside"


def offline(command):
    """`command`, wrapped. A user who is not root gets a user namespace too, and keeps their own uid in it."""
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    return ["unshare", *user, "--net", sys.executable, "-I", __file__, _INSIDE, *map(str, command)]


if __name__ == "__main__":
    if sys.argv[1] == _INSIDE:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        command = sys.argv[2:]
    else:
        command = offline(sys.argv[1:])
    os.execvp(command[0], command)
