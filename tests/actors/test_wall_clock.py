"""The wall clock steps while the timers' clock does not, as after a laptop's sleep or a correction."""

import pytest
import trio

from tests.support import connect, drain, fate, refused

DAY = 86400

both_ways = pytest.mark.parametrize("step", [400 * DAY, 3600, -3600, -400 * DAY])


@both_ways
async def test_an_answer_goes_to_its_ask_at_once_and_to_nobody_else(clock, ann, bob, begin, step_wall_clock, step):
    asking = await begin(ann.ask("bob", "well?", timeout=100))
    step_wall_clock(step)
    await trio.sleep(5)  # several sweeps
    await bob.wait()
    await bob.reply("yes")
    assert (await asking.result()).text == "yes"
    assert trio.current_time() == pytest.approx(5)
    assert await drain(ann) == []


@both_ways
async def test_an_open_wait_still_keeps_its_message_from_a_turn(
    clock, ann, worker, puppet, begin, step_wall_clock, step
):
    waiting = await begin(worker.wait(timeout=100))
    step_wall_clock(step)
    await trio.sleep(5)
    await ann.send("worker", "hello")
    assert (await waiting.result()).text == "hello"
    assert await puppet.is_idle()


@both_ways
async def test_a_timeout_keeps_its_length(clock, ann, bob, begin, step_wall_clock, step):
    asking, waiting = await begin(ann.ask("bob", "well?", timeout=10)), await begin(ann.wait(timeout=20))
    step_wall_clock(step)
    assert ((await asking.result()).status, round(trio.current_time())) == ("pending", 10)
    assert (await waiting.result(), round(trio.current_time())) == (None, 20)


@both_ways
async def test_a_cycle_is_still_refused(clock, ann, bob, begin, step_wall_clock, step):
    await begin(ann.ask("bob", "well?", timeout=100))
    step_wall_clock(step)
    await trio.sleep(5)
    with refused("ask-cycle"):
        await bob.ask("ann", "and you?")


@both_ways
async def test_mail_keeps_its_order_from_host_to_host(clock, reopen, step_wall_clock, step):
    for text in "abc":
        async with reopen() as host:
            ann, _ = await host.session("ann"), await host.session("bob")
            await ann.send("bob", text)
        step_wall_clock(step)
    async with reopen() as host:
        assert await drain(await host.session("bob")) == list("abc")


async def settled_message(host):
    bob = await host.session("bob")
    sent = await host.prompt("bob", "hello")
    await bob.wait()
    return sent


@both_ways
async def test_retention_goes_on_behind_mail_from_a_wrong_clock(clock, reopen, step_wall_clock, step):
    async with reopen(retention=100) as host:
        step_wall_clock(step)
        await settled_message(host)
        await trio.sleep(200)
        await settled_message(host)
        step_wall_clock(-step)
        sent = await settled_message(host)
        await trio.sleep(90)
        assert await fate(host, sent) == "received"
        await trio.sleep(110)
        assert await fate(host, sent) == "unknown"


async def test_retention_spares_unsettled_mail_however_far_the_clock_jumps(clock, host, ann, bob, step_wall_clock):
    await ann.send("bob", "kept")
    step_wall_clock(4000 * DAY)
    await trio.sleep(5)
    assert await drain(bob) == ["kept"]


@pytest.mark.parametrize("unsettled", [0, 1200])
async def test_hosts_that_live_for_a_moment_remove_old_mail_too(clock, reopen, step_wall_clock, unsettled):
    async with reopen() as host:
        await host.session("hoard")
        for _ in range(unsettled):  # more than one host has time to look at
            await host.prompt("hoard", "never read")
        sent = await settled_message(host)
    step_wall_clock(31 * DAY)
    for _ in range(1 + unsettled // 500):
        async with reopen():
            pass
    async with reopen() as host:
        assert await fate(host, sent) == "unknown"
    assert trio.current_time() < 1


async def test_hosts_that_live_for_a_moment_remove_as_much_as_they_send(clock, home, reopen, step_wall_clock):
    stored = []
    for _ in range(3):
        async with reopen() as host:
            await host.session("box")
            for _ in range(2000):
                await host.prompt("box", "hello")
            await host.cancel("box")
        step_wall_clock(31 * DAY)
        with connect(home) as other:
            stored.append(other.execute("SELECT count(*) FROM messages").get)
    assert stored == [2000] * 3
    assert trio.current_time() < 1
