"""Which hosts are alive just now, and whose rules decide about a session."""

from __future__ import annotations

import contextlib
from functools import cached_property
from typing import TYPE_CHECKING

from peerbus.actors import handed
from peerbus.actors import messages as m
from peerbus.actors.domain.rulebook import FILE_ONLY, Policy
from peerbus.actors.store import ownership, slots, waits
from peerbus.actors.store.ownership import HostRow
from peerbus.supervision import locks
from peerbus.transport import endpoints

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus


class Census:
    """Good for one handler. It reads and probes only what it is asked about."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._alive: dict[str, bool] = {bus.name: True}

    @cached_property
    def hosts(self) -> dict[str, HostRow]:
        return {host.name: host for host in ownership.hosts(self._bus.db)}

    @cached_property
    def apps(self) -> dict[str, str]:
        return ownership.policies(self._bus.db)

    def is_alive(self, name: str | None) -> bool:
        # The row is read before the lock is probed, so a slot's next holder is never taken for dead.
        if name is not None and name not in self._alive:
            host = self.hosts.get(name)
            self._alive[name] = host is not None and slots.is_held(self._bus.db, self._bus.home, host.slot)
        return name is not None and self._alive[name]

    def reap(self, name: str) -> None:
        """Free what a dead host held."""
        host = self.hosts.get(name)
        with self._bus.db as db:
            if host is not None:
                waits.confirm_taken(db, handed.taken_by(self._bus.home, host.slot))
            ownership.remove(db, name)
        self.hosts.pop(name, None)
        if (link := self._bus.open_link(name)) is not None:  # a child that C code forked may keep the socket open
            link.tell(m.HangUp())
        with contextlib.suppress(OSError):  # the slot's next holder removes these too
            if host is not None and slots.borrow(self._bus.db, self._bus.home, host.slot):
                try:
                    endpoints.remove(self._bus.home, host.slot)
                finally:
                    locks.release(slots.lock_file(self._bus.home, host.slot))

    def reap_all(self) -> bool:
        """Whether any host was dead."""
        dead = [name for name in self.hosts if not self.is_alive(name)]
        for name in dead:
            self.reap(name)
        return bool(dead)

    def runner(self, app: str | None, agent: str | None) -> HostRow | None:
        """Another host that can be reached and can load such a session."""
        if agent is None or not self._bus.settings.cross_process:
            return None
        for host in self.hosts.values():
            if host.name != self._bus.name and host.linked and host.runs(app, agent) and self.is_alive(host.name):
                return host
        return None

    def policy(self, app: str | None, agent: str | None, owner: str | None, sender_app: str | None) -> Policy:
        """Its owner's; else ours, if we would load it; else its application's latest.

        A mailbox of the command line has no application, so the sender's decides.
        """
        bus = self._bus
        if owner is not None and self.is_alive(owner):
            return None if owner == bus.name else self.hosts[owner].policy
        if bus.can_run(app, agent) or (app is None and sender_app == bus.app):
            return None
        return self.apps.get(app or sender_app or "", FILE_ONLY)

    def policies(self) -> set[Policy]:
        """Every policy that `policy` can give."""
        return {None, FILE_ONLY, *self.apps.values(), *(host.policy for host in self.hosts.values())}
