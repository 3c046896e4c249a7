"""The restart coordinator: it admits a request, and keeps the store in step with the journal.

What takes time (the journal's synced writes, the helper, the drain) is in `restarts`, and comes back
here as messages.
"""

from __future__ import annotations

from typing import ClassVar

from peerbus.actors import lookups, restarts
from peerbus.actors import messages as m
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.census import Census
from peerbus.actors.domain import checks, notices
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import Peer
from peerbus.actors.store import holds, sessions


class RestartCoordinator(BusActor):
    def _request(self, request: m.RequestRestart) -> None:
        bus, who = self.bus, request.who
        if not bus.settings.allow_restart:
            raise BusError("restart-disabled", "this host does not allow restarts; the user can set allow_restart")
        size = len((request.continuation or "").encode())
        if size > bus.settings.max_message_bytes:
            raise checks.too_large("continuation", size, bus.settings.max_message_bytes)
        if who is not None:
            self._check_caller(lookups.active(sessions.by_key(self.db, who.key), who))
        if bus.restarts.under_way or bus.closing:
            raise BusError("restart-in-progress", "this host is already restarting or closing; wait for its end")
        try:
            bus.config.read()
        except BusError as error:
            raise BusError("restart-precheck-failed", f"the new host would not start: {error.message}") from None
        follows = None
        if who is not None:
            with self.db as db:  # before the journal has it, so that no crash can make the asking turn run again
                if holds.of(db, who.key) is not None:
                    raise BusError("restart-in-progress", "your last restart is not settled yet; try again shortly")
                follows = holds.place(db, who.key, bus.name, request.continues)
        reply = self.take_call()
        if reply is not None:
            reply.hand_on()  # a request that has begun outlives this actor
        bus.restarts.start(request, follows, reply)

    def _check_caller(self, peer: Peer) -> None:
        if peer.subagent:
            raise BusError("restart-disabled", "a subagent may not restart the host; ask the session that started you")
        if peer.app is None or peer.app != self.bus.app or peer.owner not in (None, self.bus.name):
            raise BusError("unauthorized", f"this is not the host of {peer.id}; a session restarts only its own host")

    def _accepted(self, message: restarts.Accepted) -> None:
        with self.db as db:
            holds.confirm(db, *message)

    def _refused(self, message: restarts.Refused) -> None:
        with self.db as db:
            peer, hold = sessions.by_key(db, message.session), holds.of(db, message.session)
            if peer is not None and hold is not None and hold.restart is None and hold.host == message.host:
                holds.lift(db, peer, continued=False)

    def _holds(self, _: restarts.ListHolds) -> list[restarts.Orphan]:
        """The holds whose request is not just now being made."""
        bus, census = self.bus, Census(self.bus)
        return [
            restarts.Orphan(peer.id, hold)
            for hold in holds.of_app(self.db, bus.app)
            if (hold.restart is not None or not census.is_alive(hold.host))
            and (peer := sessions.by_key(self.db, hold.session))
        ]

    def _conclude(self, message: restarts.Conclude) -> holds.Delivery | None:
        census = Census(self.bus)
        peer = sessions.by_id(self.db, message.session_id)
        if peer is None:
            return None
        if self._hold_for(peer, message.restart_id, census):
            if peer.owner is not None and not census.is_alive(peer.owner):
                census.reap(peer.owner)
            with self.db as db:
                peer = sessions.by_key(db, peer.key) or peer
                if hold := self._hold_for(peer, message.restart_id, census):
                    self._lift(peer, hold, message)
        delivery = holds.delivery(self.db, peer.key, message.restart_id)
        if delivery is not None and peer.agent is None:
            return holds.Delivery(open=False, cut_off=False)  # a mailbox has it now, for good
        return delivery

    def _hold_for(self, peer: Peer, restart_id: str, census: Census) -> holds.Hold | None:
        hold = holds.of(self.db, peer.key)
        unnamed = hold is not None and hold.restart is None and not census.is_alive(hold.host)
        return hold if hold is not None and (hold.restart == restart_id or unnamed) else None

    def _lift(self, peer: Peer, hold: holds.Hold, message: restarts.Conclude) -> None:
        """In one commit: the asking turn ends, the notice is queued, and the session may run again."""
        bus, db, id = self.bus, self.db, message.restart_id
        holds.end_asking_turn(db, peer, hold)
        if bus.proxy(peer.id) is None and bus.can_load(peer) and message.continues:
            sessions.own(db, peer.key, bus.name, pinned=False)  # before any host with the old code can
            peer = sessions.by_key(db, peer.key) or peer
        questions = holds.open_questions(db, peer.key) if message.continues else []
        if message.failure is not None:
            text = notices.failed(id, message.failure, message.output, questions)
            holds.notify(db, peer, bus.ids.next(), id, text, wake=message.continues)
        elif message.continues:
            holds.notify(
                db, peer, bus.ids.next(), id, notices.restarted(id, message.continuation, questions), wake=True
            )
        holds.lift(db, peer, continued=message.continues)

    def _review(self, _: m.Review) -> None:
        self.bus.restarts.review()

    handlers: ClassVar[Handlers] = {
        m.RequestRestart: _request,
        m.Review: _review,
        restarts.Accepted: _accepted,
        restarts.Refused: _refused,
        restarts.ListHolds: _holds,
        restarts.Conclude: _conclude,
    }
