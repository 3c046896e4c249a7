"""A connection that is given up leaves no socket and no task behind, even if the hub never answers again.

This `eventually` gives up before asyncio stops waiting for the other end of a TLS connection, which takes 30 s.
"""

import asyncio

import psutil
import pytest
import trio
from nats.js import JetStreamContext

from peerbus.actors.homes import hub_client, invite, probe
from tests.api.work.support import eventually, on_each_loop
from tests.homes.support import link, serving
from tests.signals import suspend


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(hub_client, "_PATIENCE", 1)


def sockets_to(hub):
    port = int(hub.urls[0].rpartition(":")[2])
    return {each.laddr for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == port}


def tasks_of_nats():
    return [task for task in asyncio.all_tasks() if "nats" in task.get_coro().cr_code.co_filename]


@on_each_loop
async def test_a_host_that_closes_while_the_hub_stalls(hub):
    async with serving(hub, "a", "b") as a:
        await eventually(lambda: link(a).trouble is None and sockets_to(hub))
        suspend(hub.servers[1])
    await eventually(lambda: not sockets_to(hub))


def test_a_connection_that_stalls_with_mail_unwritten(hub):
    async def main():
        async with serving(hub, "a", "b", max_message_bytes=1 << 20) as a:
            ann = await a.session("ann")
            async with serving(hub, "b", "a"):
                await eventually(lambda: any(home.is_heard for home in link(a).homes))
            sockets, tasks = sockets_to(hub), tasks_of_nats()
            assert sockets
            assert tasks
            suspend(hub.servers[1])
            for number in range(16):
                await ann.send("bob@b", str(number).ljust(1_000_000))
            await eventually(lambda: not sockets & sockets_to(hub) and all(task.done() for task in tasks))

    asyncio.run(main())


async def test_a_trial_connection_whose_hub_stalls_after_letting_it_in(hub, monkeypatch):
    account_info = JetStreamContext.account_info

    async def stall_first(self):
        suspend(hub.servers[1])
        return await account_info(self)

    monkeypatch.setattr(JetStreamContext, "account_info", stall_first)
    monkeypatch.setattr(probe, "_PATIENCE", 1)
    with trio.fail_after(20):
        faults = await trio.to_thread.run_sync(probe.faults, invite.read(str(hub.homes["a"])), abandon_on_cancel=True)
    assert (all(faults.values()), sockets_to(hub)) == (True, set())
