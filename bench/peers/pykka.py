"""Plain pykka: `ask` of an actor on a thread of its own."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import pykka

from bench.steps import Steps, echoing


class Echo(pykka.ThreadingActor):
    def on_receive(self, message: str) -> str:
        return message


@contextlib.asynccontextmanager
async def scenario(place: Path) -> AsyncIterator[Steps]:
    actor = Echo.start()

    async def ask(text: str) -> object:
        return actor.ask(text)

    try:
        yield {"ask": echoing(ask)}
    finally:
        actor.stop()
