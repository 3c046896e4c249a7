"""Cheap timers: a heap, and one trio task that sleeps until the earliest."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable

import trio

_COMPACT_AT = 512  # cancelled entries; below this a sweep costs more than the memory it frees


class Timer:
    __slots__ = ("_timers", "action")

    def __init__(self, timers: Timers, action: Callable[[], object]) -> None:
        self._timers = timers
        self.action: Callable[[], object] | None = action

    def cancel(self) -> None:
        if self.action is not None:
            self.action = None
            self._timers.cancelled += 1


class Timers:
    def __init__(self) -> None:
        self.now = trio.lowlevel.current_clock().current_time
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
        timer = Timer(self, action)
        heapq.heappush(heap, (when, next(self._order), timer))
        if when < self._wake_at:
            self._sleep.deadline = self._wake_at = when
        return timer

    async def run(self, fire: Callable[[list[Timer]], None]) -> None:
        """Pass timers to `fire` when they are due."""
        heap = self._heap
        while True:
            with self._sleep:
                await trio.sleep_forever()
            now = self.now()
            due = []
            while heap and (heap[0][0] <= now or heap[0][2].action is None):
                timer = heapq.heappop(heap)[2]
                if timer.action is None:
                    self.cancelled -= 1
                else:
                    due.append(timer)
            self._wake_at = heap[0][0] if heap else math.inf
            self._sleep = trio.CancelScope(deadline=self._wake_at)
            fire(due)
