"""The same stories under trio, under asyncio and through the blocking host."""

import asyncio
import contextlib
import contextvars
import inspect
import signal
import threading

import pytest
import trio

import peerbus
from peerbus.blocking import finish
from tests.support import count, drain, fate, lenient, refused, shout


class Awaited:
    """A blocking handle behind coroutines that never suspend, so that one story serves all three."""

    def __init__(self, handle):
        self._handle = handle

    def __getattr__(self, name):
        value = getattr(self._handle, name)
        if not inspect.ismethod(value) or name in ("tree", "save"):
            return self._wrap(value)

        async def call(*args, **kwargs):
            return self._wrap(value(*args, **kwargs))

        return call

    @staticmethod
    def _wrap(value):
        return Awaited(value) if isinstance(value, peerbus.SyncSession) else value


@pytest.fixture(params=["trio", "asyncio", "blocking on trio", "blocking on asyncio"])
def run(request, home):
    """Runs `story(host)` in a host of its own."""

    def run(story, agents=None, **settings):
        async def main():
            async with peerbus.open_host(home, agents=agents, **lenient(**settings)) as host:
                return await story(host)

        if request.param == "trio":
            return trio.run(main)
        if request.param == "asyncio":
            return asyncio.run(main(), debug=True)
        with peerbus.open_host_sync(home, agents=agents, loop=request.param.split()[-1], **lenient(**settings)) as host:
            return finish(story(Awaited(host)))

    return run


@pytest.fixture(params=["async", "plain", "async factory", "plain factory"])
def as_agent(request):
    """Makes each kind of agent out of one async function."""

    def as_agent(function):
        def plain(turn):
            return finish(function(Awaited(turn)))

        @contextlib.asynccontextmanager
        async def async_factory(session):
            yield function

        @contextlib.contextmanager
        def plain_factory(session):
            yield plain

        return {
            "async": function,
            "plain": plain,
            "async factory": peerbus.per_session(async_factory),
            "plain factory": peerbus.per_session(plain_factory),
        }[request.param]

    return as_agent


def test_an_agent_asks_waits_takes_steering_replies_and_sends(run, as_agent):
    async def relay(turn):
        loud = await turn.session.ask("worker-1", turn.text)
        await turn.reply(loud.text)
        word = await turn.session.wait(sender="bob")
        steers = await turn.take_steering()
        await turn.session.send("ann", [word.text, *(steer.text for steer in steers)])

    async def story(host):
        ann, bob = await host.session("ann"), await host.session("bob")
        await host.session("worker-1", agent="shout")
        await host.session("relay", agent="relay")
        answer = await ann.ask("relay", "hello")
        assert (answer.status, answer.text) == ("answered", "HELLO")
        await ann.send("relay", "left", mode="steer")
        await bob.send("relay", "go")
        assert (await ann.wait()).text == "go\n\nleft"

    run(story, {"shout": as_agent(shout), "relay": as_agent(relay)})


def test_a_turn_fails_is_cut_off_and_is_cancelled(run, as_agent):
    async def agent(turn):
        if turn.text == "raise":
            raise SystemExit("no luck")
        if turn.text == "stall" and turn.attempt == 1:
            await turn.session.ask("bob", "stalls")
        return f"attempt {turn.attempt}"

    async def story(host):
        ann, bob = await host.session("ann"), await host.session("bob")
        await host.session("w", agent="agent")
        assert (await ann.ask("w", "raise")).reason == "the turn raised SystemExit"
        for stop, outcome in ((lambda: host.kill("sessions/w"), "completed"), (lambda: host.cancel("w"), "cancelled")):
            pending = await ann.ask("w", "stall", timeout=0)
            await bob.wait()
            await stop()
            answer = await ann.wait()
            assert (answer.text, await fate(ann, pending)) == ("attempt 2" * (outcome == "completed"), outcome)
        assert ((await ann.ask("w", "fine")).text, await drain(ann)) == ("attempt 1", [])

    run(story, {"agent": as_agent(agent)})


def test_a_stored_session_is_resumed_with_its_state_in_this_host_and_the_next(run, as_agent):
    async def story(host):
        await host.session("counter", agent="count")
        first = await host.ask("counter", "next")
        await host.release("counter")
        return first.text, (await host.prompt("counter", "next")).target_state, (await host.ask("counter", "next")).text

    results = [run(story, {"count": as_agent(count)}) for _ in range(2)]
    assert results == [("1", "resumed", "3"), ("4", "resumed", "6")]


def test_timeouts_grants_the_roster_and_tools_work(run):
    async def story(host):
        ann, bob = await host.session("ann"), await host.session("bob")
        assert await bob.wait(timeout=0.01) is None
        with refused("denied"):
            await ann.send("bob", "hello")
        await host.allow("ann", "bob")
        assert [row.id for row in await ann.roster()] == ["ann", "bob"]
        assert (await ann.ask("bob", "well?", timeout=0.01)).status == "pending"
        assert (await bob.call_tool("bus_wait")).data["text"] == "well?"
        assert "sessions/ann" in [child.path for child in host.tree()]

    run(story, allow=[])


@pytest.mark.parametrize("raised", [peerbus.BusError("denied", "no"), ValueError(), SystemExit(), KeyboardInterrupt()])
def test_an_error_leaves_the_block_as_itself_and_never_in_a_group(run, raised):
    async def story(host):
        await host.session("w", agent="shout")
        await host.prompt("w", "hello")
        raise raised

    with pytest.raises(type(raised)) as caught:
        run(story, {"shout": shout})
    assert caught.value is raised


def test_a_refusal_to_open_is_a_bare_bus_error(run, home):
    home.write_text("a file")
    with refused("store-failed", "bus"):
        run(None)


def test_handles_are_disposed_once_the_host_has_closed(run):
    async def story(host):
        return host, await host.session("ann")

    host, ann = run(story)
    calls = [host.session, ann.wait, ann.roster, lambda: ann.send("ann", "hi"), lambda: host.kill("router")]
    for call in calls:
        with refused("disposed"):
            finish(call())


def test_signal_handlers_are_left_alone(run):
    def handlers():
        return {number: signal.getsignal(number) for number in signal.valid_signals()}

    async def story(host):
        await host.session("ann")
        return handlers()

    before = signal.signal(signal.SIGINT, lambda *_: None)  # neither event loop replaces the application's own
    try:
        assert handlers() == run(story) == handlers()
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_closed_host_leaves_no_thread_running(run, as_agent):
    async def story(host):
        await host.session("w", agent="shout")
        await host.ask("w", "hello")

    before = set(threading.enumerate())
    run(story, {"shout": as_agent(shout)})
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


def test_agents_see_the_openers_context_variables_and_not_their_senders(run, as_agent):
    variable = contextvars.ContextVar("variable")

    async def agent(turn):
        return variable.get()

    async def story(host):
        variable.set("sender")
        await host.session("w", agent="agent")
        return (await host.ask("w", "whose?")).text

    variable.set("opener")
    assert run(story, {"agent": as_agent(agent)}) == "opener"


@pytest.mark.parametrize(
    ("start", "loop"),
    [(trio.run, trio.lowlevel.current_trio_token), (lambda main: asyncio.run(main()), asyncio.get_running_loop)],
    ids=["trio", "asyncio"],
)
def test_an_async_agent_runs_on_the_callers_loop_and_a_plain_one_on_a_thread(home, start, loop):
    async def on_loop(turn):
        return str(id(loop()))

    async def main():
        agents = {"async": on_loop, "plain": lambda turn: str(threading.get_ident())}
        async with peerbus.open_host(home, agents=agents) as host:
            for name in agents:
                await host.session(name, agent=name)
            assert (await host.ask("async", "where?")).text == str(id(loop()))
            assert int((await host.ask("plain", "where?")).text) != threading.get_ident()

    start(main)


@pytest.mark.parametrize("start", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "asyncio"])
@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_a_blocking_host_can_be_opened_where_a_loop_is_running_as_in_a_notebook(home, start, loop):
    async def main():
        with peerbus.open_host_sync(home, agents={"shout": shout}, loop=loop) as host:
            host.session("w", agent="shout")
            return host.ask("w", "hello").text

    assert start(main) == "HELLO"
