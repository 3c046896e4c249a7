"""The courier: it carries parcels between this home's store and the hub.

Every host has one, but only the one that holds the link's lock connects. The others write to the outbox like any
host, tell the holder so, and take the lock when it comes free.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from peerbus.actors import protocol as m
from peerbus.actors.base import BusActor, Handlers, log
from peerbus.actors.domain.errors import BusError
from peerbus.actors.homes import invite as invites
from peerbus.actors.homes.hub_events import Ended, HubEvent
from peerbus.actors.host_state import HostState
from peerbus.actors.links.registry import Links
from peerbus.actors.rules_in_force import RulesInForce
from peerbus.actors.store import homes, hosts, messages, outbound, reports
from peerbus.actors.store.host_store import Posted, Unreported
from peerbus.actors.store.messages import WITHOUT_BODY
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef, Reply, locks
from peerbus.supervision.batcher import Batcher

if TYPE_CHECKING:
    from peerbus.actors.homes.exchange import Exchange

# Seconds between looks at the invite and the lock; and, in the holder, for hosts that cannot tell it of their parcels.
_TICK, _TICK_OF_HOLDER = 1.0, 0.25
_DRAIN_LOOK = 0.005
_QUICK_TURN = 0.01  # seconds, and at most twice that, in which a turn can end without its start being reported


class _Tick(NamedTuple):
    pass


class _FromHub(NamedTuple):
    run: int
    event: HubEvent


class _Write(NamedTuple):
    run: int
    method: Callable[..., object]
    args: tuple[Any, ...]


class _LookAtTurns(NamedTuple):
    seqs: frozenset[int]  # of the mail that was unreported at the last look


class _ReportRunning(NamedTuple):
    seqs: frozenset[int]


class _Draining(NamedTuple):
    pass


class Courier(BusActor):
    def __init__(
        self, host: HostState, writer: Writer, router: ActorRef, allowlist: ActorRef, rules: RulesInForce, links: Links
    ) -> None:
        super().__init__(host, writer)
        self._hops = (router, allowlist, rules)
        self._links = links
        self._lock = os.path.join(host.home, invites.LOCK)
        self._exchange: Exchange | None = None
        self._run = 0  # tells the exchange from earlier ones, whose messages may still come
        self._has_joined = False
        self._problem: str | None = None
        self._hinter = Batcher(writer.runtime, self._hint)
        self._is_draining = self._is_timing_turns = False
        self._drained: Reply[Any] | None = None

    def on_start(self) -> None:
        self.ref.tell(_Tick())

    def on_stop(self) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            try:
                exchange.close()
            finally:
                locks.release(self._lock)

    def on_failure(self, *_: object) -> None:
        self.on_stop()

    # The lock.

    def _tick(self, message: _Tick) -> None:
        self.later(_TICK if self._exchange is None else _TICK_OF_HOLDER, message)
        self._follow_invite()
        self._time_turns()  # in case a crash or a rollback has lost the news
        if self._exchange is not None:
            self._exchange.tick()

    def _follow_invite(self) -> None:
        try:
            invite = None if self.db.is_lost else invites.read(self.host.home)
        except BusError as error:
            if error.message != self._problem:
                log.error("%s", error.message)
            self._problem = error.message
            return
        self._has_joined = invite is not None
        if self._exchange is not None and self._exchange.invite != invite:
            self.on_stop()
        if self._exchange is None and invite is not None and not self._is_draining and locks.acquire(self._lock):
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(locks.release, self._lock)
                self._connect(invite)
                cleanup.pop_all()

    def _connect(self, invite: invites.Invite) -> None:
        from peerbus.actors.homes.exchange import Exchange, Hops  # with asyncio, which most homes never need

        run = self._run = int.from_bytes(os.urandom(8))
        exchange = Exchange(
            self.host,
            self.writer,
            Hops(*self._hops),
            invite,
            lambda event: self.ref.tell(_FromHub(run, event)),
            lambda method, *args: self.writer.submit(self.ref, _Write(run, method, args)),
        )
        exchange.start()
        self._exchange = exchange

    def _hear_hub(self, message: _FromHub) -> None:
        if message.run != self._run:
            return
        if isinstance(message.event, Ended):
            (self._drained or Reply()).set()
        elif self._exchange is not None:
            self._exchange.hear(message.event)

    def _write(self, message: _Write) -> None:
        if message.run == self._run:
            message.method(*message.args)

    # New work.

    def _posted(self, news: Posted) -> None:
        if self._exchange is None:
            self._hinter.request()
        else:
            self._exchange.note_parcel(news)

    def _lend(self, message: m.Lend) -> None:
        if self._exchange is not None:
            self._exchange.lend(message.pool)
        elif self._has_joined:
            self._hinter.request()

    def _hint(self) -> None:
        if not self.actor_stopped.is_set():
            self.ref.tell(m.LookAtOutbox(tells=True))

    def _look(self, message: m.LookAtOutbox) -> None:
        if self._exchange is not None:
            self._exchange.look()
        elif message.tells:
            state = homes.courier(self.db)
            holder = None if state is None else hosts.by_name(self.db, state.host)
            if holder is None or holder.name == self.host.name or not hosts.is_alive(self.db, holder):
                self._follow_invite()
            elif holder.linked:
                self._links.notify(holder.name)

    def _forget(self, message: m.ForgetHome) -> int:
        names = [home.name for home in homes.everyone(self.db) if message.home in (None, home.name)]
        ended = sum(outbound.forget(self.db, name, message.why) for name in names)
        return ended + (outbound.forget_pools(self.db, message.why) if message.home is None else 0)

    # Turns that have begun with mail from abroad.

    def _time_turns(self, _: object = None) -> None:
        if self.db.unreported and not self._is_timing_turns:
            self._is_timing_turns = True
            self.later(_QUICK_TURN, _LookAtTurns(frozenset(self.db.unreported)))

    def _look_at_turns(self, message: _LookAtTurns) -> None:
        if slow := message.seqs & self.db.unreported:
            self.db.unreported -= slow
            self.writer.submit(self.ref, _ReportRunning(slow))
        self._is_timing_turns = False
        self._time_turns()

    def _report_running(self, message: _ReportRunning) -> None:
        for seq in sorted(message.seqs):
            if (envelope := messages.by_seq(self.db, seq, WITHOUT_BODY)) is not None:
                reports.if_running(self.db, envelope)

    # Closing. A command that has sent something would otherwise leave it to wait for the next host.

    def _drain(self, _: m.Drain) -> None:
        self._is_draining = True
        if self._exchange is not None:
            self._drained = self.take_call()
            self._go_on_draining(_Draining())

    def _go_on_draining(self, message: _Draining) -> None:
        exchange = self._exchange
        if exchange is not None and not exchange.settle():
            self.later(_DRAIN_LOOK, message)
        elif exchange is not None:
            self.writer.submit(self.ref, _Write(self._run, exchange.record, ()))
            self.on_stop()

    handlers: ClassVar[Handlers] = {
        _Tick: _tick,
        _FromHub: _hear_hub,
        Posted: _posted,
        Unreported: _time_turns,
        _LookAtTurns: _look_at_turns,
        m.Lend: _lend,
        m.LookAtOutbox: _look,
        m.Drain: _drain,
        _Draining: _go_on_draining,
    }
    writes: ClassVar[Handlers] = {_Write: _write, _ReportRunning: _report_running, m.ForgetHome: _forget}
