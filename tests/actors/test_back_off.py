"""An agent that raises `CutOff` is given time to recover."""

import pytest
import trio

import peerbus
from tests.support import fate, with_settings


async def pause_after_cut_off(puppet, turn):
    """The seconds until the next attempt, and that attempt."""
    await puppet.end(turn, peerbus.CutOff("503"))
    began = trio.current_time()
    while await puppet.is_idle():
        assert trio.current_time() - began < 100
        await trio.sleep(0.05)
    return trio.current_time() - began, await puppet.next()


@with_settings(max_attempts=6)
async def test_the_pauses_grow_fourfold_up_to_a_minute(clock, host, worker, puppet):
    await host.prompt("worker", "work")
    turn = await puppet.next()
    for least in (1, 4, 16, 48, 48):
        pause, turn = await pause_after_cut_off(puppet, turn)
        assert least <= pause <= least * 1.25 + 0.1
    assert (turn.number, turn.attempt) == (1, 6)


async def test_a_short_outage_fails_no_message_and_keeps_their_order(clock, reopen):
    done = []

    async def flaky(turn):
        if trio.current_time() < 4.9:
            raise peerbus.CutOff("503")
        done.append(turn.text)

    async with reopen({"flaky": flaky}) as host:
        await host.session("worker", agent="flaky")
        for text in "abcde":
            await host.prompt("worker", text)
            await trio.sleep(0.1)  # mail that comes during a pause does not end it
        await trio.sleep(10)
    assert done == list("abcde")


async def test_the_last_reason_reaches_the_application_and_no_peer(clock, reopen):
    async def down(turn):
        raise peerbus.CutOff(f"key sk-{turn.attempt} was refused")

    async with reopen({"down": down}) as host:
        ann, _ = await host.session("ann"), await host.session("worker", agent="down")
        to_peer, to_application = await ann.ask("worker", "well?"), await host.ask("worker", "well?")
        receipt = await ann.status(to_peer.message_id)
    assert to_peer.reason == receipt.reason == "the turn was cut off by 3 crashes (max_attempts)"
    assert to_application.reason == f"{to_peer.reason}; the last time it said: key sk-3 was refused"


async def test_the_pause_and_the_count_outlive_the_host(clock, reopen, puppet):
    async with reopen() as host:
        await host.session("worker", agent="puppet")
        sent = await host.prompt("worker", "work")
        await puppet.play(peerbus.CutOff("first"))
        await puppet.play(peerbus.CutOff("second"))
        began = trio.current_time()
    async with reopen() as host:
        turn = await puppet.play(peerbus.CutOff("third"))
        assert (turn.attempt, await fate(host, sent)) == (3, "failed")
        assert 4 <= trio.current_time() - began <= 5.1


async def test_the_reason_outlives_the_host(clock, reopen, puppet):
    async with reopen() as host:
        await host.session("worker", agent="puppet")
        sent = await host.prompt("worker", "work")
        await puppet.play(peerbus.CutOff("the provider is down"))
    async with reopen(max_attempts=1) as host:
        await trio.sleep(1)
        assert (await host.status(sent.message_id)).reason.endswith("the provider is down")


@with_settings(max_attempts=10)
async def test_a_cancelled_turn_passes_no_pause_on_to_the_next(clock, host, worker, puppet):
    await host.prompt("worker", "work")
    turn = await puppet.next()
    for _ in range(2):
        _, turn = await pause_after_cut_off(puppet, turn)
    await puppet.end(turn, peerbus.CutOff("503"))
    await host.cancel("worker")
    await host.prompt("worker", "other work")
    assert not await puppet.is_idle()
    pause, _ = await pause_after_cut_off(puppet, await puppet.next())
    assert 1 <= pause < 1.4


@pytest.mark.parametrize("step", [86400, -86400])
async def test_a_step_of_the_wall_clock_neither_ends_a_pause_nor_stretches_it(
    clock, host, worker, puppet, step_wall_clock, step
):
    await host.prompt("worker", "work")
    await puppet.play(peerbus.CutOff("503"))
    began = trio.current_time()
    step_wall_clock(step)
    await host.prompt("worker", "has the proxy look again")
    turn = await puppet.next()
    assert 1 <= trio.current_time() - began < 1.4
    pause, _ = await pause_after_cut_off(puppet, turn)
    assert 4 <= pause < 5.1
