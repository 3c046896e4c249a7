"""From something that is not running to its first answer: a host, a stored session, a crashed actor."""

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator
from pathlib import Path
from time import perf_counter

import peerbus
from bench import fixtures, hosts
from bench.fixtures import ASKER, ECHO
from bench.steps import Steps, bodies, expect, timed


async def _first_answer(host: peerbus.Host, text: str) -> peerbus.Session:
    asker = await host.session(ASKER)
    await host.session(ECHO, agent="echo")
    expect(hosts.text_of(await asker.ask(ECHO, text)), text)
    return asker


@contextlib.asynccontextmanager
async def start(place: Path, *, stored: int, settled: int = 0) -> AsyncIterator[Steps]:
    home, texts = fixtures.home(place, stored=stored, settled=settled), bodies()

    async def step() -> float:
        began = perf_counter()
        async with hosts.open_host(home) as host:
            await _first_answer(host, next(texts))  # part of the start is put off until then
            return perf_counter() - began

    yield {"start": step}


async def _remember(turn: peerbus.Turn) -> str:
    turn.save((turn.state or 0) + 1)
    return f"{turn.state} {turn.text}"


@contextlib.asynccontextmanager
async def resume(place: Path) -> AsyncIterator[Steps]:
    texts, turns = bodies(), itertools.count(1)
    async with hosts.open_host(fixtures.home(place), agents={"remember": _remember}) as host:
        asker = await host.session(ASKER)
        await host.session(ECHO, agent="remember")

        async def step() -> float:
            await host.release(ECHO)
            expect([row.live for row in await asker.roster() if row.id == ECHO], [False])
            text = next(texts)
            seconds, answer = await timed(asker.ask(ECHO, text))
            expect(hosts.text_of(answer), f"{next(turns)} {text}")
            return seconds

        yield {"resume": step}


@contextlib.asynccontextmanager
async def crash(place: Path, *, paths: list[str]) -> AsyncIterator[Steps]:
    home, texts = fixtures.home(place), bodies()

    async def step(path: str) -> float:
        # A new host each time: a supervisor rightly backs off from a child that keeps crashing, then gives up.
        async with hosts.open_host(home) as host:
            asker, text = await _first_answer(host, next(texts)), next(texts)
            began = perf_counter()
            await host.kill(path)
            answer = await asker.ask(ECHO, text)
            seconds = perf_counter() - began
            expect(hosts.text_of(answer), text)
            expect([child.restarts for child in host.tree() if child.path == path], [1])
            return seconds

    yield {path: functools.partial(step, path) for path in paths}
