"""The connection to the hub, which is made anew after any fault.

nats-py needs asyncio. So it runs on the host's loop if that is asyncio's, and otherwise on one that is trio's guest.
Nothing here is reliable, and nothing needs to be: the homes confirm their parcels to each other.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import itertools
import json
import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from peerbus.actors.homes import invite as invites
from peerbus.actors.homes import seals
from peerbus.actors.homes.hanging_up import hang_up
from peerbus.actors.homes.hub_events import Connection, Ended, Heard, HubEvent, Stored, Topic
from peerbus.actors.homes.invite import Invite
from peerbus.actors.homes.parts import Assembler, cut
from peerbus.supervision.asyncio_guest import AsyncioGuest
from peerbus.supervision.runtime import Runtime

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

STREAM = "PEERBUS"
_CONSUMER = "courier"
_MAX_FROM_ONE = 1000  # payloads that a stream holds from one home, so that none can fill it alone
_MAX_UNACKED = 128
_ACKS_AT_ONCE = 32
_PATIENCE = 3.0  # seconds for the hub to answer
_CHECK = 2.0  # seconds between looks at whether the hub still has our stream
_PAUSES = (0.1, 2.0)  # seconds between tries at connecting: doubling, within these bounds

_NO_STREAM = "the hub has no stream for that home: it has never connected, was removed, or the hub has no leader"
_NO_EXTRA = "the link needs nats-py; install peerbus with the extra `nats`"


class _Copied(Exception):
    pass


def _is_news(record: logging.LogRecord) -> bool:
    """With nats-py, asyncio warns whenever a TLS connection ends, and that would reach the user's terminal."""
    return "returning true from eof_received()" not in str(record.msg)


logging.getLogger("asyncio").addFilter(_is_news)


class HubClient:
    def __init__(self, invite: Invite, tell: Callable[[HubEvent], object], runtime: Runtime) -> None:
        self._invite = invite
        self._tell = tell
        self._guest: AsyncioGuest | None = None
        if runtime.loop is None:
            self._guest = AsyncioGuest(runtime)
            self._loop: asyncio.AbstractEventLoop = self._guest.loop
        else:
            self._loop = runtime.loop
        self._outgoing: deque[tuple[str, bytes, object]] = deque()  # subject, payload and token
        self._acks: deque[str] = deque()
        self._has_output = asyncio.Event()
        self._awaited: dict[str, tuple[object, bool, float]] = {}  # by reply subject: token, is last part, deadline
        self._replies = itertools.count()
        self._assembler = Assembler()
        self._last_error: Exception | None = None
        self._mail_subject: str | None = None  # of this client's latest consumer

    def start(self) -> None:
        self._task = self._loop.create_task(self._stay_connected(), name="peerbus link", context=contextvars.Context())
        self._task.add_done_callback(lambda _: self._tell(Ended()))
        if self._guest is not None:
            self._guest.start(self._task)

    def publish(self, topic: Topic, home: str, payload: bytes, token: object = None) -> None:
        """With a token, a `Stored` follows, unless the connection ends first."""
        self._outgoing.append((f"pb.{topic}.{home}.{self._invite.name}", payload, token))
        self._call(self._has_output.set)

    def ack(self, heard: Heard) -> None:
        """The hub may drop it. It is told in batches."""
        if heard.ack:
            self._acks.append(heard.ack)
        if len(self._acks) >= _ACKS_AT_ONCE:
            self._call(self._has_output.set)

    def close(self) -> None:
        """`Ended` follows."""
        self._call(self._task.cancel)

    def _call(self, function: Callable[[], object]) -> None:
        """On the client's loop."""
        function() if self._guest is None else self._guest.call(function)

    async def _stay_connected(self) -> None:
        try:
            from nats.aio.client import Client
        except ImportError:
            self._tell(Connection(_NO_EXTRA))
            await asyncio.Event().wait()
        pause = _PAUSES[0]
        while True:
            client, began, self._last_error = Client(), self._loop.time(), None
            try:
                await self._serve(client)
            except Exception as error:  # nats-py lets many kinds through: its own, the socket's, TLS's and timeouts
                self._tell(Connection(self._explain(error, client)))
            finally:
                await self._hang_up(client)
            pause = _PAUSES[0] if self._loop.time() - began > 2 * _PAUSES[1] else min(2 * pause, _PAUSES[1])
            await asyncio.sleep(pause)

    def _explain(self, error: Exception, client: Client) -> str:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, _Copied):
            return f"another copy of the home {self._invite.name} is connected to the hub; stop one of them"
        if client.is_connected:
            return f"the hub's JetStream is not ready ({str(error) or type(error).__name__})"
        from peerbus.actors.homes import probe  # which needs nats-py

        return f"the hub cannot be reached: {probe.cause(self._last_error or error)}"

    async def _hang_up(self, client: Client) -> None:
        await hang_up(client, _PATIENCE, last_words=lambda: self._write(client, ""))
        self._outgoing.clear()
        self._acks.clear()
        self._awaited.clear()

    async def _serve(self, client: Client) -> None:
        """Until the connection fails."""

        async def note(error: Exception) -> None:
            self._last_error = error

        await client.connect(
            **invites.connect_options(self._invite),
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=int(_PATIENCE),
            ping_interval=int(_PATIENCE),
            error_cb=note,
            # No limit, since the channels have theirs. At its own, nats-py waits for a flush in a way that neither the
            # connection's end nor a cancellation stops.
            pending_size=0,
        )
        inbox, me = client.new_inbox(), self._invite.name
        await client.subscribe(f"{inbox}.*", cb=self._on_reply)
        await self._open_stream(client)
        await client.subscribe(f"pb.direct.{me}.*", cb=self._on_direct)
        await client.subscribe(f"pb.hello.{me}.*", cb=self._on_hello)
        self._tell(Connection(None))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_checking(client))
            while True:
                await self._has_output.wait()
                self._has_output.clear()
                await self._write(client, inbox)

    async def _open_stream(self, client: Client) -> None:
        from nats.js import api, errors

        stream = client.jetstream(timeout=_PATIENCE)
        try:
            await stream.stream_info(STREAM)
        except errors.NotFoundError:
            await stream.add_stream(
                name=STREAM,
                subjects=[f"pb.mail.{self._invite.name}.*"],
                retention=api.RetentionPolicy.WORK_QUEUE,
                discard=api.DiscardPolicy.NEW,
                discard_new_per_subject=True,
                max_msgs_per_subject=_MAX_FROM_ONE,
                num_replicas=self._invite.replicas,
            )
        # The old consumer would deliver what its host did not finish only later, behind newer mail.
        with contextlib.suppress(errors.NotFoundError):
            old = await stream.consumer_info(STREAM, _CONSUMER)
            # After a partition, the hub takes some seconds to notice that this client's last connection is dead.
            if old.push_bound and old.config.deliver_subject != self._mail_subject:
                raise _Copied
            await stream.delete_consumer(STREAM, _CONSUMER)
        subject = self._mail_subject = client.new_inbox()
        await client.subscribe(subject, cb=self._on_mail)
        await stream.add_consumer(STREAM, durable_name=_CONSUMER, deliver_subject=subject, max_ack_pending=_MAX_UNACKED)

    async def _keep_checking(self, client: Client) -> None:
        stream = client.jetstream(timeout=_PATIENCE)
        while True:
            await asyncio.sleep(_CHECK)
            await self._write_acks(client)
            await stream.consumer_info(STREAM, _CONSUMER)
            for reply, (token, _, deadline) in list(self._awaited.items()):
                if deadline < self._loop.time():
                    del self._awaited[reply]
                    self._tell(Stored(token, _NO_STREAM))

    async def _write(self, client: Client, inbox: str) -> None:
        while self._outgoing:
            subject, payload, token = self._outgoing.popleft()
            parts = cut(payload)
            for part in parts:
                reply = "" if token is None or not inbox else f"{inbox}.{next(self._replies)}"
                if reply:
                    self._awaited[reply] = token, part is parts[-1], self._loop.time() + _PATIENCE
                await client.publish(subject, part, reply)
        if len(self._acks) >= _ACKS_AT_ONCE or not inbox:
            await self._write_acks(client)

    async def _write_acks(self, client: Client) -> None:
        while self._acks:
            await client.publish(self._acks.popleft())

    async def _on_reply(self, message: Msg) -> None:
        if message.subject in self._awaited:
            token, is_last, _ = self._awaited.pop(message.subject)
            trouble = _refusal(message.data)
            if is_last or trouble is not None:
                self._tell(Stored(token, trouble))

    async def _on_hello(self, message: Msg) -> None:
        self._pass_on("hello", message, "")

    async def _on_direct(self, message: Msg) -> None:
        self._pass_on("direct", message, "")

    async def _on_mail(self, message: Msg) -> None:
        """Any reply subject but JetStream's own would be the sender's choice, so nothing is published there."""
        ack = message.reply if message.reply.startswith("$JS.ACK.") else ""
        if not self._pass_on("mail", message, ack) and ack:
            self._acks.append(ack)
            self._has_output.set()

    def _pass_on(self, topic: Topic, message: Msg, ack: str) -> bool:
        """False for a forgery, and for a part that completes no payload."""
        home = seals.sender_of(message.subject, self._invite.seal_key)
        payload = None if home is None else self._assembler.add(f"{topic} {home}", message.data)
        if home is not None and payload is not None:
            self._tell(Heard(home, topic, payload, ack))
        return payload is not None


def _refusal(reply: bytes) -> str | None:
    """Of JetStream's reply to a publish. The other home could have sent it instead, so none of its text is shown."""
    if not reply:
        return _NO_STREAM
    try:
        is_stored = "error" not in json.loads(reply)
    except (ValueError, TypeError, RecursionError):
        is_stored = False
    return None if is_stored else "the hub holds as much for that home as it may, until that home takes some"
