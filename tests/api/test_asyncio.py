"""Cancellation under asyncio, which can strike between a result and its caller."""

import asyncio
import contextlib
import functools
import random
import sys

import pytest

import peerbus
from tests.support import PATIENCE, drain, fate, lenient, refused, shout


def in_asyncio(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE))

    return run


async def spin(times=10):
    for _ in range(times):
        await asyncio.sleep(0)


async def start(coroutine):
    task = asyncio.ensure_future(coroutine)
    await spin()
    return task


async def by_timeout(coroutine, seconds):
    async with asyncio.timeout(seconds):
        return await coroutine


@in_asyncio
async def test_a_wait_that_is_cancelled_just_after_it_took_a_message_puts_it_back_in_its_place(home):
    async with peerbus.open_host(home, **lenient()) as host:
        ann, bob = await host.session("ann"), await host.session("bob")
        waiting = await start(bob.wait())
        sends = [asyncio.create_task(ann.send("bob", text)) for text in ("one", "two")]
        asyncio.get_running_loop().call_soon(waiting.cancel)
        await asyncio.wait([waiting, *sends])
        assert waiting.cancelled()
        assert await drain(bob) == ["one", "two"]


@in_asyncio
async def test_an_ask_that_is_cancelled_just_after_its_answer_came_gets_it_as_a_message(home):
    async with peerbus.open_host(home, **lenient()) as host:
        ann, bob = await host.session("ann"), await host.session("bob")
        asking = await start(ann.ask("bob", "well?"))
        await bob.wait()
        replying = asyncio.create_task(bob.reply("yes"))
        asyncio.get_running_loop().call_soon(asking.cancel)
        await asyncio.wait([asking, replying])
        assert asking.cancelled()
        assert await drain(ann) == ["yes"]


@pytest.mark.parametrize("limited", [by_timeout, asyncio.wait_for])
@in_asyncio
async def test_waits_that_time_out_around_the_arrival_of_mail_take_each_message_once(home, limited):
    chance, taken = random.Random(1), []

    async def read(bob):
        # The last limit outlasts a tick of Windows's clock, within which all the others are due at once.
        while len(taken) < 300:
            with contextlib.suppress(TimeoutError):
                taken.append((await limited(bob.wait(), chance.choice([0, 1e-9, 1e-4, 1e-3, 0.02]))).text)

    async with peerbus.open_host(home, **lenient()) as host, asyncio.TaskGroup() as group:
        ann, bob = await host.session("ann"), await host.session("bob")
        readers = [group.create_task(read(bob)) for _ in range(3)]
        for number in range(300):
            await spin(chance.randrange(4))
            await ann.send("bob", str(number))
        await asyncio.wait(readers)
        assert await drain(bob) == []
    assert sorted(map(int, taken)) == list(range(300))


@pytest.mark.parametrize("limited", [by_timeout, asyncio.wait_for])
@in_asyncio
async def test_asks_that_time_out_around_their_answers_get_each_answer_once(home, limited):
    chance, asked, answers = random.Random(2), [], []

    async def echo(turn):
        asked.append(turn.text)
        await spin(chance.randrange(4))
        return turn.text

    async with peerbus.open_host(home, agents={"echo": echo}, **lenient()) as host:
        ann = await host.session("ann")
        await host.session("echo", agent="echo")
        for number in range(300):
            with contextlib.suppress(TimeoutError):
                answers.append((await limited(ann.ask("echo", str(number)), chance.choice([1e-9, 1e-4, 1]))).text)
        await host.ask("echo", "last")
        assert sorted([*answers, *await drain(ann), "last"]) == sorted(asked)
        assert len(asked) > len(answers) > 0


@in_asyncio
async def test_a_message_that_a_turn_took_as_it_was_cut_off_has_one_taker(home):
    taken = []

    async def listen(turn):
        if turn.attempt == 1:
            await turn.session.wait()
        taken.extend(message.text for message in turn.messages[: turn.number - 1])

    async with peerbus.open_host(home, agents={"listen": listen}, **lenient()) as host:
        ann, worker = await host.session("ann"), await host.session("worker", agent="listen")
        await ann.send("worker", "start")
        await spin()
        outside = await start(worker.wait())
        sent, _ = await asyncio.gather(ann.send("worker", "once"), host.kill("sessions/worker"))
        assert (await outside).text == "once"
        await spin(50)
        assert await fate(ann, sent) == "received"
        assert taken == []


@in_asyncio
async def test_an_agent_that_awaits_a_cancelled_task_fails_its_turn_and_runs_once(home):
    attempts = []

    async def careless(turn):
        attempts.append(turn.attempt)
        task = await start(asyncio.sleep(PATIENCE))
        task.cancel()
        await task

    async with peerbus.open_host(home, agents={"careless": careless}) as host:
        await host.session("worker", agent="careless")
        answer = await host.ask("worker", "go")
    assert (answer.status, attempts) == ("failed", [1])
    assert "CancelledError" in answer.reason


@in_asyncio
async def test_an_agents_own_timeout_is_its_own_business(home):
    async def hasty(turn):
        with contextlib.suppress(TimeoutError):
            await by_timeout(turn.session.wait(), 0)
        return "gave up"

    async with peerbus.open_host(home, agents={"hasty": hasty}) as host:
        await host.session("worker", agent="hasty")
        assert (await host.ask("worker", "go")).text == "gave up"


@in_asyncio
async def test_a_task_that_is_cancelled_at_any_step_leaves_its_host_closed_and_the_home_free(home):
    async def use():
        async with peerbus.open_host(home, agents={"shout": shout}) as host:
            await host.session("worker", agent="shout")
            return (await host.ask("worker", "hello")).text

    others, steps = asyncio.all_tasks(), 0
    while True:
        task = asyncio.create_task(use())
        await spin(steps)
        if not task.cancel():
            break
        await asyncio.wait([task])
        assert task.cancelled()
        assert await use() == "HELLO"
        steps += 1 + steps // 16
    assert task.result() == "HELLO"
    assert asyncio.all_tasks() == others


@in_asyncio
async def test_a_caller_in_another_task_gets_disposed_when_the_host_closes(home):
    async with peerbus.open_host(home, **lenient()) as host:
        ann = await host.session("ann")
        await host.session("bob")
        calls = [await start(ann.wait()), await start(ann.ask("bob", "well?"))]
    for call in calls:
        with refused("disposed"):
            await call


@in_asyncio
async def test_hosts_on_one_loop_open_and_close_in_any_order(tmp_path):
    hooks = sys.get_asyncgen_hooks()
    first, second = contextlib.AsyncExitStack(), contextlib.AsyncExitStack()
    await first.enter_async_context(peerbus.open_host(tmp_path / "first"))
    async with second:
        host = await second.enter_async_context(peerbus.open_host(tmp_path / "second", agents={"shout": shout}))
        await first.aclose()
        await host.session("worker", agent="shout")
        assert (await host.ask("worker", "hello")).text == "HELLO"
    assert sys.get_asyncgen_hooks() == hooks
