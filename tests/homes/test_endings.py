"""Mail for another home that is given up, withdrawn, expired or old."""

import shutil

import pytest

from peerbus.actors import protocol as m
from peerbus.actors.homes import exchange, invite, lending
from peerbus.actors.store import retention
from tests.homes.support import confirmed, eventually, link, linked, sees, serving, settled, shout, take, working
from tests.support import refused


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(exchange, "HELLO", 0.2)


async def forget(host, name):
    return await host._caller.call(host._bus.courier, m.ForgetHome(name, "forgotten"))


async def test_mail_for_a_home_that_was_forgotten_is_not_taken_for_mail_that_it_has_had(hub):
    async with serving(hub, "a", "b") as a:
        ann = await a.session("ann")
        async with serving(hub, "b", "a") as b:
            await b.session("bob")
            await ann.send("bob@b", "before")
            await confirmed(a, "b")
        await forget(a, "b")
        await ann.send("bob@b", "afterwards")
        async with serving(hub, "b", "a") as b:
            assert await take(await b.session("bob"), 2) == ["before", "afterwards"]


async def test_forgetting_a_home_ends_its_delayed_mail_too(hub):
    async with serving(hub, "a", "b") as a:
        ann = await a.session("ann")
        sent = await ann.send("bob@b", "later", delay=3600)
        assert await forget(a, "b") == 1
        receipt = await ann.status(sent.message_id)
        assert (receipt.status, receipt.reason) == ("discarded", "forgotten")


async def test_withdrawn_mail_is_not_sent_again_to_a_home_that_was_wiped(hub):
    async with serving(hub, "a", "b") as a:
        ann = await a.session("ann")
        async with serving(hub, "b", "a") as b:
            await b.session("bob")
            await ann.send("bob@b", "kept")
            await confirmed(a, "b")
        shutil.rmtree(hub.homes["b"])
        hub.join("b")
        hub.kill()
        sent = await ann.send("bob@b", "withdrawn")
        await ann.withdraw(sent.message_id)
        await ann.send("bob@b", "last")
        async with serving(hub, "b", "a") as b:
            bob = await b.session("bob")
            hub.start()
            assert await take(bob, 2) == ["kept", "last"]
            assert [each.text for each in await b.messages()] == ["kept", "last"]
            assert (await settled(ann, sent)).reason == "withdrawn"


async def test_one_applications_retention_leaves_anothers_linked_mail(hub):
    async with serving(hub, "a", "b") as a, serving(hub, "b", "a", agents={"shout": shout}) as b:
        await settled(a, await (await a.session("ann")).ask("shout@b", "hello"))
        for host in (a, b):
            db = host._bus.db
            for app, left in (("other", 2), ("test", 0)):
                db.begin()
                retention.purge(db, app, db.now() + 1, db.now())
                db.commit()
                assert len(await host.messages()) == left


async def test_a_job_that_expires_on_its_way_to_a_worker_is_discarded_when_it_comes_back(hub, monkeypatch):
    monkeypatch.setattr(lending, "SILENCE", 1.0)
    async with serving(hub, "a", "b") as a:
        ann = await a.session("ann")
        async with working(hub, "b", shout, "a"):
            await sees(ann, "jobs@b")
        sent = await ann.send("jobs", "stale", expires=0.3)
        receipt = await settled(ann, sent)
        assert (receipt.status, receipt.reason) == ("discarded", "expired")


async def test_a_pool_abroad_takes_nothing_that_no_worker_will_get(hub):
    async with serving(hub, "a", "b") as a:
        ann = await a.session("ann")
        async with working(hub, "b", shout, "a"):
            await sees(ann, "jobs@b")
        with refused("invalid-argument", "note"):
            await ann.send("jobs", "by the way", mode="note")
        sent = [await ann.send("jobs", "now"), await ann.send("jobs", "later", delay=3600)]
        await eventually(lambda: linked(a, "b").loans)
        await forget(a, "b")
        await ann.send("jobs", "after a pass that could have lent it again")
        assert "b" not in [home.name for home in link(a).homes]

        (hub.homes["a"] / invite.FILE).unlink()
        assert await forget(a, None) == 3
        assert [(await ann.status(each.message_id)).reason for each in sent] == ["forgotten"] * 2
        with refused("unknown-target", "not joined"):
            await ann.send("jobs", "too late")
