"""One actor crashes, at a chosen moment."""

import contextlib

import pytest
import trio

import peerbus
from tests.support import drain, fate, loaded, locked, refused, settle, with_settings, write_config

CORE = ["allowlist", "rate-limiter", "ask-coordinator", "router", "session-manager", "sweeper"]
PATHS = [*CORE, "runners", "sessions", "sessions/ann", "sessions/bob"]


async def wear_out(host, path):
    """Crash a child until its supervisor gives it up."""
    while (state := {child.path: child.state for child in host.tree()}.get(path)) in ("running", "restarting"):
        await (host.kill(path) if state == "running" else trio.sleep(0.001))


async def test_the_tree_shows_each_actor_and_counts_its_restarts(host, ann):
    await host.kill("router")
    tree = {child.path: (child.state, child.restarts, child.queued) for child in host.tree()}
    assert tree.keys() >= {*CORE, "sessions/ann", "runners", "peers", "workers"}
    assert tree.pop("router") == ("running", 1, 0)
    assert set(tree.values()) == {("running", 0, 0)}


@pytest.mark.parametrize("path", PATHS)
async def test_an_open_ask_and_an_open_wait_outlive_the_crash_of_any_actor(host, ann, bob, begin, path):
    asking, waiting = await begin(ann.ask("bob", "well?")), await begin(ann.wait())
    await host.kill(path)
    with refused("ask-cycle"):
        await bob.ask("ann", "and you?")
    await bob.wait()
    await bob.reply("yes")
    await bob.send("ann", "more")
    assert ((await asking.result()).text, (await waiting.result()).text) == ("yes", "more")
    assert await drain(ann) == []


async def test_an_answer_that_is_committed_just_before_its_ask_looks_for_it_arrives_once(
    home, host, ann, worker, puppet, begin
):
    asking = await begin(ann.ask("worker", "well?"))
    with locked(home):  # lines up the turn's end, and behind it the new coordinator's look
        await puppet.play("yes")
        await host.kill("ask-coordinator")
    assert (await asking.result()).text == "yes"
    assert await drain(ann) == []


async def test_a_wait_keeps_its_deadline_through_a_crash(host, ann, begin, clock):
    waiting = await begin(ann.wait(timeout=10))
    await trio.sleep(6)
    await host.kill("ask-coordinator")
    assert await waiting.result() is None
    assert trio.current_time() == pytest.approx(10)


@with_settings(max_sends_per_window=2)
@pytest.mark.parametrize("path", PATHS)
async def test_the_rate_window_outlives_the_crash_of_any_actor(host, ann, bob, path):
    await ann.send("bob", "one")
    await host.kill(path)
    await ann.send("bob", "two")
    await host.kill(path)
    with refused("rate-limited"):
        await ann.send("bob", "three")


@with_settings(allow=[])
async def test_a_revocation_holds_for_a_message_that_waited_for_a_crashed_actor(host, ann, bob, begin, clock):
    await host.allow("ann", "bob")
    for _ in range(2):  # the second restart comes after a pause
        await host.kill("rate-limiter")
    sending = await begin(ann.send("bob", "already past the allowlist"))
    await host.revoke("ann", "bob")
    with refused("denied"):
        await sending.result()


@with_settings(allow=[])
async def test_the_last_good_rules_outlive_a_crash_of_the_allowlist(home, host, ann, bob):
    write_config(home, '[[allow]]\nfrom = "ann"\nto = "bob"')
    await ann.send("bob", "one")
    write_config(home, "[[allow")
    await host.kill("allowlist")
    await ann.send("bob", "two")
    assert await drain(bob) == ["one", "two"]


async def test_a_mailbox_that_was_given_an_agent_still_runs_it_after_a_crash(host, ann, bob, clock):
    await host.session("bob", agent="shout")
    await host.kill("sessions/bob")
    assert (await ann.ask("bob", "hello")).text == "HELLO"


async def test_a_session_that_keeps_crashing_spares_its_siblings_and_is_loaded_by_the_next_send(host, ann, clock):
    await host.session("shaky", agent="shout")
    await wear_out(host, "sessions/shaky")
    assert {child.restarts for child in host.tree() if child.path != "sessions/shaky"} == {0}
    assert (await ann.ask("shaky", "hello")).text == "HELLO"


async def test_a_session_that_was_given_up_never_runs_without_being_owned(host, ann, puppet, clock):
    await host.session("shaky", agent="puppet")
    await wear_out(host, "sessions/shaky")
    await host.kill("sessions")
    await ann.send("shaky", "work")
    await puppet.next()
    assert [row.status for row in await ann.roster() if row.id == "shaky"] == ["running"]


async def test_a_host_whose_actors_keep_crashing_ends_its_block_and_keeps_the_mail(reopen, clock):
    with refused("disposed", "kept crashing"):
        async with reopen() as host:
            await host.session("ann")
            await host.prompt("ann", "kept")
            await wear_out(host, "router")
            await trio.sleep(1)
    async with reopen() as host:
        assert await drain(await host.session("ann")) == ["kept"]


async def test_a_release_outlives_the_crash_of_its_session(host, ann, worker, puppet, begin, clock):
    await host.kill("sessions/worker")
    await host.kill("sessions/worker")
    releasing = await begin(host.release("worker"))
    await releasing.result()
    assert loaded(host) == {"ann"}


async def test_a_crash_report_is_logged_without_message_bodies(host, ann, worker, puppet, caplog):
    sent = await ann.send("worker", "a secret")
    await puppet.next()
    await host.kill("sessions/worker")
    await puppet.play()
    await settle()
    assert [record.child for record in caplog.records] == ["sessions/worker"]
    assert "secret" not in caplog.text
    assert await fate(ann, sent) == "completed"


@pytest.mark.parametrize("path", CORE)
async def test_a_running_turn_does_not_notice_the_crash_of_a_shared_actor(host, ann, worker, puppet, begin, path):
    asking = await begin(ann.ask("worker", "well?"))
    turn = await puppet.next()
    await host.kill(path)
    await puppet.end(turn, "yes")
    assert ((await asking.result()).text, puppet.turns) == ("yes", [turn])


@pytest.mark.parametrize("path", ["runners", "runners/worker"])
@pytest.mark.parametrize("in_turn", [False, True])
async def test_a_killed_runner_that_is_slow_to_leave_costs_one_attempt_at_most(reopen, puppet, clock, path, in_turn):
    @contextlib.asynccontextmanager
    async def slow_to_leave(session):
        yield puppet
        await trio.sleep(5)

    async with reopen({"slow": peerbus.per_session(slow_to_leave)}) as host:
        await host.session("worker", agent="slow")
        if in_turn:
            sent = await host.prompt("worker", "work")
            await puppet.next()
        await host.kill(path)
        if not in_turn:
            sent = await host.prompt("worker", "work")
        assert (await puppet.play()).attempt == 1 + in_turn
        assert await fate(host, sent) == "completed"


@with_settings(close_timeout=5)
@pytest.mark.parametrize("path", ["runners", "runners/worker", "sessions/worker", "session-manager"])
async def test_a_release_that_waits_for_a_turn_outlives_a_crash(home, host, ann, worker, puppet, begin, clock, path):
    await ann.send("worker", "work")
    await puppet.next()
    releasing = await begin(host.release("worker"))
    with locked(home):  # so the proxy hears that the runner has closed before the turn's end is committed
        await host.kill(path)
        await settle()
    with trio.fail_after(60):
        await releasing.result()
    assert (await puppet.play()).attempt == 2
