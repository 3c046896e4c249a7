"""What the tests of supervised work share."""

import contextlib
import importlib.util
import inspect
import pathlib
import subprocess
import sys
import textwrap
import threading

import anyio
import pytest

from peerbus import testing
from tests.support import PATIENCE, lenient

needs_pydantic = pytest.mark.skipif(not importlib.util.find_spec("pydantic"), reason="Wine cannot load pydantic")


def on_each_loop(test):
    """Runs an async test under trio and under asyncio."""

    def run(backend, **arguments):
        async def main():
            with anyio.fail_after(PATIENCE * 3):
                await test(**arguments)

        anyio.run(main, backend=backend)

    backend = inspect.Parameter("backend", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = inspect.Signature([backend, *inspect.signature(test).parameters.values()])
    run.__name__ = test.__name__
    return pytest.mark.parametrize("backend", ["trio", "asyncio"])(run)


@contextlib.asynccontextmanager
async def serving(agent, **settings):
    """A testing host, where the session `w` runs the agent `a`."""
    async with testing.open_host(agents={"a": agent}, **lenient(**settings)) as host:
        await host.session("w", agent="a")
        yield host


@contextlib.contextmanager
def serving_sync(agent, **settings):
    with testing.open_host_sync(agents={"a": agent}, **lenient(**settings)) as host:
        host.session("w", agent="a")
        yield host


async def events(watcher, sent, after=0):
    return [event async for event in watcher.watch(sent.message_id, after=after)]


async def eventually(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():
            await anyio.sleep(0.001)


class Stuck:
    """Holds threads until the block ends."""

    def __init__(self):
        self.entered, self._free = threading.Event(), threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._free.set()

    def hold(self):
        self.entered.set()
        self._free.wait()


@contextlib.contextmanager
def other_process(home, agents, body):
    """A blocking host on `home`, which runs `body` and stays until the block ends. Then it is killed."""
    script = "\n".join(
        [
            "import sys, threading, peerbus",
            "from tests.support import lenient",
            "def say(*words): print(*words, flush=True)",
            "stay = threading.Event().wait",
            textwrap.dedent(agents),
            "with peerbus.open_host_sync(sys.argv[1], agents=agents, **lenient(cross_process=True)) as host:",
            textwrap.indent(textwrap.dedent(body), "    "),
            "    stay()",
        ]
    )
    command, root = [sys.executable, "-c", script, str(home)], pathlib.Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


async def said(process):
    return (await anyio.to_thread.run_sync(process.stdout.readline, abandon_on_cancel=True)).strip()
