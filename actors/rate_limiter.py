"""The rate limiter: how fast one session may write to another, how far ahead of it, and in how long a chain."""

from __future__ import annotations

import functools
import time
from typing import ClassVar

from peerbus.actors.base import BusActor, Handlers, log
from peerbus.actors.domain import chains, rate
from peerbus.actors.domain.delivery import Delivery
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.post import NOTE, Committed
from peerbus.actors.host_state import HostState
from peerbus.actors.store import admission, messages, queues, refusals, turn_rows
from peerbus.actors.store.host_store import MAX_REMEMBERED
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef


class RateLimiter(BusActor):
    def __init__(self, host: HostState, writer: Writer, ask_coordinator: ActorRef) -> None:
        super().__init__(host, writer)
        self._ask_coordinator = ask_coordinator
        self._allowances: dict[tuple[int, int, int, float], range] = {}

    def _check(self, delivery: Delivery) -> Committed | None:
        sender = delivery.sender
        if sender is not None:  # the application's own input has no limits
            limit = delivery.limits.send_limit(by_model=delivery.post.by_model)
            if limit is not None:
                delivery.rate_number = self._next_number(delivery, sender, limit)
            self._check_backlog(delivery, sender)
            if delivery.limits.max_chain:
                self._extend_chain(delivery, sender)
        committed: Committed | None = self.writer.call(self._ask_coordinator, delivery)
        return committed

    def _next_number(self, delivery: Delivery, sender: SessionRow, limit: int) -> int:
        """The window is read from the mail itself, so there is nothing to refund, and no crash resets it."""
        target, window = delivery.target.serial, delivery.limits.rate_window
        last = messages.last_rate_number(self.db, target, sender.serial)
        key = (target, sender.serial, limit, window)
        if last + 1 not in self._allowances.get(key, ()):
            if len(self._allowances) >= MAX_REMEMBERED:
                self._allowances.clear()
            sent_at = functools.partial(messages.sent_at, self.db, target, sender.serial)
            self._allowances[key] = rate.allowance(last, sent_at, time.time(), limit, window)
        return last + 1

    def _check_backlog(self, delivery: Delivery, sender: SessionRow) -> None:
        """Notes leave the queue only with a turn, so they do not count against the mail that would start one."""
        db, post, target = self.db, delivery.post, delivery.target
        if (target.serial, sender.serial) not in db.backlogs:
            admission.note_correspondent(db, target.serial, sender.serial)
        backlog = messages.backlog(db, target.serial, sender.serial, sender.id)
        if post.supersede:
            delivery.replaces = queues.newest_plain(db, target.serial, sender)
        pending = backlog.messages if post.lane == NOTE else backlog.messages - backlog.notes
        if 0 < delivery.limits.max_pending_per_pair <= pending and delivery.replaces is None:
            raise BusError(
                "target-backlog",
                f"{target.id} has {pending} unread messages from you (max_pending_per_pair); "
                "wait until it has caught up, or use supersede",
            )

    def _extend_chain(self, delivery: Delivery, sender: SessionRow) -> None:
        try:
            delivery.chain = chains.extend(turn_rows.chain(self.db, sender.serial), delivery.limits.max_chain)
        except BusError as error:
            refusals.record(self.db, sender.id, delivery.target.id, error.code)
            said = "max_chain stopped a chain of messages: %s could not write to %s"
            self.writer.after(log.warning, said, sender.id, delivery.target.id)
            raise

    writes: ClassVar[Handlers] = {Delivery: _check}
