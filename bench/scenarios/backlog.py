"""Calls on inboxes that are kept at a steady depth."""

import collections
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from time import perf_counter

import trio

import peerbus
from bench import fixtures, hosts
from bench.fixtures import ASKER, MAILBOX
from bench.steps import Steps, bodies, expect, timed

_OTHER, _SLOW = "other", "slow"


@contextlib.asynccontextmanager
async def scenario(place: Path, *, depth: int) -> AsyncIterator[Steps]:
    report, started = trio.open_memory_channel[str](1)
    may_end = trio.Semaphore(0)
    texts = bodies()
    queued: dict[str, collections.deque[str]] = {MAILBOX: collections.deque(), _SLOW: collections.deque()}

    async def held(turn: peerbus.Turn) -> None:
        report.send_nowait(turn.text)
        await may_end.acquire()

    home = fixtures.home(place)
    async with hosts.open_host(home, agents={"held": held}, allow=[peerbus.Allow("*", "*")]) as host:
        asker, other, mailbox = [await host.session(id) for id in (ASKER, _OTHER, MAILBOX)]
        await host.session(_SLOW, agent="held")

        async def push(target: str) -> float:
            queued[target].append(next(texts))
            seconds, sent = await timed(asker.send(target, queued[target][-1]))
            expect(sent.pending_from_you, len(queued[target]))
            return seconds

        async def pop() -> float:
            seconds, message = await timed(mailbox.wait())
            expect(message and message.text, queued[MAILBOX].popleft())
            return seconds

        async def send() -> float:
            seconds = await push(MAILBOX)
            await pop()
            return seconds

        async def wait() -> float:
            await push(MAILBOX)
            return await pop()

        async def wait_for_sender() -> float:
            text = next(texts)
            await other.send(MAILBOX, text)
            seconds, message = await timed(mailbox.wait(sender=_OTHER))
            expect(message and message.text, text)
            return seconds

        async def next_turn() -> float:
            await push(_SLOW)
            began = perf_counter()
            may_end.release()
            text = await started.receive()
            seconds = perf_counter() - began
            expect(text, queued[_SLOW].popleft())
            return seconds

        await asker.send(_SLOW, "Hold on.")
        await started.receive()
        for _ in range(depth):
            await push(MAILBOX)
            await push(_SLOW)
        yield {"send": send, "wait": wait, "wait for a sender": wait_for_sender, "next turn": next_turn}
        await host.cancel(_SLOW)
