"""Peers, raw clients and strategies that the transport's tests share."""

import os
import socket
import stat
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import pairwise
from pathlib import Path

import psutil
import trio
from hypothesis import settings
from hypothesis import strategies as st

from peerbus.transport import endpoints
from peerbus.transport.codec import HEADER
from peerbus.transport.link import Link
from peerbus.transport.listener import Listener
from peerbus.transport.stream import Stream

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
# macOS refuses a client while the backlog is full, and Linux has it try again.
BACKLOG_WAITS = sys.platform == "linux"

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.just("long" * 300),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text() | st.integers(0, 9), inner, max_size=4),
    max_leaves=8,
)
frames = st.lists(values, min_size=1, max_size=4)
cuts = st.lists(st.integers(0, 10_000), max_size=12)


def split(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


def prefixed(body):
    return HEADER.pack(len(body)) + body


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def descriptors(pid=None):
    return psutil.Process(pid).num_fds()


def stream_pair():
    pair = socket.socketpair()
    for sock in pair:
        sock.setblocking(False)
    return Stream(pair[0]), Stream(pair[1])


async def until(condition):
    while not condition():
        await trio.sleep(0.001)


async def read_to_end(stream):
    received = b""
    while data := await stream.read_some():
        received += data
    return received


async def exchange(link: Link, frame):
    """Send one frame, close the link at the first answer, and return that."""
    received = []

    def on_frames(batch):
        received.extend(batch)
        link.close()

    link.send(frame)
    await link.run(on_frames)
    return received[0]


async def serve_echo(listener: Listener) -> None:
    async with trio.open_nursery() as nursery:

        def on_link(link):
            nursery.start_soon(link.run, lambda batch: [link.send(frame) for frame in batch])

        await listener.serve(on_link)


@asynccontextmanager
async def echoing(listener: Listener) -> AsyncIterator[None]:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve_echo, listener)
        yield
        nursery.cancel_scope.cancel()


@contextmanager
def echo_process(home, *, limit=1024, **env) -> Iterator[tuple[subprocess.Popen, endpoints.Endpoint]]:
    """A host in slot 0 of `home`, in a process of its own with at most `limit` descriptors."""
    command = [sys.executable, str(Path(__file__).with_name("echo_host.py")), home, str(limit)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={"HOME": home, **env}) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process, endpoints.read(home, 0)
        finally:
            process.kill()
