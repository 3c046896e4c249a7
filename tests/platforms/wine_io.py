"""What `wine.py` puts in place of trio's Windows back end, which needs socket calls that Wine lacks.

On Windows the bus waits for no socket, so this only has to serve trio's own wake-up socket.
"""

import select

from trio import _core
from trio._core._wakeup_socketpair import WakeupSocketpair


class SelectIOManager:
    def __init__(self):
        self._wakeup = WakeupSocketpair()
        self._readers = {}

    def statistics(self):
        return None

    def close(self):
        self._wakeup.close()

    def force_wakeup(self):
        self._wakeup.wakeup_thread_and_signal_safe()

    def get_events(self, timeout):
        return select.select([self._wakeup.wakeup_sock, *self._readers], [], [], timeout)[0]

    def process_events(self, events):
        for sock in events or ():  # a guest run begins with 0
            if sock is self._wakeup.wakeup_sock:
                self._wakeup.drain()
            elif task := self._readers.pop(sock, None):
                _core.reschedule(task)

    async def wait_readable(self, sock):
        def abort(_):
            del self._readers[sock]
            return _core.Abort.SUCCEEDED

        self._readers[sock] = _core.current_task()
        await _core.wait_task_rescheduled(abort)
