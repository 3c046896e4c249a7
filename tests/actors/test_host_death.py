"""A real process is killed in the middle of its work."""

import pathlib
import subprocess
import sys

import pytest

from tests.actors import doomed_host
from tests.support import drain, refused, shout


def run_and_kill(home, sends):
    """The number of the last message that the host reported as accepted."""
    command = [sys.executable, "-m", doomed_host.__name__, home]
    with subprocess.Popen(command, cwd=pathlib.Path(__file__).parents[2], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().strip() == b"running"
            lines = [process.stdout.readline() for _ in range(sends)]
        finally:
            process.kill()
        return int([*lines, *process.stdout][-1])


@pytest.mark.parametrize("sends", [1, 300])
async def test_a_new_host_delivers_all_that_was_accepted_and_answers_the_open_ask(home, reopen, sends):
    last, attempts = run_and_kill(home, sends), []

    async def slow(turn):
        attempts.append(turn.attempt)
        return await shout(turn)

    async with reopen({"slow": slow, "record": doomed_host.record}) as host:
        ann = await host.session("ann")
        answer = await ann.wait()
        assert (answer.kind, answer.text, attempts, await drain(ann)) == ("answer", "WELL?", [2], [])
        *seen, _ = (await host.ask("record", "end")).text.split()
        assert seen == [str(number) for number in range(len(seen))]
        assert len(seen) - 1 in (last, last + 1)  # one more may have been committed, and not yet reported
        back = await (await host.session("slow")).ask("ann", "the dead ask left no edge", timeout=0)
        assert back.status == "pending"


async def test_the_rate_window_outlives_the_death(home, reopen):
    run_and_kill(home, 10)
    async with reopen({}, max_sends_per_window=10) as host:
        ann = await host.session("ann")
        with refused("rate-limited"):
            await ann.send("record", "one too many")
