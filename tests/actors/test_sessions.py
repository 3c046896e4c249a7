"""Opening, releasing, resuming, archiving and deleting sessions."""

import os

import pytest
import trio

import peerbus
from tests.support import drain, fate, lenient, loaded, refused, settle, shout, with_settings


def details(session):
    return session.agent, session.title, session.cwd, session.subagent, session.settings


async def test_opening_a_session_again_keeps_what_is_left_out(reopen, tmp_path):
    async with reopen() as host:
        await host.session("w", agent="shout", title="Old", cwd=tmp_path, subagent=True, settings={"model": "m"})
    async with reopen() as host:
        cwd = os.path.realpath(tmp_path)
        assert details(await host.session("w")) == ("shout", "Old", cwd, True, {"model": "m"})
        changed = await host.session("w", title="New", subagent=False, settings={})
        assert details(changed) == ("shout", "New", cwd, False, {})


async def test_ids_are_fresh_if_omitted_and_case_sensitive(host):
    ids = {(await host.session(id)).id for id in (None, None, "a", "A", "x" * 128, "..", "a.b_c:d-9")}
    assert loaded(host) == ids
    assert len(ids) == 7


async def test_a_new_agent_and_new_settings_hold_from_the_next_turn(host, ann, worker, puppet, begin):
    asking = await begin(ann.ask("worker", "one"))
    await host.session("worker", settings={"model": "new"})
    await ann.send("worker", "two")
    assert (await puppet.play("from the puppet")).settings == {}
    second = await puppet.next()
    assert second.settings == {"model": "new"}
    await host.session("worker", agent="shout")
    following = await begin(ann.ask("worker", "three"))
    await puppet.end(second)
    assert [(await each.result()).text for each in (asking, following)] == ["from the puppet", "THREE"]


async def test_a_mailbox_that_gets_an_agent_runs_its_waiting_mail(host, ann, bob, puppet):
    await ann.send("bob", "waiting")
    await host.session("bob", agent="puppet")
    assert (await puppet.next()).text == "waiting"


async def test_a_send_resumes_a_stored_session_with_its_agent_settings_cwd_and_state(reopen, puppet, tmp_path):
    async with reopen() as host:
        await host.session("worker", agent="puppet", cwd=tmp_path, settings={"preset": "p"})
        await host.prompt("worker", "remember")
        turn = await puppet.next()
        turn.save(["this"])
        await puppet.end(turn)
    async with reopen() as host:
        ann = await host.session("ann")
        assert loaded(host) == {"ann"}
        assert [(await ann.send("worker", "hi")).target_state for _ in range(2)] == ["resumed", "live"]
        turn = await puppet.next()
        assert (turn.settings, turn.state, turn.session.cwd) == ({"preset": "p"}, ["this"], os.path.realpath(tmp_path))


async def test_mail_for_a_session_that_nothing_can_run_waits_for_a_host_that_can(reopen, puppet):
    async with reopen() as host:
        await host.session("worker", agent="puppet")
    async with reopen({}) as host:
        ann = await host.session("ann")
        sent = [await ann.send("worker", text) for text in "ab"]
        assert (sent[0].target_state, loaded(host)) == ("stored", {"ann"})
        assert "Nothing is running" in sent[0].note
    async with reopen():
        assert [(await puppet.play()).text for _ in range(2)] == ["a", "b"]


async def test_a_stored_mailbox_keeps_its_mail_until_it_is_opened(host, ann, bob):
    await host.release("bob")
    assert (await ann.send("bob", "hello")).target_state == "stored"
    assert await drain(await host.session("bob")) == ["hello"]


async def test_stored_mail_that_the_rules_no_longer_allow_is_discarded_before_it_runs(reopen, puppet):
    async with reopen() as host:
        await host.session("worker", agent="puppet")
    async with reopen({}) as host:
        pending = await (await host.session("ann")).ask("worker", "well?", timeout=0)
    async with reopen(allow=[]) as host:
        answer = await (await host.session("ann")).wait(ask_id=pending.ask_id)
        assert answer.status == "discarded"
        assert await puppet.is_idle()


async def test_a_session_that_the_bus_loaded_is_released_when_idle_and_one_that_was_opened_stays(host, ann, clock):
    for id in ("opened", "resumed", "reopened"):
        await host.session(id, agent="shout")
    for id in ("resumed", "reopened"):
        await host.release(id)
        await ann.ask(id, "wake")
    await host.session("reopened")
    await trio.sleep(400)
    await ann.ask("resumed", "stay")
    await trio.sleep(599)
    assert "resumed" in loaded(host)
    await trio.sleep(2)
    assert loaded(host) == {"ann", "opened", "reopened"}


@with_settings(resumed_idle=0)
async def test_a_resumed_idle_of_zero_means_never(host, ann, worker, puppet, clock):
    await host.release("worker")
    await ann.send("worker", "wake")
    await puppet.play()
    await trio.sleep(1000)
    assert "worker" in loaded(host)


@with_settings(resumed_idle=10)
async def test_a_running_turn_or_an_open_ask_keeps_a_session_loaded(host, ann, worker, puppet, begin, clock):
    await host.release("worker")
    await ann.send("worker", "wake")
    turn = await puppet.next()
    await trio.sleep(35)
    asking = await begin(worker.ask("ann", "well?"))
    await puppet.end(turn)
    await trio.sleep(35)
    assert "worker" in loaded(host)
    await asking.cancel()
    await trio.sleep(21)
    assert (loaded(host), len(puppet.turns)) == ({"ann"}, 1)


@with_settings(close_timeout=5)
async def test_a_release_lets_the_running_turn_end_and_queued_mail_still_runs(host, ann, worker, puppet, begin, clock):
    sent = await ann.send("worker", "one")
    releasing = await begin(host.release("worker"))
    await ann.send("worker", "two")
    await puppet.play()
    await releasing.result()
    assert (await fate(ann, sent), (await puppet.next()).text) == ("completed", "two")


async def test_releasing_a_stored_session_does_nothing(host, ann):
    for _ in range(2):
        await host.release("ann")
    assert loaded(host) == set()


@pytest.mark.parametrize("stored", [False, True])
async def test_an_archived_session_takes_no_mail_and_is_never_loaded(host, ann, worker, puppet, stored):
    await ann.send("worker", "warms the caches")
    await puppet.play()
    if stored:
        await host.release("worker")
    await host.archive("worker")
    for send in (ann.send, ann.ask, host.prompt):
        with refused("target-archived"):
            await send("worker", "hello")
    await host.session("worker")
    assert ("worker" in loaded(host)) != stored
    await host.unarchive("worker")
    await ann.send("worker", "welcome back")
    assert (await puppet.next()).text == "welcome back"


async def test_mail_that_was_queued_before_the_archive_runs_only_after_it(reopen, puppet):
    async with reopen() as host:
        await host.session("worker", agent="puppet")
        await host.prompt("worker", "one")
        await host.prompt("worker", "two")
        await host.archive("worker")
        await puppet.play()
        assert await puppet.is_idle()
    async with reopen() as host:
        await settle()
        assert loaded(host) == set()
        await host.unarchive("worker")
        assert (await puppet.next()).text == "two"


async def test_an_archived_caller_sees_nothing_and_cannot_send(host, ann, bob):
    await ann.send("bob", "warms the caches")
    await host.archive("ann")
    assert await ann.roster() == []
    for address in ("bob", "bo", "nobody"):
        with refused("unauthorized", "archived"):
            await ann.send(address, "hello")


@with_settings(allow=[], max_sends_per_window=1)
async def test_a_new_session_with_a_deleted_ones_id_inherits_nothing(host, ann, puppet):
    old = await host.session("worker", agent="puppet", title="Old", settings={"model": "m"})
    await host.allow("ann", "worker")
    await host.allow("worker", "ann")
    await host.prompt("worker", "remember")
    turn = await puppet.next()
    turn.save("a secret")
    await puppet.end(turn)
    await ann.send("worker", "unread", mode="note", key="k")
    sent = await old.send("ann", "from the old one")
    await host.delete("worker")
    with refused("unknown-target"):
        await ann.send("worker", "hello")

    new = await host.session("worker", agent="puppet")
    assert (new.title, new.settings, await fate(new, sent)) == (None, {}, "unknown")
    assert await host.grants("worker") == await host.grants("ann") == []
    for sender, target in ((ann, "worker"), (new, "ann")):
        with refused("denied"):
            await sender.send(target, "hello")
    with refused("unauthorized", "deleted"):
        await old.send("ann", "hello")
    await host.allow("ann", "worker")
    await ann.send("worker", "fresh", key="k")
    turn = await puppet.next()
    assert (turn.text, turn.number, turn.state) == ("fresh", 1, None)


async def test_a_session_can_be_made_anew_while_its_deleted_namesake_is_in_a_turn(host, worker, puppet):
    await host.prompt("worker", "old")
    old = await puppet.next()
    await host.delete("worker")
    await host.session("worker", agent="shout")
    assert (await host.ask("worker", "new")).text == "NEW"
    with refused("disposed"):
        await old.reply("too late")


async def test_a_second_host_on_the_home_finds_the_first_ones_sessions_busy(reopen, host, worker, puppet):
    async with reopen() as second:
        ann = await second.session("ann")
        for call in (
            lambda: second.session("worker"),
            lambda: ann.send("worker", "hi"),
            lambda: second.delete("worker"),
        ):
            with refused("target-busy", "cross_process"):
                await call()
        await host.release("worker")
        assert (await ann.send("worker", "hi")).target_state == "resumed"


async def test_two_homes_never_see_each_other(ann, tmp_path):
    async with peerbus.open_host(tmp_path / "other", agents={"shout": shout}, **lenient()) as other:
        bob = await other.session("bob")
        with refused("unknown-target"):
            await bob.send("ann", "hello")
        assert [row.id for row in await ann.roster()] == ["ann"]
