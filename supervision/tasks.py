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

_KEPT_RUNNERS = 8  # enough for turns that follow each other; a burst makes more and drops them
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
    __slots__ = ("_done", "_function", "_scope")

    def __init__(self, function: Callable[[], Awaitable[Any]], done: Done) -> None:
        self._function = function
        self._done = done
        self._scope = trio.CancelScope()

    async def run(self) -> None:
        value = None
        error: BaseException | None = None
        try:
            with self._scope:  # if the function left a scope open, leaving this one closes it and raises
                value = await self._function()
            if self._scope.cancelled_caught:
                error = Cancelled()
        except trio.Cancelled:
            error = Cancelled()
        except BaseExceptionGroup as group:
            error = group.split(trio.Cancelled)[1] or Cancelled()
        except BaseException as raised:
            error = raised
        try:
            self._done(value, error)
        except Exception:  # it would end the runner, and be taken for the function's fault
            log.exception("a task's callback raised")

    def cancel(self) -> None:
        self._scope.cancel()


class Runners:
    """Under system tasks: the opener's nursery would tie them to its cancellation and wrap its errors.

    A few are kept for reuse, since making one is a tenth of an ask.
    """

    def __init__(self) -> None:
        self._idle: list[trio.lowlevel.Task] = []
        self._keep = _KEPT_RUNNERS

    def start(self, function: Callable[[], Awaitable[Any]], done: Done, context: contextvars.Context) -> TrioTask:
        job = TrioTask(function, done)
        if self._idle:
            runner = self._idle.pop()
            runner.context = context
            trio.lowlevel.reschedule(runner, outcome.Value(job))
        else:
            trio.lowlevel.spawn_system_task(self._guard, [job], name="peerbus", context=context)
        return job

    async def _guard(self, first: list[TrioTask]) -> None:
        """trio fails a task that ends with a nursery left open. In a system task, that would end the whole run."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._serve, first, name="peerbus")
        except* RuntimeError:
            log.exception("a task left a nursery open")

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, first: list[TrioTask]) -> None:
        runner = trio.lowlevel.current_task()

        def abort(_: object) -> trio.lowlevel.Abort:
            self._idle.remove(runner)
            return trio.lowlevel.Abort.SUCCEEDED

        job: TrioTask | None = first.pop()  # out of a list, so that the task's arguments do not keep it alive
        while job is not None:
            await job.run()
            job = None
            if len(self._idle) < self._keep and not runner.child_nurseries:
                self._idle.append(runner)
                job = await trio.lowlevel.wait_task_rescheduled(abort)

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
        from peerbus.supervision.guest import WatchedTask  # which imports asyncio

        self._done: Done | None = done
        # Not create_task: an eager task factory would run the function inside the handler that spawns it.
        self._task = WatchedTask(self._run(function), loop, context)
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
