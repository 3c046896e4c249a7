"""trio as a guest of a running asyncio loop, so that both share the caller's thread."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import signal
import threading
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

import trio

from peerbus.supervision.reply import Reply

T = TypeVar("T")

_thread = threading.local()  # a thread allows one guest run, so its users share it


class _Guest:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.pid = os.getpid()
        self.users = 0
        self.leave = trio.Event()
        self.left: Reply[None] = Reply()
        handler = signal.getsignal(signal.SIGINT)
        trio.lowlevel.start_guest_run(
            self.leave.wait,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=self._ended,
            host_uses_signal_set_wakeup_fd=True,
        )
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)

    def _ended(self, _: object) -> None:
        _thread.guest = None
        self.left.set()


@contextlib.asynccontextmanager
async def trio_guest() -> AsyncIterator[asyncio.AbstractEventLoop]:
    loop = asyncio.get_running_loop()
    guest = getattr(_thread, "guest", None)
    if guest and guest.pid != os.getpid():
        raise RuntimeError("this thread was forked while it ran a tree; open the next one on another thread")
    if guest and guest.loop is not loop:
        raise RuntimeError("a tree that another event loop opened on this thread was never closed")
    while (guest := getattr(_thread, "guest", None)) and guest.leave.is_set():
        await asyncio.sleep(0)  # the last user is still winding it down
    if guest is None:
        guest = _thread.guest = _Guest(loop)
    guest.users += 1
    try:
        yield loop
    finally:
        guest.users -= 1
        if not guest.users and guest.pid == os.getpid():
            guest.leave.set()
            await outlast(guest.left)


class WatchedTask(asyncio.Task[None]):
    """A task that knows whether it was cancelled from outside, as when its loop shuts down.

    A timeout or task group that its own code left open cancels it too. Their callbacks run in
    copies of the task's context, which tells the two apart.
    """

    stopped = False

    def __init__(
        self, coroutine: Coroutine[Any, Any, None], loop: asyncio.AbstractEventLoop, context: contextvars.Context
    ) -> None:
        # One variable for each task, since a task may be given the values of another's variables.
        self._inside: contextvars.ContextVar[bool] = contextvars.ContextVar("peerbus task", default=False)
        context.run(self._inside.set, True)
        super().__init__(coroutine, loop=loop, name="peerbus", context=context)

    def cancel(self, msg: object = None) -> bool:
        self.stopped = self.stopped or not self._inside.get()
        return super().cancel(msg)

    def stop(self) -> None:
        self.stopped = True
        self.cancel()


class CancelScope:
    """Cancels a block of the current asyncio task, and swallows only that cancellation."""

    def __enter__(self) -> CancelScope:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._earlier = task.cancelling()
        self._cancelled = False
        return self

    def cancel(self) -> None:
        self._cancelled = self._task.cancel()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        only_ours = self._cancelled and self._task.uncancel() <= self._earlier
        return only_ours and isinstance(error, asyncio.CancelledError)


async def outlast(reply: Reply[T]) -> T:
    """Wait for `reply` through any cancellation, and only then pass the cancellation on."""
    cancelled = None
    while not reply.done:
        try:
            await reply.wait()
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled
    return reply.result()
