"""The table "Fixed limits" of docs/settings.md: each limit passes, and one more, or far more, is refused."""

import contextlib
import gc
import os
import resource
import socket
import subprocess
import sys

import msgpack
import pytest
import trio

import peerbus
from peerbus.actors.store.slots import lock_file
from peerbus.transport import endpoints
from peerbus.transport.codec import HEADER
from peerbus.transport.handshake import Dialing
from peerbus.transport.link import dial
from tests.limits.capped import MEMORY, capped
from tests.support import PATIENCE, lenient, refused, settle, shout, until, write_config

KiB, MiB = 1 << 10, 1 << 20
FAR = 100 * MiB


@contextlib.contextmanager
def clearly(code, cause):
    """The refusal names its cause, and does not quote the input at length."""
    with refused(code, cause) as caught:
        yield caught
    assert len(caught.value.message) < 500


@contextlib.asynccontextmanager
async def pair(home, **settings):
    async with peerbus.open_host(home, **{"agents": {"shout": shout}} | lenient(**settings)) as host:
        yield host, await host.session("ann"), await host.session("bob")


async def reopen(home, **settings):
    async with peerbus.open_host(home, **settings):
        pass


def packing_to(size):
    data = b"x" * (size - len(msgpack.packb(b"x" * (size - 5))) + size - 5)
    assert len(msgpack.packb(data)) == size
    return data


def allow_descriptors(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")
@capped
def test_the_memory_cap_holds(home):
    with pytest.raises(MemoryError):
        bytearray(MEMORY)


@capped
async def test_a_message_and_an_answer_of_the_default_sizes_pass_and_no_more(home):
    async with pair(home) as (_, ann, bob):
        question = "é" * (512 * KiB)
        for text in (question + "x", [question, "x"], "x" * FAR, "é" * FAR, ["x" * FAR] * 50):
            with clearly("message-too-large", "1048576"):
                await ann.send("bob", text)
        asked = await ann.ask("bob", question, timeout=0)
        assert (await bob.wait()).text == question
        for size in (MiB + 1, FAR):
            with clearly("message-too-large", "1048576"):
                await bob.reply("x" * size)
        await bob.reply("x" * MiB)
        assert (await ann.wait(ask_id=asked.ask_id)).text == "x" * MiB


@capped
async def test_the_size_settings_go_up_to_8_mib_and_that_much_crosses_a_link(home):
    most = {"max_message_bytes": 8 * MiB, "max_answer_bytes": 8 * MiB}
    for key in most:
        with clearly("invalid-config", f"{key}.*8388608"):
            await reopen(home, **{key: 8 * MiB + 1})

    async def repeat(turn):
        return turn.text + "x" * (turn.number - 1)

    settings = lenient(**most, cross_process=True, cross_process_timeout=PATIENCE)
    async with (
        peerbus.open_host(home, app="far", agents={"repeat": repeat}, **settings) as far,
        pair(home, **settings) as (_, ann, _),
    ):
        await far.session("worker", agent="repeat")
        text = "é" * (4 * MiB)
        assert (await ann.ask("worker", text)).text == text
        answer = await ann.ask("worker", text)
        assert answer.status == "failed" and "max_answer_bytes" in answer.reason
        assert (await ann.send("worker", text)).target_state == "remote"
        with clearly("message-too-large", "8388608"):
            await ann.send("worker", text + "x")


@capped
async def test_parts_ids_names_and_paths_have_their_limits(home):
    async with pair(home) as (host, ann, bob):
        await host.session("titled", title="é" * 256)
        cases = [
            (50, lambda n: ann.send("bob", ["x"] * min(n, MiB))),
            (128, lambda n: host.session("x" * n)),
            (256, lambda n: host.session("bob", title="x" * n)),
            (256, lambda n: ann.send("bob", "hello", key="é" * n)),
            (256, lambda n: ann.ask("bob", "hello", key="x" * n, timeout=0)),
            (256, lambda n: ann.send("é" * n, "hello")),
            (256, lambda n: reopen(home, app="x" * n)),
            (256, lambda n: reopen(home, agents={"x" * n: shout})),
            (4096, lambda n: host.session("bob", cwd="/" + "x" * (n - 1))),
            (4096, lambda n: host.allow(workspace="/" + "x" * (n - 1))),
        ]
        for limit, attempt in cases:
            await attempt(limit)
            for size in (limit + 1, FAR):
                with clearly("invalid-argument", str(limit)):
                    await attempt(size)
            gc.collect()  # a traceback keeps the refused input in a cycle, and ten of them would pass the cap
        assert (await bob.wait()).text.split() == ["x"] * 50
        kept = await host.session("bob")
        assert (len(kept.title), len(kept.cwd)) == (256, 4096)


@capped
async def test_settings_may_pack_to_64_kib(home):
    async with pair(home) as (host, _, _):
        await host.session("bob", settings=packing_to(64 * KiB))
        for settings in (packing_to(64 * KiB + 1), b"x" * FAR):
            with clearly("invalid-argument", "settings.*65536"):
                await host.session("bob", settings=settings)
        looped = []
        looped.append(looped)
        with clearly("invalid-argument", "settings"):
            await host.session("bob", settings=looped)
        assert (await host.session("bob")).settings == packing_to(64 * KiB)


@capped
async def test_state_may_pack_to_16_mib_and_a_refused_save_keeps_the_last(home):
    async def keep(turn):
        if turn.number == 1:
            turn.save(packing_to(16 * MiB))
        for state in (packing_to(16 * MiB + 1), b"x" * FAR):
            with clearly("invalid-argument", "state.*16777216"):
                turn.save(state)
        return str(turn.state == packing_to(16 * MiB))

    for _ in range(2):
        async with peerbus.open_host(home, agents={"keep": keep}) as host:
            await host.session("keeper", agent="keep")
            answer = await host.ask("keeper", "well?")
            assert answer.text == "True", answer


@capped
async def test_the_config_file_may_have_4_mebicharacters(home):
    setting = "max_chain = 7\n#"
    write_config(home, setting.ljust(4 * MiB, "x"))
    async with peerbus.open_host(home) as host:
        assert host.settings.max_chain == 7
    for size in (4 * MiB + 1, 2 * MEMORY):
        os.truncate(home / "config.toml", size)
        with clearly("invalid-config", "config.toml.*4194304"):
            await reopen(home)


@pytest.mark.long
@capped
async def test_50_000_waits_may_be_open_and_the_next_is_refused_until_one_ends(home):
    async with pair(home) as (_, ann, bob), trio.open_nursery() as nursery:
        for _ in range(50_000):
            nursery.start_soon(lambda: bob.wait(timeout=600))
        await settle()
        for attempt in (ann.wait(timeout=0), ann.ask("bob", "refused")):
            with clearly("rate-limited", "50000") as caught:
                await attempt
            assert caught.value.retry_after > 0
        assert len(nursery.child_tasks) == 50_000
        await ann.send("bob", "ends one")
        await settle()
        assert (len(nursery.child_tasks), await ann.wait(timeout=0)) == (49_999, None)
        nursery.cancel_scope.cancel()


HOLD_LOCKS = """
import sys
from peerbus.supervision import locks
print(all(map(locks.acquire, sys.argv[1:])), flush=True)
sys.stdin.read()
"""


@capped
async def test_the_2048th_host_works_and_the_next_is_refused(home):
    """A host is alive while its slot's lock is held, so another process stands in for 2,047 of them."""
    allow_descriptors(2200)
    await reopen(home)
    command = [sys.executable, "-c", HOLD_LOCKS, *(lock_file(str(home), slot) for slot in range(2047))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"True\n"
        async with pair(home, cross_process=True) as (host, ann, _):
            with clearly("store-busy", "2048 hosts"):
                await reopen(home)
            await host.session("worker", agent="shout")
            assert (await ann.ask("worker", "hello")).text == "HELLO"


def clients(host):
    return sum(child.path.startswith("peers/client") for child in host.tree())


@capped
async def test_a_host_takes_512_links_and_then_the_command_line_does_its_own_work(home):
    allow_descriptors(1200)
    async with pair(home, cross_process=True) as (host, _, bob):
        (endpoint,) = endpoints.discover(str(home))
        links = [await dial(endpoint, "client") for _ in range(513)]
        with trio.fail_after(PATIENCE):
            await links.pop().run(pytest.fail)  # it is hung up on, without a frame
        assert clients(host) == 512
        await trio.run_process(
            [sys.executable, "-m", "peerbus", "send", "--home", str(home), "bob", "hello"], capture_stdout=True
        )
        assert (await bob.wait()).text == "hello"
        for link in links:
            link.close()
        await until(lambda: not clients(host))


def exchange(endpoint, data):
    """Whether the host says anything to `data`, rather than hang up."""
    handshake = Dialing(endpoint.name, endpoint.secret, "client")
    with socket.socket(socket.AF_UNIX) as sock, contextlib.suppress(ConnectionError):
        sock.settimeout(PATIENCE)
        sock.connect(endpoint.address)
        sock.sendall(handshake.hello)
        while handshake.feed(sock.recv(1)) is None:
            pass
        sock.sendall(data)
        return bool(sock.recv(1))
    return False


def call_of(size):
    body = msgpack.packb(["call", 0, b"x" * (size - 12)])
    assert len(body) == size
    return HEADER.pack(size) + body


@capped
async def test_a_frame_of_16_mib_is_answered_and_a_longer_one_costs_only_its_link(home):
    lying_lengths = (b"\xdd" + HEADER.pack(MiB)) * (MiB // 5)
    async with pair(home, cross_process=True) as (host, _, _):
        (endpoint,) = endpoints.discover(str(home))
        for data in (call_of(16 * MiB + 1), b"\xff" * 4, HEADER.pack(len(lying_lengths)) + lying_lengths):
            assert not await trio.to_thread.run_sync(exchange, endpoint, data)
        assert await trio.to_thread.run_sync(exchange, endpoint, call_of(16 * MiB))
        assert not any(child.restarts for child in host.tree())
