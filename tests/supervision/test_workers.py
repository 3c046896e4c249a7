"""Supervised async functions and subprocesses, and the example."""

import contextlib
import functools
import os
import pathlib
import subprocess
import sys
import tempfile

import pytest
import trio

from peerbus.supervision import (
    Child,
    GaveUp,
    Reply,
    Supervisor,
    open_supervisor,
)
from tests.supervision.probes import Boom, settle

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")

# Each process holds a connection to the test, and ends when that closes: none can outlive the test.
FAMILY = """
import os, signal, socket, sys
if sys.argv[2] == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
role = b"p" if os.fork() else b"g"
link = socket.socket(socket.AF_UNIX)
link.connect(sys.argv[1])
link.send(role)
sys.exit(int(link.recv(1) or 0))
"""


class Family:
    """A subprocess and its own child."""

    def __init__(self, listener, stack):
        self._listener, self._stack = listener, stack

    def child(self, manner="polite", **options):
        command = [sys.executable, "-c", FAMILY]
        return Child("p", command, args=(self._listener.getsockname(), manner), **options)

    async def meet(self):
        links = [self._stack.enter_context((await self._listener.accept())[0]) for _ in range(2)]
        roles = {await link.recv(1): link for link in links}
        self.parent, self.grandchild = roles[b"p"], roles[b"g"]

    async def gone(self):
        return [await self.parent.recv(1), await self.grandchild.recv(1)] == [b"", b""]


@pytest.fixture
async def family():
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        listener = stack.enter_context(trio.socket.socket(trio.socket.AF_UNIX))
        await listener.bind(f"{folder}/s")
        listener.listen()
        yield Family(listener, stack)


@posix
@pytest.mark.parametrize(("manner", "shutdown"), [("polite", 600), ("stubborn", 0.01)])
async def test_closing_ends_a_subprocess_and_its_children(family, manner, shutdown):
    async with open_supervisor(Supervisor([family.child(manner, shutdown=shutdown)])) as root:
        await family.meet()
    assert await family.gone()
    with pytest.raises(ChildProcessError):
        os.waitpid(root.find("p").pid, os.WNOHANG)


@posix
@pytest.mark.parametrize("ending", ["kill", "exit"])
async def test_a_restart_leaves_no_grandchild_behind(family, ending):
    async with open_supervisor(Supervisor([family.child(restart="transient")])) as root:
        await family.meet()
        root.kill("p") if ending == "kill" else await family.parent.send(b"3")
        assert await family.gone()
        await family.meet()
        assert root.find("p").restarts == 1


@pytest.mark.parametrize(("status", "failure"), [(0, "None"), (3, "ProcessFailed('exit status 3')")])
async def test_the_exit_status_is_the_exit_reason(status, failure):
    child = Child("p", [pathlib.Path(sys.executable), "-c", f"raise SystemExit({status})"], restart="temporary")
    async with open_supervisor(Supervisor()) as root:
        root.add(child).watch((ended := Reply()).set)
        assert repr(await ended) == failure


async def test_a_missing_command_is_a_failed_start(tmp_path):
    with pytest.raises(GaveUp) as caught:
        async with open_supervisor(Supervisor([Child("p", [tmp_path / "missing"])], intensity=1)):
            await trio.sleep_forever()
    assert isinstance(caught.value.__cause__, FileNotFoundError)


@pytest.mark.parametrize("error", [None, Boom, SystemExit])
@pytest.mark.parametrize("restart", ["permanent", "transient", "temporary"])
async def test_an_async_function_restarts_by_its_type(autojump_clock, restart, error):
    runs = []

    async def work(first, second):
        runs.append((first, second))
        if len(runs) > 1:
            await trio.sleep_forever()
        if error:
            raise error

    async with open_supervisor(Supervisor([Child("w", functools.partial(work, 1), args=(2,), restart=restart)])):
        await trio.sleep(1)
    again = restart == "permanent" or (restart == "transient" and error is not None)
    assert runs == [(1, 2)] * (1 + again)


async def test_wrong_arguments_are_a_crash():
    with pytest.raises(GaveUp) as caught:
        async with open_supervisor(Supervisor([Child("w", trio.sleep)], intensity=0)):
            await trio.sleep_forever()
    assert isinstance(caught.value.__cause__, TypeError)


async def test_an_error_in_a_tasks_clean_up_is_logged(caplog):
    async def untidy():
        try:
            await trio.sleep_forever()
        finally:
            raise Boom

    async with open_supervisor(Supervisor([Child("w", untidy)])):
        await settle()
    assert [record.exc_info[0] for record in caplog.records] == [Boom]


def test_the_example_runs():
    example = pathlib.Path(__file__).parents[2] / "examples" / "supervise_workers.py"
    result = subprocess.run([sys.executable, "-W", "error", example], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert [line.split() for line in result.stdout.splitlines()[-4:]] == [
        ["counter", "running", "restarts=1"],
        ["hasher", "running", "restarts=0"],
        ["ticker", "running", "restarts=0"],
        ["sleeper", "running", "restarts=0"],
    ]
