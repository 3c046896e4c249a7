"""The sessions that have a proxy in this host, and whoever waits for a change to one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from peerbus.actors.domain.identity import Who
from peerbus.supervision import ActorRef, Child, Reply, SupervisorRef

DeadLetters = Callable[[object, Reply[Any] | None], object]


class LiveSessions:
    """Like the supervisor whose children it lists, it outlives a crash of any actor."""

    # Set by the tree.
    supervisor: SupervisorRef
    proxy_for: Callable[[Who], Child]
    dead_letters: DeadLetters  # deals with mail for a proxy that has gone
    on_given_up: Callable[[Who], object]

    def __init__(self) -> None:
        self.by_serial: dict[int, ActorRef] = {}
        self.watchers: dict[int, list[Reply[None]]] = {}
        self.unloadable: set[int] = set()  # their factories kept killing the process

    def by_id(self, id: str) -> ActorRef | None:
        child = self.supervisor.children.get(id)
        return child if isinstance(child, ActorRef) and not child.ended else None

    def start(self, who: Who) -> ActorRef | None:
        """The proxy of a session that this host has just come to own, or of a deleted namesake that has yet to leave.

        None if the host has closed meanwhile.
        """
        proxy = self.by_id(who.id)
        if proxy is not None or self.supervisor.ended:
            return proxy
        child = self.supervisor.add(self.proxy_for(who))
        assert isinstance(child, ActorRef)
        child.dead_letters = self.dead_letters
        self.by_serial[who.serial] = child
        child.watch(lambda error: self._ended(who, error))
        return child

    def _ended(self, who: Who, error: BaseException | None) -> None:
        del self.by_serial[who.serial]
        self.changed(who.serial)
        if error is not None:
            self.on_given_up(who)

    def changed(self, session: int) -> None:
        for watcher in self.watchers.pop(session, ()):
            watcher.set()
