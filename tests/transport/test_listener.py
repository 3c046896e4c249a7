import os
from contextlib import ExitStack, closing

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from peerbus.transport import endpoints, unix
from peerbus.transport.codec import MAX_FRAME, Decoder, encode
from peerbus.transport.errors import HandshakeRefused, LinkClosed, TransportError, UnsafePath
from peerbus.transport.handshake import HANDSHAKE_TIMEOUT, MAGIC, VERSION, Dialing
from peerbus.transport.link import dial
from peerbus.transport.listener import CROWDED_TIMEOUT, MAX_HANDSHAKES, Listener
from peerbus.transport.stream import Stream
from tests.transport.support import BACKLOG_WAITS, descriptors, echoing, exchange, prefixed, read_to_end, until


async def test_each_side_learns_the_others_name(listener, nursery):
    links = []
    nursery.start_soon(listener.serve, links.append)
    with closing(await dial(listener.endpoint, "guest")) as link, closing(links[0]):
        assert (link.peer, links[0].peer) == ("host", "guest")


async def test_frames_right_behind_the_hello_are_not_lost(listener):
    dialing = Dialing("host", listener.endpoint.secret, "guest")
    with closing(await Stream.connect(listener.endpoint.address)) as client:
        client.write(dialing.hello + encode(["early"]))
        async with echoing(listener):
            decoder, received = Decoder(MAX_FRAME), []
            while len(received) < 2:
                received += decoder.feed(await client.read_some())
    assert received[1] == ["early"]


async def test_frames_right_behind_the_welcome_are_not_lost(listener, nursery):
    nursery.start_soon(listener.serve, lambda link: (link.send(["early"]), link.close()))
    received = []
    await (await dial(listener.endpoint, "guest")).run(received.extend)
    assert received == [["early"]]


@pytest.mark.parametrize(
    ("data", "refusal"),
    [
        pytest.param(prefixed(b"\xc1 rubbish"), None, id="rubbish"),
        pytest.param(b"\xff\xff\xff\xff", None, id="huge length"),
        pytest.param(encode([MAGIC, VERSION + 1]), "version", id="wrong version"),
        pytest.param(Dialing("host", "guess", "guest").hello + encode(["early"]), "token", id="wrong token"),
    ],
)
async def test_a_bad_client_alone_is_dropped(listener, data, refusal):
    async with echoing(listener):
        earlier = await dial(listener.endpoint, "earlier")
        with closing(await Stream.connect(listener.endpoint.address)) as client:
            client.write(data)
            reply = await read_to_end(client)
        assert reply == (encode([MAGIC, VERSION, "refused", refusal]) if refusal else b"")
        assert await exchange(earlier, [1]) == [1]
        assert await exchange(await dial(listener.endpoint, "later"), [2]) == [2]


async def test_a_silent_or_dribbling_client_delays_nobody_and_is_dropped_at_the_limit(listener, mock_clock):
    async with echoing(listener):
        with closing(await Stream.connect(listener.endpoint.address)) as client:
            good = await dial(listener.endpoint, "good")
            mock_clock.jump(HANDSHAKE_TIMEOUT - 1)
            client.write(b"\x00")
            await wait_all_tasks_blocked()
            with pytest.raises(BlockingIOError):
                client.read()
            mock_clock.jump(1)
            assert await read_to_end(client) == b""
        assert await exchange(good, [1]) == [1]


async def test_a_crowd_of_silent_clients_is_bounded_and_makes_way(listener, mock_clock):
    with ExitStack() as stack:
        for _ in range(MAX_HANDSHAKES + 10):
            stack.enter_context(closing(await Stream.connect(listener.endpoint.address)))
        before = descriptors()
        async with echoing(listener):
            await wait_all_tasks_blocked()
            assert descriptors() == before + MAX_HANDSHAKES
            mock_clock.jump(CROWDED_TIMEOUT)
            assert await exchange(await dial(listener.endpoint, "good"), [1]) == [1]


async def test_a_successor_is_not_taken_for_its_predecessor(home, listener):
    listener.close()
    with closing(Listener(home, 0, "successor")) as successor:
        listener.close()
        assert endpoints.discover(home) == [successor.endpoint]
        async with echoing(successor):
            with pytest.raises(HandshakeRefused, match="wrong host"):
                await dial(listener.endpoint, "late")


async def test_serve_can_be_cancelled_and_called_again(listener):
    before = descriptors()
    with closing(await Stream.connect(listener.endpoint.address)) as half_way:
        async with echoing(listener):
            await until(lambda: descriptors() == before + 2)
        assert await read_to_end(half_way) == b""
    async with echoing(listener):
        assert await exchange(await dial(listener.endpoint, "guest"), [1]) == [1]
    assert descriptors() == before


async def test_close_ends_serve_and_its_handshakes(listener, mock_clock):
    with closing(await Stream.connect(listener.endpoint.address)) as half_way:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listener.serve, print)
            await wait_all_tasks_blocked()
            listener.close()
        assert await read_to_end(half_way) == b""
    with pytest.raises(TransportError, match="cannot reach"):
        await dial(listener.endpoint, "late")


async def test_an_error_of_the_callback_closes_that_link_and_comes_out_bare(listener, nursery):
    async def guest():
        await (await dial(listener.endpoint, "guest")).run(print)
        ended.set()

    ended = trio.Event()
    nursery.start_soon(guest)
    with pytest.raises(ZeroDivisionError):
        await listener.serve(lambda link: 1 / 0)
    await ended.wait()


def test_a_listener_that_cannot_publish_leaves_nothing(home):
    os.makedirs(f"{home}/hosts/0.json")
    before = descriptors()
    with pytest.raises(TransportError, match="cannot listen"):
        Listener(home, 0, "host")
    assert (descriptors(), os.listdir(f"{home}/hosts")) == (before, ["0.json"])


@pytest.mark.parametrize("backlog", ["free", "full"] if BACKLOG_WAITS else ["free"])
async def test_dialing_a_host_that_never_accepts_times_out(listener, autojump_clock, backlog):
    with ExitStack() as stack:
        while backlog == "full" and (sock := unix.connect(listener.endpoint.address)):
            stack.enter_context(sock)
        before = descriptors()
        with pytest.raises(TransportError, match="did not answer"):
            await dial(listener.endpoint, "guest")
        assert descriptors() == before


async def test_dialing_a_host_that_hangs_up_fails(listener, nursery):
    async def hang_up():
        with closing(await listener._acceptor.accept()) as stream:
            await stream.read_some()

    nursery.start_soon(hang_up)
    with pytest.raises(LinkClosed):
        await dial(listener.endpoint, "guest")


async def test_the_secret_is_not_sent_into_an_unsafe_short_folder(long_home, short_dir):
    with closing(Listener(long_home, 0, "host")) as listener:
        os.chmod(short_dir, 0o777)
        with pytest.raises(UnsafePath):
            await dial(listener.endpoint, "guest")


async def test_finished_refused_and_cancelled_dials_leak_no_descriptors(listener):
    before = descriptors()
    async with echoing(listener):
        for n in range(200):
            assert await exchange(await dial(listener.endpoint, "guest"), [n]) == [n]
            with pytest.raises(HandshakeRefused, match="wrong token"):
                await dial(listener.endpoint._replace(secret="guess"), "guest")
            with trio.move_on_after(0):
                await dial(listener.endpoint, "guest")
        await until(lambda: descriptors() == before)
