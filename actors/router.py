"""The router: it finds a message's target, and the host that is to commit it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from peerbus.actors import access, closed_sessions
from peerbus.actors import protocol as m
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.domain import checks, ids
from peerbus.actors.domain.delivery import Delivery
from peerbus.actors.domain.errors import BusError, disposed
from peerbus.actors.domain.identity import USER, SessionRow
from peerbus.actors.domain.post import NOTE, Committed, Post
from peerbus.actors.domain.records import Receipt
from peerbus.actors.host_state import HostState
from peerbus.actors.links.registry import Links
from peerbus.actors.live_hosts import LiveHosts
from peerbus.actors.store import admission, amendments, hosts, names, ownership, receipts, sessions
from peerbus.actors.store.host_store import MAX_REMEMBERED
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef, Reply

_MAX_FORWARDS = 5  # tries that may go to other hosts, before the sender commits the message itself
_RECHECK = 0.01  # seconds between looks at a host whose link broke: is it dead yet?


class _Settle(NamedTuple):
    """Taking the lock waits out a commit that is under way, so in a pass a forwarded post is either there or not."""

    unanswered: m.Unanswered
    reply: Reply[Any] | None


class Router(BusActor):
    def __init__(
        self, host: HostState, writer: Writer, allowlist: ActorRef, live: Mapping[int, ActorRef], links: Links
    ) -> None:
        super().__init__(host, writer)
        self._allowlist = allowlist
        self._live = live
        self._links = links
        # The host that an address led to last, for sessions and for the application. It says so if that is wrong.
        self._elsewhere: dict[tuple[str, bool], str] = {}

    def _receive(self, post: Post) -> None:
        """If the target's host is known from the last message, forward the post at once: that needs no pass."""
        owner = self._elsewhere.get((post.address, not post.sender.serial)) if self._elsewhere else None
        if (
            owner is not None
            and not (post.forwards or post.stays or self.db.is_lost)
            and (link := self._links.open_to(owner))
        ):
            self.forward(link, m.Forward(post))
        else:
            self.submit(post)

    def _route(self, post: Post) -> Committed | None:
        db, who = self.db, post.sender
        if post.deadline and time.monotonic() >= post.deadline:
            raise BusError("moved", "its sender has stopped waiting")
        sender = access.active(sessions.get(db, who.serial), who) if who.serial else None
        target = sessions.get_by_id(db, post.address) or self._find(post, sender)
        if sender is None:
            access.managed_by(self.host.app, target)
        if self._elsewhere:
            self._elsewhere.pop((target.id, sender is None), None)
        if post.key is not None and (first := admission.by_key(db, post, target.serial)):
            db.wants_sync |= post.durable  # the first try may never have been synced
            return closed_sessions.for_sender(db, target, first) if closed_sessions.is_closed(db, target) else first
        delivery = Delivery(post, sender, target)
        if target.serial not in self._live:
            live_hosts = LiveHosts(db, self.host)
            if not target.is_abroad and self._goes_elsewhere(delivery, live_hosts):  # no host runs a stand-in
                return None
            delivery.policy = live_hosts.policy_for(delivery.target, sender.app if sender else self.host.app)
        committed: Committed | None = self.writer.call(self._allowlist, delivery)
        return committed

    def _broadcast(self, message: m.Broadcast) -> list[Committed | BusError | None]:
        results: list[Committed | BusError | None] = []
        for post in message.posts:
            try:  # this input starts anew if an actor on the way is down, and then some may be there already
                results.append(admission.forwarded(self.db, post) or self._route(post))
            except BusError as error:
                results.append(error.with_traceback(None))
        return results

    def _find(self, post: Post, sender: SessionRow | None) -> SessionRow:
        if sender is None:
            checks.fits("message", post.size, self.host.settings.max_message_bytes)
            if (named := names.find(self.db, post.address)) is None:
                raise access.unknown(post.address)
            return named
        found = sessions.get_by_id(self.db, self.writer.call(self._allowlist, m.FindTarget(post, sender)))
        assert found is not None
        return found

    def _goes_elsewhere(self, delivery: Delivery, live_hosts: LiveHosts) -> bool:
        """Forward a message for a session that is not live here, or else say in it why it stays."""
        host, post = self.host, delivery.post
        owner = ownership.live_owner(self.db, delivery.target)
        target = delivery.target = sessions.get(self.db, delivery.target.serial) or delivery.target
        loads_here = owner is None and host.can_load(target)
        if post.deadline and not (loads_here and (post.may_load or target.owner)):
            raise BusError("moved", "this host does not run that session")
        other = owner or (None if loads_here or post.lane == NOTE else live_hosts.able_to_load(target))
        if other is None and not loads_here:
            delivery.note = _nothing_runs(target)
        elif other is None and post.lane == NOTE:
            delivery.note = (
                f"{target.name or target.id} is stored, and a note wakes nobody: it rides along with the next turn."
            )
        elif other is None:
            pass
        elif not (other.linked and host.settings.cross_process):
            side = "this host" if other.linked else "that host"
            delivery.busy = (
                f"{target.id} is owned by another host (pid {other.pid}), and cross_process is off in {side}"
            )
        elif post.stays:
            pass
        elif post.stranded is None and post.forwards < _MAX_FORWARDS:
            self._forward(post, target, other.name)
            return True
        else:
            why = post.stranded or "did not take it"
            delivery.note = f"The host of {target.id} (pid {other.pid}) {why}; the message is stored and waits for it."
        return False

    def _forward(self, post: Post, target: SessionRow, other: str) -> None:
        if target.owner == other:
            if len(self._elsewhere) >= MAX_REMEMBERED:
                self._elsewhere.clear()
            self._elsewhere[target.id, not post.sender.serial] = other
        post.address, post.may_load = target.id, target.owner != other
        self.writer.after(self._links.tell, other, m.Forward(post), self.writer.take_input().reply)

    # A forwarded post that got no answer is settled through the store, once its host can no longer commit it.

    def _unanswered(self, message: m.Unanswered) -> Committed | None:
        post, host, deadline = message
        if time.monotonic() < deadline and hosts.is_alive(self.db, hosts.by_name(self.db, host)):
            committed = admission.forwarded(self.db, post)
            if committed is None:
                self.retry_later(_RECHECK, message)
            if committed is None or not post.durable:  # that host may not have synced yet; our own pass will
                return committed
        reply = self.pass_on_call()

        def if_unsettled(tried: Reply[None]) -> None:
            if tried.error is not None and reply is not None:
                reply.set(uncertain(post))

        self.writer.submit(self.ref, _Settle(message, reply), Reply(if_unsettled))
        return None

    def _settle(self, message: _Settle) -> None:
        (post, host, _), reply = message
        committed = admission.forwarded(self.db, post)
        if committed is None:
            post.forwards += 1
            if hosts.is_alive(self.db, hosts.by_name(self.db, host)):
                post.stranded = "is not answering"
            self.writer.after(self.writer.submit, self.ref, post, reply)
        elif reply is not None:
            self.db.wants_sync |= post.durable
            self.writer.after(reply.set, committed)

    def _status(self, message: m.Status) -> Receipt:
        if not message.who.serial and not receipts.is_apps_input(self.db, self.host.app, message.message):
            return Receipt("unknown")
        return receipts.receipt(self.db, message.who, message.message)

    def _withdraw(self, message: m.Withdraw) -> bool:
        envelope = receipts.sent_by(self.db, self.host.app, message.who, message.message)
        return amendments.withdraw(self.db, envelope, by_sender=message.who.serial == envelope.sender)

    def _retry(self, message: m.RetryFailed) -> None:
        envelope = receipts.sent_by(self.db, self.host.app, USER, message.message)
        if sessions.get(self.db, envelope.target) is None:
            raise BusError("unknown-target", f"{envelope.target_id} has been deleted, and its mail's text with it")
        amendments.retry(self.db, envelope)

    handlers: ClassVar[Handlers] = {Post: _receive, m.Unanswered: _unanswered, m.Status: _status}
    writes: ClassVar[Handlers] = {
        Post: _route,
        _Settle: _settle,
        m.Broadcast: _broadcast,
        m.Withdraw: _withdraw,
        m.RetryFailed: _retry,
    }


def uncertain(post: Post) -> Committed:
    """For a message that may yet turn out to be there: an error would say that it is not."""
    advice = f"look up {ids.show(post.id)}"
    if post.key is not None and not post.is_replayable:  # if the key is an earlier message's, this id will never exist
        advice += ", or repeat it with the same key"
    note = f"The target's host did not answer and the store could not be read for sure; {advice}."
    return Committed(post.id, post.address, "unknown", note=note)


def refuse_after_stop(message: object, reply: Reply[Any] | None) -> None:
    """For mail to a router that has stopped. A forwarded post gets no error, since that host may still commit it."""
    if reply is not None and isinstance(message, m.Unanswered):
        reply.set(uncertain(message.post))
    elif reply is not None:
        reply.fail(disposed())


def _nothing_runs(target: SessionRow) -> str:
    if target.has_workers_only_abroad:
        return f"The workers of {target.id} are in linked homes; the message waits for one that is free."
    name = target.name or target.id
    if target.restarting:
        return f"{name} is restarting its host; the message is stored, and runs after that."
    if target.agent is None:
        return f"No host has {name} open; the message is stored until it is read."
    return f"Nothing is running {name}; the message is stored, and runs when a host with its agent starts."
