import json
import sys
from pathlib import Path

import pytest

import peerbus
from peerbus.agents.acp import acp_agent
from peerbus.supervision import processes
from tests.api.cli.conftest import cli  # noqa: F401
from tests.support import lenient, shout, until


class Scripted:
    """The scripted agent's folder, and hosts that run it as the agent `acp`."""

    def __init__(self, home, folder):
        folder.mkdir()
        self.home, self.folder = home, folder
        self.command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("scripted.py")), str(folder)]
        self.quirks()

    def quirks(self, **quirks):
        (self.folder / "quirks.json").write_text(json.dumps(quirks))

    def host(self, settings=None, **options):
        agents = {"acp": acp_agent(self.command, **{"bus_tools": False} | options), "shout": shout}
        return peerbus.open_host(self.home, agents=agents, **lenient(**{"close_timeout": 5} | (settings or {})))

    def log(self, method=None):
        path = self.folder / "log"
        entries = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [entry for entry in entries if method in (None, entry.get("method"))]

    def pids(self):
        return [entry["pid"] for entry in self.log("started")]

    def prompts(self):
        return [entry["params"]["prompt"][0]["text"] for entry in self.log("session/prompt")]

    async def until(self, method, count=1):
        await until(lambda: len(self.log(method)) >= count)
        return self.log(method)[count - 1]


@pytest.fixture
def agent(home, tmp_path):
    scripted = Scripted(home, tmp_path / "agent")
    yield scripted
    assert all(map(processes.is_gone, scripted.pids()))


@pytest.fixture
async def host(agent):
    """With the session `bot` loaded."""
    async with agent.host() as host:
        await host.session("bot", agent="acp")
        yield host
