"""What we rely on in pykka's private names, and that its own refs and proxies work."""

import queue

import pykka
import pytest
from pykka._envelope import Envelope
from pykka.messages import _ActorStop
from trio.to_thread import run_sync

from peerbus.supervision import (
    ActorCrashed,
    LoopActor,
    Reply,
    Supervisor,
    open_supervisor,
)
from tests.supervision.probes import Boom, Probe, ThreadProbe, World, crash


class Bare(pykka.Actor):
    """Uses only the hooks for other runtimes."""

    value = 1

    @staticmethod
    def _create_actor_inbox():
        return queue.SimpleQueue()

    @staticmethod
    def _create_future():
        return Reply()

    def _start_actor_loop(self):
        pykka.ActorRegistry.unregister(self.actor_ref)
        self.actor_inbox.put("loop started")

    def _stop(self):
        return "stop hook"

    def on_receive(self, message):
        return f"received {message}"


def test_the_three_runtime_hooks_are_all_that_is_abstract():
    assert pykka.Actor.__abstractmethods__ == {"_create_actor_inbox", "_create_future", "_start_actor_loop"}


def test_only_start_runs_the_loop_hook():
    actor = Bare()
    assert actor.actor_inbox.empty()
    assert actor.actor_ref not in pykka.ActorRegistry.get_all()
    assert Bare.start().actor_inbox.get_nowait() == "loop started"


def test_a_ref_puts_envelopes_with_our_future_in_the_inbox_that_it_names():
    actor = Bare()
    inbox = actor.actor_ref.actor_inbox = queue.SimpleQueue()
    future = actor.actor_ref.ask("hello", block=False)
    envelope = inbox.get_nowait()
    assert (type(envelope), envelope.message, envelope.reply_to) == (Envelope, "hello", future)
    assert isinstance(future, Reply)


def test_both_ways_to_stop_send_actor_stop():
    actor = Bare()
    actor.stop()
    actor.actor_ref.stop(block=False)
    assert [type(actor.actor_inbox.get_nowait().message) for _ in range(2)] == [_ActorStop] * 2


def test_handle_receive_dispatches_pykkas_four_messages():
    actor, messages = Bare(), pykka.messages
    assert actor._handle_receive(_ActorStop()) == "stop hook"
    actor._handle_receive(messages.ProxySetAttr(("value",), 2))
    assert actor._handle_receive(messages.ProxyGetAttr(("value",))) == 2
    assert actor._handle_receive(messages.ProxyCall(("on_receive",), (1,), {})) == "received 1"
    assert actor._handle_receive("other") == "received other"
    kinds = {name for name, kind in vars(messages).items() if hasattr(kind, "_fields")}
    assert kinds == {"_ActorStop", "ProxyCall", "ProxyGetAttr", "ProxySetAttr"}


def test_a_threading_future_refuses_a_second_result_with_queue_full():
    future = pykka.ThreadingFuture()
    future.set(1)
    with pytest.raises(queue.Full):
        future.set_exception((Boom, Boom(), None))


def test_a_loop_actor_cannot_start_without_a_supervisor():
    with pytest.raises(TypeError, match="started by its supervisor"):
        LoopActor.start()
    assert pykka.ActorRegistry.get_by_class(LoopActor) == []


@pytest.mark.parametrize("kind", [Probe, ThreadProbe])
async def test_pykkas_refs_and_proxies_reach_one_incarnation(kind):
    def use(own):
        assert own.ask("hello") == "hello"
        assert own.ask(2, block=False).map(lambda n: n * 2).get() == 4
        proxy = own.proxy()
        assert proxy.on_receive("called").get() == "called"
        proxy.name = "renamed"
        assert proxy.name.get() == "renamed"
        assert own.stop() is True

    world = World()
    async with open_supervisor(Supervisor([world.actor("a", kind, restart="transient")])) as root:
        own = await root.actor("a").call(lambda actor: actor.actor_ref)
        assert own not in pykka.ActorRegistry.get_all()
        await run_sync(use, own)
    assert world.events == ["start a", "stop renamed"]
    with pytest.raises(pykka.ActorDeadError):
        own.ask("hello")


@pytest.mark.parametrize(("kind", "error"), [(Probe, ActorCrashed), (ThreadProbe, Boom)])
async def test_an_exception_under_pykkas_ask_is_a_crash(kind, error):
    world = World()
    async with open_supervisor(Supervisor([world.actor("a", kind, restart="temporary")])) as root:
        ended = Reply()
        root.find("a").watch(ended.set)
        own = await root.actor("a").call(lambda actor: actor.actor_ref)
        with pytest.raises(error):
            await run_sync(own.ask, crash)
        assert isinstance(await ended, Boom)


async def test_pykkas_futures_can_be_awaited_on_the_loop_but_never_block_it():
    world = World()
    async with open_supervisor(Supervisor([world.actor("a")])):
        own = world.actors["a"].actor_ref
        assert await own.proxy().on_receive("hello") == "hello"
        with pytest.raises(RuntimeError, match="would stop the event loop"):
            own.ask(lambda actor: actor.take_call())
        with pytest.raises(TypeError, match=r"get\(\)"):
            await own.ask(1, block=False).map(str)
