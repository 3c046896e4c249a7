"""The ask coordinator: everyone in this host who waits for an answer or for mail.

The store holds each wait as a row, which keeps its mail from turns and, for an ask, is an edge of the
home's wait-for graph. A wait always takes its message in its own host, so a broken link loses nothing.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from peerbus.actors import lookups
from peerbus.actors import messages as m
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.domain import checks, failures, ids
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import Committed, Filter, Taken, Who
from peerbus.actors.domain.records import Answer, Message, Replied
from peerbus.actors.store import answers, database, rows, sessions, waits
from peerbus.actors.store.database import Answered, Offer
from peerbus.supervision import Reply
from peerbus.supervision.timers import Timer

MAX_WAITS = 50_000  # asks and waits at once in one host: about 100 MB, with their callers
_CONFIRM = 0.05  # seconds that handed answers wait to be confirmed in one commit


class Result(NamedTuple):
    """What a wait or ask returns, and the message to put back if its caller never sees it."""

    value: Answer | Message | None
    took: Taken | None = None


@dataclass(slots=True)
class _Waiter:
    """Also a message: a crashed coordinator passes each of its waiters to its successor."""

    id: int
    who: Who
    wanted: Filter
    timeout: float | None
    by_model: bool
    began: float
    posting: Reply[Committed] | None = None  # set for an ask
    recorded: bool = False  # it has its row in the store
    deadline: float | None = None  # known once an ask's question is committed
    call: Reply[Result] | None = None
    timer: Timer | None = None


class _Posted(NamedTuple):
    id: int
    session: int


class _Forget(NamedTuple):
    """Remove a wait from the store. With no id, only confirm what was handed over."""

    id: int = 0
    session: int = 0
    took: Taken | None = None


class AskCoordinator(BusActor):
    def on_start(self) -> None:
        self._waiters: dict[int, _Waiter] = {}
        if self.bus.taken is not None and self.bus.taken.unconfirmed:
            self.ref.tell(_Forget())

    def _ask(self, message: m.Ask) -> None:
        self._check_room()
        question, timeout = message
        bus = self.bus
        posted = _Posted(question.id, question.sender.key)
        posting: Reply[Committed] = Reply(lambda _: self.ref.tell(posted))
        now = bus.runtime.now()
        wanted = Filter(None, question.id)
        waiter = _Waiter(question.id, question.sender, wanted, timeout, question.by_model, now, posting, True)
        self._keep(waiter)
        bus.router.tell(question.awaited(bus.name, self._longest(waiter)), posting)

    def _wait(self, message: m.Wait) -> None:
        self._check_room()
        waiter = _Waiter(*message, self.bus.runtime.now())
        waiter.deadline = waiter.began + self._limited(waiter, self.bus.settings.wait_timeout)
        self._take_over(waiter)

    def _check_room(self) -> None:
        if len(self._waiters) >= MAX_WAITS:
            raise BusError("rate-limited", f"{MAX_WAITS} asks and waits are open in this host; let some end first", 1)

    def _limited(self, waiter: _Waiter, default: float) -> float:
        wanted = default if waiter.timeout is None else waiter.timeout
        return min(wanted, self.bus.settings.longest_wait(by_model=waiter.by_model))

    def _longest(self, waiter: _Waiter) -> float:
        """An ask's wait, before it is known whether the target is busy."""
        settings = self.bus.settings
        return self._limited(waiter, max(settings.wait_timeout, settings.ask_busy_timeout))

    def _keep(self, waiter: _Waiter) -> None:
        waiter.call = self.take_call(retry=waiter)
        self._waiters[waiter.id] = waiter

    def _take_over(self, waiter: _Waiter) -> None:
        self._keep(waiter)
        self._arm(waiter)
        self.ref.tell(Offer(waiter.id, self.bus.name))

    def _arm(self, waiter: _Waiter) -> None:
        if waiter.deadline is not None:
            waiter.timer = self.later(waiter.deadline - self.bus.runtime.now(), m.Expire(waiter.id))

    def _posted(self, message: _Posted) -> None:
        waiter = self._waiters.get(message.id)
        if waiter is None or waiter.posting is None:
            self.ref.tell(_Forget(*message))  # the commit may have added an edge after its caller left
        elif waiter.posting.error is not None:
            self._finish(waiter).fail(waiter.posting.error)
        else:
            committed, settings = waiter.posting.result(), self.bus.settings
            default = settings.ask_busy_timeout if committed.busy else settings.wait_timeout
            waiter.deadline = waiter.began + self._limited(waiter, default)
            self._arm(waiter)
            if committed.id != waiter.id:  # a repeated key: wait for the first question's answer
                waiter.wanted, waiter.recorded = Filter(None, committed.id), False
                self.ref.tell(Offer(waiter.id, self.bus.name))

    def _offer(self, offer: Offer) -> None:
        waiter = self._waiters.get(offer.wait)
        if waiter is None:
            return
        try:
            self._try(waiter)
        except database.Busy:
            raise
        except (BusError, *database.Failure) as error:
            failure = error if isinstance(error, BusError) else database.failed(error)
            if failure.code == "store-failed" and waiter.posting is not None and waiter.deadline is not None:
                # Its question is committed, and an error would say that nothing was queued.
                self._give_up(waiter).set(Result(_pending(waiter.posting.result(), waiter.who)))
            else:
                self._give_up(waiter).fail(failure)

    def _try(self, waiter: _Waiter) -> None:
        """Take the waiter's message, or else see that it has its row."""
        key, wanted = waiter.who.key, waiter.wanted
        with self.db as db:
            mailbox = False
            if key:
                verify = lookups.existing if waiter.recorded else lookups.active
                mailbox = verify(sessions.by_key(db, key), waiter.who).agent is None
            elif not waiter.posting and not lookups.is_own_input(self.bus, wanted.ask or 0):
                raise answers.not_asked()
            number = waits.find(db, key, wanted, mailbox)
            taken = None if number is None else waits.take(db, key, number, wanted.turn, mailbox)
            if taken is not None:
                waits.end(db, key, waiter.id)
            elif not waiter.recorded:
                self._record(waiter, mailbox)
        waiter.recorded = True
        if taken is not None and (taken.at or not self._is_overdue(waiter)):
            self._hand_over(waiter, taken)

    def _is_overdue(self, waiter: _Waiter) -> bool:
        """Whether others may have ended this ask's wait, while its host was suspended, and taken its answer."""
        age = self.bus.runtime.now() - waiter.began
        return waiter.posting is not None and age > self._longest(waiter) + waits.GRACE

    def _record(self, waiter: _Waiter, mailbox: bool) -> None:
        key, wanted = waiter.who.key, waiter.wanted
        asked = None if wanted.ask is None else answers.target_of(self.db, key, wanted.ask)
        edge = asked if waiter.posting else None
        if edge is not None:
            waits.refuse_cycle(self.db, key, edge)
        left = (waiter.deadline or 0) - self.bus.runtime.now()
        waits.begin(self.db, key, waiter.id, self.bus.name, left, wanted, mailbox=mailbox, target=edge)

    def _answered(self, message: Answered) -> None:
        waiter = self._waiters.get(message.wait)
        if waiter is None:
            self.ref.tell(_Forget(message.wait, message.session, message.taken))
        else:
            self._hand_over(waiter, message.taken)

    def _handed(self, message: m.Handed) -> None:
        """From another host. If the waiter has left, forgetting it puts the answer back."""
        waiter, log = self._waiters.get(message.taken.number - 1), self.bus.taken
        if waiter is None:
            return
        if log is not None:
            with contextlib.suppress(OSError):
                log.add(waiter.id)
                self._hand_over(waiter, message.taken)
                if len(log.unconfirmed) == 1:
                    self.later(_CONFIRM, _Forget())
                return
        self.ref.tell(Offer(waiter.id, self.bus.name))  # then the store must have the take first

    def _hand_over(self, waiter: _Waiter, taken: Taken) -> None:
        value: Answer | Message
        taken = taken._replace(reason=failures.seen_by(waiter.who, taken.reason))
        if waiter.posting is None:
            value = rows.message(taken)
        else:
            id, status = ids.show(taken.number - 1), taken.status or "failed"
            text = taken.text if status == "answered" else None
            value = Answer(status, id, id, taken.sender or "", text, taken.answered_in, taken.reason)
        self._finish(waiter).set(Result(value, taken if taken.at else None))

    def _expired(self, message: m.Expire) -> None:
        waiter = self._waiters.get(message.id)
        if waiter is not None and waiter.deadline is not None:
            with contextlib.suppress(database.Busy):  # a last look, for mail of which nobody could tell us
                self._offer(Offer(waiter.id, self.bus.name))
            if waiter.id in self._waiters:
                self._give_up(waiter).set(
                    Result(_pending(waiter.posting.result(), waiter.who) if waiter.posting else None)
                )

    def _abandon(self, message: m.Abandon) -> None:
        result = message.call.value
        waiter = self._waiters.get(message.id)
        if waiter is not None:
            if waiter.posting is not None:
                waiter.posting.abandoned = True
            self._give_up(waiter).set(Result(None))
        elif result is not None and result.took is not None:
            message.call.value = result._replace(took=None)  # its turn and its caller may both abandon it
            self.ref.tell(_Forget(message.id, message.session, result.took))

    def _finish(self, waiter: _Waiter) -> Reply[Result]:
        del self._waiters[waiter.id]
        if waiter.timer is not None:
            waiter.timer.cancel()
        return waiter.call or Reply()

    def _give_up(self, waiter: _Waiter) -> Reply[Result]:
        self.ref.tell(_Forget(waiter.id, waiter.who.key))
        return self._finish(waiter)

    def _forget(self, message: _Forget) -> None:
        log = self.bus.taken
        with self.db as db:
            if log is not None and log.unconfirmed:  # first, or ending the wait would put its answer back
                waits.confirm_taken(db, log.unconfirmed)
            waits.end(db, message.session, message.id)
            if message.took is not None:
                waits.put_back(db, message.session, message.took)
        if log is not None:
            log.confirmed()

    def _poll(self, _: m.Poll) -> None:
        found: dict[tuple[int, Filter], bool] = {}
        for waiter in self._waiters.values():
            key = (waiter.who.key, waiter.wanted)
            if key not in found:
                gone = bool(key[0]) and sessions.by_key(self.db, key[0]) is None
                found[key] = gone or waits.find(self.db, *key, mailbox=True) is not None
            if found[key]:
                self.ref.tell(Offer(waiter.id, self.bus.name))

    def _respond(self, message: m.Respond) -> Replied:
        who, text, size, ask, turn = message
        if size > self.bus.settings.max_answer_bytes:
            raise checks.too_large("answer", size, self.bus.settings.max_answer_bytes)
        with self.db as db:
            lookups.existing(sessions.by_key(db, who.key), who)
            return answers.reply(db, who.key, ask, turn, text, self.bus.name)

    handlers: ClassVar[Handlers] = {
        m.Ask: _ask,
        m.Wait: _wait,
        m.Abandon: _abandon,
        m.Respond: _respond,
        m.Poll: _poll,
        Offer: _offer,
        Answered: _answered,
        m.Handed: _handed,
        _Waiter: _take_over,
        _Posted: _posted,
        m.Expire: _expired,
        _Forget: _forget,
    }


def _pending(question: Committed, asker: Who) -> Answer:
    id = ids.show(question.id)
    later = "will arrive as a message; wait with this ask id to get it" if asker.key else "can be read by this ask id"
    note = " ".join(filter(None, [question.note, f"Do not ask again: the answer {later}."]))
    return Answer("pending", id, id, question.target, note=note)
