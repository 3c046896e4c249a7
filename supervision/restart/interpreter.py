"""What this Python process runs, from where, and whether running that again would give the same host."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

import psutil

from peerbus.supervision import processes
from peerbus.supervision.restart import startup


def program(arguments: Sequence[str]) -> str:
    """From the interpreter's arguments: ``-c``, ``-m``, a script's path, or ``-`` for standard input."""
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            return next(rest, "-")
        if argument == "-" or not argument.startswith("-"):
            return argument
        if argument == "--check-hash-based-pycs":
            next(rest, None)
        elif option := re.fullmatch(r"-[a-zA-Z]*?([cmWX])(.*)", argument, re.DOTALL):
            if option[1] in "cm":
                return f"-{option[1]}"
            if not option[2]:
                next(rest, None)
    return "-"


def is_interactive() -> bool:
    """Whether the program was typed or piped in, and so exists nowhere but in this process."""
    source = program(sys.orig_argv[1:])
    piped = source == "-" or source.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return piped or bool(sys.flags.inspect) or hasattr(sys, "ps1") or "ipykernel.kernelapp" in sys.modules


def is_worker() -> bool:
    """Whether this is a child of a multi-process server, whose command line would start the whole server."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        return True
    if os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn") and "gunicorn.arbiter" in sys.modules:
        return True
    with suppress(OSError, psutil.Error):  # Any other server that forks.
        return processes.command_line(os.getppid()) == processes.command_line(os.getpid())
    return False


def first_environment() -> dict[str, str]:
    """The environment as it was before the application changed it, say by loading a ``.env`` file."""
    if "setproctitle" not in sys.modules:  # That overwrites the system's copy.
        with suppress(OSError, psutil.Error):
            return processes.initial_environment(os.getpid())
    return dict(startup.environment)


def first_cwd() -> str:
    """The folder that this process began in. It may have left it before `startup` was imported."""
    source = program(sys.orig_argv[1:])
    if source == "-m" and not sys.flags.safe_path:
        # Python put that folder on the path, in front of PYTHONPATH and the standard library's archive.
        archive = f"python{sys.version_info.major}{sys.version_info.minor}"
        end = next((i for i, entry in enumerate(sys.path) if re.search(rf"{archive}t?\.zip$", str(entry))), 0)
        if not sys.flags.ignore_environment and (extra := first_environment().get("PYTHONPATH")):
            end -= len({os.path.normpath(entry) for entry in extra.split(os.pathsep)})
        front = sys.path[: max(end, 0)]
        if front and startup.cwd not in front and os.path.isabs(front[-1]):
            return front[-1]
    # Python made a script's path absolute by putting that folder in front of it.
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    if not os.path.isabs(source) and script.endswith(os.sep + source):
        return script.removesuffix(os.sep + source) or os.sep
    return startup.cwd
