"""The package as a guest in someone else's program."""

import asyncio
import dataclasses
import signal
import subprocess
import sys

import pytest
import trio

import peerbus
from peerbus.supervision import LoopActor
from tests.support import refused, until

RECORDS = {
    "Allow",
    "Answer",
    "Event",
    "Grant",
    "Message",
    "Receipt",
    "Replied",
    "Restart",
    "Revoked",
    "RosterRow",
    "SameWorkspace",
    "Sent",
    "Stats",
    "StoredMessage",
}
HANDLES = {"Host", "Session", "Turn", "SyncHost", "SyncSession", "SyncTurn"}

EVERYTHING_GOES_WRONG = """
import pathlib, sys, peerbus

def fail(turn):
    raise ValueError("in a plain agent")

async def crash(*_):
    raise ValueError("in async code")

with peerbus.open_host_sync(sys.argv[1], agents={"fail": fail, "crash": crash}, loop=sys.argv[2]) as host:
    pathlib.Path(host.home, "config.toml").write_text("[[broken")
    host.supervise("worker", crash, restart="temporary")
    host.kill("router")
    for name in ("fail", "crash"):
        host.session(name, agent=name)
        assert host.ask(name, "go").status == "failed"
"""


def test_the_export_list():
    others = {"BusError", "CutOff", "Failed", "ToolResult", "frame", "open_host", "open_host_sync", "per_session"}
    others |= {"Retry", "agent"}
    assert sorted(peerbus.__all__) == sorted(RECORDS | HANDLES | others)
    assert [getattr(peerbus, name).__name__ for name in peerbus.__all__] == peerbus.__all__
    assert not hasattr(peerbus, "nonsense")


@pytest.mark.parametrize("name", sorted(RECORDS))
def test_a_result_is_a_frozen_record(name):
    record = getattr(peerbus, name)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(object.__new__(record), dataclasses.fields(record)[0].name, None)


@pytest.mark.parametrize("name", ["Host", "Session", "Turn"])
def test_a_blocking_handle_has_every_method_of_its_async_twin(name):
    def methods(handle):
        return {key for key in dir(handle) if not key.startswith("_") and callable(getattr(handle, key))}

    assert methods(getattr(peerbus, f"Sync{name}")) == methods(getattr(peerbus, name))


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_the_library_prints_nothing_but_failed_turns(home, loop):
    done = subprocess.run([sys.executable, "-W", "error", "-c", EVERYTHING_GOES_WRONG, home, loop], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")
    assert [line for line in done.stderr.decode().splitlines() if not line.startswith(("  ", "Traceback"))] == [
        *("turn 1 of fail failed", "ValueError: in a plain agent"),
        *("turn 1 of crash failed", "ValueError: in async code"),
    ]


def test_under_asyncio_the_default_interrupt_handler_and_the_wakeup_descriptor_stay(home):
    def signal_state():
        descriptor = signal.set_wakeup_fd(-1)
        signal.set_wakeup_fd(descriptor)
        return signal.getsignal(signal.SIGINT), descriptor

    async def main():
        before = signal_state()
        async with peerbus.open_host(home):
            assert signal_state() == before
        assert signal_state() == before

    loop = asyncio.new_event_loop()  # unlike `asyncio.run`, this leaves the default handler, which trio would replace
    try:
        loop.run_until_complete(main())
    finally:
        loop.close()


async def test_supervised_functions_and_actors_are_restarted_under_workers_and_stopped_at_the_close(reopen):
    log = []

    async def function():
        log.append("start")
        try:
            await trio.sleep_forever()
        finally:
            log.append("stop")

    class Echo(LoopActor):
        def on_receive(self, message):
            return message

    async with reopen() as host:
        await host.supervise("function", function)
        echo = await host.supervise("echo", Echo)
        with refused("invalid-argument", "already exists"):
            await host.supervise("echo", Echo)
        await until(lambda: log)
        for name in ("function", "echo"):
            await host.kill(f"workers/{name}")
        await until(lambda: len(log) == 3)
        assert await echo.call("hello") == "hello"
        workers = {child.path: child.restarts for child in host.tree() if child.path.startswith("workers/")}
        assert workers == {"workers/function": 1, "workers/echo": 1}
    assert log == ["start", "stop"] * 2


async def test_a_worker_that_keeps_failing_is_given_up_and_the_bus_goes_on(host, clock):
    async def crash():
        raise ValueError("no luck")

    worker = await host.supervise("crash", crash)
    await trio.sleep(60)
    await host.session("w", agent="shout")
    assert ((await host.ask("w", "hello")).text, worker.state) == ("HELLO", "failed")
