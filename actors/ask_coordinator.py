"""The ask coordinator: it begins and ends asks and waits, takes replies, and refuses the ask that would deadlock.

The store has a row for each wait. That lets any host's commit give it its message, and for an ask it is an edge of
the home's wait-for graph.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from peerbus.actors import access, closed_sessions
from peerbus.actors import protocol as m
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.domain import checks, ids, states
from peerbus.actors.domain.delivery import Delivery
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.post import Committed, Resuming, Unattended
from peerbus.actors.domain.records import Message, Replied
from peerbus.actors.domain.wait import ANY_MESSAGE, ANY_SENDER
from peerbus.actors.host_state import HostState
from peerbus.actors.store import answers, messages, names, ownership, queues, receipts, sessions, wait_graph, waits
from peerbus.actors.store.host_store import Handed
from peerbus.actors.store.messages import WITHOUT_BODY
from peerbus.actors.waiters import Waiter, Waiters
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef, Reply

_LAST_LOOK = 0.05  # seconds that a wait outlasts its timeout for a pass that is about to settle it
_RESUME_LOOK = 0.5  # seconds between an ask's looks at its target's resumer, which may die without telling anyone


class Abandon(NamedTuple):
    """The caller of an ask or wait has been cancelled, or has left its block by an error. What it took goes back."""

    waiter: Waiter


class Keep(NamedTuple):
    """The caller has left its block normally."""

    waiter: Waiter


class _Begin(NamedTuple):
    waiter: Waiter


class _CheckResume(NamedTuple):
    waiter: Waiter


class AskCoordinator(BusActor):
    def __init__(
        self,
        host: HostState,
        writer: Writer,
        waiters: Waiters,
        router: ActorRef,
        live: Mapping[int, ActorRef],
        session_manager: ActorRef,
    ) -> None:
        super().__init__(host, writer)
        self._waiters = waiters
        self._router = router
        self._live = live
        self._session_manager = session_manager
        self._confirmed_in_pass = 0

    # The path of a message.

    def _check(self, delivery: Delivery) -> Committed | None:
        post = delivery.post
        # A cycle through another home is found by a probe, later.
        if post.waiter is not None and delivery.sender is not None and not delivery.target.is_abroad:
            self._refuse_cycle(delivery.sender, post.turn, delivery.target)
        proxy = self._live.get(delivery.target.serial) if post.due_at is None else None
        committed: Committed | None = self.writer.call(proxy or self._session_manager, delivery)
        return committed

    def _refuse_cycle(
        self, asker: SessionRow, turn: int | None, target: SessionRow, question: int | None = None
    ) -> None:
        """With a `question`, the ask is a repeat of that one."""
        db = self.db
        loop = waits.loop(db, asker.serial, target.serial)
        if loop is not None and ownership.reap_all(db):  # a dead host's waits are no edges
            loop = waits.loop(db, asker.serial, target.serial)
        if loop is not None and wait_graph.would_deadlock(db, asker, turn, target, question):
            members = [session.id for serial in loop if (session := sessions.get(db, serial))]
            called = [names.address(db, id, asker.scope) for id in members]
            raise BusError(
                "ask-cycle",
                f"this ask would deadlock: {' -> '.join([*called, called[0]])} would wait on each other; "
                "answer the question that you were asked first, or send a message instead",
                sessions=members,
            )

    # Beginning.

    def _open(self, waiter: Waiter) -> None:
        """The waiter has its own reply, so that no crash of this actor fails it."""
        self.pass_on_call()
        if waiter.reply.abandoned:
            return
        try:
            self._waiters.add(waiter)
        except BusError as error:
            waiter.reply.fail(error)
            return
        if waiter.question is None:
            self._set_deadline(waiter, self.host.settings.wait_timeout)
            self._record(waiter)
        else:  # the commit of the question writes the row
            waiter.beginning = Reply(functools.partial(self._posted, waiter))
            self._router.deliver(waiter.question, waiter.beginning)  # at once, or a later send would overtake it

    def _set_deadline(self, waiter: Waiter, default: float) -> None:
        wanted = default if waiter.timeout is None else waiter.timeout
        waiter.deadline = waiter.began + min(wanted, self.host.settings.longest_wait(by_model=waiter.by_model))
        self._waiters.expire_in(waiter, waiter.deadline - self.writer.runtime.now())

    def _posted(self, waiter: Waiter, posting: Reply[Committed]) -> None:
        """The question is committed or refused. This and `_recorded` may run after the actor has crashed."""
        waiter.beginning = None
        if not self._waiters.is_open(waiter):
            if waiter.taken is None:  # the commit may have added a row after its caller left
                self.writer.submit(self.ref, m.Forget(waiter.row))
        elif posting.error is not None:
            self._waiters.finish(waiter).fail(posting.error)
        else:
            committed = waiter.committed = posting.result()
            settings = self.host.settings
            if type(committed) is Unattended:
                waiter.timeout = 0
            elif type(committed) is Resuming:
                self._check_resume_soon(waiter)
            self._set_deadline(waiter, settings.ask_busy_timeout if committed.busy else settings.wait_timeout)
            if committed.id != waiter.row.id:  # a repeated key: wait for the first question's answer
                waiter.row.question = committed.id
                self._record(waiter)

    def _record(self, waiter: Waiter) -> None:
        waiter.beginning = Reply(functools.partial(self._recorded, waiter))
        self.writer.submit(self.ref, _Begin(waiter), waiter.beginning)

    def _recorded(self, waiter: Waiter, recording: Reply[None]) -> None:
        waiter.beginning = None
        error = recording.error
        if isinstance(error, BusError) and error.code.startswith("store-") and waiter.committed is not None:
            self._waiters.time_out(waiter)  # its question is queued, which an error would deny
        elif error is not None:
            self._waiters.finish(waiter).fail(error)

    def _begin(self, message: _Begin) -> None:
        """Take the waiter's message, or else write its row."""
        db, waiter = self.db, message.waiter
        wait = dataclasses.replace(waiter.row)
        session = access.active(sessions.get(db, wait.session), waiter.who) if wait.session else None
        if wait.question != ANY_MESSAGE:
            envelope, asked = self._answer_to(waiter)
            if envelope is None and waiter.question is not None and session is not None:
                if (target := sessions.get(db, asked)) is not None:
                    self._refuse_cycle(session, waiter.question.turn, target, wait.question)
                wait.target = asked
        else:
            assert session is not None
            envelope = queues.for_wait(db, session, wait.sender_id)
        if envelope is not None:
            waits.hand(db, wait, envelope)
        elif waiter.deadline is not None and waiter.deadline <= self.writer.runtime.now():
            self.writer.after(self._waiters.time_out, waiter)
        else:
            waits.add(db, wait)

    def _answer_to(self, waiter: Waiter) -> tuple[Envelope | None, int]:
        """The answer that it waits for, even if that was taken before; and who was asked."""
        db, wait = self.db, waiter.row
        question = messages.by_id(db, wait.question, WITHOUT_BODY)
        is_own = question is not None and question.kind == "question" and question.sender == wait.session
        if (
            question is None
            or not is_own
            or not (wait.session or receipts.is_apps_input(db, self.host.app, question.id))
        ):
            raise answers.not_asked()
        if question.partner is None or wait.sender_id not in (ANY_SENDER, question.target_id):
            return None, question.target
        self._confirm_answers()
        answer = messages.by_id(db, ids.answer_to(question.id))
        if answer is not None and answer.position is states.FOR_WAIT:  # whose host may be dead, or may never confirm
            messages.move(db, answer, "give back")
        return answer, question.target

    # Ending.

    def _collect(self, message: m.Collect) -> None:
        """Take what another host's commit has reserved for a wait of this host."""
        db, waiter = self.db, self._waiters.open.get(message.id)
        wait = None if waiter is None else waits.reread(db, waiter.row)
        if waiter is None or wait is None or wait.message is None:
            return
        envelope = waits.unconfirmed_message(db, wait)
        if envelope is not None and envelope.position is states.IN_BLOCK:
            return  # an earlier pass gave it this. A second `Handed` would find the waiter ended, and give it back.
        waiter.is_collected = True
        if envelope is not None and waiter.has_block:
            messages.move(db, envelope, "enter block")
        elif envelope is not None:
            waits.remove(db, wait)
            waits.keep(db, wait, envelope)
        else:  # an answer that another wait has taken, or nothing since the session was deleted
            waits.remove(db, wait)
            envelope = messages.by_seq(db, wait.message) if sessions.get(db, wait.session) or not wait.session else None
        db.news.append(Handed(wait, envelope))

    def _poll(self, _: m.Poll) -> None:
        for id in waits.served(self.db, self.host.name) if self._waiters.open else ():
            if id in self._waiters.open:
                self.writer.submit(self.ref, m.Collect(id))

    def _expire(self, message: m.Expire) -> None:
        """A wait times out only after one more look at the store, since a message may be on its way to it."""
        waiter = self._waiters.open.get(message.id)
        if waiter is None or waiter.deadline is None:
            return
        waiter.deadline = min(waiter.deadline, self.writer.runtime.now())
        if waiter.beginning is not None and not self.writer.is_blocked:
            self._waiters.expire_in(waiter, _LAST_LOOK)
            return
        if not waiter.is_overdue:
            waiter.is_overdue = True
            self._waiters.expire_in(waiter, _LAST_LOOK)  # first, in case the store cannot be read
            stored = waits.reread(self.db, waiter.row)
            if stored is not None and stored.message is not None:  # mail of which nobody could tell us
                self.writer.submit(self.ref, m.Collect(message.id))
                return
        self._waiters.time_out(waiter)

    def _check_resume_soon(self, waiter: Waiter) -> None:
        self.writer.runtime.later(_RESUME_LOOK, functools.partial(self.ref.tell, _CheckResume(waiter)))

    def _check_resume(self, message: _CheckResume) -> None:
        """An ask to a closed session waits only for as long as resuming that may still succeed."""
        waiter = message.waiter
        if not self._waiters.is_open(waiter) or waiter.committed is None:
            return
        self._check_resume_soon(waiter)  # first, in case the store cannot be read
        if why := closed_sessions.why_not_resumed(self.db, waiter.committed.target):
            waiter.committed = waiter.committed._replace(note=why)
            self._expire(m.Expire(waiter.row.id))

    def _abandon(self, message: Abandon) -> None:
        waiter = message.waiter
        if self._waiters.is_open(waiter):
            self._waiters.give_up(waiter).set(None)
        elif waiter.taken is not None:
            taken, waiter.taken = waiter.taken, None  # its turn and its caller may both abandon it
            self.writer.submit(self.ref, m.Forget(waiter.row, taken))

    def _forget(self, message: m.Forget) -> None:
        self._confirm_answers()  # first, or ending a wait would give back an answer that its ask has returned
        waits.end(self.db, message.wait)
        if message.taken is not None:
            waits.undo_take(self.db, message.wait.id, message.taken)

    def _keep(self, message: Keep) -> None:
        waiter = message.waiter
        wait = waits.reread(self.db, waiter.row)
        if wait is not None:
            waits.remove(self.db, wait)
            if (envelope := waits.unconfirmed_message(self.db, wait)) is not None:
                waits.keep(self.db, waiter.row, envelope)

    def _confirm_answers(self, _: object = None) -> None:
        """Tell the store of the answers in the taken log. The list is cut only after the commit, so once in a pass."""
        waiters = self._waiters
        if waiters.unconfirmed and self._confirmed_in_pass != self.writer.passes:
            self._confirmed_in_pass = self.writer.passes
            waits.confirm_answers(self.db, waiters.unconfirmed)
            self.writer.after(waiters.confirmed, list(waiters.unconfirmed))

    def _respond(self, message: m.Respond) -> Replied:
        checks.fits("answer", message.size, self.host.settings.max_answer_bytes)
        session = access.existing(sessions.get(self.db, message.who.serial), message.who)
        return answers.reply(self.db, session.serial, message.question, message.turn, message.answer)

    def _list_questions(self, message: m.ListQuestions) -> list[Message]:
        session = access.existing(sessions.by_serial(self.db, message.who.serial), message.who)
        return [question.as_message() for question in answers.open_questions(self.db, session, message.limit)]

    handlers: ClassVar[Handlers] = {
        Waiter: _open,
        Abandon: _abandon,
        m.Expire: _expire,
        _CheckResume: _check_resume,
        m.Poll: _poll,
        m.ListQuestions: _list_questions,
    }
    writes: ClassVar[Handlers] = {
        Delivery: _check,
        _Begin: _begin,
        Keep: _keep,
        m.Collect: _collect,
        m.Forget: _forget,
        m.ConfirmAnswers: _confirm_answers,
        m.Respond: _respond,
    }
