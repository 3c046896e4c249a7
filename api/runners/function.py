"""Runs one session's turns in this process: an async agent on the loop, a plain one on a thread."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from peerbus.actors.domain import failures
from peerbus.actors.domain.attempt import Attempt, Ending, Interruption
from peerbus.actors.domain.identity import Profile
from peerbus.actors.runner import RunnerRef
from peerbus.actors.tree import Tree
from peerbus.actors.turn_limiter import Ticket
from peerbus.blocking import SyncTurn
from peerbus.caller import Caller
from peerbus.runners import errors
from peerbus.supervision.tasks import Cancelled, Task, ctrl_c_in, open_to_ctrl_c
from peerbus.turn import Turn, TurnData

TurnFunction = Callable[[Any], Any]

current_turn: ContextVar[TurnData | None] = ContextVar("peerbus turn", default=None)

# A turn's thread may outlive its host. The next host in this process must not run the session beside it.
_running: weakref.WeakValueDictionary[tuple[str, int], Any] = weakref.WeakValueDictionary()
_running_guard = threading.Lock()


class FunctionRunner:
    """Everything here runs on the host's thread, except `_in_thread`."""

    _turn: TurnData | None = None
    _task: Task | None = None
    _closing = False
    _waiting = True  # for its predecessor to close
    closed = False
    when_closed: Callable[[], None] | None = None

    def __init__(self, bus: Tree, profile: Profile, reports: RunnerRef, function: TurnFunction, is_async: bool) -> None:
        self.bus = bus
        self.profile = profile
        self._reports = reports
        self._function = function
        self._is_async = is_async

    @property
    def stuck(self) -> bool:
        """Whether it waits on a thread, which nothing can hurry."""
        return self._waiting or (self._turn is not None and not self._is_async)

    def begin(self) -> None:
        self._waiting = False
        self._wind_down() if self._closing else self._load()

    def _load(self) -> None:
        self._reports.loaded()

    def start(self, attempt: Attempt, ticket: Ticket) -> None:
        runtime = self.bus.runtime
        caller = Caller(self.bus, blocking=not self._is_async, ticket=ticket)
        if self._is_async:
            turn = self._turn = Turn(caller, self.profile, attempt)
            self._task = runtime.spawn_native(lambda: open_to_ctrl_c(self._call, turn), self._on_end)
        else:
            sync_turn = self._turn = SyncTurn(caller, self.profile, attempt)
            self._start_thread(lambda: self._in_thread(sync_turn))

    def _call(self, turn: TurnData) -> Any:
        current_turn.set(turn)
        return self._function(turn)

    def _start_thread(self, work: Callable[[], None]) -> None:
        try:
            self.bus.runtime.spawn_thread(f"peerbus {self.profile.who.id}", work)
        except RuntimeError as error:  # the system has no thread to spare
            self._on_end(None, error)

    def _in_thread(self, turn: SyncTurn) -> None:
        with _running_guard:
            alone = _running.setdefault((self.bus.home, self.profile.who.serial), threading.Lock())
        value = error = None
        with alone:
            try:
                value = None if turn._caller.disposed else self._call(turn)
            except BaseException as raised:
                error = raised
        self._on_end(value, error)

    def _on_end(self, value: object, error: BaseException | None) -> None:
        self.bus.runtime.post(self._ended, value, error)

    def _ended(self, value: object, error: BaseException | None) -> None:
        turn, self._turn, self._task = self._turn, None, None
        assert turn is not None
        ending: Ending | Interruption = Interruption()
        if self._is_async and (ctrl_c := ctrl_c_in(error)):
            self._interrupt_program(ctrl_c)
        elif not turn._caller.disposed and not isinstance(error, Cancelled):
            ending = self._ending(turn, value, error)
        self._reports.ended_turn(ending)
        if self._closing:
            self._wind_down()

    def _interrupt_program(self, ctrl_c: KeyboardInterrupt) -> None:
        """Ctrl-C landed in the agent, and was meant for the program."""
        self.bus.host.paused = True
        self.bus.runtime.interrupt(ctrl_c)

    def _ending(self, turn: TurnData, value: object, error: BaseException | None) -> Ending | Interruption:
        if error is None and (value is None or isinstance(value, str)):
            return Ending(value, None, turn._saved)
        if isinstance(error, errors.CutOff):
            return Interruption(failures.storable(str(error)))
        if inspect.iscoroutine(value):
            value.close()
            error = TypeError("the agent returned a coroutine; make it an `async def`, and await that")
        if error is None:
            return Ending(None, None, turn._saved, type(value).__name__)
        errors.log(f"turn {turn.number} of {self.profile.who.id} failed", error)
        return Ending(None, errors.reason(failures.TURN_RAISED, error), turn._saved)

    def cancel(self) -> None:
        if self._turn is not None and not self._turn._caller.disposed:
            self._turn._caller.dispose()
            if self._task is not None:
                self._task.cancel()

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self.cancel()
            if self._turn is None and not self._waiting:
                self._wind_down()

    def _wind_down(self) -> None:
        """Called once no turn is running any more."""
        self.closed = True
        self._reports.closed()
        if self.when_closed is not None:
            self.when_closed()
