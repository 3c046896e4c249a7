"""Where the time of an ask, and of a queued message, goes in one process: `python -m bench.breakdown`.

The store's statements and the actors' handlers are wrapped in timers, which add a little to each part.
"""

import statistics
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

import trio

import peerbus
from bench.steps import SENDERS, SIZE, expect

_ROUNDS = {"ask": (10_000, 1), "queued message": (200, SENDERS)}  # samples, and messages in each
_TEXT = "x" * SIZE


async def _echo(turn: peerbus.Turn) -> str:
    return turn.text


def _timed(spent: Counter[str], part: Callable[[Any], str], function: Callable[..., Any]) -> Callable[..., Any]:
    def call(first: Any, *rest: Any) -> Any:
        began = perf_counter()
        try:
            return function(first, *rest)
        finally:
            spent[part(first)] += perf_counter() - began

    return call


async def _report(name: str, spent: Counter[str], work: Callable[[], Awaitable[None]]) -> None:
    count, messages = _ROUNDS[name]
    samples = []
    for _ in range(count):
        spent.clear()
        began = perf_counter()
        await work()
        whole, sql = perf_counter() - began, spent["commits"] + spent["statements"]
        samples.append((spent["commits"], spent["statements"], spent["handlers"] - sql, whole - spent["handlers"]))
    parts = ("SQLite: locks and commits", "SQLite: statements", "actors' handlers", "trio, run queue and handles")
    print(name)
    for part, column in zip(parts, zip(*samples, strict=True), strict=True):
        print(f"  {part:30}{statistics.median(column) / messages * 1e6:5.0f} µs")


async def main(home: str) -> None:
    limits = {"allow": [peerbus.Allow("*", "*")], "max_sends_per_window": 10**9}
    async with peerbus.open_host(home, agents={"echo": _echo}, **limits) as host:
        asker = await host.session("asker")
        await host.session("echo", agent="echo")
        bus, spent = host._bus, Counter[str]()
        bus.db.run = _timed(spent, lambda sql: "commits" if sql[:5] in ("BEGIN", "COMMI") else "statements", bus.db.run)
        for actor in (bus.router, bus.allowlist, bus.rate_limiter, bus.ask_coordinator, bus.proxy("echo")):
            actor.receive = _timed(spent, lambda _: "handlers", actor.receive)

        async def ask() -> None:
            expect((await asker.ask("echo", _TEXT)).text, _TEXT)

        async def burst() -> None:
            async with trio.open_nursery() as senders:
                for _ in range(SENDERS - 1):
                    senders.start_soon(asker.send, "echo", _TEXT)
            await ask()

        await _report("ask", spent, ask)
        await _report("queued message", spent, burst)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, folder)
