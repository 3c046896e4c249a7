"""One host's tree of actors: it builds, starts and stops them, and is the only file that knows them all."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import trio

from peerbus.actors import dead_letters, membership, router, session_proxy
from peerbus.actors import protocol as m
from peerbus.actors.allowlist import Allowlist
from peerbus.actors.ask_coordinator import AskCoordinator
from peerbus.actors.autoresumer import Autoresumer
from peerbus.actors.base import log
from peerbus.actors.config_file import ConfigFile
from peerbus.actors.domain import ids, settings
from peerbus.actors.domain.errors import BusError
from peerbus.actors.homes.courier import Courier
from peerbus.actors.host_state import HostState
from peerbus.actors.links import client, peer
from peerbus.actors.links.registry import Links
from peerbus.actors.live_hosts import LiveHosts
from peerbus.actors.live_sessions import LiveSessions
from peerbus.actors.rate_limiter import RateLimiter
from peerbus.actors.reporter import Reporter
from peerbus.actors.restart.arriving import Arriving
from peerbus.actors.restart.leaving import ForeignHost, Leaving
from peerbus.actors.restart_coordinator import RestartCoordinator, Work
from peerbus.actors.rules_in_force import RulesInForce
from peerbus.actors.runner import Agents
from peerbus.actors.scheduler import Scheduler
from peerbus.actors.session_manager import SessionManager
from peerbus.actors.store import sessions
from peerbus.actors.store.host_store import Handed, News, Posted, Progressed, Timed, Unreported
from peerbus.actors.sweeper import Sweeper
from peerbus.actors.telemetry import providers
from peerbus.actors.turn_limiter import TurnLimiter
from peerbus.actors.waiters import Waiters
from peerbus.actors.writer import Input, Writer
from peerbus.supervision import ActorRef, Child, Reply, Supervisor, SupervisorRef
from peerbus.supervision.runtime import Runtime
from peerbus.transport.link import Link
from peerbus.transport.listener import max_links

if TYPE_CHECKING:
    from peerbus.actors.telemetry.spans import Telemetry

CLIENT = "client"  # the name that anything but a host gives in the handshake

_LAST_WRITES = 1.0  # seconds for a locked store at the close; others clean up after a host that could not
_LAST_PARCELS = 3.0  # seconds for the hub to take the outbox; what it does not take waits for the next host
_FLUSH_PAUSE = 0.002


class Options(NamedTuple):
    """What only some hosts need."""

    on_restart: Callable[[], object] | None = None
    foreign: ForeignHost | None = None
    may_load: Callable[[str], bool] | None = None  # see `HostState`; such a host offers to load nothing


class Tree:
    """Made by `Tree(...)`, then `start`ed and `close`d from a trio task. `app` is None for the operator."""

    host: HostState
    root: SupervisorRef
    service: client.Service

    def __init__(
        self,
        runtime: Runtime,
        home: str,
        app: str | None,
        agents: Agents,
        keywords: Mapping[str, Any],
        options: Options,
    ) -> None:
        self.runtime = runtime
        self.home = home
        self.app = app
        self.agents = agents
        self.keywords = keywords
        self.pid = os.getpid()
        self.config = ConfigFile(home)
        self.settings = settings.combine(self.config.config.settings, keywords)
        self.on_lost: Callable[[BusError], object] = lambda error: None  # the home is gone, and all mail is refused
        self.telemetry: Telemetry | None = None  # until the application has set a provider
        self.live = LiveSessions()
        self.limiter = TurnLimiter(runtime)
        self._options = options
        self._links = Links(enabled=self.settings.cross_process)
        self._cleanup = contextlib.ExitStack()
        self._clients = itertools.count(1)

    # Starting.

    async def start(self) -> None:
        on_restart, foreign, may_load = self._options
        offered = self.agents.names if may_load is None else ()
        joined = await membership.join(self._cleanup, self.home, self.app, offered, self.settings, self.keywords)
        self.db = joined.db
        self.host = HostState(self.db.host, self.home, self.app, self.settings, self.agents.names, joined.ids, may_load)
        self.writer = Writer(self.runtime, self.db, syncs=self.settings.durability == "power")
        self._waiters = Waiters(self.writer, self.limiter, joined.taken_log)
        self.leaving = Leaving(self.runtime, self.host, self.live, self.drain, self._resume, on_restart, foreign)
        arriving = Arriving(self.runtime, self.host, lambda name: LiveHosts(self.db, self.host).is_alive(name))
        self._restart_work = Work(self.leaving, arriving)
        listening = (
            [Child("listener", joined.listener.serve, args=(self._accept,), trio=True)] if joined.listener else []
        )
        self._build(listening)
        self._wire()
        self.look_for_provider()
        self.runtime.post(self.root.start)
        self.session_manager.tell(m.FindWork())
        await arriving.begin(foreign.pid if foreign else None)
        if arriving.is_successor:
            self._count_restart("host")

    def _build(self, listening: list[Child]) -> None:
        each_alone = Supervisor(isolate=True, dynamic=True)
        shared = (self.host, self.writer)
        plan = Supervisor(
            [
                Child("allowlist", Allowlist, args=shared),
                Child("rate-limiter", RateLimiter, args=shared),
                Child("ask-coordinator", AskCoordinator, args=shared),
                Child("router", router.Router, args=shared),
                Child("session-manager", SessionManager, args=shared),
                Child("sweeper", Sweeper, args=shared),
                Child("scheduler", Scheduler, args=shared),
                Child("autoresumer", Autoresumer, args=shared),
                Child("reporter", Reporter, args=shared),
                Child("courier", Courier, args=shared),
                Child("runners", each_alone),
                Child("sessions", each_alone),
                Child("peers", Supervisor(listening, isolate=True, dynamic=True)),
                Child("workers", Supervisor(isolate=True)),
                Child("restart-coordinator", RestartCoordinator, args=shared),
            ],
            max_backoff=0.1,  # every message waits for these
        )
        root = self.root = SupervisorRef(self.runtime, None, Child("host", plan))
        self.allowlist = root.actor("allowlist")
        self.rate_limiter = root.actor("rate-limiter")
        self.ask_coordinator = root.actor("ask-coordinator")
        self.router = root.actor("router")
        self.session_manager = root.actor("session-manager")
        self.sweeper = root.actor("sweeper")
        self.scheduler = root.actor("scheduler")
        self.autoresumer = root.actor("autoresumer")
        self.reporter = root.actor("reporter")
        self.courier = root.actor("courier")
        self.restart_coordinator = root.actor("restart-coordinator")
        self.workers = root.supervisor("workers")
        root.watch(self._root_ended)

    def _wire(self) -> None:
        host, writer, live, links, manager = self.host, self.writer, self.live, self._links, self.session_manager
        rules = RulesInForce(self.config, self.keywords)
        for actor, given in (  # each one's next hops, which have addresses only now
            (self.router, (self.allowlist, live.by_serial, links)),
            (self.allowlist, (rules, self.rate_limiter)),
            (self.rate_limiter, (self.ask_coordinator,)),
            (self.ask_coordinator, (self._waiters, self.router, live.by_serial, manager)),
            (manager, (live, links)),
            (self.scheduler, (self.allowlist,)),
            (self.courier, (self.router, self.allowlist, rules, links)),
            (self.sweeper, (self.ask_coordinator, self.restart_coordinator, self._lost, self.look_for_provider)),
            (self.restart_coordinator, (self._restart_work, self.config, self.ask_coordinator)),
        ):
            actor.spec = dataclasses.replace(actor.spec, args=(*actor.spec.args, *given))
        writer.on_touch, writer.on_news = self._attend_to, self._pass_on
        self.runtime.on_restart = self._count_restart
        self._waiters.coordinator = self.ask_coordinator
        self.leaving.coordinator = self._restart_work.arriving.coordinator = self.restart_coordinator
        self.router.dead_letters = router.refuse_after_stop

        runners = self.root.supervisor("runners")
        around = session_proxy.Surroundings(
            host, writer, self.agents, runners, self.limiter, live, self.allowlist, manager
        )
        live.supervisor = self.root.supervisor("sessions")
        live.proxy_for = lambda who: Child(who.id, session_proxy.SessionProxy, args=(around, who), restart="transient")
        live.dead_letters = functools.partial(dead_letters.redirect, writer, manager)
        live.on_given_up = lambda who: manager.tell(m.Unloaded(who, failed=True))

        receivers = peer.Receivers(self.router, manager, self.sweeper, self.courier, self._waiters)
        links.supervisor = self.root.supervisor("peers")
        links.link_to = lambda name: Child(
            name, peer.PeerLink, args=(host, writer, receivers, name), restart="transient"
        )
        links.dead_letters = functools.partial(peer.redirect, receivers)

    # Telemetry.

    @providers.never_raises
    def look_for_provider(self) -> None:
        """Call it now and then, on the host's thread. That spares each message the look."""
        if self.telemetry is None and not self.host.closing and providers.is_any_set():
            from peerbus.actors.telemetry.spans import Telemetry

            self.telemetry = Telemetry(self.host, self.db)
            self._cleanup.callback(self.telemetry.close)

    def _count_restart(self, path: str) -> None:
        if self.telemetry is not None:
            self.telemetry.restarted(path.partition("/")[0])  # the rest may be a session's id

    # Who is concerned by what a pass has done.

    def _attend_to(self, serial: int, is_our_doing: bool) -> Input | None:
        """The input that has the right actor attend to a session that a pass has touched."""
        if serial in self.live.watchers:
            self.writer.after(self.live.changed, serial)
        session = sessions.get(self.db, serial)
        if is_our_doing and session is not None and session.pool:
            self.db.record_change(serial)
            self.writer.after(self.session_manager.tell, m.AlertPool(serial))
            self.writer.after(self.courier.tell, m.Lend(serial))
        proxy = self.live.by_serial.get(serial)
        if proxy is not None:
            return Input(proxy, m.WAKE)
        if session is None:
            return None
        if not (session.agent or session.owner):
            return Input(self.autoresumer, m.Consider(serial)) if session.external else None
        if is_our_doing:
            self.db.record_change(serial)
        return Input(self.session_manager, m.Attend(serial, tells=is_our_doing))

    def _pass_on(self, news: News) -> None:
        """Give what a committed pass has done to whoever is waiting for it."""
        if isinstance(news, Handed):
            if news.wait.host == self.host.name:
                self._waiters.deliver(news)
            else:
                self._links.notify(news.wait.host, news)
        elif isinstance(news, Timed):
            self.scheduler.tell(news)
        elif isinstance(news, Progressed):
            self.reporter.tell(news)
        elif isinstance(news, (Posted, Unreported)):
            self.courier.deliver(news, None)
        else:  # `Reaped`: a host has died
            if (link := self._links.open_to(news.host)) is not None:  # a child that C code forked may keep it open
                link.tell(m.HangUp())
            membership.clear_slot(self.db, news.slot)
            self.restart_coordinator.tell(m.Review())

    def _accept(self, link: Link) -> None:
        """A dialer is another host if its name has the form `<slot>-<random>`, and otherwise a client."""
        peers = self._links.supervisor
        if link.peer.partition("-")[0].isdecimal() and ids.is_session_id(link.peer):
            self._links.tell(link.peer, m.Adopt(link))
        elif len(peers.children) > max_links():  # one child is the listener
            link.close()  # the command line then does its own work
        else:
            name = f"{CLIENT}-{next(self._clients)}"
            child = Child(name, client.serve, args=(link, self.service), restart="temporary", trio=True)
            peers.add(child).watch(lambda _: link.close())

    # Stopping.

    def _lost(self, error: BusError) -> None:
        """Another home may be in this one's place by now, with the same sessions. So no more turns start here."""
        self.host.paused = True
        log.error("%s", error)
        self.on_lost(error)

    def _root_ended(self, error: BaseException | None) -> None:
        self._waiters.close()
        if error is not None:
            refusal = BusError("disposed", f"the host stopped, since its actors kept crashing: {error}")
            refusal.__cause__ = error
            self.runtime.interrupt(refusal)

    def call_off_restart(self, reason: str) -> None:
        """See `Leaving.call_off`."""
        if hasattr(self, "leaving"):
            self.leaving.call_off(reason)

    def shield_restart(self) -> None:
        """See `Leaving.shield`."""
        if hasattr(self, "leaving"):
            self.leaving.shield()

    async def drain(self, timeout: float) -> None:
        """Start no more turns, and wait for those that run, and for deliveries to other hosts."""
        self.host.paused = True
        with trio.move_on_after(timeout):
            for parent in (self.live.supervisor, self._links.supervisor):
                for child in list(parent.children.values()):
                    if isinstance(child, ActorRef):
                        await self._drain_actor(child)

    @staticmethod
    async def _drain_actor(actor: ActorRef) -> None:
        reply: Reply[None] = Reply()
        actor.tell(m.Drain(), reply)
        if not reply.done:
            with contextlib.suppress(Exception):  # it crashed, which also ends what it was doing
                await reply.wait()

    def _resume(self) -> None:
        """Undo a `drain` after which the host stays."""
        self.host.paused = self.host.closing
        for proxy in list(self.live.by_serial.values()):
            proxy.tell(m.WAKE)
        self.session_manager.tell(m.FindWork())

    async def close(self) -> None:
        """Also after a `start` that failed."""
        with self._cleanup:
            if not hasattr(self, "root"):
                return
            self.host.closing = True
            await self._flush()
            await self.drain(0 if self.leaving.has_left else self.settings.close_timeout)
            await self._restart_work.end()
            self.sweeper.tell(m.LastPurge())  # a host that lives for less than a second has had no round
            await self._flush()
            if not self.root.ended:
                await self.root.remove("sessions")  # first, so that agents can still use the bus as they leave
            with trio.move_on_after(max(self.settings.close_timeout, _LAST_WRITES)):
                await self.agents.wait_closed()
            await self._flush()
            with trio.move_on_after(min(self.settings.close_timeout, _LAST_PARCELS)):
                await self._drain_actor(self.courier)
            await self._flush()
            await self.root.aclose()
            self.writer.close()
            await self.writer.syncer.close()
            try:
                await membership.leave(self.db, self._waiters.unconfirmed, _LAST_WRITES)
            except BusError as error:
                log.warning("the host could not record that it closed: %s", error)

    async def _flush(self) -> None:
        """Let the writer finish what it has been given."""
        await trio.lowlevel.checkpoint()
        with trio.move_on_after(_LAST_WRITES):
            while not self.writer.is_idle:
                await trio.sleep(_FLUSH_PAUSE if self.writer.is_blocked else 0)
