"""Agents and factories that use the bus on their own session."""

import contextlib

import pytest
import trio

import peerbus

EVERYONE = [peerbus.Allow("*", "*")]


async def echo(turn):
    return turn.text


async def until_stored(session, id):
    while [row.live for row in await session.roster() if row.id == id] != [False]:
        await trio.sleep(0.01)


async def test_a_turn_that_releases_its_own_session_runs_once_however_long_it_goes_on(home, autojump_clock):
    attempts = []

    async def agent(turn):
        attempts.append(turn.attempt)
        await host.release(turn.session.id)
        await trio.sleep(20)
        return "done"

    async with peerbus.open_host(home, agents={"agent": agent}, allow=EVERYONE) as host:
        asker = await host.session("asker")
        await host.session("w", agent="agent")
        assert (await asker.ask("w", "hello")).text == "done"
        await until_stored(asker, "w")
    assert attempts == [1]


async def test_a_turn_that_releases_keep_cutting_off_fails_in_the_end(home, autojump_clock):
    async def agent(turn):
        await trio.sleep_forever()

    async with peerbus.open_host(home, agents={"agent": agent}, max_attempts=2) as host:
        await host.session("w", agent="agent")
        sent = await host.prompt("w", "hello")
        await host.release("w")
        await trio.sleep(1)
        await host.release("w")
        await trio.sleep(1)
        assert (await host.status(sent.message_id)).outcome == "failed"


@pytest.mark.parametrize("greet", ["send", "ask"])
async def test_factories_that_greet_each_other_both_load(home, autojump_clock, greet):
    greeting = False

    @contextlib.asynccontextmanager
    async def factory(session):
        if greeting and session.id == "a":
            await getattr(session, greet)("b", "a is up")
        elif greeting:
            await session.send("a", "b is up")
        yield echo

    async with peerbus.open_host(home, agents={"agent": peerbus.per_session(factory)}, allow=EVERYONE) as host:
        for id in "ab":
            await host.session(id, agent="agent")
            await host.release(id)
        greeting = True
        with trio.fail_after(10):
            assert (await host.ask("a", "hello")).text == "hello"


async def test_a_factory_can_say_goodbye_when_its_host_closes(home):
    @contextlib.asynccontextmanager
    async def factory(session):
        yield echo
        await session.send("box", "goodbye")

    async with peerbus.open_host(home, agents={"agent": peerbus.per_session(factory)}, allow=EVERYONE) as host:
        await host.session("box")
        await host.session("w", agent="agent")
    async with peerbus.open_host(home, allow=EVERYONE) as host:
        assert (await (await host.session("box")).wait(timeout=5)).text == "goodbye"
