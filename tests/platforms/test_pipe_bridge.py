"""Links and listeners over `pipe_stream`: on named pipes on Windows, and on a stand-in for them elsewhere."""

import asyncio
import sys
from contextlib import closing

import pytest
import trio

from peerbus.supervision.runtime import open_runtime
from peerbus.transport import pipe_stream
from peerbus.transport.blocking import Connection
from peerbus.transport.codec import MAX_FRAME
from peerbus.transport.errors import HandshakeRefused, LinkClosed, LinkFull, ProtocolError, TransportError
from peerbus.transport.link import MAX_UNSENT, dial
from peerbus.transport.listener import Listener
from tests.platforms import socket_pipe
from tests.transport.support import echoing, exchange, read_to_end, serve_echo, until

MEGABYTE = b"x" * 2**20


@pytest.fixture
def waits(monkeypatch):
    """The waits that threads are in just now."""
    under_way, run_sync = [], trio.to_thread.run_sync

    def counted(wait, timeout):
        under_way.append(wait)
        try:
            return wait(timeout)
        finally:
            under_way.remove(wait)

    monkeypatch.setattr(trio.to_thread, "run_sync", lambda *args, **options: run_sync(counted, *args, **options))
    return under_way


@pytest.fixture
def listener(home, monkeypatch):
    if sys.platform != "win32":
        monkeypatch.setattr(pipe_stream, "pipe", socket_pipe)
        monkeypatch.setattr("peerbus.transport.link.Stream", pipe_stream.Stream)
        monkeypatch.setattr("peerbus.transport.listener.Acceptor", pipe_stream.Acceptor)
    with closing(Listener(str(home), 0, "host")) as listener:
        yield listener


async def linked(listener):
    accepted = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(listener.serve, accepted.append)
        near = await dial(listener.endpoint, "guest")
        await until(lambda: accepted)
        nursery.cancel_scope.cancel()
    return near, accepted[0]


async def test_a_link_and_a_blocking_connection_are_served_and_a_wrong_token_is_not(listener):
    def call():
        with Connection(listener.endpoint, "cli", 60) as connection:
            connection.send([MEGABYTE])
            return connection.receive(60)

    async with echoing(listener):
        with pytest.raises(HandshakeRefused, match="wrong token"):
            await dial(listener.endpoint._replace(secret="guess"), "guest")
        assert await exchange(await dial(listener.endpoint, "guest"), [1]) == [1]
        assert await trio.to_thread.run_sync(call) == [MEGABYTE]


async def test_the_largest_frames_cross_in_both_directions_at_once(listener, nursery):
    frame, received = [b"x" * (MAX_FRAME - 6)], []
    for side in await linked(listener):
        side.send(frame)
        nursery.start_soon(side.run, received.extend)
    await until(lambda: len(received) == 2)
    assert received == [frame, frame]


async def test_a_paused_peer_fills_the_link_and_then_gets_every_accepted_frame_in_order(listener, nursery):
    (near, far), received, sent = await linked(listener), [], 0
    far.pause()
    nursery.start_soon(near.run, print)
    nursery.start_soon(far.run, lambda batch: received.extend(frame[0] for frame in batch))
    with pytest.raises(LinkFull):
        while sent < 2 * MAX_UNSENT // len(MEGABYTE):
            near.send([sent, MEGABYTE])
            sent += 1
            await trio.lowlevel.checkpoint()
    assert received == []
    far.resume()
    await until(lambda: len(received) == sent)
    assert received == list(range(sent))


async def test_the_last_frames_before_a_close_arrive(listener):
    (near, far), received = await linked(listener), []
    far.send([1])
    far.send([2], flush=False)
    far.close()
    with pytest.raises(LinkClosed):
        near.send(["too late"])
    await near.run(received.extend)
    assert received == [[1], [2]]


@pytest.mark.parametrize("end", ["close", "cancel", "peer"])
async def test_a_link_that_ends_while_it_waits_both_ways_leaves_no_thread_waiting(listener, waits, end):
    near, far = await linked(listener)
    listener.close()
    await until(lambda: not waits)
    near.send([MEGABYTE * 4])
    with closing(far):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(near.run, print)
            await until(lambda: len(waits) == 2)
            {"close": near.close, "cancel": nursery.cancel_scope.cancel, "peer": far.close}[end]()
        await until(lambda: not waits)
    with pytest.raises(LinkClosed):
        near.send([1])


async def test_a_cancelled_wait_takes_no_bytes_and_no_client(listener, waits):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(listener._acceptor.accept)
        await until(lambda: waits)
        nursery.cancel_scope.cancel()
    with closing(await pipe_stream.Stream.connect(listener.endpoint.address)) as near:
        # Before the accept: a thread that looked only after it would find no client, and go on waiting.
        await until(lambda: not waits)
        with closing(await listener._acceptor.accept()) as far:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(near.read_some)
                await until(lambda: waits)
                nursery.cancel_scope.cancel()
            await far.write_all(b"hello")
        assert await read_to_end(near) == b"hello"


async def test_idle_links_leave_trios_threads_to_others(listener, nursery):
    async with echoing(listener):
        for _ in range(trio.to_thread.current_default_thread_limiter().total_tokens + 1):
            nursery.start_soon((await dial(listener.endpoint, "idle")).run, print)
        assert await exchange(await dial(listener.endpoint, "busy"), [1]) == [1]
        assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0


async def test_rubbish_is_a_protocol_error_and_closes_the_pipe(listener):
    near, far = await linked(listener)
    with closing(far):
        far._stream.write(b"GET / HTTP/1.1\r\n")
        with pytest.raises(ProtocolError):
            await near.run(print)
        assert await read_to_end(far._stream) == b""


async def test_close_ends_serve_and_later_dials_fail(listener, waits):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(listener.serve, print)
        await until(lambda: waits)
        listener.close()
    with pytest.raises(TransportError, match="cannot reach"):
        await dial(listener.endpoint, "late")


def test_a_link_runs_as_the_guest_of_an_asyncio_loop_that_can_watch_nothing(listener):
    class Proactor:
        def add_reader(self, *_):
            raise NotImplementedError

    async def main():
        received, ended = asyncio.Queue(), asyncio.Queue()
        async with open_runtime() as runtime:
            serving = runtime.spawn(lambda: serve_echo(listener), lambda *_: ended.put_nowait("serving"))
            link = await runtime.complete(lambda: dial(listener.endpoint, "guest"))
            runtime.spawn(lambda: link.run(received.put_nowait, Proactor()), lambda _, error: ended.put_nowait(error))
            for frame in ([1], [MEGABYTE], [2]):
                link.send(frame)
                assert await received.get() == [frame]
            link.close()
            assert await ended.get() is None
            serving.cancel()
            assert await ended.get() == "serving"

    asyncio.run(main())
