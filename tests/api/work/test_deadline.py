"""An agent's `timeout`, and threads that will not return."""

import contextlib
import threading

import anyio
import pytest

import peerbus
from tests.api.work.support import Stuck, eventually, on_each_loop, serving, serving_sync
from tests.support import PATIENCE, drain, refused


@on_each_loop
async def test_past_its_timeout_a_turn_is_cancelled_and_fails_and_the_next_runs():
    stopped = []

    async def slow(turn):
        try:
            return "fine" if turn.text == "quick" else await anyio.sleep_forever()
        finally:
            stopped.append(turn.text)

    async with serving(peerbus.agent(slow, timeout=300)) as host:
        ann = await host.session("ann")
        asked = await ann.ask("w", "slow", timeout=0)
        await host.advance(200)
        assert stopped == []
        with pytest.raises(TimeoutError, match="timeout of 300 s"):
            await host.advance(101)
        answer = await ann.wait(ask_id=asked.ask_id)
        assert (answer.status, answer.reason, stopped) == ("failed", "the turn raised TimeoutError", ["slow"])
        assert (await ann.ask("w", "quick")).text == "fine"
        await host.advance(1000)  # a turn that has ended in time leaves no deadline behind


@on_each_loop
async def test_a_timeout_counts_as_an_exception_for_retries_and_each_attempt_has_its_own():
    async def second_time(turn):
        if turn.attempt < 3:
            await turn.session.wait(timeout=1000)
        return str(turn.attempt)

    async with serving(peerbus.agent(second_time, timeout=100, retries=2)) as host:
        asked = await host.ask("w", "go", timeout=0)
        await host.advance(150)
        assert await host.wait(ask_id=asked.ask_id, timeout=0) is None
        await host.advance(60)
        assert (await host.wait(ask_id=asked.ask_id, timeout=0)).text == "3"


def test_a_thread_that_will_not_return_loses_its_handles_and_its_session_goes_on():
    codes, done = [], threading.Event()

    def agent(turn):
        if turn.text == "quick":
            return "fine"
        stuck.hold()
        try:
            turn.session.send("ann", "from the past")
        except peerbus.BusError as error:
            codes.append(error.code)
        done.set()
        return "too late"

    with serving_sync(peerbus.agent(agent, timeout=100)) as host:
        ann = host.session("ann")
        with Stuck() as stuck:
            asked = host.ask("w", "stick", timeout=0)
            assert stuck.entered.wait(PATIENCE)
            with pytest.raises(TimeoutError):
                host.advance(101)
            assert host.ask("w", "quick").text == "fine"
        assert done.wait(PATIENCE)
        assert (codes, ann.wait(timeout=0), host.wait(ask_id=asked.ask_id).status) == (["disposed"], None, "failed")


@pytest.mark.parametrize("released_first", [False, True])
def test_cancel_frees_a_session_from_its_thread(released_first):
    with serving_sync(lambda turn: "fine" if turn.text == "quick" else stuck.hold()) as host, Stuck() as stuck:
        sent = host.prompt("w", "stick")
        assert stuck.entered.wait(PATIENCE)
        if released_first:
            with refused("target-busy"):
                host.release("w")
        host.cancel("w")
        host.advance(2)
        assert (host.ask("w", "quick").text, host.status(sent.message_id).outcome) == ("fine", "cancelled")


@pytest.mark.parametrize("is_async", [False, True])
@on_each_loop
async def test_a_session_whose_thread_is_left_behind_gets_new_resources(is_async):
    log = []

    @contextlib.contextmanager
    def factory(session):
        number = sum(entry.startswith("enter") for entry in log) + 1
        log.append(f"enter {number}")
        yield lambda turn: str(number) if turn.text == "quick" else stuck.hold()
        log.append(f"leave {number}")

    @contextlib.asynccontextmanager
    async def async_factory(session):
        with factory(session) as run:
            yield run

    async with serving(peerbus.agent(peerbus.per_session(async_factory if is_async else factory), timeout=99)) as host:
        with Stuck() as stuck:
            await host.prompt("w", "stick")
            await eventually(stuck.entered.is_set)
            with pytest.raises(TimeoutError):
                await host.advance(100)
            assert (await host.ask("w", "quick")).text == "2"
        await eventually(lambda: "leave 1" in log)


@on_each_loop
async def test_what_a_thread_was_receiving_goes_back_when_it_is_left_behind():
    seen = []

    def agent(turn):
        seen.append(turn.text)
        if turn.text == "stick":
            with turn.session.receive():
                stuck.hold()

    async with serving(peerbus.agent(agent, timeout=99)) as host:
        ann = await host.session("ann")
        with Stuck() as stuck:
            await ann.send("w", "stick")
            await ann.send("w", "precious")
            await eventually(stuck.entered.is_set)
            with pytest.raises(TimeoutError):
                await host.advance(100)
            await host.idle()
            assert (seen, await drain(ann)) == (["stick", "precious"], [])


@pytest.mark.parametrize("stop", ["deadline", "cancel"])
@on_each_loop
async def test_the_async_step_of_a_plain_turn_is_cancelled_with_it(stop):
    seen = []

    async def slow():
        try:
            seen.append("begun")
            await anyio.sleep_forever()
        finally:
            seen.append("stopped")

    def agent(turn):
        try:
            return turn.step("slow", slow) if turn.attempt == 1 else None
        except peerbus.BusError as error:
            seen.append(error.code)

    async with serving(peerbus.agent(agent, timeout=300, retries=1)) as host:
        await host.prompt("w", "go")
        await eventually(lambda: seen)
        await (host.advance(400) if stop == "deadline" else host.cancel("w"))
        await eventually(lambda: len(seen) == 3)
        assert seen == ["begun", "stopped", "disposed"]
