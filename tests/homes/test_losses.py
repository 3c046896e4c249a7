"""Whatever the hub or a home loses, mail arrives once and in order."""

import shutil
import signal

import pytest

from peerbus.actors.homes import channel, exchange, hub_client
from tests.homes.support import confirmed, eventually, link, linked, serving, settled, shout, take
from tests.signals import suspend


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(exchange, "HELLO", 0.2)
    monkeypatch.setattr(channel, "_PATIENCE", (0.3, 1.0))


def keep_copy(hub, name):
    """Returns a function that puts the home back as it is now."""
    home = hub.homes[name]
    copy = shutil.copytree(home, home.with_name(f"copy-of-{name}"))

    def restore():
        shutil.rmtree(home)
        shutil.copytree(copy, home)

    return restore


async def test_a_hub_that_loses_repeats_and_reorders(hub, monkeypatch):
    publish, held, count = hub_client.HubClient.publish, {}, iter(range(10**6))

    def unreliably(self, topic, home, payload, token=None):
        fate = next(count) % 7 if topic != "hello" else None
        if fate == 1:
            held[self] = payload
        for each in [b""] if fate in (1, 3) else [payload, held.get(self, b"")] if fate == 5 else [payload]:
            publish(self, topic, home, each, token)
            token = None

    monkeypatch.setattr(hub_client.HubClient, "publish", unreliably)
    texts = [str(number) for number in range(200)]
    async with serving(hub, "a", "b") as a, serving(hub, "b", "a") as b:
        ann, bob = await a.session("ann"), await b.session("bob")
        await eventually(lambda: linked(a, "b").is_heard)
        sent = [await ann.send("bob@b", text) for text in texts]
        assert await take(bob, len(texts)) == texts
        assert (await settled(ann, sent[-1])).status == "received"
        assert await bob.wait(timeout=0) is None


async def test_a_hub_that_is_wiped_while_it_holds_the_mail(hub):
    async with serving(hub, "b", "a") as b:
        await b.session("bob")
        await eventually(lambda: link(b).trouble is None)
    async with serving(hub, "a", "b") as a:
        await (await a.session("ann")).send("bob@b", "held by the hub")
    hub.wipe()
    hub.start()
    async with serving(hub, "a", "b"), serving(hub, "b", "a") as b:
        assert await take(await b.session("bob"), 1) == ["held by the hub"]


async def test_a_hub_that_stalls_during_more_mail_than_the_connection_holds(hub, monkeypatch):
    monkeypatch.setattr(hub_client, "_PATIENCE", 1)
    texts = [str(number).ljust(1_000_000) for number in range(16)]
    limits = {"max_message_bytes": 1 << 20}
    async with serving(hub, "a", "b", **limits) as a, serving(hub, "b", "a", **limits) as b:
        ann, bob = await a.session("ann"), await b.session("bob")
        await eventually(lambda: linked(a, "b").is_heard)
        suspend(hub.servers[1])
        for text in texts:
            await ann.send("bob@b", text)
        await eventually(lambda: link(a).trouble)
        hub.servers[1].send_signal(signal.SIGCONT)
        assert await take(bob, len(texts)) == texts


async def test_a_restored_receiver_gets_again_what_it_had_confirmed_and_not_finished(hub):
    async with serving(hub, "a", "b") as a:
        ann = await a.session("ann")
        async with serving(hub, "b", "a") as b:
            await b.session("bob")
            await ann.send("bob@b", "in the backup")
            await confirmed(a, "b")
        restore = keep_copy(hub, "b")
        async with serving(hub, "b", "a"):
            await ann.send("bob@b", "lost with the home")
            await confirmed(a, "b")
        restore()
        await ann.send("bob@b", "afterwards")
        async with serving(hub, "b", "a") as b:
            bob = await b.session("bob")
            assert await take(bob, 3) == ["in the backup", "lost with the home", "afterwards"]
            await confirmed(a, "b")
            assert await bob.wait(timeout=0) is None


async def test_a_restored_sender_reuses_numbers_and_neither_loses_nor_repeats(hub):
    async with serving(hub, "b", "a", agents={"shout": shout}) as b:
        bob = await b.session("bob")
        hub.kill()
        async with serving(hub, "a", "b") as a:
            ann = await a.session("ann")
            await ann.send("bob@b", "in the backup")
            asked = await ann.ask("shout@b", "twice?", timeout=0)
        restore = keep_copy(hub, "a")
        hub.start()
        async with serving(hub, "a", "b") as a:
            ann = await a.session("ann")
            await ann.send("bob@b", "before")
            assert (await take(bob, 2), await take(ann, 1)) == (["in the backup", "before"], ["TWICE?"])
            await confirmed(b, "a")
        restore()
        async with serving(hub, "a", "b") as a:
            ann = await a.session("ann")
            for text in ("same number", "next"):
                await ann.send("bob@b", text)
            assert await take(bob, 2) == ["same number", "next"]
            assert (await ann.wait(ask_id=asked.ask_id)).text == "TWICE?"
            assert (await ann.ask("shout@b", "again")).turn == 2


async def test_a_second_copy_of_a_home_stays_off_the_hub(hub):
    hub.homes["copy"] = hub.join("a", hub.root / "copy")
    async with serving(hub, "a", "b") as a:
        await eventually(lambda: link(a).trouble is None)
        async with serving(hub, "copy", "b") as copy:
            await eventually(lambda: "another copy" in link(copy).trouble)


async def test_a_home_does_not_take_its_own_dead_connection_for_a_second_copy(hub, monkeypatch):
    client, connected, abandoned = hub_client.HubClient, [], []
    keep_checking, hang_up = client._keep_checking, client._hang_up

    async def fail_once(self, connection):
        connected.append(connection)
        if not abandoned:
            raise TimeoutError
        await keep_checking(self, connection)

    async def leave_the_first_open(self, connection):
        """As after a partition, when the hub has yet to notice."""
        abandoned.append(connection)
        for each in abandoned if len(abandoned) > 1 else ():
            await hang_up(self, each)

    monkeypatch.setattr(client, "_keep_checking", fail_once)
    monkeypatch.setattr(client, "_hang_up", leave_the_first_open)
    async with serving(hub, "a", "b"):
        await eventually(lambda: len(connected) == 2)
        assert len(abandoned) == 1


async def test_a_cycle_across_three_homes_fails_one_ask(hub):
    answers = []

    def passing_to(target):
        async def agent(turn):
            if turn.number > 1:
                return "at last"
            answers.append(await turn.session.ask(target, "and you?"))
            return "done"

        return {"x": agent}

    async with (
        serving(hub, "a", "b", "c", agents=passing_to("x@b")) as a,
        serving(hub, "b", "a", "c", agents=passing_to("x@c")),
        serving(hub, "c", "a", "b", agents=passing_to("x@a")),
    ):
        await a.prompt("x", "go")
        await eventually(lambda: len(answers) == 3)
    (broken,) = [answer for answer in answers if answer.status != "answered"]
    assert (broken.status, broken.reason.partition(":")[0]) == ("failed", "ask-cycle")
