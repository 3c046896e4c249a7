"""Asks and sends to agents in other processes."""

import contextlib
import itertools
from collections.abc import AsyncIterator
from pathlib import Path

import trio

import peerbus
from bench import fixtures, hosts
from bench.fixtures import ASKER
from bench.model import Loop, Program
from bench.processes import serving
from bench.steps import BURST, COUNT, SENDERS, SIZE, Counter, Steps, bodies, echoing, expect, flooding, timed

_RULES = [peerbus.Allow(f"{ASKER}*", "*")]


@contextlib.asynccontextmanager
async def responder(place: Path, *, home: str, number: int) -> AsyncIterator[Steps]:
    counter = Counter()

    async def count(turn: peerbus.Turn) -> str | None:
        return counter.take(turn.text)

    agents = {"echo": hosts.echo, "count": count}
    async with hosts.open_host(Path(home), agents=agents, allow=_RULES, cross_process=True) as host:
        for agent in agents:
            await host.session(f"{agent}-{number}", agent=agent)
        yield {}


@contextlib.asynccontextmanager
async def scenario(place: Path, *, loop: Loop = "trio", others: int = 1, size: int = SIZE) -> AsyncIterator[Steps]:
    """This host has no agent, so every turn runs in one of the `others`. The `sends` step needs trio."""
    home = fixtures.home(place)
    programs = [Program("scenarios.remote:responder", loop, {"home": str(home), "number": n}) for n in range(others)]
    with serving(place, *programs):
        async with hosts.open_host(home, agents={}, allow=_RULES, cross_process=True) as host:
            asker = await host.session(ASKER)
            senders = [await host.session(f"{ASKER}-{number}") for number in range(SENDERS)]
            echoes = itertools.cycle([f"echo-{number}" for number in range(others)])
            counters = [f"count-{number}" for number in range(others)]
            texts = bodies()

            async def ask(text: str) -> str | None:
                return hosts.text_of(await asker.ask(next(echoes), text))

            async def send(sender: peerbus.Session, target: str) -> None:
                for _ in range(BURST):
                    await sender.send(target, next(texts))

            async def burst() -> int:
                async with trio.open_nursery() as nursery:
                    for sender, target in zip(senders, itertools.cycle(counters)):
                        nursery.start_soon(send, sender, target)
                # An inbox is taken in order, so an answer means that every earlier turn has ended.
                return sum([int(hosts.text_of(await asker.ask(target, COUNT)) or 0) for target in counters])

            async def roster() -> float:
                seconds, rows = await timed(asker.roster())
                expect(sum(row.remote for row in rows), 2 * others)
                return seconds

            yield {"ask": echoing(ask, size), "sends": flooding(burst), "roster": roster}
