"""`retries` and `peerbus.Retry`."""

import itertools
from datetime import timedelta

import pytest
import trio

import peerbus
from tests.api.work.support import on_each_loop, serving, serving_sync
from tests.support import refused, settle


def test_the_pauses_grow_to_a_cap_with_jitter_and_the_last_error_fails_the_turn():
    times = []

    def broken(turn):
        times.append(host.now.timestamp())
        raise ValueError(f"attempt {turn.attempt}")

    with serving_sync(peerbus.agent(broken, retries=14)) as host:
        sent = host.prompt("w", "go")
        with pytest.raises(ValueError, match="attempt 15"):
            host.advance(3600)
        assert host.status(sent.message_id).reason == "the turn raised ValueError: attempt 15"
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(pause >= min(0.5 * 2**number, 48) - 0.1 for number, pause in enumerate(pauses))
    assert max(pauses) < 90  # the cap is a minute, and the rest allows for a slow machine
    assert len({round(pause) for pause in pauses[7:]}) > 1


@on_each_loop
async def test_the_wait_keeps_the_sessions_order_and_frees_its_place():
    ran = []

    async def agent(turn):
        ran.append((turn.text, turn.attempt, turn.state))
        turn.save(turn.text)
        if turn.text == "first" and turn.attempt == 1:
            raise peerbus.Retry("429", after=timedelta(minutes=5))

    async with serving(peerbus.agent(agent, concurrency=1)) as host:
        await host.session("other", agent="a")
        for target, text in [("w", "first"), ("w", "second"), ("other", "beside")]:
            await host.prompt(target, text)
        await host.advance(200)
        assert ran == [("first", 1, None), ("beside", 1, None)]
        await host.advance(101)
        assert ran[2:] == [("first", 2, None), ("second", 1, "first")]


@pytest.mark.parametrize(
    ("retries", "error", "attempts"),
    [
        (None, peerbus.Retry(), 11),
        (2, peerbus.Retry(), 3),
        (0, peerbus.Retry(), 1),
        (None, ValueError(), 1),
        (5, peerbus.Failed("no"), 1),
        (2, ExceptionGroup("", [ValueError()]), 3),
    ],
)
async def test_how_many_attempts_an_error_gets(clock, reopen, retries, error, attempts):
    ran = []

    async def agent(turn):
        ran.append(turn.attempt)
        raise error

    async with reopen({"a": peerbus.agent(agent, retries=retries)}) as host:
        await host.session("w", agent="a")
        assert ((await host.ask("w", "go", timeout=3600)).status, len(ran)) == ("failed", attempts)


async def test_the_wait_and_the_count_outlive_the_host(clock, reopen):
    times = []

    async def agent(turn):
        times.append(round(trio.current_time()))
        raise peerbus.Retry(after=100)

    agents = {"a": peerbus.agent(agent, retries=2)}
    async with reopen(agents) as host:
        await host.session("w", agent="a")
        asked = await host.ask("w", "go", timeout=30)
    async with reopen(agents) as host:
        await settle()
        assert (await host.wait(ask_id=asked.ask_id, timeout=1000)).status == "failed"
    assert [time - times[0] for time in times] == [0, 100, 200]


@pytest.mark.parametrize("after", [-1, "5", float("nan"), 8 * 86400])
def test_a_bad_pause_is_refused(after):
    with refused("invalid-argument", "after"):
        peerbus.Retry(after=after)
