import contextlib

import pytest

from tests.clients.coding.rig import Machine


@pytest.fixture
def machine():
    with contextlib.closing(Machine()) as machine:
        yield machine
        assert not machine.peer_text_in_prompts()


@pytest.fixture
def agent(machine):
    """A Python agent in the repository, with both clients installed and room for twenty questions a minute."""
    (machine.home / "config.toml").write_text("max_sends_per_window = 100\n")
    machine.peerbus("install", "claude", "--grant")
    machine.peerbus("install", "codex")
    return machine.python_agent()
