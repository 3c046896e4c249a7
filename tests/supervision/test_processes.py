import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace

import psutil
import pytest

from peerbus.supervision import processes
from peerbus.supervision.processes import Presence

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
AWKWARD = "s3cret with\r\nbreaks"


@pytest.fixture
def child() -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [sys.executable, "-uc", "print(); input()", AWKWARD, ""],
        env={"VALUE": AWKWARD},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout
        process.stdout.readline()
        yield process
        process.kill()


def test_a_matching_process_gets_the_signal(child: subprocess.Popen[bytes]) -> None:
    identity = processes.identify(child.pid)
    assert identity
    assert "s3cret" not in repr(identity)
    assert processes.check(identity) is Presence.SAME
    assert processes.send_signal(identity, signal.SIGTERM)
    assert child.wait() == -signal.SIGTERM
    assert processes.check(identity) is Presence.GONE
    assert not processes.send_signal(identity, signal.SIGTERM)


@pytest.mark.parametrize("difference", [{"started": 0.5}, {"command": "another"}])
def test_a_reused_pid_gets_no_signal(child: subprocess.Popen[bytes], difference: dict) -> None:
    stale = replace(processes.identify(child.pid), **difference)
    assert processes.check(stale) is Presence.DIFFERENT
    assert not processes.send_signal(stale, signal.SIGKILL)
    child.communicate(b"\n")
    assert child.returncode == 0


@pytest.mark.skipif(not hasattr(os, "waitid"), reason="needs waitid")
def test_a_zombie_is_gone(child: subprocess.Popen[bytes]) -> None:
    identity = processes.identify(child.pid)
    assert identity
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert psutil.pid_exists(child.pid)
    assert processes.check(identity) is Presence.GONE


def test_a_process_is_not_gone_while_one_of_its_threads_calls_exec() -> None:
    program = """
import os, sys, threading
n = int(sys.argv[1])
if n:
    threading.Thread(target=os.execv, args=(sys.executable, [*sys.orig_argv[:-1], str(n - 1)])).start()
    threading.Event().wait()
print(flush=True); input()
"""
    command = [sys.executable, "-Sc", program, "40"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            os.set_blocking(process.stdout.fileno(), False)
            while not process.stdout.read():
                assert not processes.is_gone(process.pid)
        finally:
            process.kill()


@pytest.mark.parametrize("pid", [0, -1])
def test_a_process_group_is_never_a_process(pid: int) -> None:
    assert processes.identify(pid) is None


def test_arguments_and_environment_are_read_exactly(child: subprocess.Popen[bytes]) -> None:
    assert processes.command_line(child.pid)[-2:] == [AWKWARD, ""]
    assert processes.initial_environment(child.pid)["VALUE"] == AWKWARD
