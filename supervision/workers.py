"""Supervised async functions and subprocesses."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import cast

import trio

from peerbus.supervision.child import ChildRef
from peerbus.supervision.errors import ProcessFailed
from peerbus.supervision.runtime import log
from peerbus.supervision.tasks import Cancelled, Task, ctrl_c_in, open_to_ctrl_c
from peerbus.supervision.timers import Timer


class TaskRef(ChildRef):
    """An async function on the application's loop. Stopping cancels it."""

    _task: Task | None = None
    _timeout: Timer | None = None
    _reason: BaseException | None = None
    _interrupted = False  # Ctrl-C ended its task, and it waits to be stopped with the rest of the tree

    def start(self) -> None:
        function = cast("Callable[..., Awaitable[object]]", self.spec.run)
        if not self.spec.trio:  # the bus's own tasks are of the other kind, and must not be broken off
            function = functools.partial(open_to_ctrl_c, function)
        spawn = self.runtime.spawn if self.spec.trio else self.runtime.spawn_native
        self._task = task = spawn(
            lambda: function(*self.spec.args), lambda _, error: self.runtime.post(self._end, task, error)
        )
        self.state = "running"

    def stop(self, reason: BaseException | None) -> None:
        task = self._task
        assert task is not None
        self.state = "stopping"
        self._reason = reason
        self._timeout = self.runtime.later(self.spec.shutdown, lambda: self._abandon(task))
        task.cancel()
        if self._interrupted:
            self._interrupted = False
            self.runtime.post(self._end, task, None)

    def _abandon(self, task: Task) -> None:
        log.warning("%s ignored its cancellation for %g s", self.path, self.spec.shutdown)
        self._end(task, None)

    def _end(self, task: Task, error: BaseException | None) -> None:
        if ctrl_c := ctrl_c_in(error):  # it was meant for the program
            self.runtime.interrupt(ctrl_c)
            if task is self._task and self.state != "stopping":
                self._interrupted = True  # a restart could block the loop again
                return
            error = Cancelled()
        if task is self._task:
            self._task = None
            if self._timeout is not None:
                self._timeout.cancel()
            if self.state == "stopping" and error is not None and not isinstance(error, Cancelled):
                log.error("%s raised while ending", self.path, exc_info=error)
            self.exited(self._reason if self.state == "stopping" else error)


def signal_group(process: subprocess.Popen[bytes] | trio.Process, *, force: bool) -> None:
    """End a group's leader, which must not have been reaped yet, with all that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says the latter of zombies
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)


class ProcessRef(ChildRef):
    """A command in a process group of its own, so that what it started ends with it."""

    _process: subprocess.Popen[bytes]
    _timeout: Timer | None = None
    _reason: BaseException | None = None

    @property
    def pid(self) -> int:
        return self._process.pid

    def start(self) -> None:
        command = [*cast("Sequence[str]", self.spec.run), *self.spec.args]
        process = self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        self.runtime.spawn_thread(self.path, lambda: self._watch(process))
        self.state = "running"

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        if sys.platform != "win32" and hasattr(os, "waitid"):  # macOS has it from Python 3.13
            # Left unreaped, its pid cannot pass to a stranger before the group has been signalled.
            with contextlib.suppress(ChildProcessError):  # the application ignores SIGCHLD
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        else:
            process.wait()
        self.runtime.post(self._end)

    def stop(self, reason: BaseException | None) -> None:
        self.state = "stopping"
        self._reason = reason
        self._timeout = self.runtime.later(self.spec.shutdown, lambda: self._signal(force=True))
        self._signal(force=reason is not None)

    def _signal(self, *, force: bool) -> None:
        signal_group(self._process, force=force)

    def _end(self) -> None:
        self._signal(force=True)
        status = self._process.wait()
        if self._timeout is not None:
            self._timeout.cancel()
        if self.state == "stopping":
            self.exited(self._reason)
        else:
            self.exited(ProcessFailed(f"exit status {status}") if status else None)
