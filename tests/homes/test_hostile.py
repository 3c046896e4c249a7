"""What a linked home can do that is not run by peerbus. `c` is that home."""

import asyncio
import time
import tracemalloc
from typing import get_args

import msgpack
import pytest
import trio

from peerbus import Allow
from peerbus.actors.domain import ids, nesting, parcels
from peerbus.actors.domain.parcels import Inquiry, Mail, Offer, Postmark, Probe, Renumbered, Report
from peerbus.actors.homes import exchange, frames, parts
from peerbus.actors.homes.hub_events import Heard, Topic
from peerbus.actors.store import homes, mirror, outbox
from tests.homes.rig import PATIENCE
from tests.homes.scripted import scripted
from tests.homes.support import eventually, linked, open_to, serving, settled, shout, take
from tests.homes.test_accounts import connected
from tests.support import refused


def mail(id, sender, target, body="hello", kind="message", data=None):
    return Mail(id, sender, target, kind, 2, body, data, False, 0, None)


def bundle(*contents):
    numbered = [(number, 1, parcels.pack(parcel)) for number, parcel in enumerate(contents, 1)]
    return frames.pack(frames.Bundle(time.time(), Postmark(), Postmark(), numbered))


async def publish_as_c(hub, *messages):
    """Through the real hub, with a bare client that has c's invite. Each is a subject and its bytes."""

    async def publish():
        async with connected(hub, "c") as client:
            for subject, content in messages:
                await client.publish(subject, content)
            await client.flush(PATIENCE)

    await trio.to_thread.run_sync(asyncio.run, publish())


async def test_a_home_speaks_only_for_its_own_sessions_and_of_its_own_mail(hub):
    rules = [*open_to("b"), Allow("*", "*"), Allow("*@c", "box")]
    async with serving(hub, "a", allow=rules) as a, serving(hub, "b", "a") as b:
        ann, box, bob = await a.session("ann"), await a.session("box"), await b.session("bob")
        asked = await ann.ask("bob@b", "who are you?", timeout=0)
        await eventually(lambda: linked(a, "b").is_heard)
        id = ids.parse(asked.ask_id)
        (as_b,) = parts.cut(bundle(mail(2, "bob", "box", "under b's subject")))
        (as_c,) = parts.cut(
            bundle(
                mail(2, "bob@b", "box", "as b's session"),
                mail(4, "", "box", "as the user"),
                mail(6, "x", "ann", "to one that has not consented"),
                mail(8, "x", "bob@b", "to be passed on"),
                Report(id, "completed", status="answered", text="forged"),
                parcels.Withdrawal(id),
                mail(10, "ann", "box", "honest"),
            )
        )
        await publish_as_c(hub, ("pb.mail.a.b", as_b), ("pb.mail.a.c", as_c))
        only = await box.wait(timeout=PATIENCE)
        assert (only.sender, only.source, only.text) == ("ann@c", "peer-bus-message", "honest")
        assert await take(bob, 1) == ["who are you?"]
        await bob.reply("bob")
        assert await take(ann, 1) == ["bob"]
        assert [await each.wait(timeout=0) for each in (ann, box, bob)] == [None] * 3


async def test_rubbish_from_one_home_stops_no_other(hub):
    async with serving(hub, "a", "b", "c", agents={"shout": shout}) as a, serving(hub, "b", "a") as b:
        bob = await b.session("bob")
        await eventually(lambda: linked(a, "b").is_heard)
        payloads = [b"\xc1", b"\x91\x02", b"\xdd\xff\xff\xff\xff" * 200, b"\x91" * 5000, bytes(1_200_000)]
        rubbish = [b"", b"x", bytes(1_000_000), *(part for payload in payloads for part in parts.cut(payload))]
        await publish_as_c(hub, *((f"pb.{topic}.a.c", each) for topic in get_args(Topic) for each in rubbish))
        assert (await bob.ask("shout@a", "still there?")).text == "STILL THERE?"
        await eventually(lambda: any("cannot be read" in (row.trouble or "") for row in homes.everyone(a._bus.db)))
        assert not any(child.restarts for child in a.tree())


def nested(depth):
    return b"\x91" * depth + b"\x01"


async def test_data_that_is_too_deep_to_show_is_refused_at_home_and_from_abroad(home):
    async with scripted(home, allow=[*open_to("c"), Allow("*", "*")]) as hub:
        ann = await hub.host.session("ann")
        with refused("invalid-data", "nested"):
            await ann.send("x@c", data=msgpack.unpackb(nested(nesting.MAX_DEPTH + 1)))
        asked = await ann.ask("x@c", "deep?", timeout=0)
        await hub.send(
            "c",
            mail(2, "x", "ann", "too deep", data=nested(1020)),
            mail(4, "x", "ann", "deep", data=nested(nesting.MAX_DEPTH)),
            Report(ids.parse(asked.ask_id), "completed", status="answered", data=nested(1020)),
        )
        first, second = [await ann.call_tool("bus_wait", {"timeoutMs": 0}) for _ in range(2)]
        assert "> deep" in first.text
        assert "data could not be read" in second.text


@pytest.mark.parametrize("place", ["frame", "parcel", "data"])
def test_a_payload_cannot_unpack_to_many_times_its_size(place):
    lists = msgpack.packb([[[]] * 200] * 100)
    tracemalloc.start()
    try:
        if place == "data":
            assert frames.is_plain_data(lists)
        elif place == "parcel":
            packed = frames.pack(frames.Bundle(0.0, Postmark(), Postmark(), [(1, 1, lists)]))
            assert frames.to_bundle(packed).parcels[0].parcel is None
        else:
            with pytest.raises(frames.ProtocolError):
                frames.to_hello(lists)
        assert tracemalloc.get_traced_memory()[1] < 30 * len(lists)  # built, they take twice that
    finally:
        tracemalloc.stop()


async def test_a_flood_of_hellos_is_dropped_and_other_homes_are_still_heard(home):
    async with scripted(home, allow=open_to("b", "c")) as hub:
        await hub.say_hello("c")
        began, payload = time.monotonic(), frames.pack(frames.Hello(0.0, (0, 0), (0, 0), None, False, [], [], None))
        for _ in range(5000):
            hub.tell(Heard("c", "hello", payload, ""))
        await hub.say_hello("b", offers=[Offer("bob", None, "idle", ["*"], 0)])
        assert len(hub.published["hello", "c"]) <= 25 * (time.monotonic() - began + 2)
        assert [offer.id for offer in homes.offers(hub.host._bus.db, "b")] == ["bob"]


async def test_a_home_that_confirms_nothing_cannot_make_the_outbox_grow_for_ever(home, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_PARCELS", 10)
    monkeypatch.setattr(exchange, "HELLO", 0)  # as if it had all the time in the world
    monkeypatch.setattr(exchange.Ration, "admits_hello", lambda *_: True)
    async with scripted(home, allow=[Allow("ann", "*@c")]) as hub:
        ann, db = await hub.host.session("ann"), hub.host._bus.db
        sent = await ann.send("x@c", "open")
        for round in range(60):
            await hub.send("c", mail(2 * round, "x", "ann"), Inquiry(2), parcels.Withdrawal(2), Renumbered())
            await hub.say_hello("c", received=(1000 * round, 7), echo=homes.get(db, "c").confirmed)
        assert linked(hub.host, "c").parcels <= 42
        await hub.send("c", Report(ids.parse(sent.message_id), "received"))
        assert (await settled(ann, sent)).status == "received"


async def test_a_home_that_may_not_write_here_cannot_keep_answering_one_question(home):
    async with scripted(home, allow=[Allow("ann", "*@c")]) as hub:
        ann = await hub.host.session("ann")
        id, answers = ids.parse((await ann.ask("x@c", "once", timeout=0)).ask_id), 0
        for _ in range(3 * mirror.MAX_RETRIES):
            await hub.send("c", Report(id, "retried"), Report(id, "failed", reason="read this"))
            answers += await ann.wait(timeout=0) is not None
        assert answers == 1 + mirror.MAX_RETRIES


async def test_a_home_cannot_fail_an_ask_to_another_by_guessing_its_id(home):
    answers = []

    async def relay(turn):
        answers.append(await turn.session.ask("bob@b", "and you?"))

    async with scripted(home, agents={"relay": relay}, allow=open_to("b", "c")) as hub:
        await hub.host.session("relay", agent="relay")
        await hub.send("c", mail(2, "x", "relay", kind="question"))
        id = await eventually(lambda: hub.host._bus.db.value("SELECT id FROM messages WHERE target_id = 'bob@b'"))
        await hub.say_hello("c", probes=[Probe(id, 2, bytes(8))])
        await hub.send("b", Report(id, "completed", status="answered", text="fine"))
        assert [answer.text for answer in await eventually(lambda: answers)] == ["fine"]


async def test_a_home_cannot_make_the_host_remember_any_number_of_pools(home, monkeypatch):
    monkeypatch.setattr(exchange.Ration, "admits_hello", lambda *_: True)
    async with scripted(home) as hub:
        for round in range(3):
            await hub.say_hello("c", offers=[Offer(f"p{round}-{n}", None, "idle", ["*"], 1) for n in range(1000)])
        assert len(hub.host._bus.courier.incarnation._exchange._lender._offered) <= frames.MAX_OFFERS
