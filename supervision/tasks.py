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
    """The error reported for a task that was cancelled, by us or by its loop shutting down."""


class Task(Protocol):
    def cancel(self) -> None: ...


class TrioTask:
    __slots__ = ("_done", "_function", "_scope")

    def __init__(self, function: Callable[[], Awaitable[Any]], done: Done, scope: trio.CancelScope) -> None:
        self._function = function
        self._done = done
        self._scope: trio.CancelScope | None = scope  # its runner's, and so only until it ends

    async def run(self) -> None:
        value = None
        error: BaseException | None = None
        try:
            value = await self._function()
        except trio.Cancelled:
            error = Cancelled()
        except BaseExceptionGroup as group:
            error = group.split(trio.Cancelled)[1] or Cancelled()
        except BaseException as raised:
            error = raised
        self._scope = None
        try:
            self._done(value, error)
        except Exception:  # raised from a system task, it would end the whole trio run
            log.exception("a task's callback raised")

    def cancel(self) -> None:
        if self._scope is not None:
            self._scope.cancel()


class Runners:
    """System tasks: a nursery would tie them to the opener's cancellation and wrap the opener's errors.

    A few are kept for reuse, each with its cancel scope until that is used: making the two is a tenth of an ask.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[trio.lowlevel.Task, trio.CancelScope]] = []
        self._keep = _KEPT_RUNNERS

    def start(self, function: Callable[[], Awaitable[Any]], done: Done, context: contextvars.Context) -> TrioTask:
        runner, scope = self._idle.pop() if self._idle else (None, trio.CancelScope())
        job = TrioTask(function, done, scope)
        if runner is None:
            trio.lowlevel.spawn_system_task(self._serve, scope, [job], name="peerbus", context=context)
        else:
            runner.context = context
            trio.lowlevel.reschedule(runner, outcome.Value(job))
        return job

    async def _serve(self, scope: trio.CancelScope, first: list[TrioTask]) -> None:
        runner = (trio.lowlevel.current_task(), scope)

        def abort(_: object) -> trio.lowlevel.Abort:  # at once, if its job was cancelled
            self._idle.remove(runner)
            return trio.lowlevel.Abort.SUCCEEDED

        job: TrioTask | None = first.pop()  # out of a list, so that the task's arguments do not keep it alive
        with scope:
            while job is not None:
                await job.run()
                job = None
                if len(self._idle) < self._keep:
                    self._idle.append(runner)
                    job = await trio.lowlevel.wait_task_rescheduled(abort)

    def close(self) -> None:
        self._keep = 0
        while self._idle:
            trio.lowlevel.reschedule(self._idle.pop()[0])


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
        self._task = sys.modules["asyncio"].Task(self._run(function), loop=loop, name="peerbus", context=context)
        _running.add(self)
        self._task.add_done_callback(self._never_ran)

    async def _run(self, function: Callable[[], Awaitable[Any]]) -> None:
        try:
            value = await function()
        except GeneratorExit:
            raise  # the loop was closed under the task: there is nobody to report to
        except BaseException as error:  # SystemExit would stop the application's loop
            cancelled = isinstance(error, sys.modules["asyncio"].CancelledError) and self._task.cancelling()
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
        self._task.cancel()
