"""Fills a home through the public API: `python -m bench.fill HOME STORED SETTLED GRANTED SCHEDULED`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from bench import hosts
from bench.fixtures import ASKER, DELAY, ECHO, MAILBOX, stored_id
from bench.steps import bodies, expect

_AT_ONCE = 256  # calls under way, so that they can share commits
_BODY = 64  # bytes: a million stay within some hundred megabytes


async def _repeat(work: Callable[[int], Awaitable[None]], count: int) -> None:
    numbers = iter(range(count))

    async def take_turns() -> None:
        for number in numbers:
            await work(number)

    await asyncio.gather(*(take_turns() for _ in range(_AT_ONCE)))


async def fill(home: Path, stored: int, settled: int, granted: int, scheduled: int) -> None:
    """The settled and scheduled mail is on the very pairs that are timed, where a scan of it would cost most."""
    texts = bodies(_BODY)
    async with hosts.open_host(home) as host:
        asker, mailbox = await host.session(ASKER), await host.session(MAILBOX)
        await host.session(ECHO, agent="echo")

        async def store(number: int) -> None:
            id = stored_id(number)
            await host.session(id, agent="echo", title=f"Stored session {number}", cwd=f"/projects/{number % 50}")
            if number < granted:
                await host.allow(ASKER, id)
            await host.release(id)

        async def settle(number: int) -> None:
            text = next(texts)
            if number % 2 == 0:
                expect(hosts.text_of(await asker.ask(ECHO, text)), text)
            else:
                await asker.send(MAILBOX, text)
                expect(await mailbox.wait() is not None, True)

        async def schedule(number: int) -> None:
            await asker.send(MAILBOX, next(texts), delay=DELAY + number)

        await _repeat(store, stored)
        await _repeat(settle, settled)
        await _repeat(schedule, scheduled)


if __name__ == "__main__":
    asyncio.run(fill(Path(sys.argv[1]), *map(int, sys.argv[2:])))
