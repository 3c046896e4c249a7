"""`peerbus serve --detach`, and its log file.

The background process is a plain `peerbus serve`. It inherits nothing but its output, so its own command
line can start it again.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
from argparse import Namespace
from typing import Any

import psutil

from peerbus.cli import find_server, output
from peerbus.transport.paths import private_dir, private_file, write_private

MAX_LOG = 4 << 20  # bytes in the log and in its one predecessor: some thousands of tracebacks each

_TRIM_PAUSE = 1.0  # seconds between looks at the log's size
_START_PATIENCE = 120.0  # seconds; an agent's module may load a model
_LAST_WORDS = 16 << 10  # bytes shown of a failed start: room for a long traceback
# Windows has no sessions. A hidden console of its own keeps it from the user's Ctrl-C and closing window.
_FLAGS = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def start(args: Namespace) -> int:
    path = find_server.log_path(args.home)
    private_dir(os.path.dirname(path))
    private_file(path)
    with open(path, "ab") as log:
        offset = log.tell()
        child = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "peerbus", "serve", "--home", args.home],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            creationflags=_FLAGS,
        )
    try:
        outcome = _await_ready(args.home, child)
    except BaseException:
        child.terminate()
        raise
    if isinstance(outcome, dict):
        pid, unloaded = outcome["pid"], outcome["unloaded"]
        for id, reason in unloaded.items():
            output.note(f"Running without the session {id}: {reason}")
        text = f"Serving {args.home} as pid {pid}; the log is {path}."
        return output.report(args, {"pid": pid, "home": args.home, "log": path, "unloaded": unloaded}, text)
    said = _tail(path, _LAST_WORDS, offset).decode(errors="replace").strip()
    output.note(f"{said}\n`peerbus serve` did not start: {outcome}.".lstrip())
    if args.json:
        output.data({"pid": None, "home": args.home, "log": path, "reason": outcome, "output": said})
    return output.REFUSED


def _await_ready(home: str, child: subprocess.Popen[bytes]) -> dict[str, Any] | str:
    """The server's answer once it is ready, or else why it never will be."""
    deadline = time.monotonic() + _START_PATIENCE
    while (code := child.poll()) is None:
        answer = find_server.call(home, "serving")
        if answer and answer["ready"] and _is_ours(answer["pid"], child):
            return answer
        if time.monotonic() >= deadline:
            child.kill()
            child.wait()
            return f"it was not ready after {_START_PATIENCE:g} s, and was ended"
        time.sleep(find_server.POLL)
    return f"it exited with code {code}" if code >= 0 else f"it died of signal {-code}"


def _is_ours(pid: int, child: subprocess.Popen[bytes]) -> bool:
    """On Windows, a virtual environment's `python` is a launcher, and the interpreter is its child."""
    with contextlib.suppress(psutil.Error):
        return child.pid in (pid, psutil.Process(pid).ppid())
    return False


def _tail(path: str, most: int, offset: int = 0) -> bytes:
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - most, offset if offset <= size else 0))  # it may have been trimmed since
        return file.read(most)


def keep_log_bounded(home: str) -> None:
    """Copy and truncate, since agents' prints and subprocesses hold the file open, and would follow a rename."""
    path = find_server.log_path(home)

    def trim() -> None:
        while True:
            with contextlib.suppress(OSError):  # there is no log, as in the foreground
                if os.path.getsize(path) > MAX_LOG:
                    try:
                        write_private(f"{path}.1", _tail(path, MAX_LOG))
                    finally:
                        os.truncate(path, 0)
                        if os.path.samestat(os.fstat(1), os.stat(path)):  # Windows does not pass on append mode
                            os.lseek(1, 0, os.SEEK_SET)
            time.sleep(_TRIM_PAUSE)

    threading.Thread(target=trim, name="peerbus log", daemon=True).start()
