"""Plain agents, whose threads cannot be killed, and the blocking host."""

import concurrent.futures
import contextlib
import threading

import pytest
import trio

import peerbus
from tests.support import PATIENCE, drain, fate, lenient, loaded, refused, settle, shout, until


class Stubborn:
    """A plain agent whose first run stays until it is let go, and then tries to act."""

    def __init__(self):
        self.log = []
        self.let_go = threading.Event()

    def __call__(self, turn):
        self.log.append((turn.text, turn.attempt))
        if len(self.log) > 1:
            return "from a later run"
        self.let_go.wait(PATIENCE)
        turn.save("from the first run")
        self.log.append(turn.session.call_tool("bus_send", {"target": "ann", "text": "too late"}).error)
        return "from the first run"


@pytest.fixture
def stubborn():
    agent = Stubborn()
    yield agent
    agent.let_go.set()


@pytest.fixture(params=["function", "per_session"])
def agents(request, stubborn):
    @contextlib.contextmanager
    def factory(session):
        yield stubborn

    return {"agent": stubborn if request.param == "function" else peerbus.per_session(factory)}


async def start_turn(host, stubborn):
    ann = await host.session("ann")
    await host.session("w", agent="agent")
    pending = await ann.ask("w", "first", timeout=0)
    await until(lambda: stubborn.log)
    return ann, pending


async def test_a_cancelled_thread_is_disposed_and_its_session_starts_no_turn_until_it_returns(reopen, agents, stubborn):
    async with reopen(agents) as host:
        ann, pending = await start_turn(host, stubborn)
        await host.cancel("w")
        second = await ann.ask("w", "second", timeout=0)
        await settle()
        assert (await fate(ann, pending), await fate(ann, second)) == ("cancelled", "queued")
        stubborn.let_go.set()
        assert (await ann.wait(ask_id=second.ask_id)).text == "from a later run"
        assert (await ann.wait()).status == "failed"
        assert await drain(ann) == []
    assert stubborn.log == [("first", 1), "disposed", ("second", 1)]


async def test_after_a_crash_the_second_attempt_waits_for_the_first_ones_thread(reopen, agents, stubborn):
    async with reopen(agents) as host:
        ann, _ = await start_turn(host, stubborn)
        for _ in range(2):
            await host.kill("sessions/w")
        await settle()
        stubborn.let_go.set()
        assert (await ann.wait()).text == "from a later run"
    assert stubborn.log == [("first", 1), "disposed", ("first", 2)]


async def test_a_stuck_thread_does_not_hold_up_the_close_nor_run_beside_the_next_hosts_turn(reopen, agents, stubborn):
    async with reopen(agents) as host:
        await start_turn(host, stubborn)
    async with reopen(agents) as host:
        ann = await host.session("ann")
        assert await ann.wait(timeout=0.05) is None
        stubborn.let_go.set()
        assert (await ann.wait()).text == "from a later run"
    assert stubborn.log == [("first", 1), "disposed", ("first", 2)]


async def test_a_release_says_that_a_thread_is_still_running_and_completes_when_it_returns(reopen, stubborn):
    async with reopen({"agent": stubborn}) as host:
        await start_turn(host, stubborn)
        with refused("target-busy", "still running"):
            await host.release("w")
        await host.cancel("w")  # or the turn that was cut off would load the session again
        stubborn.let_go.set()
        await until(lambda: loaded(host) == {"ann"})


@pytest.mark.parametrize("cut", ["cancel", "close"])
async def test_a_thread_that_is_blocked_in_a_call_is_woken_with_disposed(reopen, cut):
    errors = []

    def ask_ann(turn):
        errors.append(turn.session.call_tool("bus_ask", {"target": "ann", "text": "well?"}).error)

    async with reopen({"agent": ask_ann}) as host:
        ann = await host.session("ann")
        await host.session("w", agent="agent")
        await host.prompt("w", "go")
        await ann.wait()
        if cut == "cancel":
            await host.cancel("w")
            await until(lambda: errors)
    await until(lambda: errors)
    assert errors == ["disposed"]


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
async def test_nothing_that_a_plain_agent_raises_leaves_its_turn(reopen, error):
    def leave(turn):
        raise error

    async with reopen({"agent": leave}) as host:
        await host.session("w", agent="agent")
        assert error.__name__ in (await host.ask("w", "go")).reason


async def test_a_plain_agent_that_returns_a_coroutine_is_told_so(reopen):
    async with reopen({"agent": lambda turn: shout(turn)}) as host:
        await host.session("w", agent="agent")
        assert "async def" in (await host.ask("w", "go")).reason


async def test_an_async_handle_in_another_thread_is_refused_with_advice(ann, bob):
    with refused("invalid-argument", "open_host_sync"):
        await trio.to_thread.run_sync(trio.run, ann.send, "bob", "hello")


def test_a_blocking_handle_in_an_async_agent_is_refused_instead_of_deadlocking(home):
    async def mistaken(turn):
        host.prompt("w", "hello")

    with peerbus.open_host_sync(home, agents={"agent": mistaken}) as host:
        host.session("w", agent="agent")
        assert "await turn.session" in host.ask("w", "go").reason


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_many_threads_share_one_handle_while_actors_are_killed(home, loop):
    def talk(number):
        if number % 50 == 25:
            host.kill(["router", "ask-coordinator", "rate-limiter", "allowlist", "sessions"][number // 50 % 5])
        return ann.ask(f"w{number % 3}", f"text {number}").text

    agents = {"agent": lambda turn: turn.text.upper()}
    with peerbus.open_host_sync(home, agents=agents, loop=loop, **lenient(max_attempts=10)) as host:
        ann = host.session("ann")
        for number in range(3):
            host.session(f"w{number}", agent="agent")
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert list(pool.map(talk, range(400))) == [f"TEXT {number}" for number in range(400)]
        assert ann.wait(timeout=0) is None


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_threads_that_are_sending_as_the_host_closes_are_told_exactly_what_was_kept(home, loop):
    accepted, busy = [], threading.Event()

    def send_until_closed(name):
        with refused("disposed"):
            for number in range(10**6):
                ann.send("bob", f"{name} {number}")
                accepted.append(f"{name} {number}")
                if number == 20:
                    busy.set()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        with peerbus.open_host_sync(home, loop=loop, **lenient(max_pending_per_pair=0)) as host:
            ann, _ = host.session("ann"), host.session("bob")
            senders = [pool.submit(send_until_closed, name) for name in "abcd"]
            assert busy.wait(PATIENCE)
        for sender in senders:
            sender.result(PATIENCE)
    with peerbus.open_host_sync(home, **lenient()) as host:
        bob = host.session("bob")
        assert sorted(message.text for message in iter(lambda: bob.wait(timeout=0), None)) == sorted(accepted)
