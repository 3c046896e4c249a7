"""Calls from outside Python: the `peerbus` command, a whole process for each, and the tools of `peerbus mcp`.

Both take the same arguments and give JSON with the same keys, so the steps are written once.
"""

import contextlib
import functools
import json
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import peerbus
from bench import commands, fixtures, hosts, mcp_client
from bench.fixtures import ECHO, MAILBOX
from bench.steps import Steps, Wrong, bodies, expect

Call = Callable[..., tuple[float, Any]]  # takes a call's name and its arguments; gives its seconds and its JSON

_CALLER = "cli"  # the command line's own mailbox


def _home(place: Path) -> Path:
    home = fixtures.home(place)
    hosts.configure(home)
    return home


def _host(home: Path) -> contextlib.AbstractContextManager[peerbus.SyncHost]:
    return peerbus.open_host_sync(home, **hosts.options(allow=[], cross_process=True))


def _command(home: Path, name: str, **arguments: str) -> tuple[float, Any]:
    seconds, output = commands.run(home.parent, commands.PEERBUS, name, *arguments.values(), "--home", home, "--json")
    return seconds, json.loads(output)


def _expect_mail(mailbox: peerbus.SyncSession, text: str) -> None:
    message = mailbox.wait(timeout=0)
    expect(message and message.text, text)


def _expect_within(found: str, text: str) -> None:
    """What a model reads may be framed. Bodies differ and have one length, so none lies within another."""
    if text not in found:
        raise Wrong(f"expected {text!r:.80} within {found!r:.200}")


def _steps(host: peerbus.SyncHost, call: Call) -> Steps:
    """`host` has the sessions that the caller writes to."""
    mailbox, texts = host.session(MAILBOX), bodies()
    host.session(ECHO, agent="echo")
    asked = call("ask", target=ECHO, text=next(texts))[1]["messageId"]

    async def send() -> float:
        text = next(texts)
        seconds, _ = call("send", target=MAILBOX, text=text)
        _expect_mail(mailbox, text)
        return seconds

    async def ask() -> float:
        text = next(texts)
        seconds, answer = call("ask", target=ECHO, text=text)
        _expect_within(answer["text"], text)
        return seconds

    async def wait() -> float:
        text = next(texts)
        mailbox.send(_CALLER, text)
        seconds, message = call("wait")
        _expect_within(message["text"], text)
        return seconds

    async def status() -> float:
        seconds, receipt = call("status", messageId=asked)
        expect(receipt["outcome"], "completed")
        return seconds

    async def roster() -> float:
        seconds, page = call("roster")
        expect({row["id"] for row in page["sessions"]}, {_CALLER, ECHO, MAILBOX})
        return seconds

    return {"send": send, "ask": ask, "wait": wait, "status": status, "roster": roster}


@contextlib.asynccontextmanager
async def command_line(place: Path) -> AsyncIterator[Steps]:
    home = _home(place)
    with _host(home) as host:
        yield _steps(host, functools.partial(_command, home))


@contextlib.asynccontextmanager
async def mcp(place: Path) -> AsyncIterator[Steps]:
    home = _home(place)
    server = [str(commands.PEERBUS), "mcp", "--home", str(home), "--as", _CALLER]
    with _host(home) as host, mcp_client.connect(place, server) as call_tool:

        def call(name: str, **arguments: str) -> tuple[float, Any]:
            seconds, result = call_tool(f"bus_{name}", arguments)
            return seconds, result["structuredContent"]

        yield _steps(host, call)


@contextlib.asynccontextmanager
async def no_host(place: Path) -> AsyncIterator[Steps]:
    """`peerbus send` while no host runs. One is opened afterwards, to see that the message is there."""
    home, texts = _home(place), bodies()
    with _host(home) as first:
        first.session(MAILBOX)

    async def send() -> float:
        text = next(texts)
        seconds, sent = _command(home, "send", target=MAILBOX, text=text)
        expect(sent["targetState"], "stored")
        with _host(home) as later:
            _expect_mail(later.session(MAILBOX), text)
        return seconds

    yield {"send": send}
