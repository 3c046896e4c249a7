"""One host's bus: its slot in the home, its store connection, and the tree of actors on them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import trio

from peerbus.actors import client_link, handed, home, lifecycle, peer_link
from peerbus.actors import messages as m
from peerbus.actors.agents import Agents
from peerbus.actors.allowlist import Allowlist
from peerbus.actors.ask_coordinator import AskCoordinator
from peerbus.actors.base import log
from peerbus.actors.domain import ids, settings
from peerbus.actors.domain.errors import BusError, disposed
from peerbus.actors.domain.mail import Peer, Post, Stale
from peerbus.actors.rate_limiter import RateLimiter
from peerbus.actors.restart_coordinator import RestartCoordinator
from peerbus.actors.restarts import Restarts
from peerbus.actors.router import Router, uncertain
from peerbus.actors.store import database, inbox, ownership, sessions, slots, waits
from peerbus.actors.store.database import Answered, Database, Look, Notice
from peerbus.actors.write_queue import PATIENCE, WriteQueue, store_busy
from peerbus.supervision import ActorRef, Child, Reply, Supervisor, SupervisorRef, locks
from peerbus.supervision.runtime import Runtime
from peerbus.transport import endpoints
from peerbus.transport.errors import TransportError
from peerbus.transport.link import Link
from peerbus.transport.listener import Listener, max_links

T = TypeVar("T")

CLIENT = "client"  # the name that anything but a host gives in the handshake

_MAX_TRIES = 50  # each lost race costs a message one; this many in a row is a fault, not bad luck
_BUSY_PAUSE = 0.002  # seconds between tries at the store while opening and closing
_LAST_WRITES = 1.0  # seconds for a locked store at the close; others clean up after a host that could not


class Bus:
    """Made by `Bus(...)`, then `start`ed and `close`d from a trio task. `app` is None for the operator."""

    db: Database
    name: str
    service: client_link.Service
    taken: handed.TakenLog | None = None
    # Set by a host that will not stay: it loads only the sessions whose ids this accepts, and offers to load none.
    may_load: Callable[[str], bool] | None = None

    def __init__(
        self, runtime: Runtime, folder: str, app: str | None, agents: Agents, keywords: Mapping[str, Any]
    ) -> None:
        self.runtime = runtime
        self.home = folder
        self.pid = os.getpid()
        self.app = app
        self.agents = agents
        self.keywords = keywords
        self.config = home.ConfigFile(folder)
        self.file_settings = self.config.config.settings
        self.settings = settings.combine(self.file_settings, keywords)
        self.paused = False  # no turn starts and no session loads; mail is still accepted
        self.closing = False
        self.on_lost: Callable[[BusError], object] = lambda error: None  # the home is gone, and all mail is refused
        self.redirect = functools.partial(lifecycle.redirect, self)
        self.watchers: dict[int, list[Reply[None]]] = {}
        self.restarts = Restarts(self)
        self._cleanup = contextlib.ExitStack()
        self._clients = itertools.count(1)

    # Opening and closing.

    async def start(self) -> None:
        try:
            listener = await self._join()
        except (OSError, TransportError) as error:
            raise BusError("store-failed", f"the home {self.home} cannot be used: {error}") from None
        self.writes = WriteQueue(self.runtime, self.db)
        self._plant(listener)
        self.db.on_notice = self.notify
        self.runtime.post(self.root.start)
        await self.restarts.begin()

    async def _join(self) -> Listener | None:
        home.prepare(self.home)
        path = os.path.join(self.home, database.FILE)
        self.db = await _patiently(lambda: Database(path, durability=self.settings.durability), PATIENCE)
        self._cleanup.callback(self.db.close)
        slot = slots.claim(self.db, self.home)
        self._cleanup.callback(locks.release, slots.lock_file(self.home, slot))
        self.name = f"{slot}-{os.urandom(6).hex()}"
        endpoints.remove(self.home, slot)
        listener = Listener(self.home, slot, self.name) if self.settings.cross_process else None
        if listener is not None:
            self._cleanup.callback(listener.close)
            if self.settings.durability == "process":  # the log is not synced
                self.taken = handed.TakenLog(self.home, slot)
                self._cleanup.callback(self.taken.close)
        policy = json.dumps(settings.to_policy(self.keywords), sort_keys=True)

        def record() -> int:
            with self.db as db:
                waits.confirm_taken(db, handed.taken_by(self.home, slot))
                ownership.join(
                    db,
                    slot,
                    self.name,
                    self.app,
                    self.pid,
                    self.agents.names if self.may_load is None else (),
                    policy,
                    listener is not None,
                )
                return inbox.newest_id(db)

        self.ids = ids.MessageIds(slot, await _patiently(record, PATIENCE))
        return listener

    def _plant(self, listener: Listener | None) -> None:
        own_children = Supervisor(isolate=True, dynamic=True)
        listening = [Child("listener", listener.serve, args=(self._accept,), trio=True)] if listener else []
        plan = Supervisor(
            [
                Child("allowlist", Allowlist, args=(self,)),
                Child("rate-limiter", RateLimiter, args=(self,)),
                Child("ask-coordinator", AskCoordinator, args=(self,)),
                Child("router", Router, args=(self,)),
                Child("sessions", own_children),
                Child("peers", Supervisor(listening, isolate=True, dynamic=True)),
                Child("workers", Supervisor(isolate=True)),
                Child("restart-coordinator", RestartCoordinator, args=(self,)),
            ],
            max_backoff=0.1,  # every message waits for these
        )
        root = self.root = SupervisorRef(self.runtime, None, Child("host", plan))
        self.allowlist = root.actor("allowlist")
        self.rate_limiter = root.actor("rate-limiter")
        self.ask_coordinator = root.actor("ask-coordinator")
        self.router = root.actor("router")
        self.restart_coordinator = root.actor("restart-coordinator")
        self.router.dead_letters = _last_word
        self.sessions = cast("SupervisorRef", root.find("sessions"))
        self.peers = cast("SupervisorRef", root.find("peers"))
        self.workers = cast("SupervisorRef", root.find("workers"))
        root.watch(self._root_ended)

    def _root_ended(self, error: BaseException | None) -> None:
        if error is not None:
            refusal = BusError("disposed", f"the host stopped, since its actors kept crashing: {error}")
            refusal.__cause__ = error
            self.runtime.interrupt(refusal)

    async def drain(self, timeout: float) -> None:
        """Start no more turns, and wait for those that run, and for deliveries to other hosts."""
        self.paused = True
        with trio.move_on_after(timeout):
            for parent in (self.sessions, self.peers):
                for child in list(parent.children.values()):
                    if isinstance(child, ActorRef):
                        reply: Reply[None] = Reply()
                        child.tell(m.Drain(), reply)
                        if not reply.done:
                            with contextlib.suppress(Exception):  # it crashed, which also ends its turn
                                await reply.wait()

    def resume(self) -> None:
        """Undo a `drain` after which the host stays."""
        self.paused = self.closing
        waiting = [id for agent in self.agents.names for id in sessions.due(self.db, self.app or "", agent, self.name)]
        for id in {*self.sessions.children, *waiting}:
            self.router.tell(Look(id, self.name))

    async def close(self) -> None:
        """Also after a `start` that failed."""
        self.closing = True
        with self._cleanup:
            if not hasattr(self, "root"):
                return
            await self.drain(0 if self.restarts.left else self.settings.close_timeout)
            await self.restarts.end()
            await self._flush()
            if not self.root.ended:
                await self.root.remove("sessions")  # first, so that agents can still use the bus as they leave
            with trio.move_on_after(max(self.settings.close_timeout, _LAST_WRITES)):
                await self.agents.wait_closed()
            await self.root.aclose()
            self.writes.close()
            try:
                await _patiently(self._leave, _LAST_WRITES)
            except BusError as error:
                log.warning("the host could not record that it closed: %s", error)

    async def _flush(self) -> None:
        with trio.move_on_after(_LAST_WRITES):
            while self.writes:
                await trio.sleep(_BUSY_PAUSE)

    def _leave(self) -> None:
        self.db.on_notice = lambda notice: None  # the others' sweeps pick up what we leave
        with self.db as db:
            waits.confirm_taken(db, self.taken.unconfirmed if self.taken else ())
            ownership.remove(db, self.name, clean=True)

    # Finding actors.

    def can_run(self, app: str | None, agent: str | None) -> bool:
        return app == self.app and agent in self.agents.names and not self.paused

    def can_load(self, peer: Peer) -> bool:
        """A session that is restarting its host waits for the new host, which has the new code."""
        if self.may_load is not None and not self.may_load(peer.id):
            return False
        return self.can_run(peer.app, peer.agent) and (not peer.held or self.restarts.is_heir(peer.id))

    def turn_back(self, post: Post, why: BusError | Stale, reply: Reply[Any] | None) -> None:
        """Refuse a message, or route it anew: a cache may let a message through, but never refuse one."""
        if isinstance(why, Stale) and post.tries >= _MAX_TRIES:
            why = BusError("delivery-failed", "the target kept changing under this message; send it again")
        if isinstance(why, Stale) or (not post.tries and why.code != "store-busy"):
            self.router.tell(post._replace(tries=post.tries + 1), reply)
        elif reply is not None:
            reply.fail(why.with_traceback(None))

    def answer_to(self) -> str | None:
        """This host's name, if a commit may count on handing an answer straight to the ask that waits here."""
        return self.name if self.ask_coordinator.state == "running" else None

    def changed(self, key: int) -> None:
        """Wake whoever watches an external session."""
        for watcher in self.watchers.pop(key, ()):
            watcher.set()

    def proxy(self, id: str) -> ActorRef | None:
        child = self.sessions.children.get(id)
        return None if child is None or child.ended else cast("ActorRef", child)

    def open_link(self, host: str | None) -> ActorRef | None:
        child = self.peers.children.get(host) if host else None
        return None if child is None or child.ended else cast("ActorRef", child)

    def link(self, host: str) -> ActorRef:
        link = self.open_link(host)
        if link is None:
            child = Child(host, peer_link.PeerLink, args=(self, host), restart="transient")
            link = cast("ActorRef", self.peers.add(child))
            link.dead_letters = functools.partial(peer_link.redirect, self)
        return link

    def _accept(self, link: Link) -> None:
        if link.peer.partition("-")[0].isdecimal() and ids.is_session_id(link.peer):
            self.link(link.peer).tell(m.Adopt(link))
        elif len(self.peers.children) > max_links():  # one child is the listener
            link.close()  # the command line then does its own work
        else:
            name = f"{CLIENT}-{next(self._clients)}"
            child = Child(name, client_link.serve, args=(link, self.service), restart="temporary", trio=True)
            self.peers.add(child).watch(lambda _: link.close())

    def notify(self, notice: Notice) -> None:
        """Pass on what a commit has to tell. A host that cannot be told finds it at its next sweep."""
        host = notice.owner if isinstance(notice, Look) else notice.host
        if isinstance(notice, Answered) and host == self.name:
            # Ahead of all else: in between, its ask could time out, or find the answer by itself as well.
            self.runtime.post_first(self.ask_coordinator.deliver, [(notice, None)])
        elif host is None or host == self.name:
            (self.router if isinstance(notice, Look) else self.ask_coordinator).tell(notice)
        elif self.settings.cross_process and not self.peers.ended:
            self.link(host).tell(notice)


def _last_word(message: object, reply: Reply[Any] | None) -> None:
    """The router has stopped. Another host may still commit what was forwarded to it."""
    if reply is not None and isinstance(message, m.Unanswered):
        reply.set(uncertain(message.outgoing))
    elif reply is not None:
        reply.fail(disposed())


async def _patiently(step: Callable[[], T], seconds: float) -> T:
    deadline = trio.current_time() + seconds
    while True:
        try:
            return step()
        except database.Busy:
            if trio.current_time() >= deadline:
                raise store_busy() from None
        except database.Failure as error:
            raise database.failed(error) from None
        await trio.sleep(_BUSY_PAUSE)
