"""The `peerbus` command, a whole process for each call."""

import contextlib
import json
import sys
import sysconfig
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import peerbus
from bench import commands, fixtures, hosts
from bench.fixtures import ECHO, MAILBOX
from bench.steps import Steps, bodies, expect

_PEERBUS = Path(sysconfig.get_path("scripts"), "peerbus")
_CLI = "cli"


@contextlib.asynccontextmanager
async def bare_python(place: Path) -> AsyncIterator[Steps]:
    async def step() -> float:
        return commands.run(place, sys.executable, "-c", "pass")[0]

    yield {"pass": step}


@contextlib.asynccontextmanager
async def scenario(place: Path, *, running: bool = True) -> AsyncIterator[Steps]:
    """This process is the host, if one is `running`. Without one there is only the `send` step."""
    home, texts = fixtures.home(place), bodies()
    limits = "".join(f"{key} = {value}\n" for key, value in hosts.RAISED.items())
    (home / "config.toml").write_text(f'{limits}[[allow]]\nfrom = "{_CLI}"\nto = "*"\n')
    options = hosts.options(allow=[], cross_process=True)

    def call(*words: str) -> tuple[float, Any]:
        seconds, output = commands.run(place, _PEERBUS, *words, "--home", home, "--json")
        return seconds, json.loads(output)

    def deliver(mailbox: peerbus.SyncSession, text: str) -> None:
        message = mailbox.wait(timeout=0)
        expect(message and message.text, text)

    async def send_to_store() -> float:
        text = next(texts)
        seconds, sent = call("send", MAILBOX, text)
        expect(sent["targetState"], "stored")
        with peerbus.open_host_sync(home, **options) as later:
            deliver(later.session(MAILBOX), text)
        return seconds

    with peerbus.open_host_sync(home, **options) as host:
        mailbox = host.session(MAILBOX)
        host.session(ECHO, agent="echo")

        async def send() -> float:
            text = next(texts)
            seconds, _ = call("send", MAILBOX, text)
            deliver(mailbox, text)
            return seconds

        async def ask() -> float:
            text = next(texts)
            seconds, answer = call("ask", ECHO, text)
            expect(answer["text"], text)
            return seconds

        async def wait() -> float:
            text = next(texts)
            mailbox.send(_CLI, text)
            seconds, message = call("wait")
            expect(message["text"], text)
            return seconds

        async def status() -> float:
            seconds, receipt = call("status", asked)
            expect(receipt["outcome"], "completed")
            return seconds

        async def roster() -> float:
            seconds, page = call("roster")
            expect({row["id"] for row in page["sessions"]}, {_CLI, ECHO, MAILBOX})
            return seconds

        if running:
            asked = call("ask", ECHO, next(texts))[1]["messageId"]
            host.allow(MAILBOX, _CLI)
            yield {"send": send, "ask": ask, "wait": wait, "status": status, "roster": roster}
    if not running:
        yield {"send": send_to_store}
