"""A turn that runs again repeats neither its sends and asks nor its steps."""

import dataclasses
import threading

import anyio
import pytest

import peerbus
from peerbus.actors.store import steps
from peerbus.adapter import ExternalSession
from tests.api.work.support import needs_pydantic, on_each_loop, other_process, said, serving, serving_sync
from tests.support import connect, drain, refused


def once_more(turn):
    if turn.attempt == 1:
        raise peerbus.Retry(after=0)


@on_each_loop
async def test_the_nth_send_of_the_same_content_gets_the_first_attempts_result():
    ids = []

    async def agent(turn):
        session = turn.session
        ids.append([(await session.send("bob", "same")).message_id for _ in range(turn.attempt + 1)])
        await session.send("bob", f"attempt {turn.attempt}")
        await session.broadcast(["bob"], "to all")
        await session.send("bob", "later", delay=100)
        assert not (await session.call_tool("bus_send", {"target": "bob", "text": "by tool"})).error
        once_more(turn)

    async with serving(agent) as host:
        bob = await host.session("bob")
        await host.prompt("w", "go")
        await host.advance(101)
        assert await drain(bob) == ["same", "same", "attempt 1", "to all", "by tool", "same", "attempt 2", "later"]
        assert (ids[1][:2], len(set(ids[1]))) == (ids[0], 3)
        await host.prompt("w", "another turn")
        await host.idle()
        assert (await drain(bob)).count("same") == 3


def test_an_answered_ask_is_not_repeated_and_a_failed_one_is():
    asked = []

    def agent(turn):
        if turn.session.id == "helper":
            asked.append(turn.text)
            if asked == ["good", "bad"]:
                raise peerbus.Failed("not now")
            return {"call": len(asked)}
        answers = [turn.session.ask("helper", text).data for text in ("good", "bad")]
        once_more(turn)
        return answers

    with serving_sync(agent) as host:
        host.session("helper", agent="a")
        assert (host.ask("w", "go").data, asked) == ([{"call": 1}, {"call": 3}], ["good", "bad", "bad"])


@on_each_loop
async def test_an_ask_that_was_open_is_taken_up_and_its_answer_starts_no_turn():
    ran = []

    async def agent(turn):
        ran.append(turn.attempt)
        return (await turn.session.ask("bob", "well?", timeout=1000)).text

    async with serving(peerbus.agent(agent, timeout=100, retries=1)) as host:
        bob = await host.session("bob")
        asked = await host.ask("w", "go", timeout=0)
        await host.advance(150)
        (question,) = await bob.questions()
        await bob.reply("yes", ask_id=question.ask_id)
        await host.idle()
        assert ((await host.wait(ask_id=asked.ask_id)).text, ran) == ("yes", [1, 2])


async def test_sends_and_steps_outlive_kill_9(home, reopen):
    agents = """
        def agent(turn):
            turn.session.send("bob", "once")
            say(turn.step("charge", lambda: "first"))
            stay()
        agents = {"a": agent}
    """

    def agent(turn):
        turn.session.send("bob", "once")
        turn.session.send("bob", turn.step("charge", lambda: "second"))

    with other_process(home, agents, "host.session('bob'); host.session('w', agent='a'); host.prompt('w', 'go')") as p:
        assert await said(p) == "first"
    async with reopen({"a": agent}) as host:
        bob = await host.session("bob")
        assert [(await bob.wait()).text for _ in range(2)] == ["once", "first"]


@dataclasses.dataclass
class Charge:
    number: int


@pytest.mark.parametrize("is_plain", [False, True])
@needs_pydantic
@on_each_loop
async def test_a_step_runs_once_and_only_async_code_runs_on_the_loop(is_plain):
    loop, calls = threading.get_ident(), []

    def charge(kind):
        calls.append((kind, threading.get_ident() == loop))
        return Charge(len(calls))

    async def charge_async(kind):
        await anyio.sleep(0)
        return charge(kind)

    def plain(turn):
        results = [turn.step("c", charge, "plain"), turn.step("c", charge_async, "async", returns=Charge).number]
        return once_more(turn) or results

    async def agent(turn):
        first = await turn.step("c", charge, "plain")
        results = [first, (await turn.step("c", charge_async, "async", returns=Charge)).number]
        return once_more(turn) or results

    async with serving(plain if is_plain else agent) as host:
        assert (await host.ask("w", "go")).data == [{"number": 1}, 2]
        assert calls == [("plain", False), ("async", True)]


@on_each_loop
async def test_what_a_finished_step_did_is_not_taken_for_what_comes_after_it():
    async def agent(turn):
        async def outer():
            await turn.session.send("bob", "ping")
            await turn.step("name", str, "inner")

        await turn.step("outer", outer)
        once_more(turn)
        await turn.session.send("bob", "ping")
        return await turn.step("name", str, "after")

    async with serving(agent) as host:
        bob = await host.session("bob")
        assert ((await host.ask("w", "go")).text, await drain(bob)) == ("after", ["ping", "ping"])


@needs_pydantic
@on_each_loop
async def test_a_step_that_raised_was_cancelled_or_did_not_fit_leaves_its_number_to_the_next_try():
    async def agent(turn):
        if turn.attempt == 1:
            with pytest.raises(ZeroDivisionError):
                await turn.step("s", divmod, 1, 0)
            with anyio.move_on_after(0):
                await turn.step("s", anyio.sleep_forever)
            with refused("invalid-data", "step 's'"):
                await turn.step("s", str, "no number", returns=int)
            with refused("invalid-data", "step 's'"):
                await turn.step("s", object)
            with refused("invalid-argument", "needs a function"):
                await turn.step("s", 5)
        result = await turn.step("s", int, turn.attempt)
        return once_more(turn) or result

    async with serving(agent) as host:
        assert (await host.ask("w", "go")).data == 1


@pytest.mark.parametrize("how", ["end", "cancel", "delete"])
async def test_steps_have_a_limit_and_go_with_their_turn(home, host, worker, puppet, monkeypatch, how):
    monkeypatch.setattr(steps, "MAX_STEP_BYTES", 2000)
    await host.prompt("worker", "go")
    turn = await puppet.next()
    await turn.step("s", bytes, 1000)
    with refused("message-too-large", "steps"):
        await turn.step("s", bytes, 1000)
    with connect(home) as store:
        assert store.execute("SELECT count(*) FROM steps").get == 1
        await (puppet.end(turn) if how == "end" else getattr(host, how)("worker"))
        assert store.execute("SELECT count(*) FROM steps").get == 0


async def test_what_a_finished_step_has_waited_for_is_not_delivered_again():
    seen = []

    async def agent(turn):
        async def read():
            return (await turn.session.wait(sender="bob")).text

        seen.append((turn.text, await turn.step("read", read)))
        once_more(turn)

    async with serving(agent) as host:
        bob = await host.session("bob")
        await host.prompt("w", "go")
        await bob.send("w", "hello")
        await host.idle()
    assert seen == [("go", "hello")] * 2


async def test_a_first_attempt_that_has_lost_count_of_its_sends_drops_none():
    async def agent(turn):
        for _ in range(2):  # as a tool server does that is started anew
            await ExternalSession.of(turn.session).for_attempt(turn.number).send("bob", "same")

    async with serving(agent) as host:
        bob = await host.session("bob")
        await host.prompt("w", "go")
        await host.idle()
        assert await drain(bob) == ["same", "same"]


@on_each_loop
async def test_a_send_that_its_sender_withdrew_is_made_again_and_one_that_the_host_withdrew_is_not():
    async def agent(turn):
        undone, overruled = [await turn.session.send("bob", text) for text in ("undone", "overruled")]
        if turn.attempt == 1:
            assert await turn.session.withdraw(undone.message_id)
            assert await host.withdraw(overruled.message_id)
        once_more(turn)

    async with serving(agent) as host:
        bob = await host.session("bob")
        await host.prompt("w", "go")
        await host.idle()
        assert await drain(bob) == ["undone"]
