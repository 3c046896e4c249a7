"""Where the time of an ask, and of a queued message, goes in one process: `python -m bench.breakdown`.

cProfile slows every Python call and none of SQLite's work, so read the counts and the order, not the sums.
"""

import argparse
import cProfile
import pstats
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from bench import hosts
from bench.fixtures import ASKER, ECHO
from bench.steps import SENDERS, bodies, expect, together

_SHOWN = 25  # lines in each list


def _module_names() -> dict[str, str]:
    """By file."""
    files = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    return {file: name for name, file in files.items() if file}


def _report(title: str, profile: cProfile.Profile, messages: int) -> None:
    modules = _module_names()
    seconds = {"module": Counter[str](), "function": Counter[str]()}
    calls = {"module": Counter[str](), "function": Counter[str]()}
    for (file, _, function), (_, count, own, *_) in pstats.Stats(profile).stats.items():
        module = modules.get(file) or ("apsw" if "apsw" in function else "built in")
        part = module if module.startswith("peerbus") else module.partition(".")[0]
        for level, name in (("module", part), ("function", f"{module}: {function}")):
            seconds[level][name] += own / messages
            calls[level][name] += count / messages
    print(f"{title}: {seconds['module'].total() * 1e6:.0f} µs and {calls['module'].total():.0f} calls\n")
    for level, spent in seconds.items():
        print(f"{'own µs':>8}{'calls':>8}  {level}")
        for name, own in spent.most_common(_SHOWN):
            print(f"{own * 1e6:8.1f}{calls[level][name]:8.1f}  {name}")
        print()


async def _profile(title: str, work: Callable[[], Awaitable[None]], repeats: int, messages_each: int) -> None:
    await work()  # what happens only once is not counted
    with cProfile.Profile() as profile:
        for _ in range(repeats):
            await work()
    _report(title, profile, repeats * messages_each)


async def _breakdown(home: Path, messages: int) -> None:
    texts = bodies()
    async with hosts.open_host(home) as host:
        asker = await host.session(ASKER)
        await host.session(ECHO, agent="echo")

        async def ask() -> None:
            text = next(texts)
            expect(hosts.text_of(await asker.ask(ECHO, text)), text)

        async def burst() -> None:
            await together("trio", lambda _: asker.send(ECHO, next(texts)), range(SENDERS - 1))
            await ask()

        await _profile("An ask", ask, messages, 1)
        await _profile("A queued message", burst, max(messages // SENDERS, 1), SENDERS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.breakdown", description=__doc__)
    parser.add_argument("--messages", type=int, default=5000, help="of each kind (default: %(default)s)")
    options = parser.parse_args()
    if options.messages < 1:
        parser.error("--messages must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        trio.run(_breakdown, Path(folder), options.messages)
