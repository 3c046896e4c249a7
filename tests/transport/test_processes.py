"""The blocking connection against real host processes."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import msgpack
import pytest

from peerbus.transport import endpoints, paths, unix
from peerbus.transport.blocking import Connection
from peerbus.transport.errors import HandshakeRefused, LinkClosed, TransportError
from peerbus.transport.handshake import Dialing
from tests.signals import suspend
from tests.transport.support import BACKLOG_WAITS, descriptors, echo_process, mode

PATIENCE = 60


def echo(endpoint, frame):
    with Connection(endpoint, "cli", PATIENCE) as connection:
        connection.send(frame)
        return connection.receive(PATIENCE)


def test_frames_come_back_in_order_and_a_timeout_loses_nothing(home):
    sent = [[1], [b"x" * 2**21], ["ü", {"a": None}]]
    with echo_process(home) as (_, endpoint), Connection(endpoint, "cli", float("inf")) as connection:
        for timeout in (0, 0.01):
            with pytest.raises(TimeoutError):
                connection.receive(timeout)
        for frame in sent:
            connection.send(frame)
        assert [connection.receive(timeout) for timeout in (None, PATIENCE, float("inf"))] == sent


def test_a_long_home_connects_whatever_tmpdir_each_side_has(home, long_home, monkeypatch):
    monkeypatch.setenv("TMPDIR", paths.private_dir(f"{home}/ours"))
    try:
        with echo_process(long_home, TMPDIR=paths.private_dir(f"{home}/theirs")) as (_, endpoint):
            assert endpoints.discover(long_home) == [endpoint]
            assert echo(endpoint, ["hi"]) == ["hi"]
            assert (mode(paths.short_dir()), mode(endpoint.address)) == (0o700, 0o600)
    finally:
        endpoints.remove(long_home, 0)
    assert not os.path.lexists(endpoint.address)
    assert os.listdir(f"{long_home}/hosts") == []


def test_a_killed_host_closes_its_links_and_its_slot_can_be_taken_again(home):
    with echo_process(home) as (process, old), Connection(old, "cli", PATIENCE) as connection:
        process.kill()
        process.wait()
        with pytest.raises(LinkClosed):
            connection.receive(None)
        with pytest.raises(LinkClosed):
            connection.send([1])
    with pytest.raises(TransportError, match="cannot reach"):
        Connection(old, "cli", PATIENCE)
    with echo_process(home) as (_, new):
        assert echo(new, [1]) == [1]
        with pytest.raises(HandshakeRefused, match="wrong token"):
            Connection(old, "cli", PATIENCE)


def test_a_suspended_host_times_out_and_serves_again_when_it_continues(home):
    with echo_process(home) as (process, endpoint), Connection(endpoint, "cli", 1) as connection:
        suspend(process)
        with pytest.raises(TransportError, match="did not answer"):
            Connection(endpoint, "cli", 0.01)
        with pytest.raises(TimeoutError):
            connection.send([b"x" * 2**23])
        with pytest.raises(LinkClosed):
            connection.send(["behind half a frame"])
        if BACKLOG_WAITS:
            with ExitStack() as stack:
                while sock := unix.connect(endpoint.address):
                    stack.enter_context(sock)
                with pytest.raises(TransportError, match="not accepting"):
                    Connection(endpoint, "cli", 0.01)
        process.send_signal(signal.SIGCONT)
        assert echo(endpoint, [1]) == [1]


def test_a_host_that_ran_out_of_descriptors_recovers(home):
    with echo_process(home, limit=20) as (process, endpoint):
        with ExitStack() as stack:
            for _ in range(30):
                stack.enter_context(unix.connect(endpoint.address))
            assert b"Too many open files" in process.stdout.readline()
        assert echo(endpoint, [1]) == [1]


def test_an_accepted_client_is_answered_with_no_descriptor_to_spare(home):
    with echo_process(home, limit=20) as (process, endpoint), ExitStack() as stack:
        first = stack.enter_context(unix.connect(endpoint.address))
        for _ in range(30):
            stack.enter_context(unix.connect(endpoint.address))
        assert b"Too many open files" in process.stdout.readline()
        dialing = Dialing(endpoint.name, endpoint.secret, "cli")
        first.setblocking(True)
        first.sendall(dialing.hello)
        assert dialing.feed(first.recv(4096)) == "echo"


def test_5000_connections_under_a_limit_of_128_descriptors_leak_none(home):
    with echo_process(home, limit=128) as (process, endpoint), Connection(endpoint, "first", PATIENCE):
        ours, theirs = descriptors(), descriptors(process.pid)
        for n in range(5000):
            assert echo(endpoint, [n]) == [n]
        assert descriptors() == ours
        while descriptors(process.pid) > theirs:
            time.sleep(0.001)


def test_the_command_lines_modules_load_nothing_slow():
    # Without `site`, since the finder of an editable install loads pathlib by itself.
    program = """
import sys, types
sys.modules["peerbus"] = types.ModuleType("peerbus")
sys.modules["peerbus"].__path__ = [sys.argv[1]]
sys.path.append(sys.argv[2])
import peerbus.transport.blocking
print(*sys.modules)
"""
    roots = [os.path.dirname(os.path.dirname(module.__file__)) for module in (paths, msgpack)]
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", program, *roots], text=True).split()
    slow = {"dataclasses", "hashlib", "hmac", "logging", "pathlib", "secrets", "tempfile", "trio"}
    assert slow.isdisjoint(loaded)
