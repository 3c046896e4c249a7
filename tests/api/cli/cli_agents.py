"""The agents that the tests' `peerbus serve` runs. Files in its folder order events between processes."""

import asyncio
import contextlib
import os
from pathlib import Path

import peerbus


def echo(turn):
    if turn.text.startswith("raise "):
        raise ValueError(turn.text)
    with open("turns", "a") as file:
        print(ascii(turn.text), file=file)
    return turn.text


async def gated(turn):
    """Ends once the file that the message names is there."""
    while not os.path.exists(turn.text):
        await asyncio.sleep(0.01)
    return f"{turn.text}, attempt {turn.attempt}"


async def deputy(turn):
    return (await turn.session.ask("gated", turn.text)).text


def noisy(turn):
    print("x" * int(turn.text))
    return "printed"


@contextlib.contextmanager
def _resources(session):
    yield lambda turn: f"{session.title} in {session.cwd} with {turn.settings}"
    Path("released").touch()


resourceful = peerbus.per_session(_resources)
