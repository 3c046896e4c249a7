"""Supervised `pykka.ThreadingActor`s."""

import sys
import threading

import pykka
import pytest
from pykka._envelope import Envelope
from trio.to_thread import run_sync

from peerbus.supervision import (
    ActorCrashed,
    ActorStopped,
    Killed,
    Supervisor,
    open_supervisor,
)
from tests.supervision.probes import Boom, ThreadProbe, World, ask, crash, leave


class Gate:
    """A message that holds its actor's thread until the test is over or opens it."""

    def __init__(self):
        self.entered, self.open = threading.Event(), threading.Event()

    def __call__(self, actor):
        self.thread = threading.current_thread()
        self.entered.set()
        self.open.wait()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open.set()
    gate.thread.join()


@pytest.fixture
def world():
    return World()


@pytest.fixture
async def root(world):
    async with open_supervisor(Supervisor([world.actor("a", ThreadProbe)])) as root:
        yield root


async def test_handlers_run_off_the_loop(root):
    assert await root.actor("a").call(lambda actor: threading.get_ident()) != threading.get_ident()


@pytest.mark.parametrize("fatal", [crash, lambda actor: sys.exit(), leave], ids=["crash", "sys.exit", "stop"])
async def test_unread_mail_passes_to_the_successor_in_order(root, world, fatal):
    ref = root.actor("a")
    for message in [fatal, 1, 2]:
        ref.tell(message)
    await ref.call(3)
    await ref.call(4)
    await root.aclose()
    assert world.mail == [1, 2, 3, 4]
    assert ref.queued == 0


async def test_a_crash_fails_the_call(root, world):
    with pytest.raises(ActorCrashed):
        await root.actor("a").call(crash)
    assert world.failures == [("a", Boom)]


async def test_a_failure_in_on_start_is_a_crash(world):
    world.bad_starts["a"] = 2
    async with open_supervisor(Supervisor([world.actor("a", ThreadProbe)])) as root:
        assert await root.actor("a").call("hello") == "hello"
        assert root.find("a").restarts == 2


async def test_a_kill_replaces_an_actor_that_is_stuck(root, world, gate):
    ref = root.actor("a")
    stuck, behind = ask(ref, gate), ask(ref, "behind")
    await run_sync(gate.entered.wait)
    root.kill("a")
    assert isinstance(stuck.error, ActorCrashed)
    assert await behind == "behind"
    gate.open.set()
    await run_sync(gate.thread.join)
    assert await ref.call("after") == "after"
    assert (world.failures, ref.restarts, ref.queued) == ([("a", Killed)], 1, 0)


async def test_a_kill_fails_the_calls_of_pykkas_own_ref(root, gate):
    own = await root.actor("a").call(lambda actor: actor.actor_ref)
    futures = [own.ask(gate, block=False), own.ask("behind", block=False)]
    await run_sync(gate.entered.wait)
    root.kill("a")
    for future in futures:
        with pytest.raises(pykka.ActorDeadError):
            future.get(timeout=0)


async def test_an_ask_that_saw_the_actor_alive_just_before_its_end_is_answered(root):
    own = await root.actor("a").call(lambda actor: actor.actor_ref)
    root.kill("a")
    future = pykka.ThreadingFuture()
    own.actor_inbox.put(Envelope("hello", future))
    with pytest.raises(pykka.ActorDeadError):
        future.get(timeout=0)


async def test_stopping_lets_it_finish_its_mail(root, world):
    replies = [ask(root.actor("a"), n) for n in range(100)]
    await root.remove("a")
    assert [reply.value for reply in replies] == list(range(100))
    assert world.events == ["start a", "stop a"]


async def test_one_that_will_not_stop_is_left_behind(world, gate, caplog):
    async with open_supervisor(Supervisor([world.actor("a", ThreadProbe, shutdown=0)])) as root:
        replies = [ask(root.actor("a"), gate), ask(root.actor("a"), "behind")]
        await run_sync(gate.entered.wait)
    assert [type(reply.error) for reply in replies] == [ActorStopped] * 2
    assert gate.thread.daemon
    assert "a did not stop" in caplog.text


async def test_mail_that_its_constructor_sent_arrives(root, world):
    class Eager(ThreadProbe):
        def __init__(self, *args):
            super().__init__(*args)
            self.actor_ref.tell("first")

    await root.add(world.actor("eager", Eager)).call("second")
    assert world.mail == ["first", "second"]
