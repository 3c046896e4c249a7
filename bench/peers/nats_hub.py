"""What a linked ask has to pass through, with no peerbus host: a hub's TLS and accounts, and nats-py at both ends."""

import asyncio
import contextlib
import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import nats
from nats.aio.msg import Msg

from bench import hubs
from bench.model import Program
from bench.processes import serving
from bench.steps import Steps, echoing

_PATIENCE = 30  # seconds
_NEAR, _FAR = "near", "far"

Send = Callable[[bytes], Awaitable[object]]


@contextlib.asynccontextmanager
async def _as_home(
    place: Path, name: str, other: str, hear: Callable[[bytes, Send], Awaitable[object]], *, stores: bool
) -> AsyncIterator[Send]:
    """Yields how to send to the other home. If it `stores`, a message goes through a stream, and is acknowledged."""
    invite = json.loads((place / "hub" / f"{name}.invite").read_bytes())
    tls = ssl.create_default_context(cadata=invite["authority"])
    async with await nats.connect(invite["urls"], tls=tls, nkeys_seed_str=invite["seed"]) as client:
        stream, incoming = client.jetstream(timeout=_PATIENCE), f"pb.mail.{name}.*"

        def send(body: bytes) -> Awaitable[object]:
            return (stream if stores else client).publish(f"pb.mail.{other}.{name}", body)

        async def receive(message: Msg) -> None:
            await hear(message.data, send)
            if stores:
                await message.ack()

        if stores:
            await stream.add_stream(name="bench", subjects=[incoming])
            await stream.subscribe(incoming, durable="bench", cb=receive, manual_ack=True)
        else:
            await client.subscribe(incoming, cb=receive)
        await client.flush()
        yield send


@contextlib.asynccontextmanager
async def responder(place: Path, *, stores: bool) -> AsyncIterator[Steps]:
    async with _as_home(place, _FAR, _NEAR, lambda body, send: send(body), stores=stores):
        yield {}


@contextlib.asynccontextmanager
async def scenario(place: Path, *, stores: bool) -> AsyncIterator[Steps]:
    answers: asyncio.Queue[bytes] = asyncio.Queue()
    other = Program("peers.nats_hub:responder", "asyncio", {"stores": stores})
    with hubs.linked(place, _NEAR, _FAR), serving(place, other):
        async with _as_home(place, _NEAR, _FAR, lambda body, _: answers.put(body), stores=stores) as send:

            async def ask(text: str) -> str:
                await send(text.encode())
                return (await answers.get()).decode()

            yield {"ask": echoing(ask)}
