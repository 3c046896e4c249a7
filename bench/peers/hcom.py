"""`hcom send`, from the wheel of the `bench` extra. A copy on PATH is never run."""

import contextlib
import importlib.metadata
import json
import re
from collections.abc import AsyncIterator
from pathlib import Path

from bench import commands
from bench.steps import Steps, Wrong, bodies, expect


@contextlib.asynccontextmanager
async def scenario(place: Path) -> AsyncIterator[Steps]:
    (program,) = [file.locate() for file in importlib.metadata.files("hcom") or () if file.name == "hcom"]
    state, texts = place / ".hcom", bodies()
    # hcom looks for updates on the network unless this file is fresh. It would do so through sh, git or
    # curl, and its PATH has none of them.
    flag = state / ".tmp" / "flags" / "update_check"
    flag.parent.mkdir(parents=True)
    flag.touch()
    env = {"HOME": str(place), "HCOM_DIR": str(state), "PATH": str(place / "nothing")}

    def hcom(*words: str) -> tuple[float, str]:
        return commands.run(place, str(program), *words, env=env)

    joined = re.search(r"\[hcom:(\w+)\]", hcom("start")[1])
    if joined is None:
        raise Wrong("`hcom start` gave no name")

    async def send() -> float:
        text = next(texts)
        seconds, _ = hcom("send", "-b", f"@{joined[1]}", "--", text)
        expect(json.loads(hcom("events", "--type", "message", "--last", "1")[1])["data"]["text"], text)
        return seconds

    yield {"send": send}
