"""The callers in this host who wait for an answer or for mail, with their deadlines.

This is the ask coordinator's memory. The store cannot give a caller back, so like an actor's mailbox it outlives a
crash. Everything here happens outside a pass, or as an effect of one.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from peerbus.actors import access
from peerbus.actors import protocol as m
from peerbus.actors.domain import ids
from peerbus.actors.domain.errors import BusError, disposed
from peerbus.actors.domain.identity import Who
from peerbus.actors.domain.post import Committed, Post
from peerbus.actors.domain.records import Answer, Message
from peerbus.actors.domain.wait import WaitRow
from peerbus.actors.store.host_store import Handed
from peerbus.actors.store.taken_log import TakenLog
from peerbus.actors.turn_limiter import Ticket, TurnLimiter
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef, Reply
from peerbus.supervision.timers import Timer

MAX_WAITS = 50_000  # asks and waits at once in one host: about 100 MB, with their callers
_CONFIRM = 0.2  # seconds that answers from other hosts wait to be confirmed in one commit


class Waiter:
    """One ask or wait, and the message that begins it. Its `reply` gets an `Answer`, a `Message` or None."""

    # The coordinator's.
    committed: Committed | None = None
    began = 0.0
    deadline: float | None = None  # known once an ask's question is committed
    timer: Timer | None = None
    beginning: Reply[Any] | None = None  # of the pass that records it, until that is over
    is_overdue = False
    is_collected = False  # a pass may have given it its message, of which an effect is yet to tell
    taken: int | None = None  # the seq of the message that it returned, until that is final or given back
    trace: str | None = None  # of the message that a wait returned

    def __init__(
        self,
        who: Who,
        row: WaitRow,
        question: Post | None,
        timeout: float | None,
        by_model: bool,
        has_block: bool,
        ticket: Ticket | None,
    ) -> None:
        self.who = who
        self.row = row
        self.question = question  # of an ask
        self.timeout = timeout
        self.by_model = by_model
        self.has_block = has_block  # its caller confirms the message once it has dealt with it
        self.ticket = ticket  # of the turn that waits
        self.reply: Reply[Answer | Message | None] = Reply()


class Waiters:
    coordinator: ActorRef

    def __init__(self, writer: Writer, limiter: TurnLimiter, taken_log: TakenLog | None) -> None:
        self._writer = writer
        self._runtime = writer.runtime
        self._limiter = limiter
        self._taken_log = taken_log
        self.open: dict[int, Waiter] = {}
        writer.db.open_waits = self.open.keys()
        self.unconfirmed: list[WaitRow] = []  # asks that are in the log of taken answers, and not yet in the store

    def add(self, waiter: Waiter) -> None:
        if len(self.open) >= MAX_WAITS:
            raise BusError("rate-limited", f"{MAX_WAITS} asks and waits are open in this host; let some end first", 1)
        waiter.began = self._runtime.now()
        self.open[waiter.row.id] = waiter
        if waiter.has_block:
            self._writer.db.waits_with_block.add(waiter.row.id)
        if waiter.ticket is not None:
            self._limiter.begin_wait(waiter.ticket)

    def is_open(self, waiter: Waiter) -> bool:
        return waiter.row.id in self.open

    def expire_in(self, waiter: Waiter, seconds: float) -> None:
        if waiter.timer is not None:
            waiter.timer.cancel()
        waiter.timer = self._runtime.later(seconds, functools.partial(self._ring, waiter.row.id))

    def _ring(self, id: int) -> None:
        self.coordinator.tell(m.Expire(id))

    # How a waiter ends.

    def finish(self, waiter: Waiter) -> Reply[Answer | Message | None]:
        """Returns the reply to give."""
        if self.open.pop(waiter.row.id, None) is not None:
            if waiter.timer is not None:
                waiter.timer.cancel()
            if waiter.has_block:
                self._writer.db.waits_with_block.discard(waiter.row.id)
            if waiter.ticket is not None:
                self._limiter.end_wait(waiter.ticket)
        return waiter.reply

    def give_up(self, waiter: Waiter) -> Reply[Answer | Message | None]:
        """Like `finish`, for one that may have a row in the store."""
        if waiter.beginning is not None:
            waiter.beginning.abandoned = True
        # What a commit that is still being synced gave it goes back now, ahead of its caller's next wait.
        self._writer.submit(self.coordinator, m.Forget(waiter.row, self._writer.db.untold.pop(waiter.row.id, None)))
        return self.finish(waiter)

    def time_out(self, waiter: Waiter) -> None:
        self.give_up(waiter).set(None if waiter.committed is None else _pending(waiter.committed, waiter.who))

    def deliver(self, handed: Handed) -> None:
        """A commit has given one of this host's waits its message."""
        wait, envelope = handed
        waiter = self.open.get(wait.id)
        self._writer.db.untold.pop(wait.id, None)
        if waiter is None:
            self._writer.submit(self.coordinator, m.Forget(wait, envelope.seq if envelope else None))
        elif envelope is None:
            self.finish(waiter).fail(access.deleted(waiter.who))
        elif waiter.question is None:
            waiter.taken, waiter.trace = envelope.seq, envelope.trace
            self.finish(waiter).set(envelope.as_message())
        else:
            waiter.taken = envelope.seq
            self.finish(waiter).set(envelope.as_answer())

    def deliver_reserved(self, id: int, seq: int, answer: Answer, *, is_synced: bool) -> None:
        """Another host has reserved an answer for an ask. If that has ended, forgetting it gives the answer back."""
        waiter = self.open.get(id)
        if waiter is None:
            return
        if self._taken_log is not None and not (waiter.has_block or waiter.is_collected):
            with contextlib.suppress(OSError):
                self._taken_log.add(id)
                waiter.taken = waiter.row.message = seq
                self.unconfirmed.append(waiter.row)
                if len(self.unconfirmed) == 1:
                    self._confirm_soon()
                files = [self._taken_log.sync] if is_synced else [self._writer.db.sync, self._taken_log.sync]
                self._writer.after_sync(files, self.finish(waiter).set, answer)
                return
        self.coordinator.tell(m.Collect(id))  # without the log, a commit must record the take before the ask returns

    def _confirm_soon(self) -> None:
        self._runtime.later(_CONFIRM, lambda: self.coordinator.tell(m.ConfirmAnswers()))

    def confirmed(self, rows: list[WaitRow]) -> None:
        """The store has these, which were the oldest of the unconfirmed when a pass read them."""
        stored = {row.id for row in rows}
        self.unconfirmed = [row for row in self.unconfirmed if row.id not in stored]
        if self.unconfirmed:
            self._confirm_soon()
        elif self._taken_log is not None:
            self._taken_log.start_over()

    def close(self) -> None:
        for waiter in list(self.open.values()):
            self.finish(waiter).fail(disposed())


def _pending(question: Committed, asker: Who) -> Answer:
    id = ids.show(question.id)
    later = (
        "will arrive as a message; wait with this ask id to get it" if asker.serial else "can be read by this ask id"
    )
    note = " ".join(filter(None, [question.note, f"Do not ask again: the answer {later}."]))
    return Answer("pending", id, id, question.target, note=note)
