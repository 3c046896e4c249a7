"""A real host whose hub is a script, so that a test can speak as any other home, byte by byte."""

import contextlib
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import msgpack
import trio

import peerbus
from peerbus.actors import home_folder
from peerbus.actors.domain.parcels import NAMES, Postmark
from peerbus.actors.homes import exchange, frames, invite
from peerbus.actors.homes.hub_events import Connection, Ended, Heard, Stored
from peerbus.actors.store import homes
from peerbus.transport.paths import write_private
from tests.homes.rig import PATIENCE

_SEED = "SU" + "A" * 54 + "EQ"  # a key of zeros, and its checksum
_INVITE = invite.Invite("a", ("tls://unused:1",), (), 1, "BEGIN CERTIFICATE", _SEED, "0" * 64)
_MARKER = "marker"  # a home whose bundles show that all before them have been handled


def as_list(parcel):
    return [NAMES[type(parcel)], *parcel]


class ScriptedHub:
    """Stands in for `HubClient`. `published[topic, home]` has what the host has sent."""

    def __init__(self):
        self.published = defaultdict(list)
        self.host = None
        self._started, self._acked = trio.Event(), trio.Event()

    def connect(self, invite, tell, runtime):
        self.tell = tell
        return self

    def start(self):
        self.tell(Connection(None))
        self._started.set()

    def publish(self, topic, home, payload, token=None):
        self.published[topic, home].append(payload)
        if token is not None:
            self.tell(Stored(token, None))

    def ack(self, heard):
        if heard.home == _MARKER:
            self._acked.set()

    def close(self):
        self.tell(Ended())

    async def deliver(self, home, topic, payload):
        """Returns once the host has handled it."""
        with trio.fail_after(PATIENCE):
            await self._started.wait()
            self._acked = trio.Event()
            self.tell(Heard(home, topic, payload, ""))
            self.tell(Heard(_MARKER, "mail", self._bundle(_MARKER, [None]), ""))
            await self._acked.wait()

    def _bundle(self, home, parcels, sent_at=None):
        row = homes.get(self.host._bus.db, home)
        last = row.received if row else Postmark()
        numbered = [(number, 1, msgpack.packb(each)) for number, each in enumerate(parcels, last.number + 1)]
        return frames.pack(frames.Bundle(sent_at or time.time(), Postmark(), last, numbered))

    async def send(self, home, *parcels, sent_at=None):
        """In the bundle that comes next. Each is a `Parcel`, or else any plain data."""
        plain = [as_list(each) if type(each) in NAMES else each for each in parcels]
        await self.deliver(home, "mail", self._bundle(home, plain, sent_at))

    async def say_hello(self, home, *, offers=None, probes=(), depths=None, received=(0, 0), echo=None):
        hello = frames.Hello(time.time(), received, Postmark(), echo, False, offers, probes, depths)
        await self.deliver(home, "hello", frames.pack(hello))


@contextlib.asynccontextmanager
async def scripted(home, **options):
    """Yields the hub, whose `host` is that of the home `a`."""
    home_folder.prepare(str(home))
    write_private(str(Path(home, invite.FILE)), _INVITE.encode())
    hub = ScriptedHub()
    with mock.patch.object(exchange, "HubClient", hub.connect):
        async with peerbus.open_host(home, app="test", close_timeout=0, **options) as hub.host:
            yield hub
