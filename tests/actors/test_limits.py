"""Rate, backlog and chain limits."""

import contextlib
import time

import pytest
import trio

import peerbus
from peerbus.actors.store import database, refusals
from peerbus.adapter import ExternalSession
from tests.support import EVERYONE, drain, refused, with_settings


async def test_by_default_a_model_may_send_ten_messages_in_any_minute(home, clock):
    async with peerbus.open_host(home, allow=EVERYONE) as host:
        code = await host.session("ann")
        ann = code._as_model()
        await host.session("bob")
        for _ in range(10):
            await code.send("bob", "does not count")
            await ann.send("bob", "hello")
            clock.jump(5)
        for retry_after in (10, 5, 5):
            with refused("rate-limited") as caught:
                await ann.send("bob", "too many")
            assert caught.value.retry_after == pytest.approx(retry_after, abs=0.01)
            await code.send("bob", "is not limited")
            clock.jump(caught.value.retry_after + 0.001)
            await ann.send("bob", "one has left the window")


@with_settings(max_sends_per_window=2)
async def test_a_rate_that_is_set_binds_code_and_models_together(ann, bob):
    senders = (ann, ann._as_model())
    for sender in senders:
        await sender.send("bob", "hello")
    for sender in senders:
        with refused("rate-limited"):
            await sender.send("bob", "too many")


@with_settings(max_sends_per_window=None, max_pending_per_pair=20)
async def test_the_backlog_binds_code_that_no_rate_does(ann, bob):
    for _ in range(20):
        await ann.send("bob", "hello")
    with refused("target-backlog"):
        await ann.send("bob", "too many")
    await bob.wait()
    assert (await ann.send("bob", "fits")).pending_from_you == 20


@pytest.mark.parametrize(
    ("max_wait", "by_model", "seconds"), [(None, False, 5000), (None, True, 600), (7, False, 7), (900, True, 900)]
)
async def test_max_wait_binds_only_a_model_unless_it_is_set(reopen, clock, max_wait, by_model, seconds):
    async with reopen(max_wait=max_wait) as host:
        ann = await host.session("ann")
        await host.session("bob")
        caller = ann._as_model() if by_model else ann
        assert await caller.wait(timeout=5000) is None
        assert trio.current_time() == pytest.approx(seconds)
        assert (await caller.ask("bob", "well?", timeout=5000)).status == "pending"
        assert trio.current_time() == pytest.approx(2 * seconds)


@with_settings(max_sends_per_window=1)
async def test_each_directed_pair_has_its_own_window(host, ann, bob):
    cat = await host.session("cat")
    pairs = [(ann, "bob"), (bob, "ann"), (ann, "cat"), (cat, "bob")]
    for sender, target in pairs:
        await sender.send(target, "hello")
    for sender, target in pairs:
        with refused("rate-limited"):
            await sender.send(target, "again")


@with_settings(max_sends_per_window=5)
async def test_every_kind_of_send_counts_once(ann, bob):
    await ann.send("bob", ["in", "parts"], key="k")
    await ann.send("bob", ["in", "parts"], key="k")  # a repeat is free
    await ann.send("bob", "hello", supersede=True)
    await ann.send("bob", "hello", mode="note")
    await ann.send("bob", "hello", mode="steer")
    await ann.ask("bob", "well?", timeout=0)
    with refused("rate-limited"):
        await ann.send("bob", "hello", supersede=True)


@with_settings(max_sends_per_window=3)
@pytest.mark.parametrize("stored", [False, True])
async def test_racing_sends_get_no_more_than_the_budget(host, ann, worker, stored):
    if stored:
        await host.release("worker")
    errors = []

    async def send():
        errors.append((await ann.call_tool("bus_send", {"target": "worker", "text": "hello"})).error)

    async with trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(send)
    assert (errors.count(None), errors.count("rate-limited")) == (3, 97)


@with_settings(max_sends_per_window=1)
async def test_the_window_outlives_the_host(reopen):
    for expected in (contextlib.nullcontext(), refused("rate-limited")):
        async with reopen() as host:
            await host.session("bob")
            with expected:
                await (await host.session("ann")).send("bob", "hello")


@with_settings(max_pending_per_pair=2)
async def test_the_backlog_counts_one_senders_unclaimed_mail(host, ann, bob, worker, puppet):
    for text in ("claimed", "one", "two"):
        await ann.send("worker", text)
    for make_room in (puppet.play, worker.wait):
        with refused("target-backlog"):
            await ann.send("worker", "too many")
        await make_room()
        assert (await ann.send("worker", "fits")).pending_from_you == 2
    assert (await bob.send("worker", "hello")).pending_from_you == 1
    await host.cancel("worker")
    assert (await ann.send("worker", "hello", mode="note")).pending_from_you == 1


@with_settings(max_pending_per_pair=0)
async def test_a_backlog_limit_of_zero_is_off(ann, bob):
    for _ in range(1001):
        sent = await ann.send("bob", "hello")
    assert sent.pending_from_you == 1001


@with_settings(max_sends_per_window=1, max_pending_per_pair=1)
async def test_an_answer_spends_no_budget_and_fills_no_backlog(ann, bob):
    await ann.ask("bob", "well?", timeout=0)
    await bob.wait()
    await bob.reply("yes")
    assert (await bob.send("ann", "more")).pending_from_you == 1
    assert await drain(ann) == ["yes", "more"]


@with_settings(max_chain=3)
async def test_max_chain_ends_a_chain_and_fresh_input_starts_a_new_one(host, puppet):
    for id in ("ping", "pong"):
        await host.session(id, agent="puppet")
    for _ in range(2):
        await host.prompt("ping", "serve")
        for target in ("pong", "ping", "pong"):
            turn = await puppet.next()
            await turn.session.send(target, "yours")
            await puppet.end(turn)
        turn = await puppet.next()
        with refused("chain-limit", "max_chain"):
            await turn.session.send("ping", "yours")
        await puppet.end(turn)


@with_settings(max_chain=1)
async def test_many_messages_from_one_turn_are_no_chain(host, bob, worker, puppet):
    await host.prompt("worker", "go")
    turn = await puppet.next()
    for text in "abc":
        await turn.session.send("bob", text)
    assert await drain(bob) == ["a", "b", "c"]


@with_settings(max_chain=2)
async def test_late_answers_do_not_get_around_max_chain(host, bob, worker, puppet):
    await host.prompt("worker", "go")
    for _ in range(2):
        turn = await puppet.next()
        await turn.session.ask("bob", "well?", timeout=0)
        await puppet.end(turn)
        await bob.wait()
        await bob.reply("yes")
    with refused("chain-limit"):
        await (await puppet.next()).session.ask("bob", "well?", timeout=0)


def stopped_chains(home):
    """Those of the last day."""
    with contextlib.closing(database.Database(str(home / database.FILE))) as db:
        found = refusals.since(db, time.time() - 86400)
    return [(each.sender, each.target, each.times) for each in found if each.code == "chain-limit"]


async def test_by_default_two_agents_stop_thanking_each_other_and_that_is_reported(reopen, home, caplog):
    turns, stopped = [], trio.Event()

    async def polite(turn):
        turns.append(turn)
        try:
            await turn.session.send(turn.messages[0].sender, "thanks")
        except peerbus.BusError:
            stopped.set()

    async with reopen({"polite": polite}) as host:
        first, _ = [await host.session(id, agent="polite") for id in ("a", "b")]
        await first.send("b", "done")
        await stopped.wait()
    assert len(turns) == 40
    assert stopped_chains(home) == [("a", "b", 1)]
    assert caplog.messages == ["max_chain stopped a chain of messages: a could not write to b"]


@with_settings(max_chain=1)
async def test_a_stopped_chain_is_counted_and_forgotten_after_a_day(home, ann, bob, worker, puppet, clock):
    await ann.send("worker", "go")
    turn = await puppet.next()
    for _ in range(2):
        with refused("chain-limit"):
            await turn.session.send("bob", "on")
    assert stopped_chains(home) == [("worker", "bob", 2)]
    clock.jump(86401)
    assert stopped_chains(home) == []


@with_settings(max_chain=1)
@pytest.mark.parametrize("writer", ["application", "cli", "bob"])
@pytest.mark.parametrize("take", [lambda turn: turn.take_steering(), lambda turn: turn.session.wait()])
async def test_only_input_of_the_application_or_a_person_starts_a_chain_anew(host, ann, worker, puppet, writer, take):
    await ann.send("worker", "go")
    turn = await puppet.next()
    send = host.prompt if writer == "application" else (await host.session(writer)).send
    await send("worker", "carry on", mode="steer")
    with refused("chain-limit"):
        await turn.session.send("ann", "before it is read")
    assert await take(turn)
    with refused("chain-limit") if writer == "bob" else contextlib.nullcontext():
        await turn.session.send("ann", "after")


@with_settings(max_chain=1)
async def test_the_chain_of_a_clients_turn_is_that_of_the_mail_that_it_takes(host, ann):
    client = await ExternalSession.open(host, "client")
    await client.begin_turn()
    for send, outcome in ((ann.send, refused("chain-limit")), (host.prompt, contextlib.nullcontext())):
        await send("client", "hello")
        await client.wait()
        with outcome:
            await client.send("ann", "thanks")
