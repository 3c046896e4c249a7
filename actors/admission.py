"""Committing mail for a live session. Messages that are ready together share one transaction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from peerbus.actors import stopped_chains
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import Claim, Committed, Stale
from peerbus.actors.domain.records import TargetState
from peerbus.actors.store import inbox, turns, waits
from peerbus.actors.store.database import Look
from peerbus.actors.store.inbox import Cleared
from peerbus.supervision import Reply

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus

Arrival = tuple[Cleared, TargetState, Reply[Any] | None]

MAX_BATCH = 128  # messages: the store's lock is then held for two or three milliseconds


def check(bus: Bus, cleared: Cleared) -> inbox.Facts:
    """The last checks, inside the transaction."""
    try:
        return inbox.check(bus.db, cleared)
    except BusError as error:
        if error.code == "chain-limit" and cleared.post.tries:  # a first try is not refused, but decided anew
            stopped_chains.record(bus.home, cleared.post.sender.id, cleared.target.id)
        raise


def commit(bus: Bus, key: int, arrivals: Sequence[Arrival], *, may_start: bool) -> Claim | None:
    """Admit each message or refuse it, answer its sender, and return the turn that this begins, if any."""
    results: list[Committed | BusError | Stale] = []
    claim, waiting, startable = None, False, False
    with bus.db as db:
        for cleared, via, _ in arrivals:
            try:  # a refusal comes before any write, so the others are not touched by it
                facts = check(bus, cleared)
                startable = may_start and not (cleared.target.held or cleared.target.external)
                committed, begun = inbox.admit(
                    db, cleared, facts, "remote" if cleared.post.deadline else via, claim=startable and claim is None
                )
            except (BusError, Stale) as error:
                results.append(error)
            else:
                results.append(committed)
                claim, waiting = claim or begun, facts.waiting
        if waiting:
            waits.offer(db, key)
        if startable and claim is None:
            claim = turns.claim(db, key, bus.settings.max_attempts)
        if claim is None and waits.has_unchecked(db, key):  # this mail now waits behind that
            db.notices.append(Look(arrivals[0][0].target.id, bus.name))
    for (cleared, _, reply), result in zip(arrivals, results, strict=True):
        if not isinstance(result, Committed):
            bus.turn_back(cleared.post, result, reply)
        elif reply is not None:
            reply.set(result)
    return claim
