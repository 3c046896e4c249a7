"""This host's links to the others, each made when it is first needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from peerbus.actors import protocol as m
from peerbus.actors.store.host_store import Handed
from peerbus.supervision import ActorRef, Child, Reply, SupervisorRef


class Links:
    # Set by the tree.
    supervisor: SupervisorRef
    link_to: Callable[[str], Child]
    dead_letters: Callable[[object, Reply[Any] | None], object]  # deals with mail for a link that has ended

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled

    def open_to(self, host: str) -> ActorRef | None:
        child = self.supervisor.children.get(host)
        return child if isinstance(child, ActorRef) and not child.ended else None

    def tell(self, host: str, message: object, reply: Reply[Any] | None = None) -> None:
        link = self.open_to(host)
        if link is None and self.supervisor.ended:
            self.dead_letters(message, reply)
            return
        if link is None:
            child = self.supervisor.add(self.link_to(host))
            assert isinstance(child, ActorRef)
            link, child.dead_letters = child, self.dead_letters
        link.tell(message, reply)

    def notify(self, host: str, handed: Handed | None = None) -> None:
        """Only a hint: a host that cannot be told finds the same at its next sweep."""
        if self._enabled:
            self.tell(host, m.Notify(handed))
