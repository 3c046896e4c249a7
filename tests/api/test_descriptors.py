"""A host in a process that is short of descriptors."""

import contextlib
import os
import subprocess
import sys

import pytest
import trio

from peerbus.transport import endpoints
from peerbus.transport.link import dial
from tests.support import PATIENCE, connect, fate, refused, write_config

resource = pytest.importorskip("resource")

OTHER = """
import peerbus, sys
with peerbus.open_host_sync(sys.argv[1], app="other", cross_process=True):
    print(flush=True)
    input()
"""


@contextlib.contextmanager
def limit(descriptors):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize("other_dies", [False, True])
async def test_a_host_outlives_a_minute_without_descriptors(home, reopen, clock, other_dies):
    with subprocess.Popen([sys.executable, "-c", OTHER, home], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            async with reopen(cross_process=True) as host:
                await host.session("worker", agent="shout")
                await trio.sleep(2)
                with limit(0):
                    if other_dies:
                        other.kill(), other.wait()
                    await trio.sleep(60)
                await trio.sleep(2)
                assert (await host.ask("worker", "hello")).text == "HELLO"
                with connect(home) as store:
                    assert store.execute("SELECT count(*) FROM hosts").get == (1 if other_dies else 2)
        finally:
            other.kill()


async def test_an_edit_of_the_config_that_could_not_be_opened_is_read_later(home, reopen, monkeypatch):
    async with reopen(allow=[]) as host:
        ann, _ = await host.session("ann"), await host.session("bob")
        write_config(home, '[[allow]]\nfrom = "ann"\nto = "bob"\n')
        monkeypatch.setattr("peerbus.actors.config_file._SETTLED_NS", 0)  # a young file is read anew anyway
        with limit(0), refused("denied"):
            await ann.send("bob", "too early")
        assert await fate(ann, await ann.send("bob", "hello")) == "queued"


async def test_clients_get_at_most_half_of_the_descriptors(home, reopen):
    async with reopen(cross_process=True) as host:
        (endpoint,) = endpoints.discover(str(home))
        half = len(os.listdir("/dev/fd")) + 10
        with contextlib.ExitStack() as links:
            for _ in range(half):
                links.callback((await dial(endpoint, "client")).close)
            with pytest.MonkeyPatch.context() as patch:  # these clients' own descriptors count here too
                patch.setattr(resource, "getrlimit", lambda kind: (2 * half, 2 * half))
                with trio.fail_after(PATIENCE):
                    await (await dial(endpoint, "client")).run(pytest.fail)  # it is hung up on, without a frame
            assert sum(child.path.startswith("peers/client") for child in host.tree()) == half
