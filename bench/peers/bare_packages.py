"""The floor for peerbus's memory: two processes that import the packages which a host needs, and do nothing."""

import contextlib
import importlib
from collections.abc import AsyncIterator
from pathlib import Path

from bench import durable
from bench.model import Program
from bench.processes import serving
from bench.steps import Steps

for package in ("apsw", "msgpack", "pykka", "trio"):
    importlib.import_module(package)


@contextlib.asynccontextmanager
async def other(place: Path) -> AsyncIterator[Steps]:
    yield {}


@contextlib.asynccontextmanager
async def scenario(place: Path) -> AsyncIterator[Steps]:
    with serving(place, Program("peers.bare_packages:other", "trio", {})):
        yield {"memory": durable.memory_now}
