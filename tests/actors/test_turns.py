"""Turns that fail, are cancelled, or are cut off and run again."""

import pytest
import trio

import peerbus
from tests.support import drain, fate, loaded, refused, with_settings


async def test_an_agent_that_raises_fails_that_turn_only(host, ann, worker, puppet, caplog):
    sent = [await ann.send("worker", text) for text in ("bad", "good")]
    await puppet.play(ValueError("no luck"))
    await puppet.play()
    assert [await fate(ann, each) for each in sent] == ["failed", "completed"]
    assert "ValueError" in (await ann.status(sent[0].message_id)).reason
    assert "Traceback" in caplog.text
    assert {child.restarts for child in host.tree()} == {0}


async def test_a_refusal_that_an_agent_lets_through_fails_its_turn(reopen):
    async def careless(turn):
        await turn.session.send("nobody", "hello")

    async with reopen({"careless": careless}) as host:
        await host.session("worker", agent="careless")
        assert "unknown-target" in (await host.ask("worker", "go")).reason


async def test_turn_numbers_and_state_last_for_the_sessions_whole_life(reopen):
    for number in (1, 2, 3):
        async with reopen() as host:
            await host.session("counter", agent="count")
            answer = await host.ask("counter", "next")
            assert (answer.turn, answer.text) == (number, str(number))


async def test_state_is_what_was_saved_when_it_was_saved(host, worker, puppet):
    for text in "abc":
        await host.prompt("worker", text)
    turn = await puppet.next()
    state = {"list": [1, None, b"\xff", 2.5], 7: True}
    turn.save(state)
    with refused("invalid-argument", "plain data"):
        turn.save({"file": object()})
    state["list"].clear()
    await puppet.end(turn)
    for _ in range(2):
        turn = await puppet.next()
        assert turn.state == {"list": [1, None, b"\xff", 2.5], 7: True}
        turn.state.clear()
        await puppet.end(turn)


@pytest.mark.parametrize("cut", ["kill", "release", "close"])
async def test_a_turn_that_was_cut_off_runs_again_with_what_it_had_taken_put_back(reopen, puppet, cut):
    async def check_second_attempt():
        again = await puppet.next()
        assert (again.number, again.attempt, again.messages, again.state) == (1, 2, first.messages, None)
        assert "check before" in again.prompt
        assert [message.text for message in await again.take_steering()] == ["steer"]
        assert await drain(again.session) == ["taken", "left"]
        with refused("disposed"):
            await first.session.send("ann", "from the first attempt")

    async with reopen() as host:
        ann = await host.session("ann")
        await host.session("worker", agent="puppet")
        await ann.send("worker", "note", mode="note")
        for text in ("work", "taken", "left"):
            await ann.send("worker", text)
        await ann.send("worker", "steer", mode="steer")
        first = await puppet.next()
        assert "check before" not in first.prompt
        await first.take_steering()
        await first.session.wait()
        first.save("never committed")
        if cut != "close":
            await (host.kill("sessions/worker") if cut == "kill" else host.release("worker"))
            await check_second_attempt()
            return
    async with reopen():
        await check_second_attempt()


@with_settings(max_attempts=2)
async def test_after_max_attempts_crashes_the_turn_has_failed_and_the_next_runs(host, ann, worker, puppet, begin):
    asking = await begin(ann.ask("worker", "poison"))
    await ann.send("worker", "next")
    for attempt in (1, 2):
        assert (await puppet.next()).attempt == attempt
        await host.kill("sessions/worker")
    answer = await asking.result()
    assert (answer.status, await fate(ann, answer)) == ("failed", "failed")
    assert "max_attempts" in answer.reason
    turn = await puppet.next()
    assert (turn.text, turn.number, turn.attempt) == ("next", 2, 1)


@with_settings(max_attempts=2)
async def test_an_agent_can_say_that_it_was_cut_off(ann, worker, puppet, begin):
    asking = await begin(ann.ask("worker", "well?"))
    assert [(await puppet.play(peerbus.CutOff())).attempt for _ in range(2)] == [1, 2]
    assert "max_attempts" in (await asking.result()).reason


@with_settings(max_attempts=1)
async def test_closing_a_host_is_no_crash_and_uses_up_no_attempt(reopen, puppet):
    for attempt in (1, 2, 3):
        async with reopen() as host:
            await host.session("worker", agent="puppet")
            await host.prompt("worker", "long", key="once")
            assert (await puppet.next()).attempt == attempt


async def test_a_turn_whose_end_was_committed_never_runs_again(reopen, puppet):
    async with reopen() as host:
        await host.session("worker", agent="puppet")
        for result in (None, ValueError()):
            await host.prompt("worker", "work")
            await puppet.play(result)
            await host.kill("sessions/worker")
    async with reopen() as host:
        await host.prompt("worker", "new")
        assert (await puppet.next()).text == "new"


async def test_the_first_committed_answer_stands(host, ann, worker, puppet):
    pending = await ann.ask("worker", "well?", timeout=0)
    await (await puppet.next()).reply("first")
    await host.kill("sessions/worker")
    await puppet.play("second")
    assert await drain(ann) == ["first"]
    assert (await ann.wait(ask_id=pending.ask_id)).text == "first"


async def test_an_agent_that_replies_early_can_finish_its_work_in_a_second_attempt(reopen):
    async def prompt_replier(turn):
        await turn.reply(f"on it, attempt {turn.attempt}")
        if turn.attempt == 1:
            await trio.sleep_forever()

    async with reopen({"agent": prompt_replier}) as host:
        await host.session("worker", agent="agent")
        answer = await host.ask("worker", "do it")
        await host.kill("sessions/worker")
        await host.ask("worker", "comes after")
        assert (answer.text, await fate(host, answer)) == ("on it, attempt 1", "completed")


@with_settings(close_timeout=5)
@pytest.mark.parametrize(("work", "closed_at", "attempts"), [(3, 3, [1]), (100, 5, [1, 2])])
async def test_closing_gives_a_running_turn_close_timeout_and_starts_no_other(reopen, clock, work, closed_at, attempts):
    runs = []

    async def slow(turn):
        runs.append((turn.text, turn.attempt))
        await trio.sleep(work)
        return "done"

    async with reopen({"slow": slow}) as host:
        await host.session("worker", agent="slow")
        await host.prompt("worker", "first")
        await host.prompt("worker", "second")
    assert (trio.current_time(), runs) == (pytest.approx(closed_at, abs=0.1), [("first", 1)])
    async with reopen({"slow": slow}) as host:
        await host.ask("worker", "last", timeout=600)
    assert runs == [*(("first", attempt) for attempt in attempts), ("second", 1), ("last", 1)]


@with_settings(close_timeout=5)
async def test_an_ask_gets_the_answer_of_a_turn_that_ends_while_the_host_closes(reopen, begin, clock):
    async def slow(turn):
        await trio.sleep(3)
        return "just in time"

    async with reopen({"slow": slow}) as host:
        await host.session("worker", agent="slow")
        asking = await begin(host.ask("worker", "well?"))
    assert (await asking.result()).text == "just in time"


async def test_an_exception_while_the_host_closes_means_cut_off_and_not_failed(reopen, puppet):
    async def brittle(turn):
        try:
            await trio.sleep_forever()
        finally:
            raise ConnectionError("the application closed my client")

    async with reopen({"agent": brittle}) as host:
        await host.session("worker", agent="agent")
        await host.prompt("worker", "work")
    async with reopen({"agent": puppet}):
        assert (await puppet.next()).attempt == 2


async def test_cancel_ends_the_running_turn_and_discards_what_is_queued(host, ann, worker, puppet):
    sent = [await ann.send("worker", "text", mode=mode) for mode in ("followup", "followup", "steer", "note")]
    turn = await puppet.next()
    turn.save("never committed")
    await host.cancel("worker")
    assert [await fate(ann, each) for each in sent] == ["cancelled", "discarded", "discarded", "discarded"]
    with refused("disposed"):
        await turn.session.send("ann", "too late")
    assert (await ann.send("worker", "new")).pending_from_you <= 1
    turn = await puppet.next()
    assert (turn.text, turn.number, turn.state) == ("new", 2, None)


async def test_cancel_works_on_a_stored_session_whose_turn_was_cut_off(reopen, puppet):
    async with reopen() as host:
        await host.session("worker", agent="puppet")
        sent = await host.prompt("worker", "work")
    async with reopen({}) as host:
        await host.cancel("worker")
        assert (await fate(host, sent), loaded(host)) == ("cancelled", set())


async def test_the_next_turn_waits_until_a_cancelled_one_has_cleaned_up(reopen, clock):
    events = []

    async def tidy(turn):
        events.append(f"start {turn.number}")
        try:
            await trio.sleep(1)
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(10)
            events.append(f"end {turn.number}")

    async with reopen({"tidy": tidy}) as host:
        await host.session("worker", agent="tidy")
        await host.prompt("worker", "one")
        await host.cancel("worker")
        await host.ask("worker", "two")
    assert events == ["start 1", "end 1", "start 2", "end 2"]
