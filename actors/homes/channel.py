"""The courier's dealings with one linked home: what it has sent there, and when it sends that again.

A home that is heard and keeps up gets its bundles *directly*: the hub passes them on, and does not store them. Those
that it does not confirm soon go into its stream, as do all others.

The stream gets a parcel again only when that home's hello shows a loss. On a timer, a sleeping laptop's stream would
fill with copies.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from peerbus.actors.domain.abroad import HomeRow
from peerbus.actors.domain.parcels import Depth, Offer, Packed, Postmark, Probe
from peerbus.actors.homes import frames
from peerbus.actors.homes.frames import MAX_DIRECT, Bundle, Hello
from peerbus.actors.homes.hub_client import HubClient
from peerbus.actors.store import homes, outbox
from peerbus.actors.store.homes import SILENCE
from peerbus.actors.store.host_store import Store
from peerbus.supervision.runtime import Runtime

_PARCELS, _BYTES = 64, 256 << 10  # of a bundle, which the other home commits in one pass
_IN_FLIGHT = 8  # bundles that the hub has yet to say it has taken
_DIRECT_BYTES = 1 << 20  # unconfirmed, from which on no more are sent: a slow connection may have to carry them twice
_DIRECT_PATIENCE = 1.0  # seconds for the other home to confirm the next direct bundle
_REFUSED_PAUSE = 1.0  # seconds
_PATIENCE = (3.0, 30.0)  # seconds without progress until a hello brings a resend: doubling, within these bounds


class Token(NamedTuple):
    """Comes back when the hub has taken a bundle."""

    channel: Channel
    round: int
    last: Postmark


class Channel:
    def __init__(self, db: Store, runtime: Runtime, hub: HubClient, home: HomeRow) -> None:
        self._db = db
        self._runtime = runtime
        self._hub = hub
        self.home = home.name
        # Our parcels go from `_sent` (the last that the hub was given) to `stored` (in the stream, or in that home).
        self.stored = self._sent = home.published
        self.trouble = home.trouble
        self.received = home.received
        self.vouched: Postmark | None = None  # what its latest bundle confirmed, until the store has that
        self._fresh: list[Packed | None] = []  # what this host has added to the outbox since it last sent
        self._is_direct = self._is_closing = False
        self._unconfirmed: dict[Postmark, int] = {}  # the size of each direct bundle, by its last parcel
        self._overdue_at = math.inf  # of the oldest of those
        self._in_flight = 0
        self._round = 0  # rises whenever sending goes back
        self._sent_at = self._paused_until = -math.inf
        # Of its hellos.
        self.heard_at = self.recorded_at = self.renumbered_at = self.admitted_at = -math.inf
        self.offers: list[Offer] = []
        self._echo: Postmark | None = None  # see `Hello.echo`
        self._confirmed = home.confirmed  # at the latest one, to tell progress by
        self._stalled_since = runtime.now()
        self._patience = _PATIENCE[0]
        self._may_resend_for_gap = True
        # Of ours.
        self.greeted_at = -math.inf
        self.has_gap = False
        self.owes_confirmation = False

    @property
    def is_heard(self) -> bool:
        return self._runtime.now() - self.heard_at < SILENCE

    def settle(self) -> bool:
        """For a host that is closing: whether the hub has all that it is going to take."""
        if self._is_direct:
            self._go_back()
        self._is_closing = True
        self.send_parcels()
        # For a home that has no stream, the hub says nothing at all.
        return not self._in_flight or self._runtime.now() - self._sent_at >= _REFUSED_PAUSE

    @property
    def _has_room(self) -> bool:
        if self._is_direct:
            return len(self._unconfirmed) < MAX_DIRECT and sum(self._unconfirmed.values()) < _DIRECT_BYTES
        return self._in_flight < _IN_FLIGHT

    def note_parcel(self, parcel: Packed | None) -> None:
        self._fresh.append(parcel)

    def send_parcels(self) -> None:
        """As many as the hub may be given now."""
        noted, self._fresh = self._fresh, []
        if not self._has_room or self._runtime.now() < self._paused_until:
            return
        # Mostly they are all that there is to send, and the store need not be read.
        fresh = [each for number, each in enumerate(noted, self._sent.number + 1) if each and each.number == number]
        if 0 < len(fresh) == len(noted) <= _PARCELS and _size(fresh) <= _BYTES:
            self._publish(fresh)
        elif (home := homes.get(self._db, self.home)) is not None:
            self._send_from_store(home)

    def _send_from_store(self, home: HomeRow) -> None:
        db, self.received = self._db, home.received
        if self._sent != home.confirmed and not outbox.has(db, self.home, self._sent):  # confirmed, or renumbered
            self._sent = home.confirmed
        # After a renumbering, the confirmed parcel's number says nothing of those that wait.
        number = 0 if self._sent == home.confirmed else self._sent.number
        while self._has_room and (waiting := outbox.after(db, self.home, number, _PARCELS, _BYTES)):
            self._publish(waiting)
            number = self._sent.number

    def _publish(self, parcels: list[Packed]) -> None:
        payload = frames.pack(Bundle(self._db.now(), self.received, self._sent, parcels))
        self._sent, self.owes_confirmation = Postmark(parcels[-1].number, parcels[-1].epoch), False
        if self._is_direct:
            if not self._unconfirmed:
                self._overdue_at = self._runtime.now() + _DIRECT_PATIENCE
            self._unconfirmed[self._sent] = len(payload)
            self._hub.publish("direct", self.home, payload)
        else:
            self._in_flight, self._sent_at = self._in_flight + 1, self._runtime.now()
            self._hub.publish("mail", self.home, payload, Token(self, self._round, self._sent))

    def hear_of_storing(self, token: Token, trouble: str | None) -> None:
        if token.round != self._round:
            return
        self.trouble = trouble
        if trouble is not None:
            self._go_back()
            self._paused_until = self._runtime.now() + _REFUSED_PAUSE
            return
        was_full, self.stored = not self._has_room, token.last
        self._in_flight -= 1
        if was_full:
            self.send_parcels()

    def hear_confirmation(self, received: Postmark) -> None:
        """From a bundle or a hello."""
        if received in self._unconfirmed:
            was_full = not self._has_room
            for last in list(self._unconfirmed):
                del self._unconfirmed[last]
                if last == received:
                    break
            self.stored, self._overdue_at = received, self._runtime.now() + _DIRECT_PATIENCE
            if was_full:
                self.send_parcels()
        elif received == self._sent and self.is_heard and not (self._is_direct or self._is_closing):
            # It has caught up. So a direct bundle leaves no gap, and what the hub has yet to say is moot.
            self.stored = received
            self._go_back()
            self._is_direct, self.trouble = True, None
            self.send_parcels()

    def store_if_overdue(self) -> None:
        """Call it several times a second."""
        is_overdue = bool(self._unconfirmed) and self._runtime.now() >= self._overdue_at
        if is_overdue or (self._is_direct and not self.is_heard):
            self._go_back()
            self.send_parcels()

    def lose_connection(self) -> None:
        """Also when there is a new one. Whatever was on its way may be lost, and the other home is greeted anew."""
        self._go_back()
        self.heard_at = self.greeted_at = self._paused_until = -math.inf
        self._echo = None

    def _go_back(self) -> None:
        """To what is known to be stored. From there on, the stream is used."""
        self._sent, self._in_flight, self._is_direct = self.stored, 0, False
        self._unconfirmed.clear()
        self._round += 1

    def say_hello(
        self, *, offers: list[Offer] | None = None, probes: Sequence[Probe] = (), depths: list[Depth] | None = None
    ) -> None:
        home = homes.get(self._db, self.home)
        if home is not None:
            now = self._db.now()
            hello = Hello(now, home.received, home.confirmed, self._echo, self.has_gap, offers, list(probes), depths)
            self._hub.publish("hello", self.home, frames.pack(hello))
            self.has_gap = self.owes_confirmation = False
            if offers is not None:
                self.greeted_at = self._runtime.now()

    def hear_hello(self, hello: Hello, confirmed: Postmark) -> None:
        """Once the store has what it says. `confirmed` is the store's."""
        now = self._runtime.now()
        if not self.is_heard or hello.echo is None:
            # It has only just connected. It has yet to take what the hub holds, and may have had no stream until now.
            self._stalled_since, self._paused_until = now, -math.inf
            self._go_back()
        self.heard_at, self._echo = now, hello.confirmed
        if self._sent == confirmed and not self._in_flight and self._paused_until < now - SILENCE:
            self.trouble = None
        if confirmed != self._confirmed or confirmed == self._sent:
            self._confirmed, self._stalled_since = confirmed, now
            self._patience, self._may_resend_for_gap = _PATIENCE[0], True
        is_stalled = now - self._stalled_since >= self._patience
        has_gap = hello.has_gap and self._may_resend_for_gap
        if self._sent != confirmed and hello.received == confirmed and (is_stalled or has_gap):
            self.stored, self._may_resend_for_gap = confirmed, False
            self._patience = min(2 * self._patience, _PATIENCE[1])
            self._go_back()
        self.send_parcels()
        self.hear_confirmation(hello.received)


def _size(parcels: list[Packed]) -> int:
    return sum([len(each.parcel) for each in parcels])
