"""The pass: what shares a commit, what a failure in it spares, and when anybody hears of it."""

import threading

import pytest
import trio

from peerbus.actors import protocol, syncer, tree
from peerbus.actors import protocol as m
from peerbus.actors.store import admission
from peerbus.actors.store.sqlite import files
from peerbus.actors.writer import Writer
from peerbus.tools.calls import handing_over
from tests.support import PATIENCE, connect, drain, fate, locked, refused, settle, until, with_settings


@pytest.fixture(autouse=True)
def _before_the_host(meter):
    pass


@pytest.fixture
def in_one_pass(home, begin):
    """Starts calls, in order, behind a lock. So all are ready when it goes."""

    async def in_one_pass(*coroutines):
        with locked(home):
            return [await begin(coroutine) for coroutine in coroutines]

    return in_one_pass


@pytest.fixture(params=["handler", "commit"])
def refusal(request, monkeypatch, meter):
    """Makes a handler crash, or the commit fail, once the message "bad" has been written. Gives the error's code."""
    conclude, is_spoilt = admission.conclude, []

    def spoil(db, delivery, *args, **keywords):
        committed = conclude(db, delivery, *args, **keywords)
        if delivery.post.body == "bad" and request.param == "handler":
            raise RuntimeError("a bug")
        if delivery.post.body == "bad":
            is_spoilt.append(True)
        return committed

    monkeypatch.setattr(admission, "conclude", spoil)
    meter.refuses_commit = lambda: bool(is_spoilt and is_spoilt.pop())
    return "delivery-failed" if request.param == "handler" else "store-failed"


async def test_concurrent_calls_share_commits(meter, ann, bob):
    before = meter.commits
    async with trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(ann.send, "bob", str(number))
    assert meter.commits - before <= 20
    assert len(set(await drain(bob))) == 200


async def test_a_lone_ask_is_two_commits_and_waits_for_no_timer(clock, meter, host, ann):
    await host.session("worker", agent="shout")
    await settle()
    before = meter.commits
    assert (await ann.ask("worker", "hello")).text == "HELLO"
    await settle()
    assert (meter.commits - before, trio.current_time()) == (2, 0)


async def test_a_refusal_spares_the_rest_of_its_pass(meter, ann, bob, in_one_pass):
    first, refusal, last = await in_one_pass(ann.send("bob", "a"), ann.send("nobody", "b"), ann.send("bob", "c"))
    before = meter.commits
    with refused("unknown-target"):
        await refusal.result()
    assert [(await call.result()).pending_from_you for call in (first, last)] == [1, 2]
    assert meter.commits - before == 1


@with_settings(max_sends_per_window=2, max_pending_per_pair=2)
async def test_a_failure_spares_the_rest_of_its_pass_and_spends_no_budget(ann, bob, in_one_pass, refusal):
    first, bad, last = await in_one_pass(*(ann.send("bob", text, key=text) for text in ("a", "bad", "c")))
    with refused(refusal):
        await bad.result()
    assert [(await call.result()).pending_from_you for call in (first, last)] == [1, 2]
    assert await drain(bob) == ["a", "c"]


async def test_a_turn_that_was_rolled_back_never_starts_and_leaves_its_session_free(ann, worker, puppet, refusal):
    with refused(refusal):
        await ann.send("worker", "bad")
    assert await puppet.is_idle()
    await ann.send("worker", "good")
    turn = await puppet.next()
    assert (turn.text, turn.number, turn.attempt) == ("good", 1, 1)


async def test_a_wait_gets_nothing_that_was_rolled_back(ann, bob, begin, refusal):
    waiting = await begin(bob.wait())
    with refused(refusal):
        await ann.send("bob", "bad")
    await ann.send("bob", "good")
    assert (await waiting.result()).text == "good"


async def test_an_ask_that_was_rolled_back_leaves_no_edge(ann, bob, refusal):
    with refused(refusal):
        await ann.ask("bob", "bad")
    assert (await bob.ask("ann", "and you?", timeout=0)).status == "pending"


async def test_turns_that_end_and_begin_in_a_failed_pass_do_so_once(home, ann, bob, worker, puppet, begin, refusal):
    asking, turn = await begin(ann.ask("worker", "first")), await puppet.next()
    await ann.send("worker", "second")
    with locked(home):
        await puppet.end(turn, "yes")
        bad = await begin(ann.send("bob", "bad"))
    with refused(refusal):
        await bad.result()
    assert (await asking.result()).text == "yes"
    await puppet.play()
    assert await puppet.is_idle()
    assert [(each.text, each.number, each.attempt) for each in puppet.turns] == [("first", 1, 1), ("second", 2, 1)]


@with_settings(allow=[])
async def test_a_grant_whose_commit_failed_allows_nothing(meter, host, ann, bob, in_one_pass):
    granting, sending = await in_one_pass(host.allow("ann", "bob"), ann.send("bob", "hello"))
    failures = iter([True, True])  # of both together, and of the grant alone
    meter.refuses_commit = lambda: next(failures, False)
    with refused("store-failed"):
        await granting.result()
    with refused("denied"):
        await sending.result()


async def test_a_turns_end_is_tried_until_it_is_committed_and_only_then_told(clock, meter, ann, worker, puppet, begin):
    asking = await begin(ann.ask("worker", "well?"))
    meter.refuses_commit = lambda: trio.current_time() < 5
    await puppet.play("yes")
    answer = await asking.result()
    assert trio.current_time() >= 5
    assert (answer.text, await fate(ann, answer), len(puppet.turns)) == ("yes", "completed", 1)


@pytest.fixture
def disk(monkeypatch):
    """A sync of the store lasts for as long as the test holds this."""
    lock, sync = threading.Lock(), files.sync

    def slow_sync(descriptor):
        with lock:
            sync(descriptor)

    monkeypatch.setattr(files, "sync", slow_sync)
    monkeypatch.setattr(syncer, "_QUICK", 0)  # it is a slow disk, whose syncs all run on a thread
    return lock


@with_settings(durability="power")
async def test_under_power_nobody_hears_of_a_commit_before_its_sync(disk, home, ann, bob, worker, puppet, nursery):
    heard = []

    async def note(call, *args):
        heard.append(await call(*args))

    def stored():
        with connect(home) as other:
            return other.execute("SELECT count(*) FROM messages").get

    with disk:
        for call in ((bob.wait,), (ann.send, "bob", "hello"), (ann.send, "worker", "work")):
            nursery.start_soon(note, *call)
        await until(lambda: stored() == 2)  # a sync holds up no later commit
        assert await puppet.is_idle()
        assert heard == []
    await puppet.next()
    await until(lambda: len(heard) == 3)


@with_settings(durability="power")
async def test_under_power_a_message_for_a_wait_that_ends_during_the_sync_goes_back(disk, ann, bob, begin):
    with disk:
        waiting, sending = await begin(bob.wait()), await begin(ann.send("bob", "hello"))
        await waiting.cancel()
    await sending.result()
    assert (await bob.wait(timeout=5)).text == "hello"
    assert await drain(bob) == []


@with_settings(durability="power")
async def test_under_power_that_message_is_not_overtaken_by_the_next(disk, ann, bob, begin):
    with disk:
        waiting = await begin(bob.wait())
        sends = [await begin(ann.send("bob", text)) for text in ("first", "second")]
        await waiting.cancel()
        again = await begin(bob.wait())
    assert (await again.result()).text == "first"
    for send in sends:
        await send.result()
    assert await drain(bob) == ["second"]


async def wait_in_a_block(session):
    async with handing_over(session, "bus_wait", {}) as result:
        return result


@with_settings(durability="power")
async def test_under_power_a_sweep_during_the_sync_gives_no_message_twice(disk, host, ann, bob, begin):
    reading = await begin(wait_in_a_block(bob))
    await ann.wait(timeout=0)  # by now the wait's row is synced
    with disk:
        await begin(ann.send("bob", "hello"))
        host._bus.ask_coordinator.tell(m.Poll())
        await settle()
    assert "hello" in (await reading.result()).text
    assert await drain(bob) == []


async def test_two_looks_at_a_wait_in_one_pass_give_no_message_twice(home, host, ann, bob, begin):
    """The sweep and another host's hint can each ask for one."""
    reading = await begin(wait_in_a_block(bob))
    (wait,) = host._bus._waiters.open
    with locked(home):
        await begin(ann.send("bob", "hello"))
        host._bus.ask_coordinator.tell(m.Collect(wait))
        await settle()
    assert "hello" in (await reading.result()).text
    assert await drain(bob) == []


@with_settings(durability="power")
async def test_under_power_a_close_that_meets_a_slow_sync_leaves_no_caller_waiting(disk, reopen, begin, monkeypatch):
    monkeypatch.setattr(tree, "_LAST_WRITES", 0)
    close = Writer.close
    monkeypatch.setattr(Writer, "close", lambda writer: (close(writer), disk.release()))
    async with reopen() as host:
        ann, _ = await host.session("ann"), await host.session("bob")
        disk.acquire()
        sends = [await begin(ann.send("bob", text)) for text in ("in this sync", "in the next")]
    with trio.fail_after(PATIENCE):
        assert [(await call.result()).pending_from_you for call in sends] == [1, 2]


async def test_an_input_that_comes_after_the_close_runs_no_pass(reopen, caplog):
    async with reopen() as host:
        bus = host._bus
    bus.writer.submit(bus.ask_coordinator, protocol.ConfirmAnswers())
    assert caplog.messages == []
