"""Mail outlives restarts, and every call resolves."""

import sys

import pytest
import trio

from peerbus.supervision import (
    ActorCrashed,
    ActorStopped,
    Child,
    LoopActor,
    Reply,
    Supervisor,
    mailbox,
    open_supervisor,
)
from tests.supervision.probes import Boom, World, ask, crash, leave


def keep(actor):
    actor.take_call()


def keep_for_successor(actor):
    actor.take_call(retry="retried")


def retry_in_a_minute(actor):
    actor.retry_later(60, "retried")


@pytest.fixture
def world():
    return World()


@pytest.fixture
async def root(world):
    async with open_supervisor(Supervisor([world.actor("a"), world.actor("b")], backoff=1)) as root:
        yield root


@pytest.mark.parametrize("error", [Boom(), SystemExit(1), GeneratorExit()], ids=repr)
async def test_any_exception_fails_the_call_and_crashes_only_that_actor(autojump_clock, root, world, error):
    def fail(actor):
        raise error

    with pytest.raises(ActorCrashed) as caught:
        await root.actor("a").call(fail)
    assert caught.value.__cause__ is error
    assert world.failures == [("a", type(error))]
    assert await root.actor("a").call("hello") == "hello"
    assert [info.restarts for info in root.tree()] == [1, 0]


async def test_an_exception_that_is_falsy_is_still_a_crash(autojump_clock, world):
    class Empty(Exception):
        def __len__(self):
            return 0

    def fail(actor):
        raise Empty

    async with open_supervisor(Supervisor([world.actor("a", restart="temporary")])) as root:
        ref = root.actor("a")
        assert isinstance(ask(ref, fail).error, ActorCrashed)
        assert ref.state == "failed"


async def test_ctrl_c_in_a_handler_comes_out_of_the_block(autojump_clock, world):
    def interrupt(actor):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        async with open_supervisor(Supervisor([world.actor("a")])) as root:
            root.actor("a").tell(lambda actor: actor.later(1, interrupt))
            await trio.sleep(60)


@pytest.mark.parametrize("letters", [3, 2000])
async def test_mail_for_an_actor_that_is_down_arrives_in_order(autojump_clock, root, world, letters):
    ref = root.actor("a")
    with world.down(ref):
        for n in range(letters):
            ref.tell(n)
        assert root.tree()[0].queued == letters
    await ref.call("last")
    assert (world.mail, ref.queued) == ([*range(letters), "last"], 0)


@pytest.mark.parametrize("at", [0, 63, 64, 1500])
async def test_a_crash_within_the_backlog_keeps_the_rest_in_order(autojump_clock, root, world, at):
    ref = root.actor("a")
    with world.down(ref):
        for message in [*range(at), crash, *range(at, 2000)]:
            ref.tell(message)
    await ref.call("last")
    assert (world.mail, ref.queued) == ([*range(2000), "last"], 0)


async def test_a_long_backlog_lets_other_tasks_run(autojump_clock, root, world):
    ref, first = root.actor("a"), Reply()
    with world.down(ref):
        ref.tell("first", first)
        for n in range(10_000):
            ref.tell(n)
    await first
    assert len(world.mail) < 10_000


async def test_a_full_backlog_refuses_the_newest_mail(autojump_clock, root, world, monkeypatch, caplog):
    monkeypatch.setattr(mailbox, "_MAX_BACKLOG", 2)
    ref = root.actor("a")
    with world.down(ref), root.runtime.postponing():
        replies = [ask(ref, n) for n in range(4)]
    await trio.sleep(2)
    assert world.mail == [0, 1]
    assert [type(reply.error) for reply in replies[2:]] == [ActorCrashed] * 2
    assert "more are dropped" in caplog.text


@pytest.mark.parametrize("ending", ["crash", "kill", "leave"])
async def test_a_kept_call_fails_when_its_actor_restarts(autojump_clock, root, ending):
    ref = root.actor("a")
    reply = ask(ref, keep)
    root.kill("a") if ending == "kill" else ref.tell(crash if ending == "crash" else leave)
    assert isinstance(reply.error, ActorCrashed)


@pytest.mark.parametrize("message", [keep, keep_for_successor, retry_in_a_minute])
@pytest.mark.parametrize("ending", ["remove", "close", "give up"])
async def test_a_kept_call_fails_when_its_actor_goes_for_good(autojump_clock, world, ending, message):
    inner = Supervisor([world.actor("a"), world.actor("b")], intensity=0)
    async with open_supervisor(Supervisor([Child("in", inner, restart="temporary")])) as root:
        reply = ask(root.actor("in/a"), message)
        if ending == "remove":
            await root.find("in").remove("a")
        elif ending == "close":
            await root.aclose()
        else:
            root.kill("in/b")
        assert isinstance(reply.error, ActorStopped)


@pytest.mark.parametrize("victim", ["in/b", "in"])
async def test_a_call_lost_to_anothers_crash_does_not_say_gone_for_good(autojump_clock, world, victim):
    inner = Supervisor([world.actor("a", restart="transient"), world.actor("b")], strategy="one_for_all")
    async with open_supervisor(Supervisor([Child("in", inner)])) as root:
        reply = ask(root.actor("in/a"), keep)
        root.kill(victim)
        assert isinstance(reply.error, ActorCrashed)


async def test_a_retry_reaches_the_successor_ahead_of_other_mail(autojump_clock, root, world):
    ref = root.actor("a")
    reply = ask(ref, keep_for_successor)
    with root.runtime.postponing():
        ref.tell(crash)
        ref.tell("newer")
    assert await reply == "retried"
    assert world.mail == ["retried", "newer"]


@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_delayed_retry_is_handled_once(autojump_clock, root, world, is_killed):
    reply = ask(root.actor("a"), retry_in_a_minute)
    if is_killed:
        root.kill("a")
    await trio.sleep(59)
    assert reply.done is is_killed
    await trio.sleep(60)
    assert (reply.value, world.mail) == ("retried", ["retried"])


async def test_an_answered_call_is_not_retried(autojump_clock, root, world):
    root.actor("a").tell(lambda actor: actor.take_call(retry="again").set(1), reply := Reply())
    root.kill("a")
    assert (reply.value, world.mail) == (1, [])


@pytest.mark.parametrize("way", ["forward", "tell", "deliver"])
async def test_a_call_that_was_handed_on_outlives_its_first_actor(autojump_clock, root, way):
    second = root.actor("b")

    def hand_on(actor):
        if way == "forward":
            actor.forward(second, keep)
        else:
            getattr(second, way)(keep, actor.take_call())

    reply = ask(root.actor("a"), hand_on)
    root.kill("a")
    assert not reply.done
    root.kill("b")
    assert isinstance(reply.error, ActorCrashed)


async def test_a_handler_that_outlives_its_incarnation_leaves_the_successor_alone(autojump_clock, world):
    def crash_the_group(actor):
        root.actor("b").deliver(crash, None)
        raise Boom

    plan = Supervisor([world.actor("a"), world.actor("b")], strategy="one_for_all", intensity=1)
    async with open_supervisor(plan) as root:
        assert isinstance(ask(root.actor("a"), crash_the_group).error, ActorCrashed)
        assert [(info.state, info.restarts) for info in root.tree()] == [("running", 1)] * 2


async def test_a_callback_that_raises_does_not_stall_the_restart(autojump_clock, root):
    ref = root.actor("a")
    ref.tell(keep, Reply(crash))
    other = ask(ref, keep)
    root.kill("a")
    assert (other.done, ref.state) == (True, "running")


async def test_dead_letters_gets_the_backlog_and_later_mail(autojump_clock, root, world):
    ref = root.actor("a")
    ref.dead_letters = root.actor("b").tell
    retried = ask(ref, keep_for_successor)
    with world.down(ref):
        ref.tell("shelved")
        await root.remove("a")
    assert await ref.call("late") == "late"
    assert (retried.value, world.mail) == ("retried", ["retried", "shelved", "late"])


async def test_a_dead_letter_handler_that_raises_fails_the_call(autojump_clock, root):
    ref = root.actor("a")
    ref.dead_letters = lambda message, reply: 1 / 0
    await root.remove("a")
    assert isinstance(ask(ref, "hello").error, ActorStopped)


async def test_stop_outside_a_handler_ends_the_actor(autojump_clock, root, world):
    world.actors["a"].stop()
    assert world.events[-2:] == ["stop a", "start a"]


async def test_stop_in_on_start_ends_the_actor(autojump_clock, root):
    class Brief(LoopActor):
        def on_start(self):
            self.stop()

    assert root.add(Child("brief", Brief, restart="transient")).state == "stopped"


async def test_a_last_hook_that_raises_is_only_logged(autojump_clock, root, world, caplog):
    world.actors["a"].on_stop = sys.exit
    await root.remove("a")
    assert "a raised while ending" in caplog.text


async def test_a_timer_ends_with_its_incarnation(autojump_clock, root, world):
    world.actors["a"].later(1, "stale")
    root.kill("a")
    world.actors["a"].later(2, "fresh")
    await trio.sleep(3)
    assert world.mail == ["fresh"]


async def test_a_handler_is_never_re_entered(autojump_clock, root, world):
    def send_to_self(actor):
        actor.ref.tell("second")
        world.mail.append("first")

    root.actor("a").tell(send_to_self)
    assert world.mail == ["first", "second"]


async def test_a_cancelled_caller_abandons_its_call(autojump_clock, root):
    reply = Reply()
    with trio.move_on_after(1):
        await root.actor("a").call(keep, reply)
    assert reply.abandoned
    reply.set("too late")


async def test_a_caller_that_is_already_cancelled_sends_nothing(autojump_clock, root, world):
    with trio.CancelScope() as scope:
        scope.cancel()
        await root.actor("a").call("hello")
    assert world.mail == []


async def test_a_blocking_call_on_the_loop_is_refused(autojump_clock, root):
    with pytest.raises(RuntimeError, match="would stop the event loop"):
        root.actor("a").call_sync("hello")
