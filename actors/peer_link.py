"""The link to one other host: it forwards requests, serves that host's, and passes on notices.

Whatever goes wrong with it, the router settles what was under way through the store. So the link
simply ends, and the next message makes a new one.
"""

from __future__ import annotations

import contextlib
import functools
import time
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pykka

from peerbus.actors import messages as m
from peerbus.actors import wire
from peerbus.actors.base import BusActor, Handlers, log
from peerbus.actors.census import Census
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import Committed, Stale
from peerbus.actors.store.database import Answered, Look, Notice, Offer
from peerbus.supervision import Reply
from peerbus.supervision.tasks import Task
from peerbus.supervision.timers import Timer
from peerbus.transport import endpoints
from peerbus.transport.errors import ProtocolError, TransportError
from peerbus.transport.link import Link, dial

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus

_LINGER = 0.005  # seconds that an ask's receipt waits to share a write, and a wake-up, with its answer
_MAX_RELEASES = 50  # tries over links that end: a dying host has let go of its lock well before that
_MAX_UNDIALED = 10_000  # frames that wait for the connection


class _Frames(NamedTuple):
    frames: list[wire.Frame]


class _Lost(NamedTuple):
    link: PeerLink
    error: BaseException | None


class _Served(NamedTuple):
    id: int
    lazily: bool
    result: Reply[Any]


class _Overdue(NamedTuple):
    id: int


class _Flush(NamedTuple):
    lingered: bool


class _Request(NamedTuple):
    unanswered: m.Unanswered | None  # None for a release
    reply: Reply[Any] | None
    timer: Timer


class PeerLink(BusActor):
    def __init__(self, bus: Bus, host: str) -> None:
        super().__init__(bus)
        self._host = host
        self._links: list[Link] = []  # two, if both sides dialled at once; the first is written to
        self._dialing: Task | None = None
        self._undialed: list[wire.Frame] = []
        self._requests: dict[int, _Request] = {}
        self._drains: list[Reply[Any] | None] = []
        self._silent = False  # it missed a deadline, so senders need not wait for another
        self._lingering = self._flushing = False

    def on_stop(self) -> None:
        if self._dialing is not None:
            self._dialing.cancel()
        for link in self._links:
            link.close()

    def on_failure(self, *_: object) -> None:
        self.on_stop()

    # The connection.

    def _adopt(self, message: m.Adopt) -> None:
        link, ref = message.link, self.ref
        self._links.append(link)
        self.bus.runtime.spawn(
            lambda: link.run(lambda frames: ref.tell(_Frames(frames)), self.bus.runtime.loop),
            lambda _, error: ref.tell(_Lost(self, error)),
        )
        frames, self._undialed, self._silent = self._undialed, [], False
        for frame in frames:
            self._send(frame)

    def _send(self, frame: wire.Frame, *, lazily: bool = False) -> bool:
        """False if the frame will never be sent. Frames that are ready together share a write."""
        if self._links:
            with contextlib.suppress(TransportError):
                self._links[0].send(frame, flush=not (lazily or self.ref.queued))
                if lazily and not self._lingering:
                    self._lingering = True
                    self.later(_LINGER, _Flush(lingered=True))
                elif not lazily and self.ref.queued and not self._flushing:
                    self._flushing = True
                    self.ref.tell(_Flush(lingered=False))
                return True
            return False
        if self._dialing is None:
            self._dialing = self.bus.runtime.spawn(self._dial, self._dialed)
        if len(self._undialed) >= _MAX_UNDIALED:
            return False
        self._undialed.append(frame)
        return True

    async def _dial(self) -> Link:
        endpoint = endpoints.read(self.bus.home, int(self._host.partition("-")[0]))
        if endpoint is None or endpoint.name != self._host:
            raise TransportError(f"{self._host} has no address")
        return await dial(endpoint, self.bus.name)

    def _dialed(self, link: Link | None, error: BaseException | None) -> None:
        self.ref.tell(m.Adopt(link) if link else _Lost(self, error))

    def _lost(self, message: _Lost) -> None:
        if message.link is not self:
            return
        if message.error is not None:
            log.info("the link to host %s ended: %s", self._host, message.error)
        for frame in self._undialed:  # never sent, so nobody else can commit them
            if frame[0] == "post" and (request := self._requests.get(frame[1])) and request.unanswered:
                self.bus.router.tell(request.unanswered._replace(deadline=0), self._done(frame[1]).reply)
        self.stop()

    # Our requests.

    def _forward(self, message: m.Forward) -> None:
        post = message.outgoing
        deadline = time.monotonic() + self.bus.settings.cross_process_timeout
        if not self._silent and self._send(wire.from_post(post, deadline)):
            self._expect(post.id, m.Unanswered(post, self._host, deadline), 0)
        else:
            self.forward(self.bus.router, m.Unanswered(post, self._host, 0))

    def _release(self, message: m.Release) -> None:
        id = self.bus.ids.next()
        self._send(["release", id, message.id])
        self._expect(id, message._replace(tries=message.tries + 1), 2 * self.bus.settings.close_timeout)

    def _expect(self, id: int, retry: m.Unanswered | m.Release, extra: float) -> None:
        timer = self.later(self.bus.settings.cross_process_timeout + extra, _Overdue(id))
        self._requests[id] = _Request(
            retry if isinstance(retry, m.Unanswered) else None, self.take_call(retry=retry), timer
        )

    def _done(self, id: int) -> _Request:
        request = self._requests.pop(id)
        request.timer.cancel()
        while self._drains and not self._requests:
            (self._drains.pop() or Reply()).set()
        return request

    def _overdue(self, message: _Overdue) -> None:
        unanswered, reply, _ = self._done(message.id)
        if unanswered is not None:
            self._silent = True
            self.bus.router.tell(unanswered, reply)
        elif reply is not None:
            reply.fail(_unreachable())

    def _unanswered(self, message: m.Unanswered) -> None:
        self.forward(self.bus.router, message)

    def _drain(self, message: m.Drain) -> None:
        if self._requests:
            self._drains.append(self.take_call(retry=message))

    def _result(self, name: str, id: int, fields: list[Any]) -> None:
        if id not in self._requests:
            return
        unanswered, reply, _ = self._done(id)
        if name == "refused" and fields[0] == "moved" and unanswered is not None:
            self.bus.turn_back(unanswered.outgoing, Stale(), reply)
        elif reply is not None and name == "refused":
            reply.fail(BusError(*fields))
        elif reply is not None:
            reply.set(Committed(*fields) if fields else None)

    def _notice(self, notice: Notice) -> None:
        self._send(wire.from_notice(notice))

    # Their requests.

    def _receive(self, message: _Frames) -> None:
        bus = self.bus
        self._silent = False
        for frame in message.frames:
            try:
                name = wire.check(frame)
            except ProtocolError as error:
                self._lost(_Lost(self, error))
                return
            if name == "post":
                post = wire.to_post(frame)
                if not post.sender.key and not self._speaks_for_us():
                    self._send(
                        wire.from_error(
                            post.id, BusError("unauthorized", "only its own application may prompt a session")
                        )
                    )
                    continue
                bus.router.tell(post, Reply(functools.partial(self._served, post.id, post.waiter is not None)))
            elif name == "answer":
                bus.ask_coordinator.tell(m.Handed(wire.to_taken(frame)))
            elif name == "offer":
                bus.ask_coordinator.tell(Offer(frame[1], bus.name))
            elif name == "look":
                bus.router.tell(Look(frame[1], bus.name))
            elif name == "release":
                bus.router.tell(m.Release(frame[2]), Reply(functools.partial(self._served, frame[1], False)))
            else:
                self._result(name, frame[1], frame[2:])

    def _speaks_for_us(self) -> bool:
        """Whether the peer is a host of our application, or the operator."""
        host = Census(self.bus).hosts.get(self._host)
        return host is not None and host.app in (None, self.bus.app)

    def _served(self, id: int, lazily: bool, result: Reply[Any]) -> None:
        self.ref.tell(_Served(id, lazily, result))

    def _respond(self, message: _Served) -> None:
        id, lazily, result = message
        if result.error is None:
            self._send(wire.from_result(id, result.value), lazily=lazily)
        elif isinstance(result.error, BusError):
            self._send(wire.from_error(id, result.error))
        elif isinstance(result.error, pykka.ActorDeadError):
            self._send(wire.from_error(id, BusError("moved", "this host could not finish the request")))

    def _flush(self, message: _Flush) -> None:
        if message.lingered:
            self._lingering = False
        else:
            self._flushing = False
        for link in self._links[:1]:
            link.flush()

    handlers: ClassVar[Handlers] = {
        m.Forward: _forward,
        m.Release: _release,
        m.Unanswered: _unanswered,
        m.Adopt: _adopt,
        m.HangUp: lambda self, _: self._lost(_Lost(self, None)),
        m.Drain: _drain,
        Look: _notice,
        Offer: _notice,
        Answered: _notice,
        _Frames: _receive,
        _Served: _respond,
        _Overdue: _overdue,
        _Lost: _lost,
        _Flush: _flush,
    }


def _unreachable() -> BusError:
    return BusError("target-busy", "the host that owns the session is not answering; try again")


def redirect(bus: Bus, message: object, reply: Reply[Any] | None) -> None:
    """Deal with mail for a link that has ended."""
    if isinstance(message, m.Adopt):
        message.link.close()
    elif reply is None:
        return
    elif isinstance(message, m.Forward):
        bus.turn_back(message.outgoing, Stale(), reply)
    elif isinstance(message, m.Unanswered) or (isinstance(message, m.Release) and message.tries < _MAX_RELEASES):
        bus.router.tell(message, reply)
    elif isinstance(message, m.Drain):
        reply.set()
    else:
        reply.fail(_unreachable())
