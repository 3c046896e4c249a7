"""Ending an `open_host_sync` block from the host's thread, for a restart."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator


class ExitSignal:
    """Raises `SystemExit` in a blocked main thread. Only a signal can; SIGURG is one that nobody else wants."""

    _armed = False

    @contextlib.contextmanager
    def armed(self, wanted: bool) -> Iterator[None]:
        if sys.platform == "win32" or not wanted or threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGURG, lambda *_: sys.exit() if self._armed and self._sent else None)
        self._armed, self._sent = True, False
        try:
            yield
        finally:
            self._armed = False
            signal.signal(signal.SIGURG, before)

    def send(self) -> None:
        if sys.platform != "win32" and self._armed:
            self._sent = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
