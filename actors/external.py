"""The router's side of sessions whose turns run in a client. These steps work from any host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from peerbus.actors import lookups
from peerbus.actors.domain import checks, ids
from peerbus.actors.domain.mail import Ending, Inbox, Peer, Who
from peerbus.actors.domain.records import Message
from peerbus.actors.store import answers, external, sessions, turns
from peerbus.actors.store.schema import CANCELLED, COMPLETED, FAILED
from peerbus.actors.store.sessions import Details

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus
    from peerbus.actors.router import Router


class Step(NamedTuple):
    """Run one of this module's steps on a session."""

    who: Who
    action: Callable[..., Any]
    arguments: tuple[Any, ...] = ()


class Entry(NamedTuple):
    id: str
    details: Details
    archived: bool | None = None


class Catalogue(NamedTuple):
    """Record a client's sessions in one commit, without loading any. Answered with the ids that are not ours."""

    entries: Sequence[Entry]


def step(router: Router, message: Step) -> Any:
    bus, (who, action, arguments) = router.bus, message
    if action is inbox:
        return inbox(bus, lookups.existing(sessions.by_key(bus.db, who.key), who))
    with bus.db as db:
        peer = lookups.existing(sessions.by_key(db, who.key), who)
        if not peer.external and action is not bind:
            raise checks.invalid(f"the bus runs the turns of {peer.id}; only an external session's are reported")
        result = action(bus, peer, *arguments)
        if peer.owner is not None and action is not hand:
            sessions.call_on(db, peer)
    return result


def catalogue(router: Router, message: Catalogue) -> list[str]:
    bus, foreign = router.bus, []
    with bus.db as db:
        for id, details, archived in message.entries:
            known = sessions.by_id(db, id)
            if known is not None and known.app not in (None, bus.app):
                foreign.append(id)
                continue
            if known is not None and _is_recorded(bus, known, details, archived):
                continue  # a new version would turn back the mail that is on its way
            peer = sessions.save(db, id, bus.app, details)
            if archived is not None and archived != peer.archived:
                sessions.set_archived(db, peer.key, archived)
            seat = None if known is None else turns.seat(db, peer.key)
            if peer.owner is not None or (seat and seat.has_work and peer.agent):
                sessions.call_on(db, peer)
    return foreign


def _is_recorded(bus: Bus, peer: Peer, details: Details, archived: bool | None) -> bool:
    profile = sessions.profile(bus.db, Who(peer.key, peer.id))
    stored = Details(peer.agent, profile.title, peer.cwd, peer.subagent, profile.settings, peer.external)
    pairs = zip((*details, archived), (*stored, peer.archived), strict=True)
    return peer.app == bus.app and all(new is None or new == old for new, old in pairs)


def inbox(bus: Bus, peer: Peer) -> Inbox:
    return external.inbox(bus.db, peer)


def begin(bus: Bus, peer: Peer, turn: int | None) -> int:
    return external.begin(bus.db, peer.key, turn)


def end(bus: Bus, peer: Peer, ending: Ending, cancelled: bool) -> None:
    outcome = CANCELLED if cancelled else COMPLETED if ending.failure is None else FAILED
    external.end(bus.db, peer.key, outcome, answers.verdict(ending, bus.settings.max_answer_bytes), bus.answer_to())


def hand(bus: Bus, peer: Peer) -> tuple[Message, ...]:
    return external.hand(bus.db, peer, may_start=not bus.paused) if peer.owner == bus.name else ()


def confirm(bus: Bus, peer: Peer, numbers: list[int], turn: int) -> bool:
    return external.confirm(bus.db, peer.key, numbers, turn)


def borrow_answer(bus: Bus, peer: Peer, ask: int) -> str:
    external.borrow_answer(bus.db, peer.key, ask)
    return ids.show(ask + 1)


def give_back(bus: Bus, peer: Peer, numbers: list[int] | None, discard: str | None) -> None:
    external.give_back(bus.db, peer.key, numbers, discard)


def discard_waiting(bus: Bus, peer: Peer, reason: str) -> None:
    external.discard_waiting(bus.db, peer.key, reason)


def bind(bus: Bus, peer: Peer, packed: bytes) -> None:
    sessions.put(bus.db, peer.key, "binding", packed)
