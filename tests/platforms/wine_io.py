"""What `wine.py` changes in trio's Windows back end, whose way of waiting for sockets Wine lacks.

Here a thread waits for each socket: trio's own wake-up socket, and those of a link to a hub. The completion port, which
serves all else, is trio's own.
"""

import select
import threading
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from trio import _core
from trio._core import _io_windows

_io_windows._get_underlying_socket = lambda sock, which=None: sock.fileno()


class Interest(NamedTuple):
    sock: object
    in_writing: bool

    def is_ready(self, timeout):
        """A closed socket counts as ready. Windows reports a failed connect as an exceptional condition."""
        lists = ([], [self.sock], [self.sock]) if self.in_writing else ([self.sock], [], [])
        with suppress(OSError, ValueError):
            return any(select.select(*lists, timeout))
        return True


class WineIOManager(_io_windows.WindowsIOManager):
    def __init__(self):
        super().__init__()
        self._tasks, self._ready, self._closing = {}, deque(), threading.Lock()
        self._watched = set()

    def close(self):
        with self._closing:
            super().close()

    def get_events(self, timeout):
        # Ahead of the thread: a test's clock would jump while a wake-up is on its way.
        if ready := [interest for interest in list(self._tasks) if interest.is_ready(0)]:
            self._ready += ready
            self.force_wakeup()
        return super().get_events(timeout)

    def process_events(self, received):
        super().process_events(received)
        while self._ready:
            if task := self._tasks.pop(self._ready.popleft(), None):
                _core.reschedule(task)

    async def wait_readable(self, sock):
        await self._wait(Interest(sock, in_writing=False))

    async def wait_writable(self, sock):
        await self._wait(Interest(sock, in_writing=True))

    async def _wait(self, interest):
        def abort(_):
            del self._tasks[interest]
            return _core.Abort.SUCCEEDED

        self._tasks[interest] = _core.current_task()
        if interest not in self._watched:
            self._watched.add(interest)
            threading.Thread(target=self._watch, args=(interest,), daemon=True).start()
        await _core.wait_task_rescheduled(abort)

    def _watch(self, interest):
        while not interest.is_ready(1):
            pass
        self._watched.remove(interest)  # first, so that the task which this wakes starts a new thread
        self._ready.append(interest)
        with self._closing:
            if self._iocp is not None:
                self.force_wakeup()
