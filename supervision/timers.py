"""Cheap timers: a heap, and one alarm for the earliest."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    import asyncio

_COMPACT_AT = 512  # cancelled entries; below this a sweep costs more than the memory it frees


class Timer:
    __slots__ = ("_timers", "action", "when")

    def __init__(self, timers: Timers, when: float, action: Callable[[], object]) -> None:
        self._timers = timers
        self.when = when
        self.action: Callable[[], object] | None = action

    @property
    def is_pending(self) -> bool:
        return self.action is not None

    def cancel(self) -> None:
        if self.action is not None:
            self.action = None
            self._timers.cancelled += 1


class Timers:
    """Passes timers to `fire` when they are due, for as long as `run` runs."""

    def __init__(self, fire: Callable[[list[Timer]], None], loop: asyncio.AbstractEventLoop | None) -> None:
        self._fire = fire
        self._loop = loop  # moving a guest trio's deadline would wake a thread each time
        self._alarm: asyncio.TimerHandle | None = None
        self.now = self._clock = trio.lowlevel.current_clock().current_time
        self._skipped = 0.0
        self.cancelled = 0
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._sleep = trio.CancelScope()
        self._wake_at = math.inf

    def add(self, delay: float, action: Callable[[], object]) -> Timer:
        heap = self._heap
        if self.cancelled > _COMPACT_AT and self.cancelled * 2 > len(heap):
            heap[:] = [entry for entry in heap if entry[2].action is not None]
            heapq.heapify(heap)
            self.cancelled = 0
        when = self.now() + delay
        timer = Timer(self, when, action)
        heapq.heappush(heap, (when, next(self._order), timer))
        if when < self._wake_at:
            self._set_alarm(when)
        return timer

    def skip(self, seconds: float) -> None:
        """Move `now` ahead of the event loop's clock, and fire what is then due."""
        self._skipped += seconds
        self.now = lambda: self._clock() + self._skipped
        self._ring()

    def _set_alarm(self, when: float) -> None:
        self._wake_at = when
        if self._loop is None:
            self._sleep.deadline = when - self._skipped
            return
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm = None if when == math.inf else self._loop.call_later(when - self.now(), self._ring)

    def _ring(self) -> None:
        heap, now, due = self._heap, self._clock(), []
        while heap and (heap[0][0] - self._skipped <= now or heap[0][2].action is None):
            timer = heapq.heappop(heap)[2]
            if timer.action is None:
                self.cancelled -= 1
            else:
                due.append(timer)
        self._set_alarm(heap[0][0] if heap else math.inf)
        self._fire(due)

    async def run(self) -> None:
        try:
            while True:
                with self._sleep:
                    await trio.sleep_forever()
                self._sleep = trio.CancelScope()
                self._ring()
        finally:
            self._set_alarm(math.inf)
            self._wake_at = -math.inf
