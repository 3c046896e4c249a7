"""The session manager: it opens, loads, releases and deletes sessions, and takes the mail of those not live here."""

from __future__ import annotations

import time
from typing import Any, ClassVar, NamedTuple

from peerbus.actors import access, closed_sessions
from peerbus.actors import protocol as m
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.domain import abroad, checks, ids
from peerbus.actors.domain.delivery import Delivery
from peerbus.actors.domain.errors import BusError, disposed, shown
from peerbus.actors.domain.identity import Details, Profile, SessionRow, Who
from peerbus.actors.domain.post import NOTE, Committed
from peerbus.actors.homes import invite
from peerbus.actors.host_state import HostState
from peerbus.actors.links.registry import Links
from peerbus.actors.live_hosts import LiveHosts
from peerbus.actors.live_sessions import LiveSessions
from peerbus.actors.store import (
    admission,
    client_turns,
    conversations,
    erasure,
    homes,
    hosts,
    names,
    outbound,
    ownership,
    pools,
    queues,
    sessions,
    turn_rows,
    turns,
)
from peerbus.actors.store.client_turns import Inbox
from peerbus.actors.store.hosts import HostRow
from peerbus.actors.writer import Postponed, Writer
from peerbus.supervision import Reply

_FAILED_LOAD_PAUSE = 30.0  # seconds until waiting mail alone loads a failed session again; a send need not wait
_RELEASE_PAUSE = 0.02  # seconds between tries: a dying host may close its socket well before it lets go of its lock


class _Erase(NamedTuple):
    pass


class SessionManager(BusActor):
    def __init__(self, host: HostState, writer: Writer, live: LiveSessions, links: Links) -> None:
        super().__init__(host, writer)
        self._live = live
        self._links = links
        self._not_before: dict[int, float] = {}  # when each session whose load failed may be tried again unasked
        self._joined_in_pass = -1

    # Mail for a session that is not live here.

    def _deliver(self, delivery: Delivery) -> Committed | None:
        target, linked, busy = delivery.target, self.host.settings.cross_process, delivery.busy
        if target.is_abroad:
            return self._send_abroad(delivery)
        if target.has_workers_only_abroad:
            self._check_joined(target)
            if delivery.post.lane == NOTE:
                raise checks.invalid(
                    f"the workers of {target.id} are in linked homes, and no turn here could take a note along; "
                    f"send it to {target.id}@HOME"
                )
        if target.app not in (None, self.host.app) and not (linked and delivery.limits.cross_process):
            side = "that application" if linked else "this host"
            busy = busy or f"{target.id} belongs to {shown(target.app)}, and cross_process is off in {side}"
        if busy is not None and delivery.post.origin is None:  # mail from abroad comes by whichever host has the link
            raise BusError("target-busy", f"{busy}; turn it on in both")
        if delivery.post.due_at is None and closed_sessions.is_closed(self.db, target):
            return closed_sessions.store(self.db, delivery)
        if delivery.note is not None or delivery.post.stays:  # the router's note says why nothing will run it now
            return admission.store_for_later(self.db, delivery)
        # Load the session, and route the post anew after that. So a load that fails can still refuse it.
        delivery.post.resumed = True
        waiting = self.writer.take_input()
        self._load(target, Postponed(waiting.actor, waiting.message), waiting.reply)
        return None

    def _check_joined(self, target: SessionRow) -> None:
        """A pass's inputs all came before it began, so one look serves them."""
        if self._joined_in_pass != self.writer.passes and not invite.has_joined(self.host.home):
            problem = f"{target.id} is in another home, and this one has not joined a hub"
            raise BusError("unknown-target", f"{problem}; run `peerbus link join FILE`")
        self._joined_in_pass = self.writer.passes

    def _send_abroad(self, delivery: Delivery) -> Committed:
        db, name = self.db, abroad.home_of(delivery.target.id)
        self._check_joined(delivery.target)
        is_heard = homes.is_heard(homes.get_or_add(db, name), db.now())
        delivery.note = None if is_heard else f"{name} is not being heard just now; the message waits for it."
        return outbound.send(db, delivery)

    def _load(self, session: SessionRow, message: object, reply: Reply[Any] | None, *, pinned: bool = False) -> None:
        """Own a session that is free or ours, and give its proxy a first message."""
        if session.owner in (None, self.host.name) and (pinned or session.owner is None):
            sessions.set_owner(self.db, session.serial, self.host.name, pinned=pinned)
        self.writer.after(self._tell_proxy, session.who, message, reply)

    def _tell_proxy(self, who: Who, message: object, reply: Reply[Any] | None) -> None:
        self._not_before.pop(who.serial, None)
        proxy = self._live.start(who)
        if proxy is not None and (message is not None or who.serial not in self._live.by_serial):
            proxy.tell(message or Postponed(self.ref, m.Attend(who.serial)), reply)
        elif reply is not None:
            reply.fail(disposed())

    def _attend(self, message: m.Attend) -> None:
        """Load the session if it has work, or tell the host that has it or could load it."""
        db, serial = self.db, message.session
        session = sessions.get(db, serial)
        if session is None or serial in self._live.by_serial:
            return
        other = ownership.live_owner(db, session) if message.tells else None
        if other is None and session.owner is None and session.agent and not session.archived:
            is_ours = self.host.can_load(session)
            if (is_ours or message.tells) and turns.would_run(db, serial):
                if not is_ours:
                    other = LiveHosts(db, self.host).able_to_load(session)
                elif self.writer.runtime.now() >= self._not_before.get(serial, float("-inf")):
                    self._load(session, None, None)
        if other is not None:
            self.writer.after(self._links.notify, other.name)

    def _alert_pool(self, message: m.AlertPool) -> None:
        for host in pools.hosts_of(self.db, message.session):
            if host != self.host.name:
                self._links.notify(host)

    def _find_work(self, _: m.FindWork) -> None:
        if self.host.agents:
            for serial in {*queues.sessions_with_mail(self.db), *turn_rows.sessions_cut_off(self.db)}:
                session = sessions.by_serial(self.db, serial)
                if session is not None and session.owner is None and self.host.can_load(session):
                    self.writer.submit(self.ref, m.Attend(serial))

    def _unloaded(self, message: m.Unloaded) -> None:
        db, serial = self.db, message.who.serial
        session = sessions.get(db, serial)
        if session is None or serial in self._live.by_serial:
            return  # it is gone, or a send has loaded it again already
        if session.pool:
            pools.leave(db, serial, self.host.name, company=1)
        if session.owner != self.host.name:
            return
        if message.failed:
            runtime = self.writer.runtime
            self._not_before[serial] = runtime.now() + _FAILED_LOAD_PAUSE
            self.writer.after(runtime.later, _FAILED_LOAD_PAUSE, lambda: self.ref.tell(m.Attend(serial)))
        ownership.disown(db, session, company=1)

    # Opening.

    def _reachable_owner(self, session: SessionRow, *, through_store: bool = False) -> HostRow | None:
        """The other host that owns the session, if any. Refuses if one of the two has `cross_process` off.

        What is done `through_store` needs no word with the owner, so the operator may do it even then.
        """
        other = ownership.live_owner(self.db, session)
        is_linked = other is not None and other.linked and self.host.settings.cross_process
        if other is not None and not is_linked and not (through_store and self.host.app is None):
            raise _owned_elsewhere(session, other)
        return other

    def _open(self, message: m.Open) -> Profile | None:
        db, host, (id, details, for_app, joining) = self.db, self.host, message
        if self._live.supervisor.ended:
            raise disposed()
        if joining is not None:
            id = conversations.choose(db, host.app or for_app, details, joining)
        if id == ids.CLI and details.agent is not None:
            raise checks.invalid(f"{ids.CLI} is the command line's mailbox and cannot have an agent; choose another id")
        known = sessions.by_id(db, id)
        other = None if known is None else self._reachable_owner(access.usable_by(host.app, known), through_store=True)
        if known is not None and for_app is not None and known.app not in (None, for_app):
            why = f"{id} belongs to the application {shown(known.app)}, which has its own agents; choose another id"
            raise BusError("unauthorized", why)
        if known is not None and details.pool and not known.pool:
            raise checks.invalid(f"{id} is a session, which cannot become a pool; delete it, or choose another id")
        if known is not None and known.has_workers_only_abroad and not details.pool:
            raise access.in_another_home(known)
        if known is not None and known.pool and details.external:
            raise checks.invalid(f"{id} is a pool; choose another id")
        app = None if id == ids.CLI else host.app or for_app
        if known is not None and (known.app is not None or not (details.agent or details.external)):
            app = known.app
        session = sessions.save(db, id, app, details)
        if joining is not None:
            conversations.bind(db, session, joining)
        if for_app is not None:
            hosts.introduce_app(db, for_app)
        runnable = host.can_load(session) or (session.agent is None and app is not None and app == host.app)
        if (other is not None and not details.pool) or session.archived or not runnable:
            return sessions.profile(db, session.who)
        if details.pool:
            pools.join(db, session.serial, details.pool)
        self._load(session, m.Opened(message, session.serial), self.writer.take_input().reply, pinned=True)
        return None

    def _look_up(self, message: m.Attach) -> SessionRow | None:
        if message.of_shell:
            return next(iter(conversations.sessions_of(self.db, message.id)), None)
        session = sessions.by_id(self.db, message.id) or names.find(self.db, message.id)
        if session is not None and session.is_abroad:
            raise access.in_another_home(session)
        return session

    def _find_attachable(self, message: m.Attach) -> Profile | None:
        """Most often the session is there and can be reached, which needs no lock to see."""
        session = self._look_up(message)
        owner = (
            hosts.by_name(self.db, session.owner) if session and session.owner not in (None, self.host.name) else None
        )
        if session is not None and (owner is None or (owner.linked and self.host.settings.cross_process)):
            return sessions.profile(self.db, session.who)
        if session is None and not (message.create or message.id == ids.CLI):
            raise access.unknown(message.id)
        self.submit(message)
        return None

    def _attach(self, message: m.Attach) -> Profile:
        session = self._look_up(message) or sessions.get_by_id(self.db, message.id)
        if session is None and not (message.create and ids.is_session_id(message.id)):
            raise access.unknown(message.id)
        session = session or sessions.save(self.db, message.id, None, Details())
        self._reachable_owner(session)
        return sessions.profile(self.db, session.who)

    def _catalogue(self, message: m.Catalogue) -> list[str]:
        db, app, foreign = self.db, self.host.app, []
        for id, details, archived in message.entries:
            known = sessions.by_id(db, id)
            if known is not None and known.app not in (None, app):
                foreign.append(id)
            elif known is None or not self._is_recorded(known, details, archived):
                session = sessions.save(db, id, app, details)
                if archived is not None and archived != session.archived:
                    sessions.set_flag(db, session.serial, "archived", archived)
        return foreign

    def _is_recorded(self, session: SessionRow, details: Details, archived: bool | None) -> bool:
        profile = sessions.profile(self.db, session.who)
        stored = Details(
            session.agent,
            profile.title,
            session.cwd,
            session.subagent,
            profile.settings,
            session.external,
            session.pool,
            session.repository,
        )
        pairs = zip((*details, archived), (*stored, session.archived), strict=True)
        return session.app == self.host.app and all(new is None or new == old for new, old in pairs)

    def _bind(self, message: m.Bind) -> None:
        session = access.existing(sessions.get(self.db, message.who.serial), message.who)
        sessions.put(self.db, session.serial, "binding", message.packed)
        self.db.touch(session.serial)

    def _read_inbox(self, message: m.ReadInbox) -> Inbox:
        return client_turns.inbox(
            self.db, access.existing(sessions.by_serial(self.db, message.who.serial), message.who)
        )

    # Managing.

    def _managed(self, id: str) -> SessionRow:
        session = sessions.get_by_id(self.db, id) or names.find(self.db, id)
        if session is None:
            raise access.unknown(id)
        self._reachable_owner(access.managed_by(self.host.app, session), through_store=True)
        return sessions.get(self.db, session.serial) or session

    def _release_here(self, message: m.Release) -> None:
        proxy = self._live.by_id(message.id)
        if proxy is None:
            self.submit(message)
        else:
            self.forward(proxy, message)

    def _release(self, message: m.Release) -> None:
        session = self._managed(message.id)
        message = message._replace(id=session.id)
        if (other := self._reachable_owner(session)) is not None:
            deadline = message.deadline or time.monotonic() + self.host.settings.cross_process_timeout
            message = message._replace(deadline=deadline)
            self.writer.after(self._links.tell, other.name, message, self.writer.take_input().reply)
        elif (proxy := self._live.by_serial.get(session.serial)) is not None:
            self.writer.after(proxy.tell, message, self.writer.take_input().reply)

    def _rename(self, message: m.Rename) -> None:
        names.give(self.db, self._managed(message.id), message.name)

    def _cancel(self, message: m.Cancel) -> None:
        turns.cancel(self.db, self._managed(message.id), "cancelled")

    def _archive(self, message: m.Archive) -> None:
        """A running turn may end. Queued mail stays, and runs once the session is restored."""
        sessions.set_flag(self.db, self._managed(message.id).serial, "archived", message.archived)

    def _delete(self, message: m.Delete) -> None:
        session = self._managed(message.id)
        ownership.delete(self.db, session)
        if session.owner not in (None, self.host.name):
            self.writer.after(self._links.notify, session.owner)
        self._erase(_Erase())

    def _erase(self, message: _Erase) -> None:
        """One step in each pass. The caller of `delete` is answered after the last."""
        if erasure.take_step(self.db):
            self.writer.after(self.writer.submit, self.ref, message, self.writer.take_input().reply)

    handlers: ClassVar[Handlers] = {
        m.Attach: _find_attachable,
        m.Release: _release_here,
        m.ReleaseAgain: lambda self, message: self.retry_later(_RELEASE_PAUSE, message.release),
        m.ReadInbox: _read_inbox,
        m.FindWork: _find_work,
        m.AlertPool: _alert_pool,
    }
    writes: ClassVar[Handlers] = {
        Delivery: _deliver,
        m.Attend: _attend,
        m.Unloaded: _unloaded,
        m.Open: _open,
        m.Attach: _attach,
        m.Catalogue: _catalogue,
        m.Bind: _bind,
        m.Release: _release,
        m.Rename: _rename,
        m.Cancel: _cancel,
        m.Archive: _archive,
        m.Delete: _delete,
        _Erase: _erase,
    }


def _owned_elsewhere(session: SessionRow, owner: HostRow) -> BusError:
    return BusError(
        "target-busy",
        f"{session.id} is owned by another host (pid {owner.pid}); turn cross_process on in both, or use that host",
    )
