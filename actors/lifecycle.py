"""The router's care of sessions: opening, loading, releasing, cancelling, archiving, deleting."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from peerbus.actors import lookups
from peerbus.actors import messages as m
from peerbus.actors.census import Census
from peerbus.actors.domain import checks, ids
from peerbus.actors.domain.errors import BusError, disposed, shown
from peerbus.actors.domain.mail import USER, Peer, Profile, Stale, Who
from peerbus.actors.session_proxy import SessionProxy
from peerbus.actors.store import ownership, sessions, turns
from peerbus.actors.store.database import Look
from peerbus.actors.store.inbox import Cleared
from peerbus.actors.store.ownership import HostRow
from peerbus.supervision import ActorRef, Child, Reply

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus
    from peerbus.actors.router import Router

_FAILED_LOAD_PAUSE = 30.0  # seconds until waiting mail alone loads a failed session again; a send need not wait


def start(router: Router, peer: Peer) -> ActorRef:
    """Start the proxy of a session that this host has just come to own."""
    bus, who = router.bus, Who(peer.key, peer.id)
    router.failed_loads.pop(peer.id, None)
    proxy = bus.sessions.add(Child(peer.id, SessionProxy, args=(bus, who), restart="transient"))
    assert isinstance(proxy, ActorRef)
    proxy.dead_letters = bus.redirect
    proxy.watch(lambda error: bus.router.tell(m.Unloaded(who, failed=True)) if error else None)
    return proxy


def redirect(
    bus: Bus, message: object, reply: Reply[Any] | None, failure: Callable[[Who], BusError] | None = None
) -> None:
    """Deal with mail for a proxy that has gone, or whose load failed. `failure` words that for a caller."""
    if failure is not None and reply is not None and isinstance(message, Cleared | m.Resume | m.Opened):
        reply.fail(failure(USER if isinstance(message, m.Opened) else message.post.sender))
    elif isinstance(message, Cleared | m.Resume):
        bus.turn_back(message.post, Stale(), reply)
    elif isinstance(message, m.Opened):
        bus.router.tell(message.request, reply)
    elif isinstance(message, m.Release | m.Steering):
        bus.router.tell(message, reply)
    elif reply is not None:
        reply.set()


def _other_owner(bus: Bus, peer: Peer) -> HostRow | None:
    """The live host, other than this one, that owns a session. A dead one is cleared away."""
    if peer.owner is None or peer.owner == bus.name:
        return None
    census = Census(bus)
    if not census.is_alive(peer.owner):
        census.reap(peer.owner)
        return None
    return census.hosts[peer.owner]


def _reachable_owner(bus: Bus, peer: Peer, *, through_store: bool = False) -> HostRow | None:
    """The operator works `through_store` even on a host that has no link."""
    host = _other_owner(bus, peer)
    if host and not (host.linked and bus.settings.cross_process) and not (through_store and bus.app is None):
        raise BusError(
            "target-busy",
            f"{peer.id} is owned by another host (pid {host.pid}); turn cross_process on in both, or use that host",
        )
    return host


def open_session(router: Router, message: m.Open) -> Profile | None:
    bus, (id, details, _) = router.bus, message
    if bus.sessions.ended:
        raise disposed()
    if id == ids.CLI and details.agent is not None:
        raise checks.invalid(f"{ids.CLI} is the command line's mailbox and cannot have an agent; choose another id")
    known = sessions.by_id(bus.db, id)
    checked = known and _reachable_owner(bus, lookups.ours(bus, known), through_store=True)
    with bus.db as db:
        known = sessions.by_id(db, id)
        if known is not None and known.owner not in (None, bus.name, checked and checked.name):
            router.forward(router.ref, message)  # another host has just taken it
            return None
        if known is not None and message.app is not None and known.app not in (None, message.app):
            why = f"{id} belongs to the application {shown(known.app)}, which has its own agents; choose another id"
            raise BusError("unauthorized", why)
        app = None if id == ids.CLI else bus.app or message.app
        if known is not None and (lookups.ours(bus, known).app is not None or not (details.agent or details.external)):
            app = known.app
        peer = sessions.save(db, id, app, details)
        if message.app is not None:
            ownership.introduce(db, message.app, bus.name)
        runnable = bus.can_load(peer) or (peer.agent is None and app is not None and app == bus.app)
        owned = runnable and not peer.archived and sessions.own(db, peer.key, bus.name, pinned=True)
        if not owned and known is not None and known.version != peer.version and (peer.owner or details.agent):
            sessions.call_on(db, peer)
    if owned:
        router.forward(bus.proxy(id) or start(router, peer), m.Opened(message))
        return None
    return sessions.profile(bus.db, Who(peer.key, id))


def attach(router: Router, message: m.Attach) -> Profile:
    peer = lookups.exact(router.db, message.id)
    if peer is None:
        if not message.create:
            raise lookups.unknown(message.id)
        with router.db as db:
            peer = sessions.save(db, message.id, None, sessions.Details())
    _reachable_owner(router.bus, peer)
    return sessions.profile(router.db, Who(peer.key, peer.id))


def look(router: Router, message: Look) -> None:
    """A session has something to see: tell its host, load it, or tell a host that can."""
    bus, id = router.bus, message.id
    if (proxy := bus.proxy(id)) is not None:
        proxy.tell(message)
        return
    peer = sessions.by_id(bus.db, id)
    if peer is None:
        return
    if (host := _other_owner(bus, peer)) is not None:
        bus.notify(Look(id, host.name))
    elif peer.archived or bus.runtime.now() < router.failed_loads.get(id, float("-inf")):
        return
    elif bus.can_load(peer):
        with bus.db as db:
            owned = sessions.is_due(db, id) and sessions.own(db, peer.key, bus.name, pinned=False)
        if owned:
            start(router, peer)
    elif message.owner is None and not peer.held and (host := Census(bus).runner(peer.app, peer.agent)):
        bus.notify(Look(id, host.name))


def _managed(bus: Bus, id: str) -> Peer:
    peer = lookups.exact(bus.db, id)
    if peer is None:
        raise lookups.unknown(id)
    _reachable_owner(bus, lookups.own(bus, peer), through_store=True)
    return peer


def release(router: Router, message: m.Release) -> None:
    bus = router.bus
    host = _reachable_owner(bus, _managed(bus, message.id))
    holder = bus.link(host.name) if host else bus.proxy(message.id)
    if holder is not None:
        router.forward(holder, message)


def unloaded(router: Router, message: m.Unloaded) -> None:
    bus, (who, failed) = router.bus, message
    if bus.proxy(who.id) is None:  # or else a send has loaded it again already
        with bus.db as db:
            ownership.disown(db, who.key, bus.name, clean=False, notify=not failed)
        if failed:
            router.failed_loads[who.id] = bus.runtime.now() + _FAILED_LOAD_PAUSE


def cancel(router: Router, message: m.Cancel) -> None:
    peer = _managed(router.bus, message.id)
    with router.db as db:
        turns.cancel(db, peer.key, "cancelled")
        if peer.owner is not None:
            sessions.call_on(db, peer)


def archive(router: Router, message: m.Archive) -> None:
    """A running turn may end. Queued mail stays, and runs once the session is restored."""
    peer = _managed(router.bus, message.id)
    with router.db as db:
        sessions.set_archived(db, peer.key, message.archived)
        if not message.archived and peer.agent and turns.would_run(db, peer.key):
            sessions.call_on(db, peer)


def delete(router: Router, message: m.Delete) -> None:
    peer = _managed(router.bus, message.id)
    with router.db as db:
        ownership.delete(db, peer.key)
