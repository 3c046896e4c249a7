"""What live sessions cost while nothing happens."""

import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

import psutil
import trio

from bench import fixtures, hosts
from bench.steps import Steps, expect

_WATCH = 1.0  # seconds: one period of the host's own upkeep


async def cpu() -> float:
    used, began = time.process_time(), time.perf_counter()
    await trio.sleep(_WATCH)
    return (time.process_time() - used) / (time.perf_counter() - began)


@contextlib.asynccontextmanager
async def scenario(place: Path, *, sessions: int) -> AsyncIterator[Steps]:
    """Each session has an agent and has run one turn, and the application keeps its handle."""
    process = psutil.Process()
    async with hosts.open_host(fixtures.home(place)) as host:

        async def add(id: str) -> object:
            session = await host.session(id, agent="echo")
            expect(hosts.text_of(await host.ask(id, id)), id)
            return session

        await add("first")  # what is paid once belongs to the baseline
        memory, threads = process.memory_info().rss, process.num_threads()
        handles = [await add(f"idle-{number}") for number in range(sessions)]

        async def total() -> float:
            return float(process.memory_info().rss)

        async def each() -> float:
            return (await total() - memory) / len(handles)

        async def added_threads() -> float:
            return process.num_threads() - threads

        yield {"each": each, "total": total, "threads": added_threads, "cpu": cpu}
        rows = await (await host.session(fixtures.ASKER)).roster()
        expect(sum(row.live for row in rows if row.id.startswith("idle-")), sessions)
