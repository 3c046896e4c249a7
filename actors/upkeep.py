"""The router's periodic work: the safety net under other processes' writes, and retention."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NamedTuple

from peerbus.actors import messages as m
from peerbus.actors.base import log
from peerbus.actors.census import Census
from peerbus.actors.domain.errors import BusError
from peerbus.actors.store import holds, ownership, receipts, sessions, waits
from peerbus.actors.store.database import Look

if TYPE_CHECKING:
    from peerbus.actors.router import Router

_SWEEP = 1.0  # seconds that a write stays unseen at most, if its writer could not tell us
_PURGES = (1.0, 3600.0)  # seconds between passes: half the retention, within these bounds
_PURGE_PAUSE = 0.01  # between batches, so that old mail never crowds out new


class Sweep(NamedTuple):
    router: Router  # each incarnation has one round going; a predecessor's ends
    writes: int | None = None


class Purge(NamedTuple):
    router: Router
    after: int = 0


def begin(router: Router) -> None:
    router.ref.tell(Sweep(router))
    router.later(_PURGES[0], Purge(router))


def sweep(router: Router, message: Sweep) -> None:
    if message.router is not router:
        return
    bus, db = router.bus, router.db
    try:
        db.verify()
    except BusError as error:
        if db.is_lost:
            log.error("%s", error)
            bus.on_lost(error)
        else:
            router.later(_SWEEP, message)
        return
    if Census(bus).reap_all() or holds.of_app(db, bus.app):
        bus.restart_coordinator.tell(m.Review())
    if deleted := ownership.deleted_from(db, bus.name):
        with db:
            ownership.forget_deleted(db, bus.name, deleted)
        for id in deleted:
            router.ref.tell(Look(id, bus.name))
    if overdue := waits.overdue(db):
        with db:
            for session, wait in overdue:
                waits.end(db, session, wait)
    writes = db.outside_writes()
    if writes != message.writes:
        bus.ask_coordinator.tell(m.Poll())
    if bus.app is not None and (writes != message.writes or router.failed_loads):
        for agent in ("", *bus.agents.names):
            for id in sessions.due(db, bus.app, agent, bus.name):
                router.ref.tell(Look(id, bus.name))
    router.later(_SWEEP, Sweep(router, writes))


def purge(router: Router, message: Purge) -> None:
    if message.router is not router:
        return
    settings = router.bus.settings
    cutoff = time.time() - max(settings.retention, settings.rate_window)  # the window is read from the mail
    last = receipts.batch_before(router.db, message.after, cutoff)
    if last is None:
        router.later(min(max(settings.retention / 2, _PURGES[0]), _PURGES[1]), Purge(router))
    else:
        with router.db as db:
            receipts.purge(db, router.bus.app, message.after, last, cutoff)
        router.later(_PURGE_PAUSE, Purge(router, last))
