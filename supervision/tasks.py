"""Background tasks that report their end to a callback instead of raising into a parent."""

from __future__ import annotations

import contextvars
import logging
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

import outcome
import trio

if TYPE_CHECKING:
    import asyncio

Done = Callable[[Any, BaseException | None], object]

log = logging.getLogger("peerbus.supervision")

_KEPT_CARRIERS = 256  # as many as one pass can start, at about 10 KB each; a larger burst makes more and drops them
_running: set[AsyncioTask] = set()  # asyncio holds its tasks only weakly


class Cancelled(Exception):
    """The error reported for a task that was cancelled, by us or by its loop shutting down.

    A cancellation that the task's own code lets out is reported as an ordinary error.
    """


def ctrl_c_in(error: BaseException | None) -> KeyboardInterrupt | None:
    """Also one that landed inside a nursery or a task group."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(ctrl_c_in, error.exceptions)), None)
    return error if isinstance(error, KeyboardInterrupt) else None


@trio.lowlevel.disable_ki_protection
async def open_to_ctrl_c(function: Callable[..., Awaitable[Any]], *args: object) -> Any:
    """For the application's code. Under a system task, trio holds Ctrl-C back for as long as that code blocks."""
    return await function(*args)


class Task(Protocol):
    def cancel(self) -> None: ...


class TrioTask:
    __slots__ = ("done", "function", "is_cancelled", "scope")

    def __init__(self, function: Callable[[], Awaitable[Any]], done: Done) -> None:
        self.function = function
        self.done = done
        self.is_cancelled = False
        self.scope: trio.CancelScope | None = None  # its carrier's, while it runs

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.scope is not None:
            self.scope.cancel()

    def report(self, value: object, error: BaseException | None) -> None:
        self.scope = None
        try:
            self.done(value, error)
        except Exception:  # it would end the carrier, and be taken for the function's fault
            log.exception("a task's callback raised")


class Carriers:
    """The trio tasks that run our jobs, one after another.

    They are under system tasks: the opener's nursery would tie them to its cancellation and wrap its errors. A few
    are kept, each with its cancel scope until that is used, since making the two is a quarter of an ask.
    """

    def __init__(self) -> None:
        self._idle: list[trio.lowlevel.Task] = []
        self._keep = _KEPT_CARRIERS

    def start(self, function: Callable[[], Awaitable[Any]], done: Done, context: contextvars.Context) -> TrioTask:
        job = TrioTask(function, done)
        if self._idle:
            carrier = self._idle.pop()
            carrier.context = context
            trio.lowlevel.reschedule(carrier, outcome.Value(job))
        else:
            trio.lowlevel.spawn_system_task(self._guard, [job], name="peerbus", context=context)
        return job

    async def _guard(self, first: list[TrioTask]) -> None:
        """trio fails a task that ends with a nursery left open. In a system task, that would end the whole run."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._carry, first, name="peerbus")
        except* RuntimeError:
            log.exception("a task left a nursery open")

    @trio.lowlevel.enable_ki_protection
    async def _carry(self, first: list[TrioTask]) -> None:
        """Until a job is cancelled, raises, or leaves a scope of its own open."""
        carrier = trio.lowlevel.current_task()

        def abort(_: object) -> trio.lowlevel.Abort:
            self._idle.remove(carrier)
            return trio.lowlevel.Abort.SUCCEEDED

        job: TrioTask | None = first.pop()  # out of a list, so that the task's arguments do not keep it alive
        value: object = None
        error: BaseException | None = None
        try:
            with trio.CancelScope() as scope:  # leaving it closes a scope that a job left open, and raises
                innermost = carrier._cancel_status  # trio has no public way to tell which scope that is
                while job is not None:
                    job.scope = scope
                    if job.is_cancelled:
                        scope.cancel()
                    value = await job.function()
                    if job.is_cancelled or carrier._cancel_status is not innermost:
                        break
                    job.report(value, None)
                    job = value = None
                    if len(self._idle) < self._keep:
                        self._idle.append(carrier)
                        job = await trio.lowlevel.wait_task_rescheduled(abort)
            if scope.cancelled_caught:
                error = Cancelled()
        except trio.Cancelled:
            error = Cancelled()
        except BaseExceptionGroup as group:
            error = group.split(trio.Cancelled)[1] or Cancelled()
        except BaseException as raised:
            error = raised
        if job is not None:
            job.report(value, error)

    def close(self) -> None:
        self._keep = 0
        while self._idle:
            trio.lowlevel.reschedule(self._idle.pop())


class AsyncioTask:
    __slots__ = ("_done", "_task")

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        function: Callable[[], Awaitable[Any]],
        done: Done,
        context: contextvars.Context,
    ) -> None:
        self._done: Done | None = done
        # Not create_task: an eager task factory would run the function inside the handler that spawns it.
        self._task = sys.modules["peerbus.supervision.guest"].WatchedTask(self._run(function), loop, context)
        _running.add(self)
        self._task.add_done_callback(self._never_ran)

    async def _run(self, function: Callable[[], Awaitable[Any]]) -> None:
        try:
            value = await function()
        except GeneratorExit:
            raise  # the loop was closed under the task: there is nobody to report to
        except BaseException as error:  # SystemExit would stop the application's loop
            cancelled = isinstance(error, sys.modules["asyncio"].CancelledError) and self._task.stopped
            self._report(None, Cancelled() if cancelled else error)
        else:
            self._report(value, None)

    def _report(self, value: Any, error: BaseException | None) -> None:
        done, self._done = self._done, None
        if done is not None:
            _running.discard(self)
            self._task.remove_done_callback(self._never_ran)
            done(value, error)

    def _never_ran(self, _: object) -> None:
        self._report(None, Cancelled())

    def cancel(self) -> None:
        self._task.stop()
