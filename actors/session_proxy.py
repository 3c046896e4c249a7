"""A session proxy: one live session's inbox, and its one turn at a time."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from peerbus.actors import admission
from peerbus.actors import messages as m
from peerbus.actors.agents import Calling, Closed, Ended, Loaded, Worker
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.domain import failures
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import STEER, Claim, Ending, Profile, Stale, Who
from peerbus.actors.domain.records import Message, TargetState
from peerbus.actors.store import answers, database, sessions, turns, waits
from peerbus.actors.store.database import Look
from peerbus.actors.store.inbox import Cleared
from peerbus.actors.store.schema import COMPLETED, FAILED
from peerbus.supervision import Reply
from peerbus.supervision.timers import Timer

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus

_LOAD_TIMEOUT = 60.0  # seconds for an agent's factory; its senders wait that long at most
_STUCK = 1.0  # seconds after a cut-off until a release stops waiting for the turn's code


class _Admit(NamedTuple):
    pass


class _Idle(NamedTuple):
    pass


class _Evict(NamedTuple):
    pass


class _Stuck(NamedTuple):
    pass


Kept = tuple[object, Reply[Any] | None]


class SessionProxy(BusActor):
    # Class-level defaults keep an idle proxy small.
    _worker: Worker | None = None
    _agent: str | None = None
    _loaded = False
    _queueing = False  # mail is admitted though the load goes on
    _turn: int | None = None  # whose code is running, even if it was cancelled
    _early: list[Kept] | None = None  # calls that wait for the first load, since it may fail
    _load_timer: Timer | None = None
    _batch: list[admission.Arrival] | None = None
    _releases: tuple[Reply[Any] | None, ...] = ()
    _drains: tuple[Reply[Any] | None, ...] = ()

    def __init__(self, bus: Bus, who: Who) -> None:
        super().__init__(bus)
        self.who = who

    def on_start(self) -> None:
        self._active_at = self.bus.runtime.now()
        peer = sessions.by_key(self.db, self.who.key)
        if peer is None or peer.owner != self.bus.name or peer.agent not in (None, *self.bus.agents.names):
            self._leave()  # it changed hands while this proxy was down
            return
        self._agent = peer.agent
        if not self.ref.restarts:
            self._early = []
        self._load()
        if self.bus.settings.resumed_idle and not sessions.is_pinned(self.db, self.who.key):
            self.later(self.bus.settings.resumed_idle, _Idle())

    def on_stop(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def on_failure(self, *_: object) -> None:
        self.on_stop()

    # Loading.

    def _load(self) -> None:
        self._loaded = self._queueing = False
        if self._agent is None:
            self._early = None
        else:
            self._worker = self.bus.agents.open(self._agent, sessions.profile(self.db, self.who), self.ref.tell)
            if self._early is not None:
                late = Loaded(self._worker, f"it took more than {_LOAD_TIMEOUT:g} s")
                self._load_timer = self.later(_LOAD_TIMEOUT, late)

    def _on_loaded(self, report: Loaded) -> None:
        if report.worker is not self._worker:
            return
        if self._load_timer is not None:
            self._load_timer.cancel()
            self._load_timer = None
        if report.failure is None:
            self.bus.runtime.post(self._begin)
            return
        error = functools.partial(failures.not_loaded, self.who.id, report.failure)
        self.ref.dead_letters = functools.partial(self.bus.redirect, failure=error)
        self._leave(failed=True)

    def _on_calling(self, report: Calling) -> None:
        """Whom the factory now waits for may be waiting to write here, so mail is queued without the load's outcome."""
        if report.worker is self._worker and self._early is not None:
            self.bus.runtime.post(self._begin, False)

    def _begin(self, loaded: bool = True) -> None:
        """Runs between handlers, so that the calls that waited stay ahead of newer ones."""
        if not self.actor_stopped.is_set() and not self._loaded:
            early, self._early = self._early or [], None if loaded else []
            self._loaded, self._queueing = loaded, True
            for message, reply in [*early, (Look(self.who.id, self.bus.name), None)]:
                if reply is not None:
                    reply.hand_on()
                self.ref.deliver(message, reply)

    def _postpone(self, message: object) -> bool:
        if self._early is not None:
            self._early.append((message, self.take_call(retry=message)))
        return self._early is not None

    def _opened(self, message: m.Opened) -> Profile:
        self._look(Look(self.who.id, self.bus.name))  # its details, or even its agent, may be new
        if self._releases or self._leaving:
            self.take_call(retry=message)  # the router opens it anew once this proxy has gone
        else:
            self._postpone(message)
        return sessions.profile(self.db, self.who)

    # Mail and turns.

    def _may_start(self, agent: str | None) -> bool:
        idle = self._turn is None and self._loaded and not self._releases
        return idle and agent == self._agent and not self.bus.paused

    def _resume(self, message: m.Resume) -> None:
        if self._queueing or not self._postpone(message):
            self._deliver(message.cleared, "resumed")

    def _deliver(self, cleared: Cleared, via: TargetState = "live") -> None:
        if self._early is not None and not self._queueing:
            self._postpone(m.Resume(cleared.post, cleared))
            return
        if cleared.target.key != self.who.key:  # the id was given to a new session; the lower key is the deleted one
            if cleared.target.key > self.who.key:
                self._leave()
            raise Stale
        if self._batch or (self.ref.queued and not self.bus.writes):  # more may be just behind
            if not self._batch:
                self._batch = []
                self.ref.tell(_Admit())
            self._batch.append((cleared, via, self.take_call(retry=cleared)))
        else:
            self._admit([(cleared, via, self._call)])
            self._call = None

    def _admit_batch(self, _: _Admit) -> None:
        waiting = self._batch or []
        batch, self._batch = waiting[: admission.MAX_BATCH], waiting[admission.MAX_BATCH :] or None
        if self._batch:
            self.ref.tell(_Admit())
        try:
            if batch:
                self._admit(batch)
        except database.Failure:  # one by one, each waits for a busy store or hears of a failed one
            for cleared, _via, reply in [*batch, *(self._batch or ())]:
                self.bus.writes.hold(self.ref, cleared, reply)
            self._batch = None

    def _admit(self, arrivals: list[admission.Arrival]) -> None:
        target = arrivals[-1][0].target
        self._start(admission.commit(self.bus, target.key, arrivals, may_start=self._may_start(target.agent)))
        if target.external:
            self.bus.changed(target.key)

    def _start(self, claim: Claim | None) -> None:
        self._active_at = self.bus.runtime.now()
        if claim is not None and self._worker is not None:
            self._turn = claim.turn
            self._worker.run(claim)

    def _look(self, _: Look) -> None:
        """Catch up with what others have done to the session."""
        db, key = self.db, self.who.key
        seat = turns.seat(db, key)
        if seat is None:
            self._leave()
            return
        if self._worker is not None:
            self._worker.profile = sessions.profile(db, self.who)
            if self._turn is not None and waits.running_turn(db, key) != self._turn:
                self._worker.cancel()
        if seat.external:
            self._follow(seat)
        if seat.agent != self._agent and self._turn is None and not self._releases:
            self._change_agent(seat.agent)
        elif seat.has_work or sessions.is_due(db, self.who.id):
            with db:
                sessions.seen(db, self.who.id)
                claim = self._next(turns.seat(db, key))
            self._start(claim)
            if waits.has_unchecked(db, key):
                self.bus.allowlist.tell(m.Recheck(self.who))

    def _follow(self, seat: turns.Seat) -> None:
        """An external session's client runs its turns, and the store says how far it is."""
        running, self._turn = self._turn, waits.running_turn(self.db, self.who.key)
        self._active_at = self.bus.runtime.now()
        self.bus.changed(self.who.key)
        if running is not None and self._turn is None:
            self._rest(seat)

    def _next(self, seat: turns.Seat | None) -> Claim | None:
        if seat is None or not seat.has_work or seat.blocked or not self._may_start(seat.agent):
            return None
        return turns.claim(self.db, self.who.key, self.bus.settings.max_attempts)

    def _change_agent(self, agent: str | None) -> None:
        if agent not in self.bus.agents.names:
            self._leave()
            return
        self.on_stop()
        self._agent = agent
        self._early = self._early or []
        self._load()

    def _ended(self, report: Ended) -> None:
        """A predecessor's report counts too: its turn did end, so it need not run again."""
        worker, turn, ending = report
        if ending is not None and ending.failure is not None and self.bus.closing:
            ending = None  # the application is pulling its resources away
        current = worker is self._worker
        running, self._turn = self._turn, None if current else self._turn
        try:
            with self.db as db:
                if ending is not None:
                    self._commit(turn, ending)
                seat = turns.seat(db, self.who.key)
                claim = self._next(seat)
        except BaseException:
            self._turn = running  # still running, as far as the store knows
            raise
        self._start(claim)
        if self._turn is None:
            self._rest(seat)

    def _commit(self, turn: int, ending: Ending) -> None:
        verdict = answers.verdict(ending, self.bus.settings.max_answer_bytes)
        outcome = COMPLETED if ending.failure is None else FAILED
        waiter = self.bus.answer_to()
        ended = turns.finish(
            self.db, self.who.key, turn, outcome, verdict, waiter, restarting=self.bus.restarts.under_way
        )
        if ended and ending.state is not None:
            sessions.put(self.db, self.who.key, "state", ending.state)

    def _rest(self, seat: turns.Seat | None) -> None:
        if self._drains:
            drains, self._drains = self._drains, ()
            for reply in filter(None, drains):
                reply.set()
        if self._releases:
            self._evict(_Evict())
        elif seat is None or seat.agent != self._agent:
            self.ref.tell(Look(self.who.id, self.bus.name))

    def _steering(self, message: m.Steering) -> list[Message]:
        if not turns.in_lane(self.db, self.who.key, STEER):
            return []
        with self.db as db:
            return turns.steer(db, self.who.key, message.turn)

    def _drain(self, message: m.Drain) -> None:
        if self._turn is not None:
            self._drains += (self.take_call(retry=message),)

    # Leaving.

    def _idle(self, _: _Idle) -> None:
        db, key, limit = self.db, self.who.key, self.bus.settings.resumed_idle
        if sessions.is_pinned(db, key):
            return
        left = self._active_at + limit - self.bus.runtime.now()
        if left > 0 or self._turn is not None or self._early is not None or waits.any_for(db, key):
            self.later(left if left > 0 else limit, _Idle())
        else:
            self._release(m.Release(self.who.id))

    def _release(self, message: m.Release) -> None:
        if self._postpone(message):
            return
        self._releases += (None if message.by_itself else self.take_call(retry=message),)
        if self._turn is None:
            self._evict(_Evict())
        elif not message.by_itself:
            self.later(self.bus.settings.close_timeout, _Evict())

    def _evict(self, _: _Evict) -> None:
        """The session stays ours until its code has stopped, so that no other host runs it meanwhile."""
        if self._worker is None:
            self._leave()
        else:
            self._worker.close()
            self.later(_STUCK + (self._turn is None) * self.bus.settings.close_timeout, _Stuck())

    def _stuck(self, _: _Stuck) -> None:
        error = BusError("target-busy", f"{self.who.id} is still running code; it is released when that returns")
        for reply in filter(None, self._releases):
            reply.fail(error)

    def _closed(self, report: Closed) -> None:
        if report.worker is self._worker:
            self._leave()

    def _leave(self, *, failed: bool = False) -> None:
        self.stop()
        for reply in (None, *filter(None, self._releases)):  # the first is not dropped with a caller who left
            self.bus.router.tell(m.Unloaded(self.who, failed), reply)

    handlers: ClassVar[Handlers] = {
        Cleared: _deliver,
        Ended: _ended,
        Look: _look,
        Loaded: _on_loaded,
        Calling: _on_calling,
        Closed: _closed,
        m.Resume: _resume,
        m.Opened: _opened,
        m.Steering: _steering,
        m.Release: _release,
        m.Drain: _drain,
        _Admit: _admit_batch,
        _Idle: _idle,
        _Evict: _evict,
        _Stuck: _stuck,
    }
