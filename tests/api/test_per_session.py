"""Agents with resources, from async and from plain factories."""

import contextlib
import contextvars
import threading

import pytest
import trio

import peerbus
from tests.support import PATIENCE, drain, fate, loaded, refused, settle, shout, until


class Resources:
    """Logs each entry and exit. The first `failures` entries raise."""

    def __init__(self, kind):
        self.log = []
        self.failures = 0
        self.exit_error = None
        self.agents = {"agent": peerbus.per_session(getattr(self, kind))}

    @contextlib.contextmanager
    def plain(self, session):
        if self.failures:
            self.failures -= 1
            raise OSError("no licence")
        self.log.append(f"enter {session.id}")
        try:
            yield lambda turn: turn.text.upper()
        finally:
            self.log.append(f"leave {session.id}")
            if self.exit_error:
                raise self.exit_error

    @contextlib.asynccontextmanager
    async def asynchronous(self, session):
        with self.plain(session):
            await trio.lowlevel.checkpoint()
            yield shout


@pytest.fixture(params=["plain", "asynchronous"])
def resources(request):
    return Resources(request.param)


@pytest.fixture
def settings():
    return {"close_timeout": 5}


async def test_a_factory_is_entered_on_load_and_left_on_release_crash_delete_and_close(reopen, resources):
    async with reopen(resources.agents) as host:
        await host.session("w", agent="agent")
        assert resources.log == ["enter w"]
        assert [(await host.ask("w", text)).text for text in "ab"] == ["A", "B"]
        await host.release("w")
        assert resources.log == ["enter w", "leave w"]
        await host.ask("w", "resumes")
        await host.kill("sessions/w")
        await host.ask("w", "after the crash")
        await host.delete("w")
        await until(lambda: len(resources.log) == 6)
        await host.session("w", agent="agent")
    assert resources.log == ["enter w", "leave w"] * 4


async def test_racing_sends_load_a_session_once(reopen, resources):
    async with reopen(resources.agents) as host:
        ann = await host.session("ann")
        await host.session("w", agent="agent")
        await host.release("w")
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(ann.send, "w", "hello")
        assert (await ann.ask("w", "last")).turn == 21
    assert resources.log == ["enter w", "leave w"] * 2


async def test_a_failed_load_refuses_the_send_spends_nothing_and_is_tried_again_by_the_next(reopen, resources):
    async with reopen(resources.agents, max_sends_per_window=1) as host:
        ann = await host.session("ann")
        await host.session("w", agent="agent")
        await host.release("w")
        resources.failures = 20
        for _ in range(20):
            with refused("resume-failed", "its factory raised"):
                await ann.ask("w", "lost")
        assert loaded(host) == {"ann"}
        answer = await ann.ask("w", "works")
        assert (answer.text, answer.turn) == ("WORKS", 1)


async def test_a_session_whose_first_load_fails_says_why_and_can_be_opened_later(reopen, resources):
    resources.failures = 1
    async with reopen(resources.agents) as host:
        with refused("resume-failed", "no licence"):
            await host.session("w", agent="agent")
        await host.session("w", agent="agent")
        assert (await host.ask("w", "works")).text == "WORKS"


async def test_an_error_on_leaving_is_logged_and_stops_neither_release_nor_close(reopen, resources, caplog):
    resources.exit_error = OSError("could not clean up")
    async with reopen(resources.agents) as host:
        await host.session("w", agent="agent")
        await host.release("w")
        assert (await host.ask("w", "works")).text == "WORKS"
    assert [record.exc_info[1] for record in caplog.records] == [resources.exit_error] * 2


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda session: shout, "not a context manager"),
        (lambda session: contextlib.nullcontext("text"), "not a turn function"),
        (lambda: None, "TypeError"),
        (shout, "not a context manager"),
    ],
)
async def test_a_factory_of_the_wrong_shape_is_named_as_the_cause(reopen, factory, cause):
    async with reopen({"agent": peerbus.per_session(factory)}) as host:
        with trio.fail_after(PATIENCE), refused("resume-failed", cause):
            await host.session("w", agent="agent")
        with refused("resume-failed", cause):
            await host.prompt("w", "hello")


async def test_a_plain_factory_and_its_turns_share_one_thread_and_its_handle_blocks(reopen):
    threads = set()

    @contextlib.contextmanager
    def factory(session):
        threads.add(threading.current_thread())
        session.send("ann", f"up with {session.settings}")
        yield lambda turn: threads.add(threading.current_thread())
        threads.add(threading.current_thread())
        session.send("ann", "down")

    async with reopen({"agent": peerbus.per_session(factory)}) as host:
        ann = await host.session("ann")
        await host.session("w", agent="agent", settings=["m"])
        await host.ask("w", "go")
        await host.release("w")
        assert await drain(ann) == ["up with ['m']", "down"]
    (thread,) = threads
    assert thread is not threading.current_thread()


@pytest.mark.parametrize("delay", [9.5, 10, 10.5, 11, 12])
async def test_a_send_that_races_the_idle_release_is_delivered_once(reopen, clock, delay):
    texts = []

    @contextlib.asynccontextmanager
    async def slow_to_leave(session):
        async def agent(turn):
            texts.append(turn.text)

        yield agent
        await trio.sleep(1)

    async with reopen({"agent": peerbus.per_session(slow_to_leave)}, resumed_idle=10) as host:
        ann = await host.session("ann")
        await host.session("w", agent="agent")
        await host.release("w")
        await ann.send("w", "wakes")
        await trio.sleep(delay)
        sent = await ann.send("w", "races")
        await trio.sleep(30)
        assert (texts, await fate(ann, sent), loaded(host)) == (["wakes", "races"], "completed", {"ann"})


async def test_a_factory_that_never_finishes_loading_holds_up_neither_its_caller_nor_the_close(reopen, begin, clock):
    @contextlib.asynccontextmanager
    async def endless(session):
        await trio.sleep_forever()
        yield shout

    async with reopen({"agent": peerbus.per_session(endless)}) as host:
        with refused("resume-failed", "took more than"):
            await host.session("w", agent="agent")
        opening = await begin(host.session("w"))
    with refused("disposed"):
        await opening.result()


async def test_a_factory_whose_background_task_crashes_is_entered_again_and_its_turn_runs_again(reopen, clock):
    async def crash():
        await trio.sleep(1)
        raise ConnectionError("the connection dropped")

    async def agent(turn):
        await trio.sleep(2)
        return f"attempt {turn.attempt}"

    crashes = [crash]

    @contextlib.asynccontextmanager
    async def connected(session):
        async with trio.open_nursery() as nursery:
            while crashes:
                nursery.start_soon(crashes.pop())
            yield agent

    async with reopen({"agent": peerbus.per_session(connected)}) as host:
        await host.session("w", agent="agent")
        assert (await host.ask("w", "go")).text == "attempt 2"


async def test_waiting_mail_runs_by_itself_once_a_failing_load_works(reopen, clock):
    resources = Resources("asynchronous")
    async with reopen(resources.agents) as host:
        await host.session("w", agent="agent")
    async with reopen({}) as host:
        pending = await host.ask("w", "waits", timeout=0)
    resources.failures = 3
    async with reopen(resources.agents) as host:
        assert (await host.wait(ask_id=pending.ask_id, timeout=600)).text == "WAITS"


async def test_closing_lets_a_factory_finish_its_clean_up_for_close_timeout_and_then_cancels_it(reopen, clock):
    log = []

    @contextlib.asynccontextmanager
    async def slow_to_leave(session):
        yield shout
        try:
            await trio.sleep(session.settings)
            log.append(f"{session.id} finished")
        finally:
            log.append(f"{session.id} left")

    async with reopen({"agent": peerbus.per_session(slow_to_leave)}) as host:
        await host.session("quick", agent="agent", settings=3)
        await host.session("endless", agent="agent", settings=10_000)
    await settle()
    assert log == ["quick finished", "quick left", "endless left"]


async def test_a_load_goes_on_for_others_when_the_sender_that_began_it_is_cancelled(reopen, begin, clock):
    @contextlib.asynccontextmanager
    async def slow(session):
        await trio.sleep(1)
        yield shout

    async with reopen({"agent": peerbus.per_session(slow)}) as host:
        await host.session("w", agent="agent")
        await host.release("w")
        await (await begin(host.ask("w", "cancelled while it loads"))).cancel()
        assert (await host.ask("w", "hello")).text == "HELLO"


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
@pytest.mark.parametrize("plain_factory", [False, True])
@pytest.mark.parametrize("plain_turns", [False, True])
def test_context_variables_of_a_factory_reach_its_own_turns_and_no_others(home, loop, plain_factory, plain_turns):
    tenant = contextvars.ContextVar("tenant", default="nobody")

    def plain(turn):
        seen = tenant.get()
        tenant.set("a turn")
        return seen

    async def run(turn):
        return plain(turn)

    def factory(session):
        token = tenant.set(session.id)
        yield plain if plain_turns else run
        tenant.reset(token)

    async def async_factory(session):
        for function in factory(session):
            yield function

    manager = contextlib.contextmanager(factory) if plain_factory else contextlib.asynccontextmanager(async_factory)
    with peerbus.open_host_sync(home, agents={"agent": peerbus.per_session(manager), "bare": run}, loop=loop) as host:
        for id, agent in {"a": "agent", "b": "agent", "c": "bare"}.items():
            host.session(id, agent=agent)
        assert [host.ask(id, "whose?").text for id in "abca"] == ["a", "b", "nobody", "a"]
