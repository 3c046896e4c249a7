"""A session proxy: one live session's mail, and every step of its turns.

A turn is reserved, started, reported, and then finished or given back. A runner in this process confirms its mail
at once, so the first two steps are one. A runner in another program takes each step by a message of its adapter's.
"""

from __future__ import annotations

import enum
import functools
import math
import time
from typing import Any, ClassVar, NamedTuple

from peerbus.actors import messages as m
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.domain import failures, retry
from peerbus.actors.domain.attempt import Attempt, Interruption, TurnRow, failure, verdict
from peerbus.actors.domain.delivery import Delivery
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.identity import USER, Profile, SessionRow, Who
from peerbus.actors.domain.post import CONTINUATION, NOTE, STEER, Committed, Post
from peerbus.actors.domain.records import Message, TargetState
from peerbus.actors.domain.states import TurnEnd
from peerbus.actors.host_state import HostState
from peerbus.actors.live_sessions import LiveSessions
from peerbus.actors.runner import Agents, Calling, Closed, Ended, Loaded, RunnerRef
from peerbus.actors.store import (
    admission,
    answers,
    client_turns,
    loads,
    messages,
    queues,
    sessions,
    summaries,
    turn_rows,
    turns,
    waits,
)
from peerbus.actors.turn_limiter import Ticket, TurnLimiter
from peerbus.actors.writer import Postponed, Writer
from peerbus.supervision import ActorRef, Reply, SupervisorRef
from peerbus.supervision.timers import Timer

_LOAD_TIMEOUT = 60.0  # seconds for an agent's factory; its senders wait that long at most
_STUCK = 1.0  # seconds after a cut-off until a release stops waiting for the turn's code

WAKE = m.Wake()


class Phase(enum.Enum):
    LOADING = enum.auto()  # senders wait for the load, since it may fail
    QUEUEING = enum.auto()  # the load goes on, and mail is queued without waiting for it
    READY = enum.auto()
    RELEASING = enum.auto()  # the running turn may end, and no other starts
    CLOSING = enum.auto()  # the session stays ours until its code has stopped, so that no other host runs it meanwhile


class Surroundings(NamedTuple):
    """What all proxies of a host are given."""

    host: HostState
    writer: Writer
    agents: Agents
    runners: SupervisorRef
    limiter: TurnLimiter
    live: LiveSessions
    allowlist: ActorRef
    session_manager: ActorRef


class _Idle(NamedTuple):
    pass


class _Evict(NamedTuple):
    pass


class _Stuck(NamedTuple):
    pass


class _PauseOver(NamedTuple):
    turn: int
    attempt: int  # that the pause follows


Call = tuple[object, Reply[Any] | None]


class SessionProxy(BusActor):
    # Class-level defaults keep an idle proxy small.
    _runner: RunnerRef | None = None
    _ticket: Ticket | None = None  # for the next turn or the load, until that has begun
    _load_is_recorded = False
    _load_timer: Timer | None = None
    _pause: _PauseOver | None = None  # the latest that this proxy has timed, which the wall clock no longer decides
    _is_pausing = False
    _client_is_busy = False
    _early: tuple[Call, ...] | list[Call] = ()  # calls that wait for the load
    _releases: tuple[Reply[Any] | None, ...] = ()
    _drains: tuple[Reply[Any] | None, ...] = ()

    def __init__(self, around: Surroundings, who: Who) -> None:
        super().__init__(around.host, around.writer)
        self._around = around
        self.who = who

    def on_start(self) -> None:
        self._active_at = self.writer.runtime.now()
        session = sessions.by_serial(self.db, self.who.serial)
        self._agent = session and session.agent
        self._phase = Phase.READY if self._agent is None else Phase.QUEUEING if self.ref.restarts else Phase.LOADING
        if session is None or session.owner != self.host.name or self._agent not in (None, *self.host.agents):
            self._leave()  # it changed hands while this proxy was down
            return
        self.writer.submit(self.ref, WAKE)
        if self.host.settings.resumed_idle and not sessions.is_pinned(self.db, self.who.serial):
            self.later(self.host.settings.resumed_idle, _Idle())

    def on_stop(self) -> None:
        self._drop_ticket()
        if self._runner is not None:
            self._runner.close()

    def on_failure(self, *_: object) -> None:
        self.on_stop()

    # Mail.

    def _deliver(self, delivery: Delivery) -> Committed | None:
        db, post, session = self.db, delivery.post, delivery.target
        if self._phase is Phase.LOADING:
            post.resumed = True
            self.writer.postpone(self.ref)
            return None
        envelope = admission.seal(db, delivery)
        busy = self._is_busy()
        if not waits.offer(db, envelope) and (busy or not self._begin_with(session, envelope)):
            messages.insert(db, envelope)
            if session.external:
                db.touch(session.serial)
            elif not (busy or envelope.lane == NOTE):
                self._advance(session)
        state: TargetState = "remote" if post.deadline else "resumed" if post.resumed else "live"
        return admission.conclude(db, delivery, envelope, state, busy=busy)

    def _take_steering(self, message: m.TakeSteering) -> list[Message]:
        """Nearly always there is none, which needs no lock to say."""
        if queues.has_mail_in(self.db, self.who.serial, STEER):
            self.submit(message)
        return []

    def _steer(self, message: m.TakeSteering) -> list[Message]:
        db, session = self.db, sessions.get(self.db, self.who.serial)
        turn = turn_rows.open_turn(db, self.who.serial, message.turn)
        if session is None or turn is None:
            return []
        self._recheck(session)
        steers = queues.share(db, session.serial, STEER)
        turns.steer(db, turn, steers)
        return [envelope.as_message() for envelope in steers]

    def _recheck(self, session: SessionRow) -> None:
        if queues.has_unchecked(self.db, session.serial):
            self.writer.call(self._around.allowlist, m.Recheck(session))

    def _wake(self, _: m.Wake) -> None:
        db, runner = self.db, self._runner
        session = sessions.get(db, self.who.serial)
        if session is None:
            self.then(self._leave)
            return
        self._recheck(session)
        if runner is not None and runner.runner is not None:
            runner.runner.profile = sessions.profile(db, self.who)
            if runner.attempt is not None and not turn_rows.open_turn(db, session.serial, runner.attempt.turn.number):
                self.then(self._cancel, runner.attempt)
        if session.external:
            self.then(self._follow_client, turn_rows.open_turn(db, session.serial) is not None)
        if self._load_is_recorded and self._phase is Phase.READY:
            loads.end(db, session.serial)
            self.then(setattr, self, "_load_is_recorded", False)
        if session.agent != self._agent:
            self.then(self._change_agent, session.agent)
        elif runner is None and self._agent is not None:
            self._load(self._agent)
        else:
            self._advance(session)

    # Beginning turns.

    def _is_busy(self) -> bool:
        return self._client_is_busy or (self._runner is not None and self._runner.attempt is not None)

    def _may_begin(self, session: SessionRow) -> bool:
        blocked = session.archived or session.restarting or self.host.paused
        return self._phase is Phase.READY and not blocked and session.agent == self._agent

    def _free_runner(self, session: SessionRow) -> RunnerRef | None:
        runner = self._runner
        is_free = runner is not None and runner.attempt is None and runner.state == "running"
        return runner if is_free and not session.external and self._may_begin(session) else None

    def _begin_with(self, session: SessionRow, envelope: Envelope) -> bool:
        """Begin a turn with a new message, if it is the next in any case. That spares writing it to the queue."""
        runner = self._free_runner(session)
        if runner is None or envelope.lane == NOTE:
            return False
        summary = summaries.of_session(self.db, session.serial)
        if summary.has_waking_mail or summary.has_notes or summary.open_turns or not self._has_ticket():
            return False
        self._start(runner, turns.begin(self.db, session.serial, [envelope]), [envelope])
        return True

    def _advance(self, session: SessionRow) -> None:
        """Begin the next turn, if one can begin: one that was cut off, or else one for the oldest mail."""
        db, runner = self.db, self._free_runner(session)
        while runner is not None:
            if summaries.of_session(db, session.serial).open_turns:
                if self._run_again(session, runner, turn_rows.open_turns(db, session.serial)[0]):
                    return
                continue
            mail = queues.for_turn(db, session.serial)
            if not mail:
                break
            if mail[0].unchecked or (len(mail) > 1 and queues.has_unchecked(db, session.serial)):
                db.touch(session.serial)  # a wake checks it
            elif self._has_ticket():
                self._start(runner, turns.begin(db, session.serial, mail), mail)
            return
        if self._ticket is not None and self._runner is not None:
            self._drop_ticket()

    def _run_again(self, session: SessionRow, runner: RunnerRef, turn: TurnRow) -> bool:
        """False if the turn has failed instead."""
        db, most = self.db, self.host.settings.max_attempts
        if turn.host is not None:  # nothing runs it, so its report was lost in a crash of this actor
            turns.cut_off(db, turn, company=1)
        mail = turns.rewind(db, turn)
        if any(envelope.lane == CONTINUATION for envelope in mail):  # or restarts could loop
            reason = turns.CUT_OFF
        elif retry.is_to_blame(turn.crashes, turn.company, most):
            reason = failures.too_many_crashes(turn.crashes, turn.reason)
        else:
            if self._must_pause(turn):
                self._drop_ticket()
            elif self._has_ticket(retry.largest_company(turn.crashes, turn.company, most)):
                turns.run_again(db, turn)
                self._start(runner, turn, mail)
            return True
        turns.finish(db, session, turn, "fail", failure(reason))
        return False

    def _must_pause(self, turn: TurnRow) -> bool:
        pause = _PauseOver(turn.number, turn.attempt)
        if pause == self._pause:
            return self._is_pausing
        left = 0 if turn.due_at is None else turn.due_at - time.time()
        if left > 0:
            self.then(self._time_pause, pause, min(left, retry.LONGEST_PAUSE))
        return left > 0

    def _time_pause(self, pause: _PauseOver, seconds: float) -> None:
        """On the monotonic clock, so that a step of the wall clock neither ends it nor stretches it."""
        if pause != self._pause:
            self._pause, self._is_pausing = pause, True
            self.later(seconds, pause)

    def _pause_over(self, pause: _PauseOver) -> None:
        if pause == self._pause:
            self._is_pausing = False
            self.writer.submit(self.ref, WAKE)

    def _has_ticket(self, company: float = math.inf) -> bool:
        if self._ticket is None:
            self._ticket = self._around.limiter.request(company, self._wake_soon)
        return self._ticket.granted

    def _wake_soon(self) -> None:
        self.ref.tell(WAKE)

    def _drop_ticket(self) -> None:
        ticket, self._ticket = self._ticket, None
        if ticket is not None:
            self._around.limiter.release(ticket)

    def _start(self, runner: RunnerRef, turn: TurnRow, mail: list[Envelope]) -> None:
        attempt = Attempt(turn, turns.in_order(mail), *sessions.settings_and_state(self.db, turn.session))
        ticket, self._ticket = self._ticket, None
        runner.assign(attempt, ticket)
        self.writer.on_rollback(runner.assign, None, None)
        self.writer.after(runner.run, attempt, ticket)

    # Ending turns.

    def _ended(self, report: Ended) -> None:
        """A predecessor's report counts too: its turn did end, so it need not run again."""
        db, (runner, attempt, ending) = self.db, report
        if runner.attempt is attempt:
            runner.attempt = None
            self.writer.on_rollback(runner.assign, attempt, None)
        self._active_at = self.writer.runtime.now()
        session = sessions.get(db, self.who.serial)
        if session is None:
            return
        if isinstance(ending, Interruption):
            self._give_back(attempt.turn, ending.reason)
        elif ending.failure is None or not self.host.closing:  # else the application is pulling its resources away
            how: TurnEnd = "complete" if ending.failure is None else "fail"
            answer = verdict(ending, self.host.settings.max_answer_bytes)
            if turns.finish(db, session, attempt.turn, how, answer) and ending.state is not None:
                sessions.put(db, session.serial, "state", ending.state)
        self._advance(session)
        if self._drains or self._phase is not Phase.READY:
            self.then(self._rest)
        if session.agent != self._agent:
            db.touch(session.serial)

    def _give_back(self, ended: TurnRow, reason: str | None) -> None:
        """The turn runs again, unless it was cancelled. An agent that gave a reason is given time to recover."""
        turn = turn_rows.open_turn(self.db, ended.session, ended.number)
        if turn is not None and turn.attempt == ended.attempt and turn.host is not None:
            if reason is not None and not self.host.paused:
                turn.reason, turn.due_at = reason, time.time() + retry.pause(turn.crashes + 1)
            turns.cut_off(self.db, turn, company=None if self.host.paused else 1)

    def _cancel(self, attempt: Attempt) -> None:
        if self._runner is not None and self._runner.runner is not None and self._runner.attempt is attempt:
            self._runner.runner.cancel()

    def _rest(self) -> None:
        """Let those go on who waited for the turn's end."""
        if self._is_busy():
            return
        drains, self._drains = self._drains, ()
        for reply in filter(None, drains):
            reply.set()
        if self._phase is Phase.RELEASING:
            self._evict(_Evict())
        elif self._runner is not None and self._runner.is_closed:
            self._closed(Closed(self._runner))

    def _drain(self, message: m.Drain) -> None:
        if self._is_busy():
            self._drains += (self.take_call(retry=message),)

    # The same steps, for a runner in another program.

    def _client_session(self) -> SessionRow:
        session = sessions.get(self.db, self.who.serial)
        if session is None or not session.external:
            raise not_reported(self.who.id)
        return session

    def _reserve(self, _: m.Reserve) -> tuple[Message, ...]:
        session = self._client_session()
        self._recheck(session)
        mail = client_turns.next_mail(self.db, session, may_start=self._may_begin(session))
        for envelope in mail:
            messages.move(self.db, envelope, "reserve for client")
        return tuple(envelope.as_message() for envelope in turns.in_order(mail))

    def _hear_client(self, report: m.ClientReport) -> int | bool | None:
        db, session = self.db, self._client_session()
        db.touch(session.serial)
        match report:
            case m.BeginTurn(number):
                return client_turns.begin(db, session, number).number
            case m.Confirm(ids, number):
                return client_turns.confirm(db, session, ids, number)
            case m.EndTurn(ending, cancelled):
                how: TurnEnd = "cancel" if cancelled else "complete" if ending.failure is None else "fail"
                client_turns.end(db, session, how, verdict(ending, self.host.settings.max_answer_bytes))
            case m.GiveBack(ids, discard):
                client_turns.give_back(db, session.serial, ids, discard)
            case m.DiscardQueued(reason):
                answers.discard(db, queues.everything(db, session.serial), reason)
        return None

    def _follow_client(self, is_busy: bool) -> None:
        self._client_is_busy = is_busy
        self._active_at = self.writer.runtime.now()
        self._rest()

    # Loading.

    def _load(self, agent: str) -> None:
        if self._phase not in (Phase.LOADING, Phase.QUEUEING):
            return
        db, serial, most = self.db, self.who.serial, self.host.settings.max_attempts
        if self._around.agents.has_factory(agent):
            crashes, company = loads.crashes(db, serial)
            if serial in self._around.live.unloadable or retry.is_to_blame(crashes, company, most):
                loads.allow_one_more(db, serial, most)
                self.writer.after(self._around.live.unloadable.add, serial)
                self.then(self._load_failed, "its factory kept killing the process; the next host tries it once more")
                return
            if not self._has_ticket(retry.largest_company(crashes, company, most)):
                self.then(self._queue_during_load)  # a sender may be the very turn that holds the load up
                return
            loads.begin(db, serial)
        self.then(self._open_runner, agent, sessions.profile(db, self.who))

    def _open_runner(self, agent: str, profile: Profile) -> None:
        around = self._around
        if self._runner is not None or agent != self._agent or around.runners.ended:
            return
        runner = around.runners.add(
            RunnerRef.child(self.ref, around.limiter, self.writer, around.agents, agent, profile)
        )
        assert isinstance(runner, RunnerRef)
        self._runner, self._load_is_recorded = runner, around.agents.has_factory(agent)
        if self._load_is_recorded:
            self._load_timer = self.later(_LOAD_TIMEOUT, Loaded(runner, f"it took more than {_LOAD_TIMEOUT:g} s"))

    def _loaded(self, report: Loaded) -> None:
        """A factory that ends while its session is loaded reports a failure too."""
        if report.runner is not self._runner or self._phase is Phase.CLOSING:
            return
        if self._load_timer is not None:
            self._load_timer.cancel()
            self._load_timer = None
        if report.failure is not None:
            self._load_failed(report.failure)
        elif self._phase in (Phase.LOADING, Phase.QUEUEING):
            self._phase = Phase.READY
            self._drop_ticket()
            self.writer.submit(self.ref, WAKE)
            self._go_on()

    def _calling(self, report: Calling) -> None:
        """Whom the factory now waits for may be waiting to write here, or for a ticket."""
        if report.runner is self._runner and self._phase in (Phase.LOADING, Phase.QUEUEING):
            self._drop_ticket()
            self._queue_during_load()

    def _queue_during_load(self) -> None:
        if self._phase is Phase.LOADING:
            self._phase = Phase.QUEUEING
            self._go_on()

    def _go_on(self) -> None:
        """In their order, and ahead of newer calls."""
        early, self._early = self._early, ()
        for _, reply in early:
            if reply is not None:
                reply.hand_on()
        self.writer.runtime.post_first(self.ref.deliver, early)

    def _wait_for_load(self, message: object) -> None:
        self._early = self._early or []
        assert isinstance(self._early, list)
        self._early.append((message, self.take_call(retry=message)))

    def _postponed(self, message: Postponed) -> None:
        if self._phase is Phase.LOADING:
            self._wait_for_load(message)
        else:
            self.submit(message)

    def _opened(self, message: m.Opened) -> Profile | None:
        if self._phase in (Phase.LOADING, Phase.QUEUEING):
            self._wait_for_load(message)
        elif self._phase is not Phase.READY or self._leaving or message.session != self.who.serial:
            self.take_call(retry=message)  # the session manager opens it anew once this proxy has gone
        else:
            return sessions.profile(self.db, self.who)
        return None

    def _load_failed(self, reason: str) -> None:
        self.ref.dead_letters = functools.partial(_refuse_or_redirect, self._around.live, self.who.id, reason)
        self._leave(failed=True)

    def _change_agent(self, agent: str | None) -> None:
        if self._is_busy() or agent == self._agent or self._phase in (Phase.RELEASING, Phase.CLOSING):
            return  # the turn's end wakes the proxy again
        if agent not in self.host.agents:
            self._leave()
        else:
            self._agent = agent
            self._load_anew(Phase.LOADING)

    def _load_anew(self, phase: Phase) -> None:
        self.on_stop()
        self._runner, self._phase = None, phase
        self.writer.submit(self.ref, WAKE)

    # Leaving.

    def _idle(self, _: _Idle) -> None:
        db, serial, limit = self.db, self.who.serial, self.host.settings.resumed_idle
        left = self._active_at + limit - self.writer.runtime.now()
        check = self.later(left if left > 0 else limit, _Idle())
        if sessions.is_pinned(db, serial):
            check.cancel()
        elif (
            left <= 0 and self._phase is Phase.READY and not (turns.would_run(db, serial) or waits.any_for(db, serial))
        ):
            self._release(m.Release(self.who.id))

    def _release(self, message: m.Release) -> None:
        if self._phase in (Phase.LOADING, Phase.QUEUEING):
            self._wait_for_load(message)
            return
        self._releases += (None if message.by_itself else self.take_call(retry=message),)
        if self._phase is Phase.READY:
            self._phase = Phase.RELEASING
        if not self._is_busy():
            self._evict(_Evict())
        elif not message.by_itself:
            self.later(self.host.settings.close_timeout, _Evict())

    def _evict(self, _: _Evict) -> None:
        self._phase = Phase.CLOSING
        if self._runner is None or (self._runner.is_closed and not self._is_busy()):
            self._leave()
        else:
            self._runner.close()
            self.later(_STUCK + (not self._is_busy()) * self.host.settings.close_timeout, _Stuck())

    def _stuck(self, _: _Stuck) -> None:
        if self._runner is not None and not self._runner.is_closed:
            error = BusError("target-busy", f"{self.who.id} is still running code; it is released when that returns")
            for reply in filter(None, self._releases):
                reply.fail(error)

    def _closed(self, report: Closed) -> None:
        """If its turn's end is yet to be committed, `_rest` comes back here."""
        if report.runner is not self._runner:
            return
        if self._phase in (Phase.READY, Phase.LOADING, Phase.QUEUEING):  # it was killed
            self._load_anew(Phase.LOADING if self._phase is Phase.LOADING else Phase.QUEUEING)
        elif report.runner.attempt is None:
            self._leave()

    def _leave(self, *, failed: bool = False) -> None:
        self.stop()
        for reply in (None, *filter(None, self._releases)):  # the first is for a caller who no longer waits
            self._around.session_manager.tell(m.Unloaded(self.who, failed), reply)

    handlers: ClassVar[Handlers] = {
        Postponed: _postponed,
        Loaded: _loaded,
        Calling: _calling,
        Closed: _closed,
        m.Opened: _opened,
        m.TakeSteering: _take_steering,
        m.Release: _release,
        m.Drain: _drain,
        _PauseOver: _pause_over,
        _Idle: _idle,
        _Evict: _evict,
        _Stuck: _stuck,
    }
    writes: ClassVar[Handlers] = {
        Delivery: _deliver,
        Ended: _ended,
        m.Wake: _wake,
        m.TakeSteering: _steer,
        m.Reserve: _reserve,
        **dict.fromkeys((m.BeginTurn, m.Confirm, m.EndTurn, m.GiveBack, m.DiscardQueued), _hear_client),
    }


def not_reported(id: str) -> BusError:
    return BusError("target-busy", f"{id} is not an external session that is live in this host; open it first")


def redirect(writer: Writer, session_manager: ActorRef, message: object, reply: Reply[Any] | None) -> None:
    """Deal with mail for a proxy that has gone."""
    if isinstance(message, Postponed):
        writer.submit(message.actor, message.message, reply)
    elif isinstance(message, m.Opened):
        session_manager.tell(message.request, reply)
    elif isinstance(message, m.Release):
        session_manager.tell(message, reply)
    elif reply is not None and isinstance(message, m.ClientReport):
        reply.fail(not_reported("that"))
    elif reply is not None:
        reply.set()


def _refuse_or_redirect(live: LiveSessions, id: str, reason: str, message: object, reply: Reply[Any] | None) -> None:
    """For a proxy whose load has failed."""
    post = message.message if isinstance(message, Postponed) else None
    if reply is not None and (isinstance(post, Post) or isinstance(message, m.Opened)):
        reply.fail(failures.not_loaded(id, reason, post.sender if isinstance(post, Post) else USER))
    else:
        live.dead_letters(message, reply)
