"""A cancellation that an agent lets out is its own error. Only one from outside cuts its turn off."""

import asyncio

import anyio
import pytest
import trio

import peerbus


async def broken():
    raise ConnectionError("the tool's server went away")


async def awaits_a_cancelled_task():
    task = asyncio.create_task(asyncio.sleep(600))
    task.cancel()
    await task


async def leaves_a_timeout_open():
    await asyncio.timeout(0).__aenter__()


async def leaves_a_scope_open():
    anyio.CancelScope().__enter__().cancel()


async def leaves_a_task_group_open():
    group = await anyio.create_task_group().__aenter__()
    group.start_soon(broken)


@pytest.mark.parametrize(
    ("loop", "leak"),
    [
        ("asyncio", awaits_a_cancelled_task),
        ("asyncio", leaves_a_timeout_open),
        *((loop, leak) for loop in ("asyncio", "trio") for leak in (leaves_a_scope_open, leaves_a_task_group_open)),
    ],
)
def test_a_leaked_cancellation_fails_its_turn_once_and_no_other(home, loop, leak):
    runs = []

    async def agent(turn):
        runs.append(turn.text)
        if turn.text == "leak":
            await leak()
            await anyio.sleep_forever()
        await anyio.sleep(0)
        return "fine"

    async def main():
        async with peerbus.open_host(home, agents={"agent": agent}) as host:
            await host.session("w", agent="agent")
            return [await host.ask("w", text) for text in ("leak", "next")]

    leaked, following = trio.run(main) if loop == "trio" else asyncio.run(main())
    assert (leaked.status, following.text, runs) == ("failed", "fine", ["leak", "next"])
    assert leaked.reason.startswith("the turn raised ")


def test_a_shutdown_that_cancels_every_task_cuts_the_turn_off(home):
    async def main():
        running = asyncio.Event()

        async def agent(turn):
            if turn.attempt == 1:
                running.set()
                await asyncio.sleep(600)
            return f"attempt {turn.attempt}"

        async with peerbus.open_host(home, agents={"agent": agent}) as host:
            await host.session("w", agent="agent")
            pending = await host.ask("w", "well?", timeout=0)
            await running.wait()
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            return await host.wait(ask_id=pending.ask_id)

    assert asyncio.run(main()).text == "attempt 2"
