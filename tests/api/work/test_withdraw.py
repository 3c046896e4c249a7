"""`withdraw`."""

from datetime import timedelta

import anyio

import peerbus
from tests.api.work.support import eventually, on_each_loop, serving, serving_sync
from tests.support import drain, fate, refused


@on_each_loop
async def test_it_drops_one_queued_or_delayed_message():
    async with serving(print) as host:
        ann, bob = await host.session("ann"), await host.session("bob")
        sent = [await ann.send("bob", text) for text in ("one", "two", "three")]
        later = await ann.send("bob", "later", delay=100)
        assert [await ann.withdraw(each.message_id) for each in (sent[1], later, sent[1])] == [True, True, False]
        await host.advance(200)
        assert (await drain(bob), (await ann.status(later.message_id)).reason) == (["one", "three"], "withdrawn")
        assert not await ann.withdraw(sent[0].message_id)
        with refused("unknown-message"):
            await bob.withdraw(sent[0].message_id)
        with refused("invalid-argument"):
            await ann.withdraw(5)


@on_each_loop
async def test_it_cancels_the_turn_with_its_asks_and_theirs_and_leaves_other_mail():
    ran, stopped = [], []

    async def agent(turn):
        ran.append(turn.text)
        try:
            if turn.text in ("helper", "bob"):
                await turn.session.send("bob", f"told by {turn.session.id}")
                await turn.session.ask(turn.text, "bob")
        finally:
            stopped.append(turn.text)

    async with serving(agent) as host:
        ann, bob = await host.session("ann"), await host.session("bob")
        await host.session("helper", agent="a")
        asked, other = await ann.ask("w", "helper", timeout=0), await ann.send("w", "other")
        await host.idle()
        assert (len(await bob.questions()), await ann.withdraw(asked.message_id)) == (1, True)
        await host.idle()
        assert (ran, sorted(stopped)) == (["helper", "bob", "other"], ["bob", "helper", "other"])
        assert [await fate(ann, asked), await fate(ann, other)] == ["cancelled", "completed"]
        assert (await drain(bob), (await ann.wait()).reason) == (["told by w", "told by helper"], "withdrawn")


@on_each_loop
async def test_the_rest_of_a_batch_runs_again():
    ran = []

    async def agent(turn):
        ran.append(turn.text.split())
        if "bad" in turn.text:
            await turn.session.wait(sender="nobody")

    async with serving(peerbus.agent(agent, batch=5)) as host:
        due = host.now + timedelta(hours=1)
        sent = [await host.prompt("w", text, at=due) for text in ("a", "bad", "c")]
        await host.advance(due)
        assert await host.withdraw(sent[1].message_id)
        await host.idle()
        assert ran == [["a", "bad", "c"], ["a", "c"]]


def test_it_ends_the_wait_for_a_retry():
    def agent(turn):
        if turn.text == "busy":
            raise peerbus.Retry(after=3600)
        return "fine"

    with serving_sync(agent) as host:
        sent = host.prompt("w", "busy")
        host.idle()
        assert (host.withdraw(sent.message_id), host.ask("w", "next").text) == (True, "fine")


async def test_it_reaches_a_turn_in_another_host(reopen):
    log = []

    async def agent(turn):
        log.append("began")
        try:
            await anyio.sleep_forever()
        finally:
            log.append("stopped")

    async with reopen({"a": agent}, cross_process=True) as far, reopen({}, app="near", cross_process=True) as near:
        await far.session("w", agent="a")
        ann = await near.session("ann")
        sent = await ann.send("w", "go")
        await eventually(lambda: log)
        with refused("unknown-message"):
            await near.withdraw(sent.message_id)
        assert await ann.withdraw(sent.message_id)
        await eventually(lambda: log == ["began", "stopped"])
