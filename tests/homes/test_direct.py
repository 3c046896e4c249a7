"""Bundles that go past the stream, and what is reported of a turn."""

import asyncio

import trio

from peerbus.actors.domain import parcels
from peerbus.actors.domain.parcels import Postmark, Progress
from peerbus.actors.homes import channel, courier, frames, hub_client, rations
from peerbus.actors.homes.hub_events import Heard
from tests.homes.bare import connected
from tests.homes.rig import PATIENCE
from tests.homes.scripted import scripted
from tests.homes.support import eventually, open_to, serving, shout, take
from tests.homes.test_hostile import mail
from tests.support import locked


async def stored_for(hub, name):
    """How many bundles the hub has ever stored for that home."""

    async def look():
        async with connected(hub, name) as client:
            return (await client.jetstream(timeout=PATIENCE).stream_info(hub_client.STREAM)).state.last_seq

    return await trio.to_thread.run_sync(asyncio.run, look())


async def direct(host, name):
    """Wait until that home's next bundle would go past the stream."""

    def is_direct():
        exchange = host._bus.courier.incarnation._exchange
        return exchange is not None and name in exchange._channels and exchange._channels[name]._is_direct

    await eventually(is_direct)


async def test_homes_that_hear_each_other_store_nothing_in_the_hub(hub, monkeypatch):
    monkeypatch.setattr(channel, "_DIRECT_PATIENCE", PATIENCE)
    texts = [str(number) for number in range(5 * frames.MAX_DIRECT)]
    async with serving(hub, "a", "b") as a, serving(hub, "b", "a", agents={"shout": shout}) as b:
        ann, bob = await a.session("ann"), await b.session("bob")
        await direct(a, "b")
        await direct(b, "a")
        assert (await ann.ask("shout@b", "hello")).text == "HELLO"
        for text in texts:
            await ann.send("bob@b", text)
        assert await take(bob, len(texts)) == texts
        assert (await stored_for(hub, "a"), await stored_for(hub, "b")) == (0, 0)


async def test_mail_for_a_home_that_has_only_just_gone_is_soon_in_its_stream(hub):
    async with serving(hub, "a", "b") as a:
        ann = await a.session("ann")
        async with serving(hub, "b", "a"):
            await direct(a, "b")
        await ann.send("bob@b", "missed you")
        await eventually(lambda: stored_for(hub, "b"))


async def test_a_sender_that_closes_leaves_its_unconfirmed_mail_in_the_stream(hub, monkeypatch):
    monkeypatch.setattr(channel, "_DIRECT_PATIENCE", PATIENCE)
    async with serving(hub, "a", "b") as a:
        async with serving(hub, "b", "a") as b:
            await b.session("bob")
            await direct(a, "b")
        await (await a.session("ann")).send("bob@b", "missed you")
    async with serving(hub, "b", "a") as b:
        assert await take(await b.session("bob"), 1) == ["missed you"]


async def test_direct_bundles_do_not_pile_up_while_the_store_is_locked(home):
    def payload(number):
        parcel = parcels.pack(mail(2 * number, "x", "ann", str(number)))
        return frames.pack(frames.Bundle(0.0, Postmark(), (number - 1, int(number > 1)), [(number, 1, parcel)]))

    async with scripted(home, allow=open_to("c")) as hub:
        ann, most = await hub.host.session("ann"), rations._WAITING_BUNDLES
        await hub.say_hello("c")
        with locked(home):
            for number in range(1, 2 * most):
                hub.tell(Heard("c", "direct", payload(number), ""))
        assert await take(ann, most) == [str(number) for number in range(1, most + 1)]
        assert await ann.wait(timeout=0) is None
        await hub.deliver("c", "direct", payload(most + 1))
        assert await take(ann, 1) == [str(most + 1)]


def told(hub):
    """What the home `c` has been sent: each report's standing, and each event's kind."""
    arrivals = [each for payload in hub.published["mail", "c"] for each in frames.to_bundle(payload).parcels]
    return [parcel.kind if type(parcel) is Progress else parcel.standing for _, parcel in arrivals]


async def test_the_start_of_a_turn_is_reported_only_if_the_turn_lasts(home, monkeypatch):
    may_end = trio.Event()

    async def agent(turn):
        if turn.text == "emits":
            await turn.emit("half")
        elif turn.text == "slow":
            await may_end.wait()

    async with scripted(home, agents={"agent": agent}, allow=open_to("c")) as hub:
        await hub.host.session("agent", agent="agent")
        await hub.send("c", mail(2, "x", "agent", "slow"))
        await eventually(lambda: told(hub) == ["running"])
        may_end.set()
        await eventually(lambda: len(told(hub)) == 2)
        monkeypatch.setattr(courier, "_QUICK_TURN", PATIENCE)  # so that a busy machine cannot make these slow
        await eventually(lambda: not hub.host._bus.courier.incarnation._is_timing_turns)
        await hub.send("c", mail(4, "x", "agent", "quick"))
        await eventually(lambda: len(told(hub)) == 3)
        await hub.send("c", mail(6, "x", "agent", "emits"))
        await eventually(lambda: len(told(hub)) == 6)
        assert told(hub) == ["running", "completed", "completed", "running", "progress", "completed"]
