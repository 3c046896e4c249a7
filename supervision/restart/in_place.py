"""Replacing this process by ``exec``: as the last thing that it does, or from a watchdog if it hangs."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from peerbus.supervision.restart import startup
from peerbus.supervision.restart.errors import JournalError
from peerbus.supervision.restart.journal import Journal
from peerbus.supervision.restart.marker import Marker
from peerbus.supervision.restart.plan import Patience, Plan

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
# What the watchdog still gives to exit handlers and flushing. They may be the very thing that hangs.
_LAST_CHANCE = 2


class Replacement:
    """Starts the watchdog at once, since a blocked event loop would never get as far as `arm`."""

    def __init__(self, journal: Journal, restart_id: str, plan: Plan) -> None:
        self._journal = journal
        self._id = restart_id
        self._launch = plan.launch
        self._patience = Patience(plan.options)
        self._changed = threading.Event()
        self._once = threading.Lock()
        self._armed = self._cancelled = self._handlers_began = False
        self._shielded: set[signal.Signals] = set()
        threading.Thread(target=self._watch, name="peerbus-restart-watchdog", daemon=True).start()

    def arm(self) -> None:
        """From now on, the interpreter's exit is an ``exec``."""
        self._armed = True
        self._patience.start_leaving()
        self._changed.set()
        # Handlers run newest first, so none can be made the last. But atexit lets go of their arguments
        # only after all have run.
        atexit.register(self._note_handlers, _WhenDropped(self._finish))

    def cancel(self) -> None:
        self._cancelled = True
        self._changed.set()
        if sys.platform != "win32" and self._shielded and threading.current_thread() is threading.main_thread():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, self._shielded)

    def shield(self) -> None:
        if sys.platform == "win32":
            raise NotImplementedError
        # raise() signals the calling thread only, so there it stays pending. A signal from outside goes
        # to any thread that takes it, the watchdog for one, and still stops the process.
        if self._armed and not self._cancelled and threading.current_thread() is threading.main_thread():
            self._shielded |= _STOP_SIGNALS - signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def _note_handlers(self, _: object) -> None:
        self._handlers_began = True

    def _finish(self) -> None:
        if not self._cancelled and os.getpid() == self._launch.host.pid:  # A fork inherits the handlers.
            _flush()
            self._exec()

    def _watch(self) -> None:
        while not self._cancelled and (remaining := self._patience.remaining()) > 0:
            self._changed.wait(min(remaining, threading.TIMEOUT_MAX))
            self._changed.clear()
        if self._cancelled or not (self._armed or self._journal.begin_leaving(self._id)):
            return
        self._journal.log(self._id, f"pid {os.getpid()} did not finish its shutdown; the watchdog takes over")
        with suppress(RuntimeError):  # Python 3.12 starts no thread during its exit.
            cleaner = threading.Thread(target=self._clean_up, daemon=True)
            cleaner.start()
            cleaner.join(_LAST_CHANCE)
        self._exec()

    def _clean_up(self) -> None:
        _flush()
        if not self._handlers_began:  # A thread that lingers keeps the interpreter from getting to them.
            atexit._run_exitfuncs()
            _flush()

    def _exec(self) -> None:
        if sys.platform == "win32":  # A restart is refused there.
            raise NotImplementedError
        launch = self._launch
        with self._once:
            if self._cancelled:
                return
            # The application has shut down by now. Whatever the journal says, it is better back than gone.
            with suppress(JournalError):
                self._journal.amend(self._id, lambda record: record.active, new_pid=os.getpid())
            self._journal.log(self._id, f"pid {os.getpid()} replaces itself")
            for descriptor in startup.inheritable_descriptors() - startup.descriptors - {0, 1, 2}:
                with suppress(OSError):  # Passed on, a listening socket would keep the port from its heir.
                    os.set_inheritable(descriptor, False)
            # The mask, pending signals and timers all outlive an exec.
            for number in self._shielded & signal.sigpending():
                signal.sigwait([number])
            signal.pthread_sigmask(signal.SIG_UNBLOCK, self._shielded)
            for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
                signal.setitimer(timer, 0)
            environment = {**launch.environment, startup.VARIABLE: Marker(self._id).encode()}
            try:
                os.chdir(launch.cwd)
                os.execve(launch.executable, list(launch.command), environment)
            except OSError as error:
                self._journal.fail(self._id, f"the new host could not be started: {error.strerror}")
            finally:
                os._exit(1)  # As a failure, so that a process manager starts it again.


class _WhenDropped:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __del__(self) -> None:
        self._action()


def _flush() -> None:
    """Write out the files that were left open, as the rest of the interpreter's exit would have."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in (sys.stdout, sys.stderr, *(each for each in gc.get_objects() if type(each) in kinds)):
        with suppress(Exception):
            file.flush()
