"""An asyncio loop as a guest of trio, for a library that needs asyncio. `guest` is the other way round.

On a thread of its own, each message would be handed over twice, and wait for the interpreter's lock both times.
So the loop runs on trio's thread, whenever it has work and only until it has none. trio does all of its waiting.
"""

from __future__ import annotations

import asyncio
import functools
import math
import selectors
from collections.abc import Callable
from typing import Any

import trio

from peerbus.supervision.runtime import Runtime, log
from peerbus.supervision.tasks import Cancelled, Task

_WAITS = {selectors.EVENT_READ: trio.lowlevel.wait_readable, selectors.EVENT_WRITE: trio.lowlevel.wait_writable}
_LAST_WORDS = 0.1  # seconds for which the closing loop waits for its tasks, before and after it cancels them


class AsyncioGuest:
    """Only for the runtime's thread. Give its `loop` a task, and pass that to `start`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._selector = _Selector(runtime, self._run, self._rest)
        self.loop = asyncio.SelectorEventLoop(self._selector)
        self._sleep = trio.CancelScope()

    def start(self, main: asyncio.Task[Any]) -> None:
        """The loop is closed when that task has ended. It can outlast the runtime, but not trio's run."""
        main.add_done_callback(lambda _: self._sleep.cancel())
        trio.lowlevel.spawn_system_task(self._serve, main, name="peerbus asyncio guest")

    def call(self, function: Callable[[], object]) -> None:
        """Have the loop call a function now, and do what follows from that as far as it needs no waiting."""
        if not self.loop.is_closed():
            self.loop.call_soon(function)
            self._run()

    async def _serve(self, main: asyncio.Task[Any]) -> None:
        try:
            while not main.done():
                with trio.CancelScope() as self._sleep:
                    self._run()
                    await trio.sleep_forever()
        finally:
            self._selector.stop_watching()
            self._alone(functools.partial(self._close, main))

    def _close(self, main: asyncio.Task[Any]) -> None:
        """Not with `asyncio.Runner`, which would wait for the loop's threads, such as a slow look-up of a name."""
        self.loop.run_until_complete(asyncio.wait([main], timeout=_LAST_WORDS))
        left = asyncio.all_tasks(self.loop)
        for task in left:
            task.cancel()
        self.loop.run_until_complete(asyncio.wait([main, *left], timeout=_LAST_WORDS))
        self.loop.close()

    def _run(self) -> None:
        if not (self.loop.is_running() or self.loop.is_closed()):
            self._alone(self.loop.run_forever)

    def _alone(self, run_loop: Callable[[], object]) -> None:
        """What the loop posts to the runtime runs afterwards, so that no other code finds it running."""
        with self._runtime.postponing():
            outer = asyncio._get_running_loop()  # trio may itself be the guest of another, and asyncio refuses two
            asyncio._set_running_loop(None)
            try:
                run_loop()
            finally:
                asyncio._set_running_loop(outer)

    def _rest(self, seconds: float | None) -> None:
        self.loop.stop()
        deadline = math.inf if seconds is None else trio.current_time() + seconds
        if deadline < self._sleep.deadline:  # waking too early does no harm
            self._sleep.deadline = deadline


class _Selector(selectors.DefaultSelector):
    """It learns what the loop waits for. Instead of waiting it calls `rest`, and `wake` once a socket is ready."""

    def __init__(self, runtime: Runtime, wake: Callable[[], object], rest: Callable[[float | None], object]) -> None:
        super().__init__()
        self._runtime = runtime
        self._wake = wake
        self._rest = rest
        self._watchers: dict[int, list[Task]] = {}  # by descriptor
        self._is_watching = True
        self._has_news = False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not self._is_watching:
            return super().select(timeout)
        if self._has_news:
            self._has_news = False
            return super().select(0)
        if timeout != 0:
            self._rest(timeout)
        return []

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        if self._is_watching:
            waits = [functools.partial(self._watch, key.fd, event) for event in _WAITS if event & events]
            self._watchers[key.fd] = [self._runtime.spawn(wait, _log_failure) for wait in waits]
        return key

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self._unwatch(key.fd)
        return key

    def modify(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        self.unregister(fileobj)
        return self.register(fileobj, events, data)

    def stop_watching(self) -> None:
        """From now on it is a plain selector, which blocks."""
        self._is_watching = False
        for descriptor in list(self._watchers):
            self._unwatch(descriptor)

    def _unwatch(self, descriptor: int) -> None:
        for watcher in self._watchers.pop(descriptor, ()):
            watcher.cancel()

    async def _watch(self, descriptor: int, event: int) -> None:
        while True:
            await trio.lowlevel.checkpoint_if_cancelled()  # by then the descriptor may be another file's
            await _WAITS[event](descriptor)
            self._has_news = True
            self._wake()


def _log_failure(_: object, error: BaseException | None) -> None:
    if not isinstance(error, Cancelled):
        log.error("a socket of the asyncio loop can no longer be watched: %r", error)
