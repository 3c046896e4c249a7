"""`host.pool`."""

import contextlib
import itertools
import threading

import anyio
import pytest

import peerbus
from peerbus import testing
from tests.api.work.support import Stuck, eventually, on_each_loop, other_process, said, serving, serving_sync
from tests.support import PATIENCE, drain, fate, lenient, refused, settle, shout


async def test_mail_goes_to_whichever_worker_is_free(host, puppet, ann):
    await host.pool("p", agent="puppet", size=2)
    sent = [await ann.send("p", text) for text in "abc"]
    first, second = await puppet.next(), await puppet.next()
    assert await puppet.is_idle()
    second.save("ignored")
    await puppet.end(second)
    third = await puppet.next()
    assert ({first.text, second.text}, third.text, third.state) == ({"a", "b"}, "c", None)
    assert sorted([await fate(ann, each) for each in sent]) == ["completed", "running", "running"]


def test_plain_workers_run_side_by_side_under_a_sessions_rules_and_keys():
    three = threading.Barrier(3, timeout=PATIENCE)
    with serving_sync(lambda turn: three.wait(), allow=[]) as host:
        host.pool("p", agent="a", size=3)
        ann = host.session("ann")
        with refused("denied"):
            ann.send("p", "go")
        host.allow("ann", "p")
        ids = {ann.send("p", "go", key=key).message_id for key in "aabbc"}
        host.idle()
        assert [ann.status(id).outcome for id in ids] == ["completed"] * 3


@on_each_loop
async def test_a_turn_that_waits_for_a_retry_holds_no_worker():
    async def agent(turn):
        if turn.text == "busy" and turn.attempt == 1:
            raise peerbus.Retry(after=100)
        return turn.text

    async with serving(agent) as host:
        await host.pool("p", agent="a", size=1)
        asked = await host.ask("p", "busy", timeout=0)
        assert (await host.ask("p", "next")).text == "next"
        await host.advance(101)
        assert (await host.wait(ask_id=asked.ask_id, timeout=0)).text == "busy"


async def test_two_hosts_share_the_mail_and_one_takes_over_when_the_other_closes(reopen):
    ran, go = [], anyio.Event()

    def agents(name):
        async def agent(turn):
            ran.append((name, turn.text, turn.attempt))
            await go.wait()
            return name

        return {"a": agent}

    async with reopen(agents("stays"), cross_process=True) as stays:
        async with reopen(agents("leaves"), cross_process=True) as leaves:
            await leaves.pool("p", agent="a", size=2)
            await stays.pool("p", agent="a", size=1)
            asked = [await stays.ask("p", text, timeout=0) for text in "abcd"]
            await eventually(lambda: len(ran) == 3)
            assert sorted(name for name, _, _ in ran) == ["leaves", "leaves", "stays"]
        go.set()
        assert [(await stays.wait(ask_id=each.ask_id)).text for each in asked] == ["stays"] * 4
    assert sorted(attempt for _, _, attempt in ran) == [1, 1, 1, 1, 2, 2]


async def test_the_turns_of_a_host_that_dies_go_to_the_others(home, reopen):
    async def agent(turn):
        return f"{turn.text} {turn.attempt}"

    agents = "agents = {'a': lambda turn: (say(turn.text), stay())}"
    async with reopen({"a": agent}, cross_process=True) as host:
        with other_process(home, agents, "host.pool('p', agent='a', size=1); say('ready')") as process:
            assert await said(process) == "ready"
            asked = await host.ask("p", "job", timeout=0)
            assert await said(process) == "job"
            await host.pool("p", agent="a", size=1)
            assert (await host.ask("p", "beside")).text == "beside 1"
        assert (await host.wait(ask_id=asked.ask_id)).text == "job 2"


async def test_cancel_stops_every_worker_and_withdraw_only_one(host, puppet, ann):
    await host.pool("p", agent="puppet", size=2)
    sent = [await ann.send("p", text) for text in "abcd"]
    await ann.withdraw(sent[0].message_id)
    await settle()
    assert [await fate(ann, each) for each in sent] == ["cancelled", "running", "running", "queued"]
    await host.cancel("p")
    assert [await fate(ann, each) for each in sent] == ["cancelled", "cancelled", "cancelled", "discarded"]
    await settle()
    again = [await ann.send("p", text) for text in "ef"]
    assert [await fate(ann, each) for each in again] == ["running"] * 2


@on_each_loop
async def test_each_worker_has_its_own_factory_and_mail_loads_a_released_pool():
    numbers, inside = itertools.count(), set()

    @contextlib.asynccontextmanager
    async def factory(session):
        inside.add(number := next(numbers))
        yield shout
        inside.remove(number)

    async with testing.open_host(agents={"a": peerbus.per_session(factory)}) as host:
        await host.pool("p", agent="a", size=3)
        await host.idle()
        assert inside == {0, 1, 2}
        await host.release("p")
        assert inside == set()
        assert (await host.ask("p", "hi")).text == "HI"
        await host.idle()
        assert inside == {3, 4, 5}
        await host.delete("p")
        await host.idle()
        assert inside == set()


def test_a_worker_whose_thread_is_left_behind_is_replaced_and_its_turn_is_not_repeated():
    pair, stuck_turns = threading.Barrier(2, timeout=PATIENCE), []

    def agent(turn):
        pair.wait() if turn.text == "meet" else (stuck_turns.append(turn.attempt), stuck.hold())

    factory = peerbus.per_session(lambda session: contextlib.nullcontext(agent))
    with serving_sync(peerbus.agent(factory, timeout=100)) as host, Stuck() as stuck:
        host.pool("p", agent="a", size=2)
        host.prompt("p", "stick")
        assert stuck.entered.wait(PATIENCE)
        with pytest.raises(TimeoutError):
            host.advance(101)
        sent = [host.prompt("p", "meet") for _ in range(2)]
        host.idle()
        assert ([host.status(each.message_id).outcome for each in sent], stuck_turns) == (["completed"] * 2, [1])


@pytest.mark.parametrize(("size", "expected"), [(1, "ask-cycle"), (2, "leaf")])
@on_each_loop
async def test_an_ask_back_into_a_pool_is_refused_only_if_no_worker_could_take_it(size, expected):
    async def agent(turn):
        if not turn.data:
            return "leaf"
        try:
            return (await turn.session.ask(turn.data[0], data=turn.data[1:])).text
        except peerbus.BusError as error:
            return error.code

    async with serving(agent) as host:
        await host.pool("p", agent="a", size=size)
        assert (await host.ask("p", data=["w", "p"])).text == expected
        assert (await host.ask("w", data=["p", "w"])).text == "ask-cycle"


async def test_a_busy_worker_that_is_not_stuck_prevents_the_refusal_until_it_would_be(host, puppet, worker, begin):
    await host.pool("p", agent="puppet", size=2)
    for text in "ab":
        await host.prompt("p", text)
    first, second = await puppet.next(), await puppet.next()
    await begin(first.session.ask("worker", "down"))
    middle = await puppet.next()
    back = await begin(middle.session.ask("p", "back"))
    with refused("ask-cycle"):
        await second.session.ask("worker", "now all would wait")
    await puppet.end(second)
    await puppet.play("made it")
    assert (await back.result()).text == "made it"


async def test_a_late_answer_to_a_worker_starts_no_turn(host, puppet, bob):
    pool = await host.pool("p", agent="puppet", size=1)
    await host.prompt("p", "go")
    turn = await puppet.next()
    asked = await turn.session.ask("bob", "well?", timeout=0)
    await puppet.end(turn)
    await bob.reply("late", ask_id=asked.ask_id)
    assert (await puppet.is_idle(), await drain(pool)) == (True, [])
    assert (await pool.wait(ask_id=asked.ask_id)).text == "late"


async def test_bad_pools_are_refused(home, host, worker):
    for size in (0, 1001, "2", True):
        with refused("invalid-argument", "size"):
            await host.pool("p", agent="shout", size=size)
    with refused("invalid-argument", "no agent"):
        await host.pool("p", agent="shuot", size=1)
    with refused("invalid-argument", "cannot become a pool"):
        await host.pool("worker", agent="shout", size=1)
    await host.pool("p", agent="shout", size=1)
    async with peerbus.open_host(home, agents={"shout": shout}, **lenient()) as unlinked:
        with refused("target-busy", "cross_process"):
            await unlinked.pool("p", agent="shout", size=1)
