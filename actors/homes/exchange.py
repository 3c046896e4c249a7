"""The link at work, in the host that holds its lock: a channel for each linked home, and what they have in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from peerbus.actors.base import log
from peerbus.actors.domain.parcels import Offer, Postmark
from peerbus.actors.homes import frames, offers
from peerbus.actors.homes.arrivals import Arrivals
from peerbus.actors.homes.channel import Channel, Token
from peerbus.actors.homes.deadlocks import Deadlocks
from peerbus.actors.homes.frames import Bundle, Hello
from peerbus.actors.homes.hub_client import HubClient
from peerbus.actors.homes.hub_events import Connection, Heard, HubEvent, Stored
from peerbus.actors.homes.invite import Invite
from peerbus.actors.homes.lending import Lender
from peerbus.actors.homes.rations import Ration
from peerbus.actors.host_state import HostState
from peerbus.actors.live_hosts import LiveHosts
from peerbus.actors.rules_in_force import RulesInForce
from peerbus.actors.store import homes, outbound, outbox
from peerbus.actors.store.homes import SILENCE, CourierRow
from peerbus.actors.store.host_store import Posted
from peerbus.actors.store.probes import QueuedAsk, Trail
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef
from peerbus.supervision.batcher import Batcher
from peerbus.transport.errors import ProtocolError

# Seconds.
HELLO = 2.0  # between hellos to a home that is heard; a silent one gets one each `SILENCE`
_LINGER = 0.01  # for which a confirmation waits for a bundle to go with
_DEPTH_PAUSE = 0.05  # before new depths are passed on, which keeps a flood of them from spreading
_RECORD = 5.0  # between writes of a hello that says nothing new

_CONFIRM_AT_ONCE = 128  # parcels; fewer stay in the outbox until the next tick, which spares each bundle that write
_CONNECTING = "the host is connecting to the hub"


class Hops(NamedTuple):
    """The courier's next hops."""

    router: ActorRef
    allowlist: ActorRef
    rules: RulesInForce


class Exchange:
    """`write` has a pass run a method. Only those at the end of this class write."""

    def __init__(
        self,
        host: HostState,
        writer: Writer,
        hops: Hops,
        invite: Invite,
        tell: Callable[[HubEvent], object],
        write: Callable[..., object],
    ) -> None:
        self._host = host
        self._writer = writer
        self._db = writer.db
        self._runtime = writer.runtime
        self._rules = hops.rules
        self._write = write
        self.invite = invite
        self._hub = HubClient(invite, tell, self._runtime)
        self._lender = Lender(host, writer, hops.allowlist)
        self._arrivals = Arrivals(host, writer, hops.router, hops.allowlist, self._lender)
        self._channels: dict[str, Channel] = {}
        self._rations: dict[str, Ration] = defaultdict(Ration)
        self._trouble: str | None = _CONNECTING
        self._due: set[str] = set()  # homes with new parcels
        self._sender = Batcher(self._runtime, self._send_due)
        self._lingering: set[str] = set()
        self._deadlocks = Deadlocks(self._db)
        self._has_new_depths = False
        self._round_at = self._runtime.now()
        self._is_closed = False

    def start(self) -> None:
        self._hub.start()
        self._write(self._begin)

    def close(self) -> None:
        self._send_lingering()
        self._is_closed = True
        self._hub.close()

    def settle(self) -> bool:
        """Send what is left. Returns whether the hub has all that it could be given."""
        waiting = outbox.homes_waiting(self._db)
        if self._trouble is not None:
            return not waiting or self._trouble != _CONNECTING
        unsettled = [channel for channel in filter(None, map(self._channel, waiting)) if not channel.settle()]
        return not unsettled

    def _channel(self, home: str) -> Channel | None:
        if home not in self._channels and (row := homes.get(self._db, home)) is not None:
            self._channels[home] = Channel(self._db, self._runtime, self._hub, row)
        return self._channels.get(home)

    @property
    def _is_up(self) -> bool:
        return self._trouble is None and not self._is_closed

    # Sending.

    def note_parcel(self, news: Posted) -> None:
        channel = self._channel(news.home) if self._is_up else None
        if channel is None:
            return
        channel.note_parcel(news.parcel)
        self._due.add(news.home)
        self._sender.request()

    def _send_due(self) -> None:
        due, self._due = self._due, set()
        for channel in filter(None, map(self._channel, due if self._is_up else ())):
            channel.send_parcels()

    def _linger(self, home: str) -> None:
        if not self._lingering:
            self._runtime.later(_LINGER, self._send_lingering)
        self._lingering.add(home)

    def _send_lingering(self) -> None:
        lingering, self._lingering = self._lingering, set()
        for channel in filter(None, map(self._channel, lingering if self._is_up else ())):
            channel.send_parcels()
            if channel.owes_confirmation or channel.has_gap:
                channel.say_hello()

    def look(self) -> None:
        """For what other hosts have written."""
        self._due.update(outbox.homes_waiting(self._db))
        self._send_due()
        for pool in self._lender.pools_with_jobs():
            self.lend(pool)

    def lend(self, pool: int) -> None:
        if self._is_up and self._lender.has_offers:
            self._write(self._lender.lend, pool)

    def tick(self) -> None:
        for channel in self._channels.values():
            channel.store_if_overdue()
        if self._writer.is_blocked:  # the rest would only pile up writes
            return
        if self._writer.is_idle:  # so a bundle that is still counted has failed in its pass
            for ration in self._rations.values():
                ration.waiting.clear()
        if any(channel.vouched is not None for channel in self._channels.values()):
            self._write(self.record)
        self.look()
        if self._runtime.now() >= self._round_at:
            self._do_round()

    def _do_round(self) -> None:
        now = self._runtime.now()
        self._round_at = now + HELLO
        self._write(self.record)
        for home, pool in self._lender.silent_borrowers():
            self._write(self._lender.take_back, home, pool)
        known = {home.name for home in homes.everyone(self._db)}
        self._channels = {name: channel for name, channel in self._channels.items() if name in known}
        # Also while the link is down: a loop in this home may have been let in for the sake of workers abroad.
        channels = list(filter(None, map(self._channel, known if self._is_up else ())))
        offered = {channel.home: self._offers_for(channel) for channel in channels if channel.is_heard}
        first, queued = self._deadlocks.begin_round(offered)
        depths = self._deadlocks.new_depths()
        for channel in channels:
            home = channel.home
            if home in offered:
                channel.say_hello(offers=offered[home], probes=first.get(home, ()), depths=depths[home])
            elif now - channel.greeted_at >= SILENCE:
                channel.say_hello(offers=self._offers_for(channel))
        self._write(self._deadlocks.note_barred, self._lender.would_lend)
        if queued:
            self._write(self._begin_probes, queued)

    def _offers_for(self, channel: Channel) -> list[Offer]:
        return offers.for_home(self._db, LiveHosts(self._db, self._host), self._rules.current(), channel.home)

    def _send_probes(self, trail: Trail) -> None:
        if trail.has_broken:  # a home that went on with the old depths would break a second ask
            self._deadlocks.read_asks()
            self._send_depths()
        for home, probes in self._deadlocks.yet_to_pass_on(trail.onward if self._is_up else []).items():
            if (channel := self._channel(home)) is not None:
                channel.say_hello(probes=probes)

    def _send_depths(self) -> None:
        self._has_new_depths = False
        for home, depths in self._deadlocks.new_depths().items() if self._is_up else ():
            if (channel := self._channel(home)) is not None:
                channel.say_hello(depths=depths)

    # Hearing.

    def hear(self, event: Connection | Heard | Stored) -> None:
        if isinstance(event, Heard):
            self._hear_payload(event)
        elif isinstance(event, Connection):
            self._hear_connection(event.trouble)
        elif isinstance(event.token, Token):
            event.token.channel.hear_of_storing(event.token, event.trouble)

    def _hear_connection(self, trouble: str | None) -> None:
        if trouble is not None and trouble != self._trouble:
            log.warning("the link is down, and its mail waits: %s", trouble)
        self._trouble = trouble
        for channel in self._channels.values():
            channel.lose_connection()
        self._do_round()
        self.look()

    def _hear_payload(self, heard: Heard) -> None:
        ration = self._rations[heard.home]
        try:
            if heard.topic == "mail":
                self._write(self._commit_bundle, heard, frames.to_bundle(heard.payload))
            elif heard.topic == "direct" and ration.has_room_for_bundle:
                bundle = frames.to_bundle(heard.payload)
                ration.waiting[id(bundle)] = len(heard.payload)
                self._write(self._commit_bundle, heard, bundle)
            elif heard.topic == "hello" and ration.admits_hello(heard.payload, self._runtime.now()):
                hello = frames.to_hello(heard.payload)
                ration.charge(hello)
                self._write(self._commit_hello, heard.home, hello)
        except ProtocolError as error:
            self._hub.ack(heard)
            if (channel := self._channel(heard.home)) is not None:
                channel.trouble = f"what it sends cannot be read: {error}"

    def _bundle_committed(self, channel: Channel, heard: Heard, bundle: Bundle, received: Postmark | None) -> None:
        self._rations[heard.home].waiting.pop(id(bundle), None)
        self._hub.ack(heard)
        channel.received = received or channel.received
        channel.has_gap |= received is None
        channel.owes_confirmation = True
        channel.hear_confirmation(bundle.received)
        self._linger(heard.home)

    def _hello_committed(self, home: str, hello: Hello, confirmed: Postmark, trail: Trail, is_recorded: bool) -> None:
        channel = self._channel(home)
        if channel is None or not self._is_up:
            return
        was_heard = channel.is_heard
        channel.hear_hello(hello, confirmed)
        if is_recorded:
            channel.offers, channel.recorded_at = hello.offers or [], self._runtime.now()
        if not was_heard or (hello.echo is None and hello.offers is not None):  # one of the two has only just come
            channel.say_hello(offers=self._offers_for(channel))
        if hello.offers and any(offer.workers for offer in hello.offers):
            self._lender.hear_offers(home, hello.offers)
            self.look()
        self._send_probes(trail)
        if self._deadlocks.hear(home, hello) and not self._has_new_depths:
            self._has_new_depths = True
            self._runtime.later(_DEPTH_PAUSE, self._send_depths)

    # In a pass.

    def _begin(self) -> None:
        for home in self.invite.homes:
            homes.get_or_add(self._db, home)
        self.record()

    def record(self) -> None:
        """What `link status` shows, and what the link's next holder goes on from. Mostly that is there already."""
        db, state = self._db, CourierRow(self._host.name, self._trouble)
        if homes.courier(db) != state:
            homes.set_courier(db, state)
        waiting = set(outbox.homes_waiting(db))
        for home in homes.everyone(db):
            channel = self._channels.get(home.name)
            if channel is not None and channel.vouched is not None:
                outbox.confirm(db, home, channel.vouched)
                channel.vouched = None  # a hello says it again, should this pass fail
            if channel is not None and (
                channel.trouble != home.trouble or (home.name in waiting and channel.stored != home.published)
            ):
                homes.set_published(db, home.name, channel.stored, channel.trouble)

    def _commit_bundle(self, heard: Heard, bundle: Bundle) -> None:
        db, now = self._db, self._runtime.now()
        home = homes.get_or_add(db, heard.home)
        channel = self._channel(home.name)
        assert channel is not None
        channel.vouched = bundle.received
        if bundle.received.number >= home.confirmed.number + _CONFIRM_AT_ONCE:
            outbox.confirm(db, home, bundle.received)
        # Mail earns reports. A home that confirms none of them is slowed, since two that stopped would never start.
        is_held_back = now - channel.admitted_at < HELLO and outbox.is_full(db, home.name, times=2)
        if not is_held_back:
            channel.admitted_at = now
        received = home.received if is_held_back else self._arrivals.commit(home, bundle)
        self._writer.after(self._bundle_committed, channel, heard, bundle, received)

    def _commit_hello(self, name: str, hello: Hello) -> None:
        db, now = self._db, self._runtime.now()
        home, channel = homes.get_or_add(db, name), self._channel(name)
        assert channel is not None
        confirmed = hello.received
        if not outbox.confirm(db, home, hello.received):
            # Only with the echo is it sure that the hello has not been overtaken by a later confirmation.
            if hello.echo == home.confirmed and now - channel.renumbered_at >= HELLO:
                channel.renumbered_at = now
                outbound.start_over(db, name, hello.received)
            else:
                confirmed = home.confirmed
        is_new = hello.offers != channel.offers or now - channel.recorded_at >= _RECORD
        if is_recorded := hello.offers is not None and is_new:
            homes.note_hello(db, name, db.now(), hello.sent_at - db.now(), hello.offers or [])
        trail = self._deadlocks.new_trail()
        trail.pass_on(name, hello.probes)
        self._writer.after(self._hello_committed, name, hello, confirmed, trail, is_recorded)

    def _begin_probes(self, asks: list[QueuedAsk]) -> None:
        trail = self._deadlocks.new_trail()
        trail.begin(asks)
        self._writer.after(self._send_probes, trail)
