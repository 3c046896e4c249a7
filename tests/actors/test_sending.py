"""Modes, parts, supersede and keys."""

import dataclasses

import pytest
import trio

from peerbus import Sent
from tests.support import drain, fate, refused, with_settings


async def test_a_followup_wakes_an_idle_target_and_is_attributed_to_its_sender(ann, worker, puppet):
    sent = await ann.send("worker", "hello")
    assert sent == Sent(sent.message_id, "worker", "live", 0)
    turn = await puppet.next()
    (message,) = turn.messages
    assert (turn.text, turn.number, turn.attempt, turn.session.id) == ("hello", 1, 1, "worker")
    assert (message.id, message.sender, message.kind) == (sent.message_id, "ann", "message")
    assert message.source == "peer-bus-message"
    with pytest.raises(dataclasses.FrozenInstanceError):
        message.source = "user"


async def test_followups_get_a_turn_each_one_at_a_time_in_order_of_arrival(ann, bob, worker, puppet):
    sent = [await sender.send("worker", str(n)) for n, sender in enumerate([ann, bob, ann, ann], 1)]
    assert [each.pending_from_you for each in sent] == [0, 1, 1, 2]
    for number in range(1, 5):
        turn = await puppet.next()
        assert (turn.number, turn.text) == (number, str(number))
        assert await puppet.is_idle()
        await puppet.end(turn)


async def test_a_steer_is_handed_to_the_running_turn_once(ann, worker, puppet):
    await ann.send("worker", "work")
    turn = await puppet.next()
    assert await turn.take_steering() == []
    steer = await ann.send("worker", "left", mode="steer")
    await ann.send("worker", "by the way", mode="note")
    await ann.send("worker", "right", mode="steer")
    assert [message.text for message in await turn.take_steering()] == ["left", "right"]
    assert await turn.take_steering() == []
    await puppet.end(turn)
    receipt = await ann.status(steer.message_id)
    assert (receipt.turn, receipt.outcome) == (1, "completed")
    assert await puppet.is_idle()


async def test_steers_that_no_turn_took_start_the_next_turn_together_ahead_of_followups(ann, bob, worker, puppet):
    await ann.send("worker", "work")
    await ann.send("worker", "later")
    await ann.send("worker", "left", mode="steer")
    await bob.send("worker", "right", mode="steer")
    assert [(await puppet.play()).text for _ in range(3)] == ["work", "left\n\nright", "later"]


async def test_a_steer_wakes_an_idle_target(ann, worker, puppet):
    await ann.send("worker", "left", mode="steer")
    assert (await puppet.next()).text == "left"


async def test_a_turn_that_has_ended_cannot_take_the_next_ones_steering(ann, worker, puppet):
    await ann.send("worker", "one")
    await ann.send("worker", "two")
    first, second = await puppet.play(), await puppet.next()
    await ann.send("worker", "left", mode="steer")
    assert await first.take_steering() == []
    assert len(await second.take_steering()) == 1


@pytest.mark.parametrize("stored", [False, True])
async def test_a_note_wakes_nobody_and_rides_along_with_the_next_turn(host, ann, worker, puppet, stored):
    if stored:
        await host.release("worker")
    note = await ann.send("worker", "by the way", mode="note")
    assert note.target_state == ("stored" if stored else "live")
    assert await puppet.is_idle()
    assert await fate(ann, note) == "queued"
    await ann.send("worker", "work")
    assert (await puppet.play()).text == "by the way\n\nwork"
    assert await fate(ann, note) == "completed"


async def test_parts_are_one_message_and_one_turn(ann, worker, puppet):
    await ann.send("worker", [str(n) for n in range(50)])
    turn = await puppet.play()
    assert len(turn.messages) == 1
    assert turn.text.split() == [str(n) for n in range(50)]
    assert await puppet.is_idle()


@with_settings(max_message_bytes=6)
@pytest.mark.parametrize(("fits", "too_large"), [("123456", "1234567"), ("€€", "€€!"), (["123", "€"], ["1234", "€"])])
async def test_the_size_limit_counts_utf8_bytes_over_all_parts_and_equal_passes(ann, bob, fits, too_large):
    await ann.send("bob", fits)
    with refused("message-too-large", "7 bytes"):
        await ann.send("bob", too_large)
    assert len(await drain(bob)) == 1


@pytest.mark.parametrize("text", ["a\0b", " padded \r\n", "'; DROP TABLE messages; --", "\U0001f600\u202e", "007"])
async def test_text_arrives_unchanged(ann, bob, text):
    await ann.send("bob", text)
    assert await drain(bob) == [text]


async def test_supersede_replaces_the_senders_newest_plain_message_in_its_place(host, ann, bob):
    other = await host.session("other")
    await ann.send("bob", "first")
    old = await ann.send("bob", "old")
    await other.send("bob", "unrelated")
    new = await ann.send("bob", "new", supersede=True)
    assert (new.replaced, new.pending_from_you) == (old.message_id, 2)
    receipt = await ann.status(old.message_id)
    assert receipt.status == "discarded"
    assert new.message_id in receipt.reason
    assert await drain(bob) == ["first", "new", "unrelated"]


async def test_supersede_leaves_what_a_turn_has_claimed(ann, worker, puppet):
    await ann.send("worker", "old")
    assert (await ann.send("worker", "new", supersede=True)).replaced is None
    assert [(await puppet.play()).text for _ in range(2)] == ["old", "new"]


async def test_supersede_leaves_questions_and_answers(ann, bob):
    await bob.ask("ann", "well?", timeout=0)
    await ann.wait()
    await ann.reply("answer")
    await ann.ask("bob", "question", timeout=0)
    assert (await ann.send("bob", "new", supersede=True)).replaced is None
    assert await drain(bob) == ["answer", "question", "new"]


@with_settings(max_pending_per_pair=2)
async def test_supersede_passes_a_full_backlog_only_if_it_replaces_something(ann, bob):
    for text in ("one", "two"):
        await ann.send("bob", text)
        await bob.ask("ann", text, timeout=0)
    assert (await ann.send("bob", "three", supersede=True)).pending_from_you == 2
    with refused("target-backlog"):
        await bob.send("ann", "three", supersede=True)
    assert await drain(bob) == ["one", "three"]


async def test_a_repeated_key_returns_the_first_result_and_delivers_nothing(host, ann):
    bob = await host.session("bob", title="Builder")
    first = await ann.send("bob", "one", key="k")
    assert await ann.send("bob", "one", key="k") == first
    assert await drain(bob) == ["one"]
    assert await ann.send("builder", "one", key="k") == first
    assert await drain(bob) == []


@pytest.mark.parametrize("how", ["ann.send", "ann.ask", "host.prompt", "host.ask"])
async def test_a_key_with_other_text_is_refused_and_names_the_first_message(host, ann, bob, how):
    who, method = how.split(".")
    call = getattr({"ann": ann, "host": host}[who], method)
    options = {"key": "k", "timeout": 0} if method == "ask" else {"key": "k"}
    first = await call("bob", "refund order 7", **options)
    with refused("key-conflict", first.message_id):
        await call("bob", "refund order 8", **options)
    assert await drain(bob) == ["refund order 7"]


async def test_a_key_belongs_to_one_sender_and_one_target(host, ann, bob):
    other = await host.session("other")
    await ann.send("bob", "one", key="k")
    await other.send("bob", "two", key="k")
    await ann.send("other", "three", key="k")
    assert (await drain(bob), await drain(other)) == (["one", "two"], ["three"])


async def test_a_key_outlives_the_host(reopen):
    results = []
    for _ in range(2):
        async with reopen() as host:
            ann, bob = await host.session("ann"), await host.session("bob")
            results.append((await ann.send("bob", "once", key="k"), await drain(bob)))
    assert results == [(results[0][0], ["once"]), (results[0][0], [])]


async def test_racing_sends_with_one_key_to_a_stored_session_deliver_once(host, ann, worker, puppet):
    await host.release("worker")
    results = []

    async def send():
        results.append(await ann.send("worker", "once", key="k"))

    async with trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(send)
    assert results == results[:1] * 10
    await puppet.play()
    assert await puppet.is_idle()


async def test_a_refused_send_does_not_use_up_its_key(host, ann, bob):
    await host.archive("bob")
    with refused("target-archived"):
        await ann.send("bob", "one", key="k")
    await host.unarchive("bob")
    await ann.send("bob", "two", key="k")
    assert await drain(bob) == ["two"]


@with_settings(allow=[], max_sends_per_window=1)
async def test_the_applications_own_input_is_the_users_and_needs_no_permission_or_budget(host, worker, puppet):
    for text in ("one", "two", "three"):
        sent = await host.prompt("worker", text)
        turn = await puppet.play()
        assert (turn.prompt, turn.messages[0].source, turn.messages[0].sender) == (text, "user", None)
        assert await fate(host, sent) == "completed"
