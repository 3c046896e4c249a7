"""Lets work that is wanted many times in one turn of the event loop be done once or twice."""

from __future__ import annotations

from collections.abc import Callable

from peerbus.supervision.runtime import Runtime


class Batcher:
    """The first request of a loop turn is served at once, so a lone caller waits for nothing.

    Those that follow it are served together, in the loop's next turn. `work` always runs on the run queue.
    """

    __slots__ = ("_resting", "_runtime", "_wanted", "_work")

    def __init__(self, runtime: Runtime, work: Callable[[], object]) -> None:
        self._runtime = runtime
        self._work = work
        self._wanted = False
        self._resting = False  # the work has run in this loop turn

    def request(self) -> None:
        if not self._wanted:
            self._wanted = True
            if not self._resting:
                self._runtime.post(self._run)

    def _run(self) -> None:
        self._wanted, self._resting = False, True
        self._runtime.next_turn(self._rested)
        self._work()

    def _rested(self) -> None:
        self._resting = False
        if self._wanted:
            self._runtime.post(self._run)
