"""Holds the effects of commits back until those are on the disk, for durability "power"."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import outcome
import trio

from peerbus.actors.effects import Effect, run_effects
from peerbus.supervision.runtime import Runtime

log = logging.getLogger("peerbus")

Sync = Callable[[], object]  # puts one file on the disk, and blocks meanwhile

# On a fast disk, the trip to a thread and back takes as long as the sync. So a lone caller's sync runs on the loop,
# while the disk keeps proving that it is fast.
_QUICK = 0.001  # seconds
_PROOF = 8  # quick syncs since the last slow one. One with nothing to write is quick on any disk, and proves nothing
_LONE_EFFECTS = 3  # a question that starts a turn has up to that many

_FAILED_PAUSE = 1.0  # seconds until a sync that failed is tried again
_CLOSING_PAUSE = 0.001


@dataclass(slots=True)
class _Round:
    files: set[Sync] = field(default_factory=set)
    effects: list[Effect] = field(default_factory=list)
    has_written: bool = False


class Syncer:
    """One round of syncs runs at a time, for all that was added during the last. Effects keep their order.

    `is_calm` says that no other work is known which a sync on the loop would hold up, or be held up by.
    """

    def __init__(self, runtime: Runtime, is_calm: Callable[[], bool]) -> None:
        self._runtime = runtime
        self._is_calm = is_calm
        self._next = _Round()
        self._quick_syncs = 0
        self._is_closed = False
        self.is_busy = False  # some effect has yet to run

    def add(self, files: Iterable[Sync], effects: list[Effect], *, has_written: bool) -> None:
        """Run the effects once these files are synced. Even if this host has not written to them, another may have."""
        self._next.files.update(files)
        self._next.effects += effects
        self._next.has_written |= has_written
        if effects and not self.is_busy:
            self.is_busy = True
            self._runtime.post(self._begin)

    async def close(self) -> None:
        """However slow the disk is: a sync that outlasted the host would never answer its callers."""
        self._is_closed = True
        while self.is_busy:
            await trio.sleep(_CLOSING_PAUSE)

    def _begin(self) -> None:
        round, self._next = self._next, _Round()
        self._start(round)

    def _start(self, round: _Round) -> None:
        work = functools.partial(_sync_all, round.files)
        report = functools.partial(self._runtime.post, self._end, round)
        is_lone = len(round.effects) <= _LONE_EFFECTS
        if not round.files or (self._quick_syncs >= _PROOF and is_lone and self._is_calm()):
            report(outcome.capture(work))
            return
        try:  # not `to_thread`, which takes several loop iterations, and waits for the application's threads
            trio.lowlevel.start_thread_soon(work, report, name="peerbus sync")
        except RuntimeError as error:
            report(outcome.Error(error))

    def _end(self, round: _Round, result: outcome.Value[float] | outcome.Error) -> None:
        is_quick = isinstance(result, outcome.Value) and result.value < _QUICK
        self._quick_syncs = self._quick_syncs + round.has_written if is_quick else 0
        if isinstance(result, outcome.Error) and isinstance(result.error, KeyboardInterrupt):
            self._runtime.interrupt(result.error)  # under asyncio, Ctrl-C lands in whatever code is running
            self._start(round)
            return
        if isinstance(result, outcome.Error) and not self._is_closed:
            # The mail is committed, so an error would be as false as "sent".
            log.error("the store could not be synced, so its callers wait: %s", result.error)
            self._runtime.later(_FAILED_PAUSE, lambda: self._start(round))
            return
        self.is_busy = bool(self._next.effects)
        if self.is_busy:
            self._runtime.post(self._begin)
        run_effects(round.effects)


def _sync_all(files: set[Sync]) -> float:
    """Returns the seconds that it took."""
    began = time.monotonic()
    for sync in files:
        sync()
    return time.monotonic() - began
