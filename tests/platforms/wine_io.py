"""What `wine.py` changes in trio's Windows back end, whose way of waiting for sockets Wine lacks.

On Windows the bus waits for no socket, so this only has to serve trio's own wake-up socket. A thread does
that; the completion port, which serves all else, is trio's own.
"""

import select
import threading
from collections import deque
from contextlib import suppress

from trio import _core
from trio._core import _io_windows

_io_windows._get_underlying_socket = lambda sock, which=None: sock.fileno()


class WineIOManager(_io_windows.WindowsIOManager):
    def __init__(self):
        super().__init__()
        self._readers, self._ready, self._closing = {}, deque(), threading.Lock()
        self._watched = set()

    def close(self):
        with self._closing:
            super().close()

    def get_events(self, timeout):
        # Ahead of the thread: a test's clock would jump while a wake-up is on its way.
        if (waiting := list(self._readers)) and (ready := select.select(waiting, [], [], 0)[0]):
            self._ready += ready
            self.force_wakeup()
        return super().get_events(timeout)

    def process_events(self, received):
        super().process_events(received)
        while self._ready:
            if task := self._readers.pop(self._ready.popleft(), None):
                _core.reschedule(task)

    async def wait_readable(self, sock):
        def abort(_):
            del self._readers[sock]
            return _core.Abort.SUCCEEDED

        self._readers[sock] = _core.current_task()
        if sock not in self._watched:
            self._watched.add(sock)
            threading.Thread(target=self._watch, args=(sock,), daemon=True).start()
        await _core.wait_task_rescheduled(abort)

    def _watch(self, sock):
        with suppress(OSError, ValueError):  # the run has ended, and closed the socket
            while not select.select([sock], [], [], 1)[0]:
                pass
        self._watched.remove(sock)  # first, so that the task which this wakes starts a new thread
        self._ready.append(sock)
        with self._closing:
            if self._iocp is not None:
                self.force_wakeup()
