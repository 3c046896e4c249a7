"""Hosts in linked homes, in the test's own process."""

import contextlib
import time

import trio

import peerbus
from peerbus.actors.homes import status
from tests.homes.rig import PATIENCE


def open_to(*homes):
    """Rules by which every session here and every session in those homes may write to each other."""
    return [rule for home in homes for rule in (peerbus.Allow("*", f"*@{home}"), peerbus.Allow(f"*@{home}", "*"))]


async def shout(turn):
    return turn.text.upper()


@contextlib.asynccontextmanager
async def serving(hub, name, *others, agents=None, **settings):
    """A host with a session for each agent, under that agent's name."""
    settings.setdefault("allow", open_to(*others))
    async with peerbus.open_host(hub.homes[name], app="test", agents=agents or {}, **settings) as host:
        for agent in agents or ():
            await host.session(agent, agent=agent)
        yield host


@contextlib.asynccontextmanager
async def working(hub, name, agent, *others, size=2, **settings):
    options = {"app": "test", "agents": {"job": agent}, "allow": open_to(*others), "close_timeout": 0, **settings}
    async with peerbus.open_host(hub.homes[name], **options) as host:
        await host.pool("jobs", agent="job", size=size)
        yield host


async def eventually(condition):
    """`condition` may be async."""
    with trio.fail_after(PATIENCE):
        while not (result := await _value(condition())):
            await trio.sleep(0.01)
    return result


async def _value(result):
    return await result if hasattr(result, "__await__") else result


async def sees(session, *addresses):
    async def has_all():
        return {row.id for row in await session.roster()} >= set(addresses)

    await eventually(has_all)


async def settled(sender, sent):
    """The message's receipt, once it has ended."""
    with trio.fail_after(PATIENCE):
        async for _ in sender.watch(sent.message_id):
            pass
    return await sender.status(sent.message_id)


async def take(mailbox, count):
    return [(await mailbox.wait(timeout=PATIENCE)).text for _ in range(count)]


def link(host):
    return status.read(host._bus.db, host._bus.home, time.time())


def linked(host, name):
    return next(home for home in link(host).homes if home.name == name)


async def confirmed(host, name):
    await eventually(lambda: not linked(host, name).parcels)
