"""The agents that an application gives its host."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import trio

from peerbus.actors.agents import Report
from peerbus.actors.domain import checks
from peerbus.actors.domain.errors import shown
from peerbus.actors.domain.mail import Profile
from peerbus.per_session_agent import PerSession, PerSessionWorker
from peerbus.supervision.supervisor import is_async
from peerbus.worker import FunctionWorker, TurnFunction

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus

Agent = TurnFunction | PerSession

_POLL = 0.001  # seconds; only while the host closes


class LocalAgents:
    bus: Bus

    def __init__(self, agents: Mapping[str, Agent]) -> None:
        if not isinstance(agents, Mapping):
            raise checks.invalid(f"agents must map names to functions, not {shown(agents)}")
        for name, agent in agents.items():
            checks.label(name, "an agent's name")
            if not (callable(agent) or isinstance(agent, PerSession)):
                raise checks.invalid(f"agent {name!r} must be a function of a turn, not {shown(agent)}")
        self._agents = {name: (agent, is_async(agent)) for name, agent in agents.items()}
        self._workers: dict[int, FunctionWorker] = {}  # each session's latest, until it has closed

    @property
    def names(self) -> Collection[str]:
        return self._agents.keys()

    def open(self, agent: str, profile: Profile, report: Report) -> FunctionWorker:
        key, (run, run_is_async) = profile.who.key, self._agents[agent]
        if isinstance(run, PerSession):
            worker: FunctionWorker = PerSessionWorker(self.bus, profile, report, run.factory)
        else:
            worker = FunctionWorker(self.bus, profile, report, run, run_is_async)
        worker.when_closed = lambda: self._workers.__delitem__(key)
        earlier, self._workers[key] = self._workers.get(key), worker
        if earlier is None:
            worker.begin()
        else:
            earlier.when_closed = worker.begin
        return worker

    async def wait_closed(self) -> None:
        try:
            while not all(worker.stuck for worker in self._workers.values()):
                await trio.sleep(_POLL)
        finally:
            for worker in list(self._workers.values()):
                if isinstance(worker, PerSessionWorker):
                    worker.abort()
