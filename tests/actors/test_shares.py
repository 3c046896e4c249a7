"""A turn takes a bounded share of the notes and steers, and notes never stand in the way of other mail."""

import pytest

from tests.support import fate, refused, with_settings

SHARES = pytest.mark.parametrize(("size", "share"), [(4, 100), (16 << 10, 4)], ids=["many", "large"])


def numbered(count, size):
    return [str(number).ljust(size, ".") for number in range(count)]


def texts(messages):
    return [message.text for message in messages]


@with_settings(max_pending_per_pair=3)
async def test_a_full_backlog_of_notes_refuses_only_more_notes(ann, worker, puppet):
    for text in "abc":
        await ann.send("worker", text, mode="note")
    with refused("target-backlog"):
        await ann.send("worker", "one too many", mode="note")
    await ann.send("worker", "go")
    assert texts((await puppet.next()).messages) == ["a", "b", "c", "go"]
    await ann.send("worker", "there is room again", mode="note")


@SHARES
async def test_the_notes_beyond_a_turns_share_ride_with_the_next_ones(ann, worker, puppet, size, share):
    notes = numbered(share + 2, size)
    sent = [await ann.send("worker", text, mode="note") for text in notes]
    await ann.send("worker", "first")
    assert texts((await puppet.play(ValueError())).messages) == [*notes[:share], "first"]
    assert await puppet.is_idle()
    assert await fate(ann, sent[share]) == "queued"
    await ann.send("worker", "second")
    assert texts((await puppet.play()).messages) == [*notes[share:], "second"]


@SHARES
async def test_steers_come_in_shares_to_a_running_turn_and_to_new_ones(ann, worker, puppet, size, share):
    await ann.send("worker", "go")
    turn, steers = await puppet.next(), numbered(2 * share + 1, size)
    for text in steers:
        await ann.send("worker", text, mode="steer")
    assert texts(await turn.take_steering()) == steers[:share]
    await puppet.end(turn)
    assert texts((await puppet.play()).messages) == steers[share:-1]
    assert texts((await puppet.play()).messages) == steers[-1:]


@pytest.mark.parametrize("note", ["x" * 70_000, "語" * 30_000], ids=["ascii", "wide"])
async def test_a_note_that_is_larger_than_a_share_cannot_sink_a_question(ann, worker, puppet, begin, note):
    await ann.send("worker", note, mode="note")
    asking = await begin(ann.ask("worker", "well?"))
    assert len((await puppet.play(ValueError("the prompt is too long"))).messages) == 1
    assert (await puppet.play("yes")).text == "well?"
    assert (await asking.result()).text == "yes"
