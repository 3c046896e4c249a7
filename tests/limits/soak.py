"""Shows that memory, descriptors and the store stay flat under asks, sends and cancelled waits.

python -m tests.limits.soak [--messages 1000000] [--phases 10] [--processes 1|2]

Each phase runs at full speed, lets retention catch up, and is measured. The first one is the baseline.
Exits with 1 if anything grew. Answers are not counted as messages.
"""

import argparse
import contextlib
import gc
import json
import multiprocessing
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import trio

import peerbus
from peerbus.actors.store import database
from tests.support import PATIENCE, connect, lenient, until

LANES = 8
RETENTION = 0.25
ROUNDS, MESSAGES = 10, 23  # in one cycle of `drive`

# What may be added to the baseline. Blocks come and go by about 1,500, with the cancelled timers that wait to be swept.
# SQLite keeps the descriptor of a process's first checkpoint open, and uses it again for the later ones.
SLACK = {"blocks": 3000, "rss": 16 << 20, "descriptors": 1, "rows": 0, "pages": 8}


class Process(NamedTuple):
    blocks: int  # Python's live allocations
    rss: int
    descriptors: int


class Store(NamedTuple):
    rows: int
    pages: int  # in use
    file: int
    log: int


async def echo(turn):
    if turn.text == "hold":
        await turn.session.send(turn.messages[0].sender, "holding")
        await turn.session.wait()
    return turn.text


async def gauge(turn):
    await until(lambda: all(thread.name != "peerbus-checkpoint" for thread in threading.enumerate()))
    gc.collect()
    me = psutil.Process()
    return json.dumps([sys.getallocatedblocks(), me.memory_info().rss, me.num_fds()])


@contextlib.asynccontextmanager
async def hosting(home, app, *, linked, workers):
    settings = lenient(retention=RETENTION, rate_window=RETENTION, cross_process=linked, cross_process_timeout=60)
    async with peerbus.open_host(home, app=app, agents={"echo": echo, "gauge": gauge}, **settings) as host:
        await host.session(f"gauge-{app}", agent="gauge")
        for lane in range(LANES if workers else 0):
            await host.session(f"echo-{lane}", agent="echo")
        yield host


def serve(home, pipe):
    """The second process. It ends when the first closes the pipe, or dies."""

    async def main():
        async with hosting(home, "far", linked=True, workers=True):
            pipe.send("ready")
            await trio.lowlevel.wait_readable(pipe.fileno())

    trio.run(main)


@contextlib.contextmanager
def second_process(home):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(home, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield
    finally:
        ours.close()
        process.join(PATIENCE)
        process.kill()


async def drive(asker, idler, target, cycles):
    for cycle in range(cycles):
        for round in range(ROUNDS):
            text = f"{cycle}.{round} " + "x" * 100
            async with trio.open_nursery() as nursery:
                nursery.start_soon(idler.wait)
                await asker.send(target, text, key=f"{time.monotonic_ns()}")
                assert (await asker.ask(target, text)).text == text
                nursery.cancel_scope.cancel()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(asker.ask, target, "hold")
            assert (await asker.wait()).text == "holding"
            nursery.cancel_scope.cancel()
        await asker.send(target, "go on")
        assert (await asker.wait()).text == "hold"


async def measure_store(home):
    with connect(home) as store:

        def value(sql):
            return store.execute(sql).get

        store.set_busy_timeout(PATIENCE * 1000)
        with trio.move_on_after(PATIENCE):
            while value("SELECT count(*) FROM messages"):
                await trio.sleep(0.05)
        tables = value("SELECT name FROM sqlite_schema WHERE type = 'table'")
        return Store(
            sum(value(f"SELECT count(*) FROM {table}") for table in tables),
            value("PRAGMA page_count") - value("PRAGMA freelist_count"),
            *((home / f"{database.FILE}{suffix}").stat().st_size for suffix in ("", "-wal")),
        )


async def soak(home, messages, phases, apps):
    """For each phase, the measures of the store and of each process."""
    cycles = -(-messages // (phases * LANES * MESSAGES))
    history = []
    async with hosting(home, "near", linked=len(apps) > 1, workers=len(apps) == 1) as host:
        lanes = [
            (await host.session(f"asker-{n}"), await host.session(f"idler-{n}"), f"echo-{n}") for n in range(LANES)
        ]
        for app in apps:  # a gauge's first turn adds rows that stay
            await lanes[0][0].ask(f"gauge-{app}", "ready?")
        for phase in range(1, phases + 1):
            began = time.monotonic()
            async with trio.open_nursery() as nursery:
                for lane in lanes:
                    nursery.start_soon(drive, *lane, cycles)
            seconds = time.monotonic() - began
            measures = {"store": await measure_store(home)}
            for app in apps:
                measures[app] = Process(*json.loads((await lanes[0][0].ask(f"gauge-{app}", "well?")).text))
            history.append(measures)
            shown = "  ".join(f"{name}: {describe(measure)}" for name, measure in measures.items())
            print(f"{phase * cycles * LANES * MESSAGES:>9} messages {seconds:6.1f} s  {shown}", flush=True)
    return history


def describe(measure):
    sizes = ("rss", "file", "log")
    return " ".join(f"{k}={v / 2**20:.1f}MiB" if k in sizes else f"{k}={v}" for k, v in measure._asdict().items())


def growth(first, last):
    return [
        f"{name}: {field} grew from {before} to {after}"
        for name in first
        for field, before, after in zip(first[name]._fields, first[name], last[name], strict=True)
        if field in SLACK and after > before + SLACK[field]
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--phases", type=int, default=10)
    parser.add_argument("--processes", type=int, choices=(1, 2), default=2)
    args = parser.parse_args()
    if args.phases < 2:
        parser.error("it takes two phases to compare")
    apps = ["near", "far"][: args.processes]
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "bus")
        with second_process(home) if "far" in apps else contextlib.nullcontext():
            history = trio.run(soak, home, args.messages, args.phases, apps)
    grown = growth(history[0], history[-1])
    print("\n".join(grown) or "flat")
    return 1 if grown else 0


if __name__ == "__main__":
    sys.exit(main())
