"""An agent's `batch`."""

import contextlib

import anyio

import peerbus
from tests.api.work.support import needs_pydantic, on_each_loop, serving
from tests.support import fate


@contextlib.asynccontextmanager
async def burst(ran, **policy):
    """What the block sends is queued behind a running turn."""
    go = anyio.Event()

    async def agent(turn):
        if turn.number == 1:
            return await go.wait()
        ran.append([message.data or message.text for message in turn.messages])
        if "fail" in turn.text:
            raise peerbus.Failed("no")
        return "done"

    async with serving(peerbus.agent(agent, **policy)) as host:
        await host.prompt("w", data=0)
        yield host, await host.session("ann"), go


@on_each_loop
async def test_a_turn_takes_up_to_so_many_plain_messages_and_a_question_keeps_its_place():
    async with burst(ran := [], batch=3) as (host, ann, go):
        for text in "abcd":
            await ann.send("w", text)
        await ann.ask("w", "?", timeout=0)
        await host.prompt("w", "e")
        await ann.send("w", "f")
        go.set()
        await host.idle()
    assert ran == [["a", "b", "c"], ["d"], ["?"], ["e", "f"]]


@on_each_loop
async def test_the_messages_share_their_turns_outcome():
    async with burst(ran := [], batch=2) as (host, ann, go):
        sent = [await ann.send("w", text) for text in ("a", "fail", "c")]
        go.set()
        await host.idle()
        assert [await fate(ann, each) for each in sent] == ["failed", "failed", "completed"]
        await host.retry(sent[0].message_id)
        await host.idle()
    assert ran == [["a", "fail"], ["c"], ["a"]]


@needs_pydantic
@on_each_loop
async def test_a_message_with_unfit_data_fails_alone():
    async with burst(ran := [], batch=10, takes=int) as (host, ann, go):
        sent = [await ann.send("w", data=value) for value in ("x", 1, "y", "2")]
        go.set()
        await host.idle()
        assert [await fate(ann, each) for each in sent] == ["failed", "completed"] * 2
    assert ran == [[1, 2]]


@on_each_loop
async def test_a_batch_of_large_messages_stops_at_16_mib():
    async with burst(ran := [], batch=100) as (host, _, go):
        for _ in range(18):
            await host.prompt("w", "x" * (1 << 20))
        go.set()
        await host.idle()
    assert [len(batch) for batch in ran] == [16, 2]
