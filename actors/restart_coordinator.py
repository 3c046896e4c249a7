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
from peerbus.actors.store import holds, sessions, waits
from peerbus.supervision import Reply, restart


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
        follows, restart_id = None, restart.new_id()
        if who is not None:
            with self.db as db:  # before the journal has it, so that no crash can make the asking turn run again
                if holds.of(db, who.key) is not None:
                    raise BusError("restart-in-progress", "your last restart is not settled yet; try again shortly")
                follows = holds.place(db, who.key, bus.name, request.continues, restart_id)
        reply = self.take_call()
        if reply is not None:
            reply.hand_on()  # a request that has begun outlives this actor
        bus.restarts.start(restarts.Admitted(request, restart_id, follows), reply or Reply())

    def _check_caller(self, peer: Peer) -> None:
        if peer.subagent:
            raise BusError("restart-disabled", "a subagent may not restart the host; ask the session that started you")
        if peer.app is None or peer.app != self.bus.app or peer.owner not in (None, self.bus.name):
            raise BusError("unauthorized", f"this is not the host of {peer.id}; a session restarts only its own host")

    def _refused(self, message: restarts.Refused) -> None:
        with self.db as db:
            peer = sessions.by_key(db, message.session)
            if peer is not None and self._hold_for(peer, message.restart_id):
                holds.lift(db, peer, continued=False)

    def _unblock(self, message: restarts.Unblock) -> None:
        for asker, wait in holds.stalled_asks(self.db, self.bus.name, self.bus.app):
            if not message.turns_only or waits.running_turn(self.db, asker) is not None:
                self.bus.ask_coordinator.tell(m.Expire(wait))

    def _holds(self, _: restarts.ListHolds) -> list[restarts.Orphan]:
        census = Census(self.bus)
        return [
            restarts.Orphan(peer.id, hold)
            for hold in holds.of_app(self.db, self.bus.app)
            if not self._is_attended(hold, census) and (peer := sessions.by_key(self.db, hold.session))
        ]

    def _is_attended(self, hold: holds.Hold, census: Census) -> bool:
        """Whether the host that placed it is still seeing to it. If not, the asking turn's code is over."""
        return self.bus.restarts.under_way if hold.host == self.bus.name else census.is_alive(hold.host)

    def _conclude(self, message: restarts.Conclude) -> holds.Delivery | None:
        census = Census(self.bus)
        peer = sessions.by_id(self.db, message.session_id)
        if peer is None:
            return None
        if hold := self._hold_for(peer, message.restart_id):
            if self._is_attended(hold, census):  # without its hold, an asking turn that is cut off would run again
                raise BusError(restarts.TOO_EARLY, "the asking turn may still be running")
            if peer.owner is not None and not census.is_alive(peer.owner):
                census.reap(peer.owner)
            with self.db as db:
                peer = sessions.by_key(db, peer.key) or peer
                if hold := self._hold_for(peer, message.restart_id):
                    self._lift(peer, hold, message)
        delivery = holds.delivery(self.db, peer.key, message.restart_id)
        if delivery is not None and peer.agent is None:
            return holds.Delivery(open=False, cut_off=False)  # a mailbox has it now, for good
        return delivery

    def _hold_for(self, peer: Peer, restart_id: str) -> holds.Hold | None:
        hold = holds.of(self.db, peer.key)
        return hold if hold is not None and hold.restart == restart_id else None

    def _lift(self, peer: Peer, hold: holds.Hold, message: restarts.Conclude) -> None:
        """In one commit: the asking turn ends, the notice is queued, and the session may run again."""
        bus, db, id = self.bus, self.db, message.restart_id
        holds.end_asking_turn(db, peer, hold)
        if message.continues and bus.proxy(peer.id) is None and bus.can_load(peer) and not peer.archived:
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
        restarts.Refused: _refused,
        restarts.Unblock: _unblock,
        restarts.ListHolds: _holds,
        restarts.Conclude: _conclude,
    }
