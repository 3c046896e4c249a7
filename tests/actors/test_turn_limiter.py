"""The line of turns that a suspect holds up."""

import math

import trio

from peerbus.actors.turn_limiter import PATIENCE, TurnLimiter
from peerbus.supervision.runtime import open_runtime


async def test_a_line_that_stands_still_goes_on_one_at_a_time(autojump_clock):
    async with open_runtime() as runtime:
        limiter, granted = TurnLimiter(runtime), []
        assert limiter.request(1, tuple).granted
        for name in "ab":
            limiter.request(math.inf, lambda name=name: granted.append(name))
        await trio.sleep(PATIENCE - 1)
        assert granted == []
        await trio.sleep(2)
        assert granted == ["a"]
        await trio.sleep(PATIENCE)
        assert granted == ["a", "b"]
