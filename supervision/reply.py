"""The result of a call to an actor, for trio tasks, asyncio tasks and threads alike."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import pykka
import trio
from trio.lowlevel import Abort, in_trio_task

T = TypeVar("T")

log = logging.getLogger("peerbus.supervision")


class Reply(pykka.Future[T]):
    """Resolved once, on the runtime's thread, for one waiter. Later results are ignored."""

    abandoned = False  # the caller stopped waiting: work not yet begun may be skipped
    thread: int | None = None  # the loop's, where known: blocking there could never end
    _hook: Callable[[float | None], T] | None = None

    def __init__(self, then: Callable[[Reply[T]], object] | None = None) -> None:
        self._then = then
        self.done = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.keeper: dict[Reply[Any], object] | None = None  # the calls of the actor that still owes this one

    def set(self, value: T | None = None) -> None:
        if self.done:
            return
        self.value = value
        self.done = True
        if self.keeper is not None:
            self.hand_on()
        then = self._then
        if then is not None:
            self._then = None
            try:
                then(self)
            except Exception:  # the caller's fault, which must not crash the actor that answered
                log.exception("a reply's callback raised")

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self.error = error
            self.set()

    def hand_on(self) -> None:
        """Free the actor that kept this call from answering it."""
        if self.keeper is not None:
            del self.keeper[self]
            self.keeper = None

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        return self.value  # type: ignore[no-any-return]

    async def wait(self) -> T:
        """Wait on the runtime's thread. Always lets other tasks run."""
        try:
            if not in_trio_task():
                await self._wait_in_asyncio()
            elif self.done:
                await trio.lowlevel.cancel_shielded_checkpoint()
            else:
                task = trio.lowlevel.current_task()
                self._then = lambda _: trio.lowlevel.reschedule(task)
                await trio.lowlevel.wait_task_rescheduled(self._abort)
        except BaseException:
            self._abort()
            raise
        return self.result()

    async def _wait_in_asyncio(self) -> None:
        asyncio = sys.modules["asyncio"]  # loaded, since it is running; trio programs never pay for it
        if self.done:
            await asyncio.sleep(0)
        else:
            future = asyncio.get_running_loop().create_future()
            self._then = lambda _: future.done() or future.set_result(None)
            await future

    def _abort(self, _: object = None) -> Abort:
        self.abandoned = True
        self._then = None
        return Abort.SUCCEEDED

    def get(self, *, timeout: float | None = None) -> T:
        """Block until the result is there. Not for the runtime's own thread."""
        if self._hook is not None:
            return self._hook(timeout)
        if not self.done and self.thread == threading.get_ident():
            raise RuntimeError("a blocking call here would stop the event loop; await the future")
        limit = -1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
        signal = threading.Lock()
        signal.acquire()
        self._then = lambda _: signal.release()
        try:
            if not self.done and not signal.acquire(timeout=limit):
                raise pykka.Timeout(f"{timeout} seconds")
        except BaseException:
            self._abort()
            raise
        return self.result()

    def set_exception(self, exc_info: Any = None) -> None:
        self.fail((exc_info or sys.exc_info())[1])  # type: ignore[arg-type]

    def set_get_hook(self, func: Callable[[float | None], T]) -> None:
        self._hook = func

    def __await__(self) -> Any:
        if self._hook is not None:  # nothing ever sets such a future
            raise TypeError("a future from pykka's map, join or stop can only be read with get()")
        return self.wait().__await__()

    __hash__ = object.__hash__
