"""xoscar: a method call on an actor, in the pool's main process or in a sub-process."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

import xoscar
from xoscar.backends.allocate_strategy import ProcessIndex

from bench.steps import Steps, echoing, expect


class Echo(xoscar.Actor):
    def echo(self, text: str) -> str:
        return text

    def pid(self) -> int:
        return os.getpid()


@contextlib.asynccontextmanager
async def scenario(place: Path, *, others: int) -> AsyncIterator[Steps]:
    async with await xoscar.create_actor_pool("127.0.0.1", n_process=others) as pool:
        actor = await xoscar.create_actor(Echo, address=pool.external_address, allocate_strategy=ProcessIndex(others))
        expect(await actor.pid() != os.getpid(), bool(others))

        async def ask(text: str) -> object:
            return await actor.echo(text)

        yield {"ask": echoing(ask)}
