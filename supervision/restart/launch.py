"""How a host can be started again. Finding that out changes nothing."""

import os
import shutil
import stat
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from peerbus.supervision import processes
from peerbus.supervision.restart import interpreter, startup
from peerbus.supervision.restart.errors import RestartRefused
from peerbus.supervision.restart.marker import Marker


@dataclass(frozen=True, slots=True)
class Launch:
    """A running host and the way to start its like. It holds secrets: keep it out of files and logs."""

    host: processes.Identity
    executable: str = field(repr=False)
    command: tuple[str, ...] = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)
    cwd: str
    outputs: tuple[str, str]  # Where standard output and standard error lead.
    overridden: bool  # A `restart_command`, which may start the host in the background and exit.


def this_process(command: Sequence[str] | None = None) -> Launch:
    """This process with its interpreter, arguments, and start-up environment and cwd.

    ``command`` (``restart_command``) replaces the first two. Raises `RestartRefused`.
    """
    _check_platform()
    if interpreter.is_worker():
        raise RestartRefused(
            "unsupported",
            "this host is a worker of a multi-process server (such as uvicorn with --workers or --reload, or "
            "gunicorn); run it as a single process, or restart the server by its own means",
        )
    cwd = interpreter.first_cwd()
    if not command:
        if interpreter.is_interactive():
            raise RestartRefused(
                "unsupported",
                "a program from standard input or an interactive prompt cannot be started again; "
                "run it from a file, or set restart_command",
            )
        source = interpreter.program(sys.orig_argv[1:])
        if source not in ("-c", "-m") and not os.path.exists(os.path.join(cwd, source)):
            raise RestartRefused("precheck-failed", "the host's script is gone; put it back first")
    own = [sys.executable, *sys.orig_argv[1:]]
    marker = Marker.decode(startup.marker)
    return _launch(os.getpid(), own, command, interpreter.first_environment(), cwd, marker)


def other_process(pid: int, command: Sequence[str] | None = None, *, cwd: str | None = None) -> Launch:
    """A host in any language, with the command line and start-up environment that the system has for it.

    ``cwd`` is where it began, if it has moved since. Raises `RestartRefused`.
    """
    _check_platform()
    try:
        own = processes.command_line(pid)
        environment = processes.initial_environment(pid)
        cwd = cwd or psutil.Process(pid).cwd()
    except (OSError, psutil.Error):
        raise RestartRefused("precheck-failed", f"pid {pid} is gone, or is another user's") from None
    return _launch(pid, own, command, environment, cwd, Marker.decode(environment.get(startup.VARIABLE)))


def _check_platform() -> None:
    if sys.platform not in ("linux", "darwin"):
        raise RestartRefused("unsupported", "a host can restart only on Linux and macOS; restart it by hand")
    if getattr(sys, "frozen", False) or not sys.executable:
        raise RestartRefused("unsupported", "there is no Python interpreter to run the restart helper")


def _launch(
    pid: int,
    own: Sequence[str],
    override: Sequence[str] | None,
    environment: dict[str, str],
    cwd: str,
    marker: Marker | None,
) -> Launch:
    host = processes.identify(pid)
    if host is None:
        raise RestartRefused("precheck-failed", f"pid {pid} is gone, or cannot be inspected")
    if not os.path.isdir(cwd):
        raise RestartRefused("precheck-failed", "the folder that the host began in is gone; put it back")
    command = tuple(override or own)
    name = os.path.join(cwd, command[0]) if os.sep in command[0] else command[0]
    path = os.pathsep.join(os.path.join(cwd, entry) for entry in os.get_exec_path(environment))
    executable = None if "\0" in "".join(command) else shutil.which(name, path=path)
    if executable is None:
        raise RestartRefused(
            "precheck-failed", "the host's program is missing or cannot be run; fix it or restart_command"
        )
    environment.pop(startup.VARIABLE, None)
    outputs = _destination(pid, 1, marker), _destination(pid, 2, marker)
    return Launch(host, executable, command, environment, cwd, outputs, bool(override))


def _destination(pid: int, descriptor: int, marker: Marker | None) -> str:
    """The file or terminal behind a descriptor. A pipe is not kept: its reader goes when the old pid does."""
    path = ""
    with suppress(OSError, psutil.Error):
        if sys.platform == "linux":
            path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
        elif sys.platform == "darwin":
            process = psutil.Process(pid)
            files = (file.path for file in process.open_files() if file.fd == descriptor)
            path = next(files, None) or process.terminal() or ""
    if marker and not os.path.isabs(path):  # Still the last helper's pipe.
        path = next((detour.path for detour in marker.detours if detour.descriptor == descriptor), "")
    with suppress(OSError):
        if os.path.isabs(path) and stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFCHR):
            return path
    return os.devnull
