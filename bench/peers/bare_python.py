"""The floor for a command in Python: starting the interpreter."""

import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from bench import commands
from bench.steps import Steps


@contextlib.asynccontextmanager
async def scenario(place: Path) -> AsyncIterator[Steps]:
    async def step() -> float:
        return commands.run(place, sys.executable, "-c", "pass")[0]

    yield {"pass": step}
