"""What every actor of a host may know of that host."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.ids import MessageIds
from peerbus.actors.domain.settings import Settings


@dataclass(slots=True)
class HostState:
    name: str
    home: str
    app: str | None  # None for the operator, who owns nothing and may manage every session
    settings: Settings
    agents: Collection[str]
    ids: MessageIds
    may_load: Callable[[str], bool] | None = None  # a host that will not stay loads only the ids that this accepts
    paused: bool = False  # no turn starts and no session loads; mail is still accepted
    closing: bool = False
    heir_of: str | None = None  # the session whose restart started this host, until it has been told

    def can_run(self, app: str | None, agent: str | None) -> bool:
        return app == self.app and agent in self.agents and not self.paused

    def can_load(self, session: SessionRow) -> bool:
        """A session that is restarting its host waits for the new host, which has the new code."""
        if self.may_load is not None and not self.may_load(session.id):
            return False
        return self.can_run(session.app, session.agent) and (not session.restarting or session.id == self.heir_of)
