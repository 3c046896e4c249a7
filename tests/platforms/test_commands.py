"""A day with the command line, in terms that every system has: no terminal, no signals and no modes."""

import json
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import trio

from peerbus import open_host

CONFIG = """
[[allow]]
from = "*"
to = "*"
[agents.echo]
python = "echo_agent:echo"
[sessions.echo]
agent = "echo"
"""


@pytest.fixture(params=["def", "async def"])
def peerbus(request, home, tmp_path):
    """The agent's kind decides whether `serve` runs on trio, or on asyncio with trio as its guest."""
    home.mkdir(0o700)
    (home / "config.toml").write_text(CONFIG)
    (home / "config.toml").chmod(0o600)
    (tmp_path / "echo_agent.py").write_text(f"{request.param} echo(turn):\n    return turn.text\n")

    def run(*words, code=0, input=b""):
        command = [sys.executable, "-m", "peerbus", *words, "--home", str(home)]
        done = subprocess.run(command, cwd=tmp_path, input=input, capture_output=True, check=False)
        assert done.returncode == code, (done.stdout, done.stderr)
        return done.stdout

    return run


async def ask_from_another_host(home):
    async with open_host(home, app="other", cross_process=True) as host:
        return (await (await host.session("ann")).ask("echo", "hello")).text


def test_a_detached_serve_answers_shows_up_and_stops(peerbus, home):
    text = "line\r\nü\x1a家\n".encode()
    server = psutil.Process(json.loads(peerbus("serve", "--detach", "--json"))["pid"])
    try:
        assert peerbus("ask", "echo", "-", input=text) == text
        (host,) = json.loads(peerbus("top", "--json"))["hosts"]
        assert (host["pid"], bool(host["tree"])) == (server.pid, True)
        assert trio.run(ask_from_another_host, home) == "hello"
        peerbus("doctor")
        if sys.platform == "win32":
            assert json.loads(peerbus("restart", "--json", code=1))["code"] == "restart-unsupported"
        assert json.loads(peerbus("stop", "--json")) == {"stopped": True, "pid": server.pid}
    finally:
        with suppress(psutil.NoSuchProcess):
            server.kill()
    assert json.loads(peerbus("top", "--json"))["hosts"] == []


@pytest.mark.skipif(sys.platform != "win32", reason="tests/api/test_demo.py covers the other systems")
def test_the_demo_plays_every_scene_but_the_restart():
    done = subprocess.run([sys.executable, "-m", "peerbus", "demo"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Built on attempt 2" in done.stdout
    assert "cannot restart on Windows" in done.stdout
