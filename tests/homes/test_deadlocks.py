"""Asks that wait on each other across homes, where the loop goes through a pool's queue."""

import pytest
import trio

import peerbus
from peerbus.actors.homes import exchange
from peerbus.actors.homes.lending import Lender
from peerbus.actors.store.probes import Trail
from tests.homes.support import eventually, link, open_to, sees, serving, working

ROUND = 0.2
LONG_ENOUGH = 15 * ROUND  # to find a deadlock, were there one


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(exchange, "HELLO", ROUND)


def with_local_mail(*homes):
    return [*open_to(*homes), peerbus.Allow("*", "*")]


async def outcome_of_asking(session, target):
    try:
        answer = await session.ask(target, "leaf")
    except peerbus.BusError as error:
        return f"refused: {error.code}"
    return answer.status if answer.reason is None else answer.reason.partition(":")[0]


class Cast:
    """Has the one agent that everybody runs. Told "ask TARGET", it asks once `ready` is set. Told "hold", it
    stays busy until `released` is, and then asks if it was given a target.
    """

    def __init__(self):
        self.ready, self.released = trio.Event(), trio.Event()
        self.started, self.outcomes, self.leaves = 0, [], 0

    async def agent(self, turn):
        order, _, target = turn.text.partition(" ")
        self.started += 1
        if order == "leaf":
            self.leaves += 1
        else:
            await (self.released if order == "hold" else self.ready).wait()
        if target:
            self.outcomes.append(await outcome_of_asking(turn.session, target))
        return "done"

    async def begin(self, count):
        await eventually(lambda: self.started == count)
        self.ready.set()

    async def ends_with_one_broken(self, count):
        await eventually(lambda: len(self.outcomes) == count)
        assert sorted(self.outcomes) == ["answered"] * (count - 1) + ["ask-cycle"]

    async def waits_and_then_ends_well(self, count):
        await trio.sleep(LONG_ENOUGH)
        assert self.outcomes == []
        self.released.set()
        await eventually(lambda: len(self.outcomes) == count)
        assert self.outcomes == ["answered"] * count


@pytest.fixture
def cast():
    return Cast()


@pytest.mark.parametrize("pool", ["jobs", "jobs@b"])
@pytest.mark.parametrize("workers", [1, 3])
async def test_all_workers_wait_on_a_session_that_waits_for_one_of_them(hub, cast, pool, workers):
    async with serving(hub, "a", "b", agents={"x": cast.agent}) as a, working(hub, "b", cast.agent, "a", size=workers):
        ann = await a.session("ann")
        await sees(ann, "jobs@b")
        for _ in range(workers):
            await ann.send(pool, "ask x@a")
        await a.prompt("x", f"ask {pool}")
        await cast.begin(workers + 1)
        await cast.ends_with_one_broken(workers + 1)


async def test_each_worker_waits_on_another_session_and_all_of_those_on_the_pool(hub, cast):
    async with (
        serving(hub, "a", "b", agents={"x": cast.agent}) as a,
        working(hub, "b", cast.agent, "a", "c") as b,
        serving(hub, "c", "b", agents={"y": cast.agent}) as c,
    ):
        await b.prompt("jobs", "ask x@a")
        await b.prompt("jobs", "ask y@c")
        await a.prompt("x", "ask jobs@b")
        await c.prompt("y", "ask jobs@b")
        await cast.begin(4)
        await cast.ends_with_one_broken(4)


async def test_the_stuck_workers_are_in_three_homes(hub, cast):
    async with (
        working(hub, "a", cast.agent, size=1, allow=with_local_mail("b", "c")) as a,
        working(hub, "b", cast.agent, "a", size=1) as b,
        working(hub, "c", cast.agent, "a", size=1) as c,
    ):
        await sees(await a.session("ann"), "jobs@b", "jobs@c")
        await a.session("x", agent="job")
        for host, target in ((a, "x"), (b, "x@a"), (c, "x@a")):
            await host.prompt("jobs", f"ask {target}")
        await eventually(lambda: cast.started == 3)
        for _ in "bc":  # they wait in the queues of the two other homes
            await a.prompt("jobs", "leaf")
        await a.prompt("x", "ask jobs")
        await cast.begin(4)
        await cast.ends_with_one_broken(4)


async def test_two_pools_wait_in_each_others_queues(hub, cast):
    async with serving(hub, "a", "b", agents={"x": cast.agent}) as a, working(hub, "b", cast.agent, "a", size=1) as b:
        await a.pool("reviews", agent="x", size=1)
        ann, bob = await a.session("ann"), await b.session("bob")
        await sees(ann, "jobs@b")
        await sees(bob, "reviews@a")
        await ann.send("jobs", "ask reviews")
        await bob.send("reviews", "ask jobs")
        await cast.begin(2)
        await cast.ends_with_one_broken(2)


@pytest.mark.parametrize("pool", ["jobs", "jobs@b"])
async def test_no_ask_fails_while_one_worker_is_only_busy(hub, cast, pool):
    """With a job of its own home, of which the asker's home knows nothing."""
    async with serving(hub, "a", "b", agents={"x": cast.agent}) as a, working(hub, "b", cast.agent, "a") as b:
        ann = await a.session("ann")
        await b.prompt("jobs", "hold")
        await eventually(lambda: cast.started)
        await sees(ann, "jobs@b")
        await ann.send(pool, "ask x@a")
        await a.prompt("x", f"ask {pool}")
        await cast.begin(3)
        await cast.waits_and_then_ends_well(2)


async def test_no_ask_fails_while_one_worker_waits_on_a_session_that_is_only_busy(hub, cast):
    async with (
        serving(hub, "a", "b", agents={"x": cast.agent, "y": cast.agent}) as a,
        working(hub, "b", cast.agent, "a") as b,
    ):
        await a.prompt("y", "hold")
        await b.prompt("jobs", "ask x@a")
        await b.prompt("jobs", "ask y@a")
        await a.prompt("x", "ask jobs@b")
        await cast.begin(4)
        await cast.waits_and_then_ends_well(3)


async def test_a_second_ask_does_not_fail_while_the_freed_worker_is_busy(hub, monkeypatch):
    """The freed worker's loan has ended, so the next probe follows the other worker's, which leads back to its ask."""
    monkeypatch.setattr(exchange, "HELLO", 1)  # with a hurried round, old depths would be gone too soon to matter
    turns = {name: trio.Event() for name in ("x", "first", "second", "y")}  # the order in which they ask
    started, outcomes, may_finish = [], [], trio.Event()

    async def agent(turn):
        name, _, target = turn.text.partition(" ")
        if target:
            started.append(name)
            await turns[name].wait()
            outcomes.append(await outcome_of_asking(turn.session, target))
        elif turn.session.id == "jobs":
            await may_finish.wait()
        return "done"

    async with serving(hub, "a", "b", agents={"x": agent, "y": agent}) as a:
        await trio.sleep(0.5)  # so that the two homes' rounds are apart
        async with working(hub, "b", agent, "a") as b:
            ann = await a.session("ann")
            await sees(ann, "jobs@b")
            for text in ("first x@a", "second y@a"):
                await ann.send("jobs", text)
            for name in "xy":
                await a.prompt(name, f"{name} jobs")
            await eventually(lambda: len(started) == 4)
            for count, turn in enumerate(turns.values(), 1):
                turn.set()
                await eventually(lambda count=count: count_waits(a, b) == count or outcomes)
            await eventually(lambda: outcomes)
            await trio.sleep(2)
            assert outcomes == ["ask-cycle"]
            may_finish.set()
            await eventually(lambda: len(outcomes) == 4)
            assert outcomes == ["ask-cycle", "answered", "answered", "answered"]


def count_waits(*hosts):
    return sum(host._bus.db.value("SELECT count(*) FROM waits") for host in hosts)


async def prepare_a_loop_in_one_home(host, cast):
    """The pool's one worker there asks x, which will ask the pool once it is released."""
    await sees(await host.session("ann"), "jobs@b")
    await host.session("x", agent="job")
    await host.prompt("x", "hold jobs")
    await host.prompt("jobs", "ask x")
    await cast.begin(2)
    await eventually(lambda: host.messages(outcome="queued"))


async def test_an_ask_back_into_a_pool_is_not_refused_if_a_worker_abroad_can_take_it(hub, cast):
    async with (
        working(hub, "a", cast.agent, size=1, allow=with_local_mail("b")) as a,
        working(hub, "b", cast.agent, "a"),
    ):
        await prepare_a_loop_in_one_home(a, cast)
        cast.released.set()
        await eventually(lambda: len(cast.outcomes) == 2)
        assert cast.outcomes == ["answered"] * 2


async def test_such_an_ask_fails_later_if_no_worker_abroad_may_have_it(hub, cast):
    rules = [peerbus.Allow("*", "*"), peerbus.Allow("ann", "*@b")]
    async with working(hub, "a", cast.agent, size=1, allow=rules) as a, working(hub, "b", cast.agent, "a"):
        await prepare_a_loop_in_one_home(a, cast)
        cast.released.set()
        await cast.ends_with_one_broken(2)
        assert cast.leaves == 1  # the job of the ask that failed is not run


async def test_such_an_ask_fails_although_the_workers_abroad_are_busy_with_others_jobs(hub, cast):
    async def never_ends(turn):
        await trio.sleep_forever()

    rules = [peerbus.Allow("*", "*"), peerbus.Allow("ann", "*@b")]
    async with (
        working(hub, "a", cast.agent, size=1, allow=rules) as a,
        working(hub, "b", never_ends, "a", close_timeout=0) as b,
    ):
        await prepare_a_loop_in_one_home(a, cast)
        await (await a.session("ann")).send("jobs", "leaf")
        await eventually(lambda: b.messages(outcome="running"))
        cast.released.set()
        await cast.ends_with_one_broken(2)


async def test_such_an_ask_is_refused_while_the_link_is_down(hub, cast):
    async with (
        working(hub, "a", cast.agent, size=1, allow=with_local_mail("b")) as a,
        working(hub, "b", cast.agent, "a"),
    ):
        await prepare_a_loop_in_one_home(a, cast)
        hub.kill()
        await eventually(lambda: link(a).trouble)
        cast.released.set()
        await eventually(lambda: len(cast.outcomes) == 2)
        assert cast.outcomes == ["refused: ask-cycle", "answered"]


async def test_such_an_ask_fails_later_if_the_link_goes_down_after_it(hub, cast, monkeypatch):
    monkeypatch.setattr(Lender, "lend", lambda self, pool: None)  # as if the link had gone just before that
    async with (
        working(hub, "a", cast.agent, size=1, allow=with_local_mail("b")) as a,
        working(hub, "b", cast.agent, "a"),
    ):
        await prepare_a_loop_in_one_home(a, cast)
        with monkeypatch.context() as patch:
            patch.setattr(Trail, "begin", lambda self, asks: None)
            cast.released.set()
            await eventually(lambda: count_waits(a) == 2)
            hub.kill()
            await eventually(lambda: link(a).trouble)
        await cast.ends_with_one_broken(2)
