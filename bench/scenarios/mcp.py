"""Tool calls over MCP stdio. The client here is a few lines, so that nearly all of a figure is the server's."""

import contextlib
import itertools
import json
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import peerbus
from bench import fixtures, hosts
from bench.fixtures import ECHO, MAILBOX
from bench.steps import Steps, bodies, expect

Call = Callable[[str, dict[str, Any]], tuple[float, Any]]

_CALLER = "caller"
# The least that the SDK can do for a call: its low-level server, on its default loop.
_EMPTY_SERVER = """
import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

async def list_tools(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="empty", input_schema={"type": "object"})])

async def call_tool(context, params):
    return types.CallToolResult(content=[types.TextContent(type="text", text="done")])

async def main():
    server = Server("empty", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(main)
"""


@contextlib.contextmanager
def client(place: Path, command: Sequence[str]) -> Iterator[Call]:
    """Starts a server, and gives a function that times one tool call."""
    ids = itertools.count()
    with subprocess.Popen(command, cwd=place, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send(**message: Any) -> None:
            assert server.stdin is not None
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        def request(method: str, **params: Any) -> tuple[float, Any]:
            assert server.stdout is not None
            began = perf_counter()
            send(id=next(ids), method=method, params=params)
            result = json.loads(server.stdout.readline())["result"]
            return perf_counter() - began, result

        about = {"name": "bench", "version": "1"}
        request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=about)
        send(method="notifications/initialized")
        request("tools/list")
        yield lambda name, arguments: request("tools/call", name=name, arguments=arguments)


@contextlib.asynccontextmanager
async def empty_tool(place: Path) -> AsyncIterator[Steps]:
    texts = bodies()
    with client(place, [sys.executable, "-P", "-c", _EMPTY_SERVER]) as call:

        async def step() -> float:
            seconds, result = call("empty", {"text": next(texts)})
            expect(result["content"][0]["text"], "done")
            return seconds

        yield {"call": step}


@contextlib.asynccontextmanager
async def scenario(place: Path) -> AsyncIterator[Steps]:
    """This process hosts the sessions that the caller writes to."""
    home, texts = fixtures.home(place), bodies()
    limits = "".join(f"{key} = {value}\n" for key, value in hosts.RAISED.items())
    (home / "config.toml").write_text(f'{limits}[[allow]]\nfrom = "*"\nto = "*"\n')
    command = [sys.executable, "-m", "peerbus", "mcp", "--home", str(home), "--as", _CALLER]
    with (
        peerbus.open_host_sync(home, **hosts.options(allow=[], cross_process=True)) as host,
        client(place, command) as call,
    ):
        mailbox = host.session(MAILBOX)
        host.session(ECHO, agent="echo")

        def tool(name: str, **arguments: Any) -> tuple[float, Any]:
            seconds, result = call(name, arguments)
            return seconds, result["structuredContent"]

        async def send() -> float:
            text = next(texts)
            seconds, _ = tool("bus_send", target=MAILBOX, text=text)
            message = mailbox.wait(timeout=0)
            expect(message and message.text, text)
            return seconds

        async def ask() -> float:
            text = next(texts)
            seconds, answer = tool("bus_ask", target=ECHO, text=text)
            expect(answer["text"], text)
            return seconds

        async def wait() -> float:
            text = next(texts)
            mailbox.send(_CALLER, text)
            seconds, message = tool("bus_wait")
            expect(message["text"], text)
            return seconds

        async def status() -> float:
            seconds, receipt = tool("bus_status", messageId=asked)
            expect(receipt["outcome"], "completed")
            return seconds

        async def roster() -> float:
            seconds, page = tool("bus_roster")
            expect({row["id"] for row in page["sessions"]}, {_CALLER, ECHO, MAILBOX})
            return seconds

        asked = tool("bus_ask", target=ECHO, text=next(texts))[1]["messageId"]
        yield {"bus_send": send, "bus_ask": ask, "bus_wait": wait, "bus_status": status, "bus_roster": roster}
