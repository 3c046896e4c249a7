"""Questions, their answers, and the graph of who waits on whom."""

import pytest
import trio

from peerbus import Allow, Answer, Replied
from tests.support import drain, fate, loaded, refused, settle, with_settings


async def test_the_answer_is_the_result_of_the_turn_that_claimed_the_question(ann, worker, puppet, begin):
    await ann.send("worker", "before")
    asking = await begin(ann.ask("worker", "well?"))
    await ann.send("worker", "after")
    turns = [await puppet.play(result) for result in ("too early", "yes", "too late")]
    (question,) = turns[1].messages
    assert (question.kind, question.ask_id) == ("question", question.id)
    assert await asking.result() == Answer("answered", question.id, question.id, "worker", "yes", 2)
    assert await drain(ann) == []


async def test_a_reply_reaches_only_the_asker_of_its_own_turn(ann, bob, worker, puppet, begin):
    first, second = await begin(ann.ask("worker", "one")), await begin(bob.ask("worker", "two"))
    turn = await puppet.next()
    assert await turn.reply("for ann") == Replied(turn.messages[0].id, "ann")
    assert (await first.result()).text == "for ann"
    with refused("no-pending-ask"):
        await turn.reply("again")
    await puppet.end(turn, "for nobody")
    following = await puppet.next()
    with refused("no-pending-ask"):
        await turn.reply("from a turn that has ended")
    await puppet.end(following, "for bob")
    assert (await second.result()).text == "for bob"
    assert await drain(ann) == await drain(bob) == []


@with_settings(max_answer_bytes=6)
@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (ValueError("no luck"), "ValueError"),
        (SystemExit(3), "SystemExit"),
        (None, "text"),
        ("", "text"),
        (" \n", "text"),
        ({"answer": 42}, "9 bytes"),
        (Ellipsis, "ellipsis"),
        ("€€!", "7 bytes"),
    ],
    ids=ascii,
)
async def test_a_turn_that_raises_or_gives_no_usable_text_fails_the_ask(ann, worker, puppet, begin, result, reason):
    asking = await begin(ann.ask("worker", "well?"))
    await puppet.play(result)
    answer = await asking.result()
    assert (answer.status, answer.text, answer.turn) == ("failed", None, 1)
    assert reason in answer.reason


async def test_a_bad_character_does_not_cost_a_finished_answer(ann, worker, puppet, begin):
    asking = await begin(ann.ask("worker", "well?"))
    await puppet.play("half \ud83d, whole \ud83d\ude00, é")
    assert (await asking.result()).text == "half \ufffd, whole 😀, é"


@with_settings(max_answer_bytes=6)
async def test_a_reply_that_is_refused_leaves_the_question_open(ann, worker, puppet, begin):
    asking = await begin(ann.ask("worker", "well?"))
    turn = await puppet.next()
    with refused("message-too-large"):
        await turn.reply("€€!")
    with refused("invalid-text"):
        await turn.reply(" ")
    await turn.reply("€€")
    assert (await asking.result()).text == "€€"


@pytest.mark.parametrize("action", ["cancel", "delete"])
async def test_a_cancelled_turn_fails_its_ask_and_queued_ones_are_discarded(host, ann, worker, begin, action):
    asks = [await begin(ann.ask("worker", text)) for text in ("running", "queued")]
    await getattr(host, action)("worker")
    answers = [await asking.result() for asking in asks]
    assert [(answer.status, answer.text) for answer in answers] == [("failed", None), ("discarded", None)]
    assert all(action in answer.reason for answer in answers)


async def test_an_inline_answer_gives_the_asker_no_extra_turn_and_the_target_runs_once(host, worker, puppet):
    await host.session("counter", agent="count")
    await host.prompt("worker", "go")
    turn = await puppet.next()
    assert [(await turn.session.ask("counter", "?")).text for _ in range(2)] == ["1", "2"]
    await puppet.end(turn)
    assert await puppet.is_idle()


@with_settings(allow=[Allow("asker", "bob")], max_sends_per_window=1, max_pending_per_pair=1)
@pytest.mark.parametrize("unloaded", [False, True])
async def test_a_late_answer_wakes_the_asker_once_without_permission_or_budget(host, bob, puppet, unloaded):
    asker = await host.session("asker", agent="puppet")
    await host.allow("bob", "asker")
    await bob.send("asker", "uses the budget up", mode="note")
    await host.revoke("bob", "asker")
    pending = await asker.ask("bob", "well?", timeout=0)
    assert (pending.status, pending.text) == ("pending", None)
    if unloaded:
        await host.release("asker")
        assert loaded(host) == {"bob"}
    await bob.wait()
    await bob.reply("yes")
    answer = (await puppet.play()).messages[-1]
    assert (answer.kind, answer.sender, answer.text) == ("answer", "bob", "yes")
    assert (answer.ask_id, answer.status) == (pending.ask_id, "answered")
    assert await puppet.is_idle()


async def test_the_answer_to_a_cancelled_ask_arrives_as_a_message(ann, worker, puppet, begin):
    await (await begin(ann.ask("worker", "well?"))).cancel()
    await puppet.play("yes")
    assert await drain(ann) == ["yes"]


async def test_waiting_by_ask_id_takes_the_answer_and_gives_it_again_if_asked_again(bob, worker, puppet, begin):
    pending = await worker.ask("bob", "well?", timeout=0)
    waiting = await begin(worker.wait(ask_id=pending.ask_id))
    await bob.wait()
    await bob.reply("yes")
    answer = await waiting.result()
    assert (answer.text, answer.status) == ("yes", "answered")
    assert await worker.wait(ask_id=pending.ask_id) == answer
    assert await puppet.is_idle()


async def test_a_late_failure_is_an_answer_message_that_cannot_pass_for_an_answer(ann, worker, puppet):
    pending = await ann.ask("worker", "well?", timeout=0)
    await puppet.play(ValueError("no luck"))
    message = await ann.wait()
    assert (message.kind, message.ask_id, message.status, message.text) == ("answer", pending.ask_id, "failed", "")
    assert message.reason == "the turn raised ValueError"


async def test_nobody_else_can_wait_for_or_give_the_answer_to_a_question(host, ann, bob):
    other = await host.session("other")
    pending = await ann.ask("bob", "well?", timeout=0)
    with refused("no-pending-ask"):
        await bob.reply("not taken yet")
    await bob.wait()
    for ask_id in (pending.ask_id, "nonsense"):
        with refused("no-pending-ask"):
            await other.reply("not mine", ask_id=ask_id)
        with refused("no-pending-ask"):
            await other.wait(ask_id=ask_id)


async def test_a_plain_wait_does_not_steal_the_answer_from_a_waiting_ask(ann, worker, puppet, begin):
    waiting, asking = await begin(ann.wait()), await begin(ann.ask("worker", "well?"))
    await puppet.play("yes")
    await worker.send("ann", "more")
    assert ((await asking.result()).text, (await waiting.result()).text) == ("yes", "more")


async def test_a_mailbox_that_holds_several_questions_must_say_which_it_answers(ann, bob):
    asks = [await ann.ask("bob", text, timeout=0) for text in ("one", "two")]
    await drain(bob)
    with refused("no-pending-ask", asks[1].ask_id):
        await bob.reply("which?")
    await bob.reply("second", ask_id=asks[1].ask_id)
    await bob.reply("first")
    assert [(await ann.wait(ask_id=ask.ask_id)).text for ask in asks] == ["first", "second"]


async def test_asks_with_one_key_share_one_question_and_its_answer(ann, worker, puppet, begin):
    asks = [await begin(ann.ask("worker", "well?", key="k")) for _ in range(2)]
    await puppet.play("yes")
    answers = [*[await asking.result() for asking in asks], await ann.ask("worker", "well?", key="k")]
    assert answers == answers[:1] * 3
    assert answers[0].text == "yes"
    assert await puppet.is_idle()
    assert await drain(ann) == []


async def test_the_key_of_a_message_cannot_be_used_for_a_question(ann, bob):
    await ann.send("bob", "hello", key="k")
    with refused("key-conflict", "is not a question"):
        await ann.ask("bob", "well?", key="k")


@pytest.mark.parametrize(
    ("busy", "timeout", "seconds"),
    [(False, None, 60), (True, None, 30), (False, 5, 5), (True, 100, 100), (False, float("inf"), 600)],
)
@with_settings(max_wait=600)
async def test_how_long_an_ask_waits(host, ann, worker, clock, busy, timeout, seconds):
    if busy:
        await host.prompt("worker", "work")
    answer = await ann.ask("worker", "well?", timeout=timeout)
    assert (answer.status, trio.current_time()) == ("pending", pytest.approx(seconds))
    assert "again" in answer.note


async def test_the_application_can_ask_and_pick_up_a_late_answer(host, worker, puppet):
    pending = await host.ask("worker", "well?", timeout=0)
    assert await host.wait(ask_id=pending.ask_id, timeout=0) is None
    await puppet.play("yes")
    assert (await host.wait(ask_id=pending.ask_id)).text == "yes"


async def test_the_ask_that_would_complete_a_loop_is_refused_and_lists_it(host, ann, bob, begin):
    cat = await host.session("cat")
    await begin(ann.ask("bob", "?"))
    await begin(bob.ask("cat", "?"))
    with refused("ask-cycle", "cat -> ann -> bob -> cat") as caught:
        await cat.ask("ann", "?")
    assert caught.value.sessions == ("cat", "ann", "bob")
    await cat.send("ann", "a message is no edge")
    assert (await ann.ask("cat", "nor is a shortcut a loop", timeout=0)).status == "pending"


@pytest.mark.parametrize("stored", [False, True])
async def test_of_two_simultaneous_mutual_asks_exactly_one_is_refused(host, stored):
    sessions = [await host.session(id, agent="puppet") for id in ("left", "right")]
    results = []

    async def ask(session, target):
        results.append((await session.call_tool("bus_ask", {"target": target, "text": "?"})).error)
        nursery.cancel_scope.cancel()

    for session in sessions * stored:
        await host.release(session.id)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, sessions[0], "right")
        nursery.start_soon(ask, sessions[1], "left")
    assert results == ["ask-cycle"]


@pytest.mark.parametrize("ending", ["answer", "timeout", "cancel"])
async def test_a_loop_stays_closed_until_the_last_of_two_asks_ends(ann, bob, begin, clock, ending):
    asks = [await begin(ann.ask("bob", "?", timeout=timeout)) for timeout in (10, 20)]
    for asking in asks:
        with refused("ask-cycle"):
            await bob.ask("ann", "?")
        if ending == "answer":
            await bob.reply("yes", ask_id=(await bob.wait()).ask_id)
        elif ending == "cancel":
            await asking.cancel()
        await asking.result()
    assert (await bob.ask("ann", "?", timeout=0)).status == "pending"


@pytest.mark.parametrize("death", ["kill", "cancel"])
async def test_an_edge_ends_with_the_turn_that_waits(reopen, death):
    async def ask_bob(turn):
        if turn.attempt == 1:
            await turn.session.ask("bob", "?")
        return "done"

    async with reopen({"ask": ask_bob}) as host:
        bob = await host.session("bob")
        await host.session("asker", agent="ask")
        await host.prompt("asker", "go")
        await bob.wait()
        with refused("ask-cycle"):
            await bob.ask("asker", "?")
        await (host.kill("sessions/asker") if death == "kill" else host.cancel("asker"))
        await settle()
        assert (await bob.ask("asker", "?", timeout=0)).status != "failed"


async def test_an_asker_that_is_deleted_stops_waiting_and_its_question_still_runs(host, ann, worker, puppet, begin):
    asking = await begin(ann.ask("worker", "well?"))
    await host.delete("ann")
    with refused("unauthorized", "deleted"):
        await asking.result()
    successor = await host.session("ann")
    await puppet.play("for the first ann")
    assert await drain(successor) == []


async def test_a_host_that_closes_in_mid_ask_says_disposed_and_the_ask_settles_after_reopening(reopen, puppet, begin):
    async with reopen() as host:
        ann = await host.session("ann")
        await host.session("worker", agent="puppet")
        asking = await begin(ann.ask("worker", "well?"))
        await puppet.next()
    with refused("disposed"):
        await asking.result()
    async with reopen() as host:
        await puppet.play("yes")
        ann = await host.session("ann")
        answer = await ann.wait()
        assert (answer.text, await drain(ann)) == ("yes", [])
        assert (await ann.status(answer.ask_id)).outcome == "completed"


async def test_a_mailbox_can_answer_after_a_restart_what_it_took_before(reopen):
    async with reopen() as host:
        ann, bob = await host.session("ann"), await host.session("bob")
        pending = await ann.ask("bob", "well?", timeout=0)
        await bob.wait()
    async with reopen() as host:
        await (await host.session("bob")).reply("yes")
        ann = await host.session("ann")
        assert (await ann.wait(ask_id=pending.ask_id)).text == "yes"
        assert await fate(ann, pending) == "received"
