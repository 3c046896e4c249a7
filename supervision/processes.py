"""Which process a pid means. Pids are reused, so no signal goes to a bare one."""

import enum
import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import dataclass

import psutil

_DEAD = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


@dataclass(frozen=True, slots=True)
class Identity:
    """One process, within one boot. ``command`` is a digest, because arguments can be secret."""

    pid: int
    started: float
    command: str


class Presence(enum.Enum):
    SAME = "same"
    GONE = "gone"
    #: The pid is in use and does not match. A process can retitle itself or ``exec``, so this means
    #: "do not signal", never "it is dead".
    DIFFERENT = "different"


def identify(pid: int) -> Identity | None:
    """The process that has ``pid`` now; None if there is none, it is a zombie, or it may not be inspected."""
    if is_gone(pid):
        return None
    try:
        process = psutil.Process(pid)
        digest = hashlib.sha256(os.fsencode("\0".join(process.cmdline()))).hexdigest()
        # Linux derives the start time from the wall clock; counted from boot, it survives a clock change.
        origin = psutil.boot_time() if sys.platform == "linux" else 0
        return Identity(pid, round(process.create_time() - origin, 2), digest)
    except psutil.Error:
        return None


def is_gone(pid: int) -> bool:
    """Whether no process runs under ``pid``. A zombie is gone: it holds no port and no lock."""
    if pid <= 0:  # To kill(), these mean whole groups.
        return True
    try:
        process = psutil.Process(pid)
        # Linux also shows a zombie while other threads are still exiting, or while one of them calls exec.
        # That exec may end between two of these reads, hence the third.
        return process.status() in _DEAD and process.num_threads() <= 1 and process.status() in _DEAD
    except psutil.ZombieProcess:  # macOS's way to refuse a zombie's thread count
        return sys.platform != "linux" or not psutil.pid_exists(pid)
    except psutil.NoSuchProcess:  # also what a read gets from the thread that such an exec has just replaced
        return not psutil.pid_exists(pid)
    except psutil.AccessDenied:
        return False


def check(identity: Identity) -> Presence:
    """Compare ``identity`` with whatever has its pid now."""
    if identify(identity.pid) == identity:
        return Presence.SAME
    return Presence.GONE if is_gone(identity.pid) else Presence.DIFFERENT


def send_signal(identity: Identity, number: int) -> bool:
    """Signal exactly that process, if its start time and command still match. Returns whether it was sent."""
    if check(identity) is not Presence.SAME:
        return False
    try:
        os.kill(identity.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def has_open(pid: int, path: str) -> bool:
    """Whether ``pid`` is a process that has the file open. The file itself is not opened.

    This tells a pid that another process reported from an unrelated one with that number here. Only Linux has
    pid namespaces, so elsewhere the answer is always yes.
    """
    if sys.platform != "linux":
        return True
    with suppress(OSError):
        wanted = os.stat(path)
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):  # It was closed meanwhile.
                if os.path.samestat(os.stat(f"/proc/{pid}/fd/{descriptor}"), wanted):
                    return True
    return False


def pid_here(own_pid: int, path: str) -> int | None:
    """Our pid for the process that knows itself as ``own_pid`` and keeps ``path`` open.

    The two differ if it runs in a container below us. None if it cannot be seen from here.
    """
    if has_open(own_pid, path):
        return own_pid
    return next((pid for pid in psutil.pids() if _own_pid(pid) == own_pid and has_open(pid, path)), None)


def _own_pid(pid: int) -> int | None:
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        for line in status:
            if line.startswith(b"NSpid:"):  # Its pid in each namespace, from ours down to its own.
                return int(line.split()[-1])
    return None


def command_line(pid: int) -> list[str]:
    """The arguments of a process, byte for byte. Raises ``OSError`` or ``psutil.Error``."""
    return _strings(pid, "cmdline") if sys.platform == "linux" else psutil.Process(pid).cmdline()


def initial_environment(pid: int) -> dict[str, str]:
    """The environment that a process was started with. Raises ``OSError`` or ``psutil.Error``."""
    if sys.platform != "linux":
        return psutil.Process(pid).environ()
    entries = (entry.partition("=") for entry in _strings(pid, "environ"))
    return {name: value for name, equals, value in entries if name and equals}


def _strings(pid: int, name: str) -> list[str]:
    # psutil reads these as text, which turns a carriage return into a line feed.
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return os.fsdecode(file.read()).removesuffix("\0").split("\0")
