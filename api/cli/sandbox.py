"""Recognising a sandbox, such as the one in which an agent's client runs its shell.

A sandbox shows only in what fails, and those failures look like a damaged store or a silent host. So this tries
the two things that a sandbox usually forbids. Neither try leaves a trace.
"""

from __future__ import annotations

import errno
import os
import sys
import tempfile

from peerbus.actors.domain.errors import BusError
from peerbus.transport import paths
from peerbus.transport.errors import UnsafePath

ADVICE = "in an agent's sandbox, use the agent's bus tools instead, or run the command outside the sandbox"


def obstacle(home: str) -> str | None:
    """What this process may not do that the bus needs, as a clause."""
    return _files(home) or _sockets(home)


def refusal(obstacle: str) -> BusError:
    return BusError("store-failed", f"{obstacle}; {ADVICE}")


def require_sockets(home: str) -> None:
    """Call this before blaming a host that did not answer."""
    if found := _sockets(home):
        raise refusal(found)


def _files(home: str) -> str | None:
    folder = home
    while not os.path.lexists(folder) and folder != os.path.dirname(folder):  # where the home would be made
        folder = os.path.dirname(folder)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if error.errno in (errno.EROFS, errno.EPERM, errno.EACCES):
            return f"this process may not write to {folder} ({error.strerror})"
    return None


def _sockets(home: str) -> str | None:
    if sys.platform != "win32":
        from peerbus.transport import unix

        try:
            unix.connect(paths.socket_address(home, -1))  # no host has this slot, so the usual error is "not found"
        except PermissionError as error:
            return f"this process may not use the hosts' sockets ({error.strerror})"
        except (OSError, UnsafePath):
            pass
    return None
