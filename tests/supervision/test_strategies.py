"""The supervisor matrix, intensity and back-off, on virtual time."""

import contextlib
import itertools

import pytest
import trio

from peerbus.supervision import (
    ActorCrashed,
    ActorStopped,
    Child,
    GaveUp,
    Killed,
    LoopActor,
    Supervisor,
    open_supervisor,
    policy,
)
from tests.supervision.probes import Boom, Probe, World, crash, leave, states

GROUPS = {"one_for_one": "b", "rest_for_one": "bc", "one_for_all": "abc"}
RESTARTED = {
    "permanent": {"normal", "crash", "sys.exit", "kill"},
    "transient": {"crash", "sys.exit", "kill"},
    "temporary": set(),
}


def exit_process(actor):
    raise SystemExit(0)


def end(root, path, reason):
    if reason == "kill":
        root.kill(path)
    else:
        root.actor(path).tell({"normal": leave, "crash": crash, "sys.exit": exit_process}[reason])


@pytest.mark.parametrize("escalate", [False, True], ids=["tolerated", "escalated"])
@pytest.mark.parametrize("reason", ["normal", "crash", "sys.exit", "kill"])
@pytest.mark.parametrize("restart", RESTARTED)
@pytest.mark.parametrize("strategy", GROUPS)
async def test_matrix(autojump_clock, strategy, restart, reason, escalate):
    world = World()
    children = [world.actor("a"), world.actor("b", restart=restart), world.actor("c")]
    inner = Supervisor(children, strategy=strategy, intensity=0 if escalate else 1)
    async with open_supervisor(Supervisor([Child("in", inner), world.actor("outsider")])) as root:
        assert world.take() == ["start a", "start b", "start c", "start outsider"]
        end(root, "in/b", reason)
        await trio.sleep(1)

        restarted = reason in RESTARTED[restart]
        group = "" if not restarted else "abc" if escalate else GROUPS[strategy]
        expected = ["stop b"] if reason == "normal" else []
        expected += [f"stop {name}" for name in reversed(group) if name != "b"]
        expected += [f"start {name}" for name in group]
        assert world.take() == expected
        assert root.find("in").restarts == (restarted and escalate)
        assert [root.find(f"in/{name}").restarts for name in "ac"] == ["a" in group, "c" in group]
        left = {"permanent": "running", "transient": "running" if restarted else "stopped", "temporary": None}
        assert states(root).get("in/b") == left[restart]


@pytest.mark.parametrize("intensity", [0, 1, 3])
@pytest.mark.parametrize("strategy", GROUPS)
async def test_gives_up_at_more_than_intensity_and_a_group_restart_counts_once(autojump_clock, strategy, intensity):
    world = World()
    plan = Supervisor([world.actor(name) for name in "abc"], strategy=strategy, intensity=intensity)
    survived = 0
    with pytest.raises(GaveUp, match=f"more than {intensity} restarts") as caught:
        async with open_supervisor(plan) as root:
            for name in itertools.islice(itertools.cycle("abc"), 10):
                root.actor(name).tell(crash)
                await trio.sleep(0.1)
                survived += 1
    assert survived == intensity
    assert isinstance(caught.value.__cause__, Boom)
    assert sorted(states(root).values()) == ["failed", "stopped", "stopped"]


async def test_restarts_older_than_the_period_are_forgotten(autojump_clock):
    async with open_supervisor(Supervisor([World().actor("a")], intensity=1, period=5)) as root:
        for _ in range(20):
            root.kill("a")
            await trio.sleep(5.5)
        assert (root.find("a").state, root.find("a").restarts) == ("running", 20)


async def test_a_failed_start_counts(autojump_clock):
    world = World()
    world.bad_starts["a"] = 100
    with pytest.raises(GaveUp):
        async with open_supervisor(Supervisor([world.actor("a")], intensity=3)):
            await trio.sleep(60)
    assert world.events == ["refuse a"] * 4


async def test_back_off_doubles_up_to_its_cap(autojump_clock):
    times = []

    async def fail():
        times.append(trio.current_time())
        raise Boom

    plan = Supervisor([Child("a", fail)], intensity=6, period=1000, backoff=1, max_backoff=5)
    with pytest.raises(GaveUp):
        async with open_supervisor(plan):
            await trio.sleep(1000)
    assert [b - a for a, b in itertools.pairwise(times)] == [0, 1, 2, 4, 5, 5]


def test_back_off_does_not_overflow():
    assert policy.backoff(10**6, 0.01, 1) == 1


async def test_failing_starts_without_back_off_let_other_tasks_run(autojump_clock):
    world = World()
    world.bad_starts["a"] = 50
    async with open_supervisor(Supervisor([world.actor("a")], intensity=100, backoff=0)) as root:
        assert world.events == ["refuse a"]
        assert await root.actor("a").call("hello") == "hello"


@pytest.mark.parametrize("strategy", GROUPS)
async def test_later_children_wait_for_a_first_start_that_fails(autojump_clock, strategy):
    world = World()
    world.bad_starts["a"] = 2
    async with open_supervisor(Supervisor([world.actor("a"), world.actor("b")], strategy=strategy)):
        await trio.sleep(1)
        assert world.events == ["refuse a", "refuse a", "start a", "start b"]


async def test_one_child_in_back_off_does_not_hold_up_a_siblings_restart(autojump_clock):
    world = World()
    async with open_supervisor(Supervisor([world.actor("a"), world.actor("b")], backoff=1)) as root:
        with world.down(root.actor("a")):
            root.kill("b")
            assert states(root) == {"a": "restarting", "b": "running"}


async def test_a_child_that_crashes_on_its_backlog_still_starts_before_later_ones(autojump_clock):
    world = World()
    plan = Supervisor([world.actor("a"), world.slow("z", 1), world.actor("b")], strategy="one_for_all")
    async with open_supervisor(plan) as root:
        root.kill("a")
        root.actor("a").tell(crash)
        await trio.sleep(0.5)
        world.take()
        await trio.sleep(1)
        assert world.take() == ["stop z", "start a", "start a", "start b", "start z"]


async def test_a_group_restart_drops_a_temporary_sibling_and_revives_a_finished_transient_one(autojump_clock):
    world = World()
    children = [world.actor("a"), world.actor("b", restart="temporary"), world.actor("c", restart="transient")]
    async with open_supervisor(Supervisor(children, strategy="one_for_all")) as root:
        root.actor("c").tell(leave)
        root.kill("a")
        assert states(root) == {"a": "running", "c": "running"}


async def test_isolate_gives_up_one_child_and_counts_each_apart(autojump_clock):
    world = World()
    plan = Supervisor([world.actor(name) for name in "abc"], isolate=True, intensity=1)
    async with open_supervisor(plan) as root:
        ends = []
        root.find("a").watch(ends.append)
        for name in "abca":
            root.kill(name)
        assert states(root) == {"a": "failed", "b": "running", "c": "running"}
        assert [type(error) for error in ends] == [GaveUp]
        with pytest.raises(ActorStopped):
            await root.actor("a").call("hello")
        assert await root.add(world.actor("a")).call("again") == "again"


async def test_isolate_starts_siblings_of_a_child_that_cannot_start(autojump_clock):
    world = World()
    world.bad_starts["a"] = 100
    async with open_supervisor(Supervisor([world.actor("a"), world.actor("b")], isolate=True)) as root:
        assert states(root) == {"a": "restarting", "b": "running"}


async def test_giving_up_climbs_through_every_level(autojump_clock):
    leaf = Supervisor([World().actor("a")], intensity=0)
    plan = Supervisor([Child("mid", Supervisor([Child("leaf", leaf)], intensity=0))], intensity=0)
    with pytest.raises(GaveUp, match=r"^mid:") as caught:
        async with open_supervisor(plan) as root:
            root.kill("mid/leaf/a")
            await trio.sleep(60)
    assert isinstance(caught.value.__cause__.__cause__.__cause__, Killed)


async def test_giving_up_while_the_block_ends_is_still_raised(autojump_clock):
    world = World()
    with pytest.raises(GaveUp):
        async with open_supervisor(Supervisor([world.actor("a"), world.slow("b", 1)], intensity=0)) as root:
            root.kill("a")


async def test_gave_up_is_not_wrapped_by_a_nursery_in_the_block(autojump_clock):
    with pytest.raises(GaveUp):
        async with (
            open_supervisor(Supervisor([World().actor("a")], intensity=0)) as root,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(trio.sleep_forever)
            root.kill("a")


async def test_a_crash_logs_one_record_without_the_message(autojump_clock, caplog):
    class Picky(LoopActor):
        def on_receive(self, message):
            raise Boom

    async with open_supervisor(Supervisor([Child("a", Picky)])) as root:
        with contextlib.suppress(ActorCrashed):
            await root.actor("a").call("private words")
    [record] = caplog.records
    assert (record.child, record.restarts, record.action) == ("a", 0, "restarting")
    assert "private" not in caplog.text


@pytest.mark.parametrize(
    "build",
    [
        lambda: Child("", Probe),
        lambda: Child("a/b", Probe),
        lambda: Child("a", Probe, restart="always"),
        lambda: Child("a", Probe, shutdown=float("nan")),
        lambda: Supervisor(strategy="all"),
        lambda: Supervisor(intensity=-1),
        lambda: Supervisor(period=0),
        lambda: Supervisor(backoff=float("nan")),
        lambda: Supervisor(isolate=True, strategy="one_for_all"),
        lambda: Supervisor([Child("a", Probe), Child("a", Probe)]),
    ],
)
def test_a_bad_description_is_refused(build):
    with pytest.raises(ValueError):
        build()


@pytest.mark.parametrize("run", ["ls -l", [], [1], print, None])
async def test_what_cannot_run_is_refused(autojump_clock, run):
    with pytest.raises(TypeError, match="a child must be"):
        async with open_supervisor(Supervisor([Child("a", run)])):
            pass
