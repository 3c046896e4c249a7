"""`peerbus.testing`."""

import contextlib
import os
from datetime import timedelta

import anyio
import pytest

import peerbus
from peerbus import testing
from tests.api.work.support import needs_pydantic, on_each_loop, serving, serving_sync
from tests.support import drain, refused, shout


def broken(turn):
    raise KeyError(turn.text)


@on_each_loop
async def test_each_error_of_an_agent_is_raised_once_by_the_next_call():
    async with serving(broken) as host:
        with pytest.raises(KeyError, match="asked"):
            await host.ask("w", "asked")
        await host.prompt("w", "prompted")
        with pytest.raises(KeyError, match="prompted"):
            await host.idle()
        assert os.path.isdir(host.home)
    assert not os.path.exists(host.home)


def test_the_end_of_the_block_raises_what_nothing_else_has():
    with pytest.raises(KeyError, match="unseen"), serving_sync(broken) as host:
        assert host.session("ann").ask("w", "unseen").status == "failed"


def test_a_factorys_error_is_raised_too():
    @contextlib.contextmanager
    def factory(session):
        yield {}["resource"]

    with testing.open_host_sync(agents={"a": peerbus.per_session(factory)}) as host:
        with refused("resume-failed"):
            host.session("w", agent="a")
        with pytest.raises(KeyError, match="resource"):
            host.idle()


@on_each_loop
async def test_idle_waits_for_a_whole_chain_of_turns_and_names_what_runs_on():
    async def relay(turn):
        await anyio.sleep(0.002 if turn.data else 1000)
        other = "x" if turn.session.id == "w" else "w"
        await turn.session.send("bob" if turn.data == 1 else other, "on", data=turn.data - 1)

    async with serving(relay) as host:
        bob, _ = await host.session("bob"), await host.session("x", agent="a")
        await host.prompt("w", data=10)
        await host.idle()
        assert await drain(bob) == ["on"]
        await host.prompt("x", data=0)
        with pytest.raises(TimeoutError, match="still at work: x"):
            await host.idle(timeout=0.01)


@on_each_loop
async def test_advance_runs_what_becomes_due_on_the_way_at_its_own_time():
    days = []

    async def agent(turn):
        days.append(round((host.now - start) / timedelta(days=1)))
        if turn.number == 2:
            await turn.session.wait(timeout=86400)
        await turn.session.send("w", "again", delay=timedelta(days=30))

    async with serving(agent) as host:
        start = host.now
        await host.prompt("w", "go")
        await host.advance(timedelta(days=100))
        assert (days, (host.now - start).days) == ([0, 30, 61, 91], 100)
        for span in (-1, "1", None, start.replace(tzinfo=None)):
            with refused("invalid-argument"):
                await host.advance(span)


@needs_pydantic
@on_each_loop
async def test_a_made_turn_is_a_real_one():
    @peerbus.agent(takes=int)
    async def agent(turn):
        await turn.emit("working")
        await turn.reply("early")
        turn.save(turn.state + turn.data)
        return turn.settings["model"]

    async with testing.open_host() as host:
        turn = await host.turn("add", data="2", sender="ann", state=1, settings={"model": "small"})
        assert (await agent(turn), turn.state, "from session ann" in turn.prompt) == ("small", 3, True)
        await host.idle()
        assert await drain(await host.session("ann")) == ["early"]
        assert (await anext(host.watch(turn.messages[0].id))).text == "working"
        plain = await host.turn("hi", question=False)
        assert (await shout(plain), plain.messages[0].kind, plain.state) == ("HI", "message", None)


def test_a_made_turn_of_a_blocking_host_blocks():
    with testing.open_host_sync() as host:
        turn = host.turn("hi", state=[1])
        turn.reply(turn.step("double", lambda: turn.text * 2))
        assert (host.wait(ask_id=turn.messages[0].ask_id).text, turn.state) == ("hihi", [1])
