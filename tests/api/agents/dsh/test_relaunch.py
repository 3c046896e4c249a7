"""The checks before DSH is restarted. This process stands in for DSH, and nothing is signalled."""

import os
import socket
import sys

import pytest

from peerbus.agents.dsh import relaunch
from peerbus.supervision.restart import Options, RestartRefused

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no restarts there")


def prepare(port, settings, **changes):
    web = {"port": port, "fixed": port, "origin": f"http://127.0.0.1:{port}"}
    dsh = {"pid": os.getpid(), "cwd": os.getcwd(), "driven": False, "arguments": [], "web": web, **changes}
    return relaunch.prepare(dsh, settings, Options(health_url="http://127.0.0.1:1/another/program"))


@pytest.fixture
def port(monkeypatch):
    """One that this process, as the host's parent, listens on."""
    monkeypatch.setattr(os, "getppid", os.getpid)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_health_is_a_401_on_dshs_own_port(port):
    launch, options = prepare(port, {"restart_command": [sys.executable]})
    assert (launch.host.pid, options.health_url) == (os.getpid(), f"http://127.0.0.1:{port}/")
    assert (401 in options.healthy_statuses, 404 in options.healthy_statuses) == (True, False)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"driven": True}, "stdio"),
        ({"web": None}, "only DSH's web server"),
        ({"pid": os.getpid() + 1}, "not the DSH that started this host"),
        ({"arguments": ["not on its command line"]}, "changed its command line"),
    ],
)
def test_what_cannot_be_relaunched_is_refused(port, changes, cause):
    with pytest.raises(RestartRefused, match=cause):
        prepare(port, {}, **changes)


def test_a_process_that_does_not_listen_on_the_port_is_refused(port):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(RestartRefused, match="not the listener"):
            prepare(bound.getsockname()[1], {})


def test_a_relaunch_does_not_reset_the_profile():
    command = ["dsh", "mine", "--from-default-profile", "web", "--patch", "x", "--port", "0"]
    assert relaunch.split(command, command[-2:]) == (["dsh", "mine", "--patch", "x"], ["--port", "0"])
