import asyncio
import os
import signal
from contextlib import closing

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from peerbus.transport.codec import MAX_FRAME, Decoder, encode
from peerbus.transport.errors import LinkClosed, LinkFull, ProtocolError
from peerbus.transport.link import MAX_UNSENT, Link
from tests.transport.support import read_to_end, stream_pair, until

MEGABYTE = b"x" * 2**20


@pytest.fixture
def streams():
    near, far = stream_pair()
    with closing(near), closing(far):
        yield near, far


@pytest.fixture
def link(streams):
    return Link(streams[0], "far")


@pytest.fixture
def far(streams):
    return streams[1]


def test_send_writes_at_once_without_a_running_loop(link, far):
    link.send(["now"])
    assert far.read() == encode(["now"])


def test_held_frames_wait_for_a_flush_a_flushing_send_or_close(link, far):
    for release, more in [(link.flush, b""), (lambda: link.send([2]), encode([2])), (link.close, b"")]:
        link.send([1], flush=False)
        with pytest.raises(BlockingIOError):
            far.read()
        release()
        assert far.read() == encode([1]) + more


def test_a_frame_that_cannot_be_encoded_leaves_the_link_working(link, far):
    with pytest.raises(ProtocolError):
        link.send([object()])
    link.send([1])
    assert far.read() == encode([1])


async def test_frames_that_arrive_together_are_one_batch_after_the_early_ones(streams, far):
    data = encode([1]) + encode([2]) + encode([3]) + encode([4])
    link, batches = Link(streams[0], "far", data[:8]), []
    far.write(data[8:])
    far.close()
    await link.run(batches.append)
    assert batches == [[[1]], [[2], [3], [4]]]


async def test_the_largest_frames_cross_in_both_directions_at_once(link, far, nursery):
    other, frame, received = Link(far, "near"), [b"x" * (MAX_FRAME - 6)], []
    for side in (link, other):
        side.send(frame)
        nursery.start_soon(side.run, received.extend)
    await until(lambda: len(received) == 2)
    assert received == [frame, frame]


async def test_a_paused_peer_fills_the_link_and_then_gets_every_accepted_frame_in_order(link, far, nursery):
    other, received, sent = Link(far, "near"), [], 0
    nursery.start_soon(link.run, print)
    nursery.start_soon(other.run, lambda batch: received.extend(frame[0] for frame in batch))
    await wait_all_tasks_blocked()
    other.pause()
    with pytest.raises(LinkFull):
        while sent < 2 * MAX_UNSENT // len(MEGABYTE):
            link.send([sent, MEGABYTE], flush=sent % 3 == 0)
            sent += 1
            await wait_all_tasks_blocked()
    assert received == []
    link.send(["small"])
    other.resume()
    await until(lambda: "small" in received)
    link.send(["large", MEGABYTE])
    await until(lambda: "large" in received)
    assert received == [*range(sent), "small", "large"]


async def test_a_draining_backlog_does_not_take_held_frames_along(link, far, nursery):
    nursery.start_soon(link.run, print)
    link.send([MEGABYTE])
    link.send(["held"], flush=False)
    decoder = Decoder(MAX_FRAME)
    while not (batch := decoder.feed(await far.read_some())):
        pass
    await wait_all_tasks_blocked()
    assert batch == [[MEGABYTE]]
    with pytest.raises(BlockingIOError):
        far.read()


@pytest.mark.parametrize("state", ["unstarted", "idle", "paused", "writing", "woken"])
async def test_close_ends_run_in_any_state(link, far, state):
    async with trio.open_nursery() as nursery:
        if state == "paused":
            link.pause()
        if state == "writing":
            link.send([MEGABYTE])
        nursery.start_soon(link.run, lambda batch: None)
        if state != "unstarted":
            await wait_all_tasks_blocked()
        if state == "woken":
            far.write(encode([1]))
            await trio.lowlevel.checkpoint()
        link.close()
        link.close()
    link.flush()
    with pytest.raises(LinkClosed):
        link.send([1])
    await read_to_end(far)


async def test_a_failed_write_does_not_lose_the_peers_last_frames(link, far):
    far.write(encode(["last"]) + encode(["cut off"])[:-1])
    far.close()
    pipe_signals, received = [], []
    before = signal.signal(signal.SIGPIPE, lambda *_: pipe_signals.append(1))
    try:
        with pytest.raises(LinkClosed):
            link.send([1])
        await link.run(received.extend)
    finally:
        signal.signal(signal.SIGPIPE, before)
    assert (received, pipe_signals) == ([["last"]], [])


async def test_run_returns_when_the_peer_leaves_a_backlog_unread(link, far):
    link.send([MEGABYTE])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(link.run, print)
        await wait_all_tasks_blocked()
        far.close()


async def test_rubbish_is_a_bare_protocol_error_and_closes_the_socket(link, far):
    far.write(b"GET / HTTP/1.1\r\n")
    with pytest.raises(ProtocolError):
        await link.run(print)
    assert await read_to_end(far) == b""


@pytest.mark.parametrize("error", [KeyError, BlockingIOError, SystemExit])
async def test_an_error_of_the_callback_comes_out_bare_even_when_cancelled_too(link, far, error):
    def fail(batch):
        scope.cancel()
        raise error

    far.write(encode([1]))
    with pytest.raises(error), trio.CancelScope() as scope:
        await link.run(fail)
    assert await read_to_end(far) == b""


async def test_cancelling_run_closes_the_socket(link, far):
    with trio.move_on_after(0) as scope:
        await link.run(print)
    assert scope.cancelled_caught
    assert await read_to_end(far) == b""


async def test_the_peer_sees_the_close_though_a_copy_of_the_descriptor_is_open(streams, link, far):
    copy = os.dup(streams[0]._sock.fileno())
    try:
        link.close()
        assert await read_to_end(far) == b""
    finally:
        os.close(copy)


def test_the_plain_methods_work_from_asyncio_under_guest_mode(link, far):
    other = Link(far, "near")

    async def main():
        loop = asyncio.get_running_loop()
        idle, done, received = asyncio.Event(), loop.create_future(), asyncio.Queue()

        async def guest():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(link.run, print)
                nursery.start_soon(other.run, received.put_nowait)
                await wait_all_tasks_blocked()
                idle.set()

        other.pause()
        trio.lowlevel.start_guest_run(
            guest,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            done_callback=done.set_result,
            host_uses_signal_set_wakeup_fd=True,
        )
        await idle.wait()
        link.send([MEGABYTE], flush=False)
        link.flush()
        other.resume()
        assert await received.get() == [[MEGABYTE]]
        link.close()
        (await done).unwrap()

    asyncio.run(main())
