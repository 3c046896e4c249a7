"""`turn.defer` and `session.questions`."""

import pytest

from peerbus.actors.store import deferred
from tests.api.work.support import events, on_each_loop, serving, serving_sync
from tests.support import drain, fate, refused, settle


async def desk(turn):
    if turn.data:
        await turn.reply(turn.text, ask_id=turn.data)
    else:
        turn.defer()


async def test_a_deferred_question_outlives_the_host_and_the_application_answers_it(reopen):
    async with reopen({"a": desk}) as host:
        await host.session("w", agent="a")
        asked = await (await host.session("ann")).ask("w", "refund?", timeout=0)
        await settle()
    async with reopen({"a": desk}) as host:
        ann, session = await host.session("ann"), await host.session("w")
        for _ in range(2):
            assert [(each.text, each.sender) for each in await session.questions()] == [("refund?", "ann")]
        await session.reply("approved", ask_id=asked.ask_id)
        assert (await drain(ann), await session.questions()) == (["approved"], [])
        assert (await events(ann, asked))[-1].text == "approved"
        with refused("no-pending-ask"):
            await session.reply("twice", ask_id=asked.ask_id)


@on_each_loop
async def test_a_later_turn_answers_it_even_after_retention_has_passed():
    async with serving(desk, retention=100) as host:
        asked = await host.ask("w", "refund?", timeout=0)
        await host.advance(1000)
        await host.prompt("w", "approved", data=asked.ask_id)
        assert (await host.wait(ask_id=asked.ask_id)).text == "approved"
        await host.advance(1000)
        assert await fate(host, asked) == "unknown"


@pytest.mark.parametrize("how", ["cancel", "delete", "withdraw"])
def test_the_asker_hears_if_it_will_never_be_answered(how):
    with serving_sync(lambda turn: turn.defer()) as host:
        ann = host.session("ann")
        asked = ann.ask("w", "refund?", timeout=0)
        host.idle()
        getattr(host, how)(asked.message_id if how == "withdraw" else "w")
        assert ann.wait(timeout=0).status == "failed"


@pytest.mark.parametrize("value", ["approved?", {"ok": True}])
def test_a_turn_that_defers_and_returns_a_value_fails(value):
    with serving_sync(lambda turn: turn.defer() or value) as host:
        with pytest.raises(TypeError, match="must return nothing"):
            host.ask("w", "refund?")
        assert host.session("w").questions() == []


async def test_an_agents_questions_are_listed_only_once_it_has_deferred_them(host, worker, puppet):
    for text in ("deferred", "running", "queued"):
        await host.ask("worker", text, timeout=0)
    (turn := await puppet.next()).defer()
    await puppet.end(turn)
    assert [each.text for each in await worker.questions()] == ["deferred"]


async def test_a_mailbox_lists_queued_questions_and_replies_to_one_by_id(ann, bob):
    first, second = [await ann.ask("bob", text, timeout=0) for text in ("one", "two")]
    await ann.send("bob", "no question")
    assert [each.ask_id for each in await bob.questions(limit=1)] == [first.ask_id]
    with refused("no-pending-ask"):
        await bob.reply("to which?")
    await bob.reply("yes", ask_id=second.ask_id)
    assert (await drain(ann), await drain(bob)) == (["yes"], ["one", "no question"])
    with refused("invalid-argument", "limit"):
        await bob.questions(limit=0)


@on_each_loop
async def test_past_the_limit_a_question_fails_until_another_is_answered(monkeypatch):
    monkeypatch.setattr(deferred, "MAX_DEFERRED", 2)
    async with serving(desk) as host:
        first, _ = [await host.ask("w", text, timeout=0) for text in "ab"]
        assert "too many deferred questions" in (await host.ask("w", "c")).reason
        await host.prompt("w", "approved", data=first.ask_id)
        await host.ask("w", "d", timeout=0)
        await host.idle()
        assert [each.text for each in await (await host.session("w")).questions()] == ["b", "d"]
