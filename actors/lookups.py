"""Finding the session that a request names, or refusing it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from peerbus.actors.domain import addresses, ids
from peerbus.actors.domain.errors import BusError, shown
from peerbus.actors.domain.mail import Peer, Who
from peerbus.actors.store import receipts, sessions
from peerbus.actors.store.database import Database

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus


def exact(db: Database, id: str) -> Peer | None:
    """The session with this id. The command line's mailbox comes to be when it is first named."""
    peer = sessions.by_id(db, id)
    if peer is None and id == ids.CLI:
        with db:
            return sessions.save(db, id, None, sessions.Details())
    return peer


def existing(peer: Peer | None, who: Who) -> Peer:
    if peer is None or peer.key != who.key:
        raise BusError("unauthorized", f"session {who.id} has been deleted; open a new one")
    return peer


def active(peer: Peer | None, who: Who) -> Peer:
    peer = existing(peer, who)
    if peer.archived:
        raise BusError("unauthorized", f"your session {who.id} is archived; it must be unarchived first")
    return peer


def unknown(id: str, suggested: Sequence[str] = ()) -> BusError:
    return addresses.unknown(f"there is no session {shown(id)}", suggested, "check the id, or create it first")


def own(bus: Bus, peer: Peer) -> Peer:
    """Like `ours`, but not a mailbox of the command line, which any application may use and none manages."""
    if bus.app is not None and peer.app is None:
        raise BusError("unauthorized", f"{peer.id} is a mailbox of the command line; send to it from a session")
    return ours(bus, peer)


def is_own_input(bus: Bus, number: int) -> bool:
    """Prompts have no sender, so only their target, while it exists, says which application may see them."""
    return bus.app is None or receipts.target_app(bus.db, number & ~1) in (None, bus.app)


def ours(bus: Bus, peer: Peer) -> Peer:
    """An application manages its own sessions. The operator, who has none, manages all."""
    if bus.app is not None and peer.app not in (None, bus.app):
        raise BusError(
            "unauthorized",
            f"session {peer.id} belongs to the application {shown(peer.app)}, and this host is {shown(bus.app)}",
        )
    return peer
