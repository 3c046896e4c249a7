"""The router: it finds a message's target and that target's host.

Loading and managing sessions is in `lifecycle`, and its periodic work is in `upkeep`.
"""

from __future__ import annotations

import dataclasses
import time
from typing import Any, ClassVar, NamedTuple

from peerbus.actors import admission, external, lifecycle, lookups, upkeep
from peerbus.actors import messages as m
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.census import Census
from peerbus.actors.directory import Directory
from peerbus.actors.domain import checks, failures, ids
from peerbus.actors.domain.errors import BusError, shown
from peerbus.actors.domain.mail import NOTE, Committed, Peer, Post, Stale
from peerbus.actors.domain.records import Message, Receipt
from peerbus.actors.domain.settings import Settings
from peerbus.actors.store import inbox, receipts, sessions, waits
from peerbus.actors.store.database import Look
from peerbus.supervision import Reply

_MAX_CACHED = 10_000  # sessions; a few megabytes
_MAX_FORWARDS = 5  # tries that may go to other hosts, before the sender commits the message itself
_RECHECK = 0.01  # seconds between looks at a host whose link broke: is it dead yet?


class _Again(NamedTuple):
    message: m.Unanswered
    reply: Reply[Any] | None


class Router(BusActor):
    def on_start(self) -> None:
        self._peers: dict[str, Peer] = {}
        self.failed_loads: dict[str, float] = {}  # when each may be tried again unasked
        upkeep.begin(self)

    def _peer(self, id: str, *, fresh: bool) -> Peer | None:
        peer = None if fresh else self._peers.get(id)
        if peer is None:
            peer = lookups.exact(self.db, id)
            if len(self._peers) >= _MAX_CACHED:
                self._peers.clear()
            if peer is None:
                self._peers.pop(id, None)
            else:
                self._peers[id] = peer
        return peer

    def _route(self, post: Post) -> Committed | None:
        fresh = post.tries > 0
        if fresh and (first := inbox.by_id(self.db, post.id)):
            return first
        if fresh and post.waiter:  # it may have met a cycle, and a dead host's waits are no edges
            Census(self.bus).reap_all()
        if post.deadline and time.monotonic() >= post.deadline:
            raise BusError("moved", "its sender has stopped waiting")
        who = post.sender
        sender = lookups.active(self._peer(who.id, fresh=fresh), who) if who.key else None
        target = self._peer(post.address, fresh=fresh)
        if target is not None and sender is None:
            lookups.own(self.bus, target)
        if target is None:
            if sender is None:
                self._check_size(post, self.bus.settings)
                raise lookups.unknown(post.address)
            self.forward(self.bus.allowlist, m.NeedsRules(post))
        elif post.key is not None and (first := inbox.by_key(self.db, post, target.key)):
            if not fresh:  # no commit will confirm that these are still the two sessions
                raise Stale
            return first
        elif (proxy := self.bus.proxy(target.id)) is not None:
            self.forward(self.bus.allowlist, m.Routed(post, sender, target, proxy))
        elif not (fresh or post.deadline) and sender and (link := self.bus.open_link(target.owner)):
            self.forward(link, m.Forward(post))
        else:
            self._place(post, sender, target if fresh else self._peer(target.id, fresh=True))
        return None

    @staticmethod
    def _check_size(post: Post, settings: Settings) -> None:
        """For a message that goes no further. Any other is measured against its receiver's limit."""
        if post.size > settings.max_message_bytes:
            raise checks.too_large("message", post.size, settings.max_message_bytes)

    def _place(self, post: Post, sender: Peer | None, target: Peer | None) -> None:
        """Decide who gets a message for a session that is not live here."""
        if target is None:
            raise Stale
        bus, census = self.bus, Census(self.bus)
        if target.owner is not None and not census.is_alive(target.owner):
            census.reap(target.owner)
            raise Stale
        owner = census.hosts[target.owner] if target.owner and target.owner != bus.name else None
        ours = owner is None and bus.can_load(target)
        if post.deadline and not ours:
            raise BusError("moved", "this host does not run that session")
        host = owner or (None if ours or target.held or post.lane == NOTE else census.runner(target.app, target.agent))
        refusal = elsewhere = None
        if host is None:
            if not ours:
                elsewhere = _nothing_runs(target)
            elif post.lane == NOTE:
                elsewhere = f"{target.id} is stored, and a note wakes nobody: it rides along with the next turn."
        elif not (host.linked and bus.settings.cross_process):
            side = "this host" if host.linked else "that host"
            refusal = f"{target.id} is owned by another host (pid {host.pid}), and cross_process is off in {side}"
        elif post.stranded is None and post.tries < _MAX_FORWARDS:
            self.forward(bus.link(host.name), m.Forward(post))
            return
        else:
            why = post.stranded or "did not take it"
            elsewhere = f"The host of {target.id} (pid {host.pid}) {why}; the message is stored and waits for it."
        policy = census.policy(target.app, target.agent, target.owner, sender.app if sender else bus.app)
        self.forward(bus.allowlist, m.Routed(post, sender, target, None, policy, elsewhere, refusal))

    def _unplaced(self, message: m.Unplaced) -> Committed | None:
        """The end of the path for a session with no proxy here: load it, or commit in its owner's name."""
        _, routed, cleared = message
        bus, target = self.bus, routed.target
        refusal = routed.refusal
        if target.app not in (None, bus.app) and not (bus.settings.cross_process and cleared.limits.cross_process):
            side = "that application" if bus.settings.cross_process else "this host"
            refusal = refusal or f"{target.id} belongs to {shown(target.app)}, and cross_process is off in {side}"
        if refusal is not None:
            raise BusError("target-busy", f"{refusal}; turn it on in both")
        if routed.elsewhere is None:
            with self.db as db:
                admission.check(bus, cleared)
                if bus.proxy(target.id) is None and not sessions.own(db, target.key, bus.name, pinned=False):
                    raise Stale
            self.forward(bus.proxy(target.id) or lifecycle.start(self, target), m.Resume(cleared.post, cleared))
            return None
        with self.db as db:
            facts = admission.check(bus, cleared)
            committed, _ = inbox.admit(db, cleared, facts, "stored", note=routed.elsewhere, unchecked=True)
            waits.rouse(db, target.key)
        return committed

    def _unanswered(self, message: m.Unanswered) -> Committed | None:
        """Settle a forwarded message through the store, once its host can no longer commit it."""
        post, host, deadline = message
        if time.monotonic() < deadline and Census(self.bus).is_alive(host):
            committed = inbox.by_id(self.db, post.id)
            if committed is None:
                self.later(_RECHECK, _Again(message, self.take_call(retry=message)))
            return committed
        try:
            with self.db as db:  # taking the lock waits out a commit that is under way
                committed = inbox.by_id(db, post.id)
        except BusError:
            return inbox.by_id(self.db, post.id) or uncertain(post)
        if committed is None:
            silent = Census(self.bus).is_alive(host)
            post = post._replace(stranded="is not answering") if silent else post
            self.bus.turn_back(post, Stale(), self.take_call())
        return committed

    def _again(self, message: _Again) -> None:
        self.ref.tell(*message)

    def _with_rules(self, message: m.WithRules) -> Any:
        request, rules = message
        who = request.sender if isinstance(request, Post) else request.who
        caller = lookups.existing(sessions.by_key(self.db, who.key), who)
        directory = Directory(self.bus, rules, caller)
        if isinstance(request, m.Roster):
            return [] if caller.archived else directory.roster(request.limit, request.after)
        if isinstance(request, m.Resolve):
            return directory.sender(request.address)
        lookups.active(caller, who)
        try:
            id = directory.resolve(request.address)
        except BusError:
            self._check_size(request, directory.settings)
            raise
        self.forward(self.ref, request._replace(address=id))
        return None

    def _status(self, message: m.Status) -> Receipt:
        if not message.who.key and not lookups.is_own_input(self.bus, message.message):
            return Receipt("unknown")
        receipt = receipts.receipt(self.db, message.who.key, message.message)
        return dataclasses.replace(receipt, reason=failures.seen_by(message.who, receipt.reason))

    def _steering(self, message: m.Steering) -> list[Message]:
        proxy = self.bus.proxy(message.who.id)
        if proxy is not None:
            self.forward(proxy, message)
        return []

    handlers: ClassVar[Handlers] = {
        Post: _route,
        m.Unplaced: _unplaced,
        m.Unanswered: _unanswered,
        _Again: _again,
        m.WithRules: _with_rules,
        m.Status: _status,
        m.Steering: _steering,
        m.Open: lifecycle.open_session,
        external.Step: external.step,
        external.Catalogue: external.catalogue,
        m.Attach: lifecycle.attach,
        m.Release: lifecycle.release,
        m.Unloaded: lifecycle.unloaded,
        m.Cancel: lifecycle.cancel,
        m.Archive: lifecycle.archive,
        m.Delete: lifecycle.delete,
        Look: lifecycle.look,
        upkeep.Sweep: upkeep.sweep,
        upkeep.Purge: upkeep.purge,
    }


def uncertain(post: Post) -> Committed:
    """For a message that may yet turn out to be there: an error would say that it is not."""
    note = f"The target's host did not answer and the store could not be read for sure; look up {ids.show(post.id)}."
    return Committed(post.id, post.address, "unknown", note=note)


def _nothing_runs(target: Peer) -> str:
    if target.held:
        return f"{target.id} is restarting its host; the message is stored, and runs after that."
    if target.agent is None:
        return f"No host has {target.id} open; the message is stored until it is read."
    return f"Nothing is running {target.id}; the message is stored, and runs when a host with its agent starts."
