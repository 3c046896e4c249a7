"""Code that kills its process, in real processes that are started again until one lives."""

import contextlib
import pathlib
import subprocess
import sys

import pytest

import peerbus
from tests.actors import poisoned_host
from tests.actors.poisoned_host import BYSTANDERS, KILLED, MAX_ATTEMPTS
from tests.support import PATIENCE, fate, shout


def start_until_one_lives(home, awaited):
    """The number of deaths, and what the survivor printed."""
    for life in range(1, 10):
        command = [sys.executable, "-m", poisoned_host.__name__, home, str(life), *(s.message_id for s in awaited)]
        root = pathlib.Path(__file__).parents[2]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=PATIENCE, check=False)
        if done.returncode != KILLED:
            assert (done.returncode, done.stderr) == (0, "")
            return life - 1, done.stdout
    raise AssertionError("no host lived")


async def queue_work(reopen, poison, bystander="bystander"):
    """The guilty session's message, and those of the others."""
    agents = {"guilty": poison, "oracle": "oracle", **dict.fromkeys(BYSTANDERS, bystander)}
    async with reopen(dict.fromkeys(agents.values(), shout)) as host:
        for id, agent in agents.items():
            await host.session(id, agent=agent)
    async with reopen({}) as host:
        return [await host.prompt(id, "work") for id in ("guilty", *BYSTANDERS)]


@pytest.mark.parametrize(
    ("poison", "bystander"), [("turn", "bystander"), ("thread", "bystander"), ("turn", "asks"), ("turn", "sends")]
)
async def test_only_the_turn_that_kills_the_process_fails(home, reopen, poison, bystander):
    guilty, *others = await queue_work(reopen, poison, bystander)
    deaths, _ = start_until_one_lives(home, [guilty, *others])
    assert deaths > MAX_ATTEMPTS  # so the bystanders were suspects too
    async with reopen({}) as host:
        assert [await fate(host, sent) for sent in others] == ["completed"] * len(others)
        receipt = await host.status(guilty.message_id)
    assert (receipt.outcome, receipt.reason) == ("failed", f"the turn was cut off by {deaths} crashes (max_attempts)")


@pytest.mark.parametrize("poison", ["factory", "plain factory"])
async def test_a_factory_that_kills_the_process_is_refused_and_its_mail_waits_for_mended_code(home, reopen, poison):
    guilty, *others = await queue_work(reopen, poison)
    deaths, printed = start_until_one_lives(home, others)
    assert deaths > MAX_ATTEMPTS
    assert "resume-failed" in printed
    assert "kept killing the process" in printed
    async with reopen({}) as host:
        assert [await fate(host, sent) for sent in (guilty, *others)] == ["queued", *["completed"] * len(others)]
    mended = peerbus.per_session(lambda _: contextlib.nullcontext(shout))
    async with reopen({poison: mended}, max_attempts=MAX_ATTEMPTS) as host:
        assert (await host.ask("guilty", "better?")).text == "BETTER?"
        assert await fate(host, guilty) == "completed"
