"""Ctrl-C in a real program that embeds a host."""

import os
import signal
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, signal, sys, time, trio, peerbus

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
home, kind = sys.argv[1:]

def agent(turn):
    print("running", flush=True)
    time.sleep(600)

async def main():
    async with peerbus.open_host(home, agents={"agent": agent}, close_timeout=0) as host:
        await host.session("w", agent="agent")
        await host.ask("w", "well?", key="k")

try:
    if kind == "blocking":
        with peerbus.open_host_sync(home, agents={"agent": agent}, close_timeout=0) as host:
            host.session("w", agent="agent")
            host.ask("w", "well?", key="k")
    else:
        trio.run(main) if kind == "trio" else asyncio.run(main())
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
@pytest.mark.parametrize("kind", ["trio", "asyncio", "blocking"])
async def test_ctrl_c_closes_the_host_in_order_and_the_turn_runs_in_the_next(home, reopen, kind):
    command = [sys.executable, "-c", PROGRAM, home, kind]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert (process.stdout.read(), process.wait()) == ("interrupted\n", 0)
        finally:
            process.kill()
    async with reopen({"agent": lambda turn: f"attempt {turn.attempt}"}, max_attempts=1) as host:
        assert (await host.ask("w", "well?", key="k")).text == "attempt 2"


async def test_ctrl_c_that_lands_in_an_async_agent_is_for_the_program_and_cuts_the_turn_off(reopen, puppet):
    with pytest.raises(KeyboardInterrupt):
        async with reopen() as host:
            await host.session("w", agent="puppet")
            await host.prompt("w", "work")
            await puppet.play(KeyboardInterrupt())
            await host.ask("w", "is never answered")
    async with reopen():
        turn = await puppet.next()
        assert (turn.text, turn.attempt) == ("work", 2)
