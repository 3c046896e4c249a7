"""The link to one other host: it forwards requests, serves that host's, and passes on hints.

Whatever goes wrong with it, the router settles what was under way through the store. So the link
simply ends, and the next message makes a new one.
"""

from __future__ import annotations

import functools
import time
from typing import Any, ClassVar, NamedTuple

import pykka

from peerbus.actors import protocol as m
from peerbus.actors.base import BusActor, Handlers, log
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.post import Committed, Post
from peerbus.actors.host_state import HostState
from peerbus.actors.links import frames
from peerbus.actors.links.frames import Frame
from peerbus.actors.store import hosts
from peerbus.actors.waiters import Waiters
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef, Reply
from peerbus.supervision.batcher import Batcher
from peerbus.supervision.tasks import Task
from peerbus.transport import endpoints
from peerbus.transport.errors import ProtocolError, TransportError
from peerbus.transport.link import Link, dial

_LINGER = 0.005  # seconds, and at most twice that, for which a question's receipt waits: its answer makes it needless
_MAX_UNDIALED = 10_000  # frames that wait for the connection


class Receivers(NamedTuple):
    """Who gets what another host sends."""

    router: ActorRef
    session_manager: ActorRef
    sweeper: ActorRef
    courier: ActorRef
    waiters: Waiters


class _Frames(NamedTuple):
    frames: list[Frame]


class _Lost(NamedTuple):
    link: PeerLink  # the incarnation that had the connection; its successor ignores this
    error: BaseException | None


class _CheckDeadlines(NamedTuple):
    pass


class _ReleaseOverdue(NamedTuple):
    id: int


class _SendReceipts(NamedTuple):
    pass


class PeerLink(BusActor):
    def __init__(self, host: HostState, writer: Writer, receivers: Receivers, other: str) -> None:
        super().__init__(host, writer)
        self._to = receivers
        self._other = other
        self._links: list[Link] = []  # two, if both sides dialled at once; the first is written to
        self._dialing: Task | None = None
        self._undialed: list[Frame] = []
        self._flusher = Batcher(writer.runtime, self._flush)
        # Ours, oldest first, and so in the order of their deadlines.
        self._posts: dict[int, tuple[m.Unanswered, Reply[Any] | None]] = {}
        self._releases: dict[int, Reply[Any] | None] = {}
        self._drains: list[Reply[Any] | None] = []
        self._receipts: dict[int, Committed] = {}  # for their questions, lingering
        self._lingered: list[int] = []  # those that were there at the last look
        self._is_silent = False  # it missed a deadline, so senders need not wait for another
        self._is_timing = self._is_lingering = False

    def on_stop(self) -> None:
        if self._dialing is not None:
            self._dialing.cancel()
        if self._links:
            self._send_receipts(list(self._receipts))
        for link in self._links:
            link.close()

    def on_failure(self, *_: object) -> None:
        self.on_stop()

    # The connection.

    def _adopt(self, message: m.Adopt) -> None:
        link, ref, runtime = message.link, self.ref, self.writer.runtime
        self._links.append(link)
        runtime.spawn(
            lambda: link.run(lambda arrived: ref.tell(_Frames(arrived)), runtime.loop),
            lambda _, error: ref.tell(_Lost(self, error)),
        )
        waiting, self._undialed, self._is_silent = self._undialed, [], False
        for frame in waiting:
            self._send(frame)

    def _send(self, frame: Frame) -> bool:
        """False if the frame will never be sent. Frames that are ready together share a write."""
        if self._links:
            try:
                self._links[0].send(frame, flush=False)
            except TransportError:
                return False
            self._flusher.request()
            return True
        if self._dialing is None:
            self._dialing = self.writer.runtime.spawn(self._dial, self._dialed)
        if len(self._undialed) >= _MAX_UNDIALED:
            return False
        self._undialed.append(frame)
        return True

    def _flush(self) -> None:
        self._links[0].flush()

    async def _dial(self) -> Link:
        endpoint = endpoints.read(self.host.home, int(self._other.partition("-")[0]))
        if endpoint is None or endpoint.name != self._other:
            raise TransportError(f"{self._other} has no address")
        return await dial(endpoint, self.host.name)

    def _dialed(self, link: Link | None, error: BaseException | None) -> None:
        self.ref.tell(m.Adopt(link) if link else _Lost(self, error))

    def _lost(self, message: _Lost) -> None:
        if message.link is not self:
            return
        if message.error is not None:
            log.info("the link to host %s ended: %s", self._other, message.error)
        for _, id, *_ in (frame for frame in self._undialed if frame[0] == "post"):
            if id in self._posts:  # never sent, so nobody else can commit it
                unanswered, reply = self._done(id)
                self._to.router.tell(unanswered._replace(deadline=0), reply)
        self.stop()

    # Our requests.

    def _forward(self, message: m.Forward) -> None:
        post, timeout = message.post, self.host.settings.cross_process_timeout
        deadline = time.monotonic() + timeout
        if self._is_silent or not self._send(frames.from_post(post, deadline)):
            self.forward(self._to.router, m.Unanswered(post, self._other, 0))
            return
        unanswered = m.Unanswered(post, self._other, deadline)
        self._posts[post.id] = unanswered, self.take_call(retry=unanswered)
        if not self._is_timing:
            self._is_timing = True
            self.later(timeout, _CheckDeadlines())

    def _check_deadlines(self, message: _CheckDeadlines) -> None:
        now, self._is_timing = time.monotonic(), False
        for id, (unanswered, _) in list(self._posts.items()):
            if unanswered.deadline > now:
                self._is_timing = True
                self.later(unanswered.deadline - now, message)
                return
            self._is_silent = True
            self._to.router.tell(*self._done(id))

    def _done(self, id: int) -> tuple[m.Unanswered, Reply[Any] | None]:
        done = self._posts.pop(id)
        while self._drains and not self._posts:
            (self._drains.pop() or Reply()).set()
        return done

    def _release(self, message: m.Release) -> None:
        id, settings = self.host.ids.next(), self.host.settings
        self._send(["release", id, message.id])
        self._releases[id] = self.take_call(retry=message)
        self.later(settings.cross_process_timeout + 2 * settings.close_timeout, _ReleaseOverdue(id))

    def _release_overdue(self, message: _ReleaseOverdue) -> None:
        if (reply := self._releases.pop(message.id, None)) is not None:
            reply.fail(_unreachable())

    def _unanswered(self, message: m.Unanswered) -> None:
        self.forward(self._to.router, message)

    def _drain(self, message: m.Drain) -> None:
        if self._posts:
            self._drains.append(self.take_call(retry=message))

    def _hear_result(self, name: str, id: int, *fields: Any) -> None:
        """A `committed`, `released` or `refused` frame. Its fields are those of `Committed` or `BusError`, in order."""
        unanswered, reply = self._done(id) if id in self._posts else (None, self._releases.pop(id, None))
        if reply is None:
            return
        if name != "refused":
            reply.set(Committed(*fields) if fields else None)
        elif fields[0] == "moved" and unanswered is not None:
            route_anew(self._to.router, unanswered.post, reply)
        else:
            reply.fail(BusError(*fields))

    def _hear_answer(self, frame: Frame) -> None:
        ask, seq, answer, is_synced = frames.to_answer(frame)
        self._to.waiters.deliver_reserved(ask, seq, answer, is_synced=is_synced)
        if ask in self._posts:  # the answer stands for the receipt
            (self._done(ask)[1] or Reply()).set(Committed(ask, answer.sender, "remote"))

    def _notify(self, message: m.Notify) -> None:
        if message.handed is None:
            self._send(["changed"])
            return
        wait, envelope = message.handed
        if envelope is not None and wait.id == wait.question:
            self._receipts.pop(wait.id, None)
            self._send(frames.from_answer(wait.id, envelope, is_synced=self.host.settings.durability == "power"))
        else:
            self._send(["collect", wait.id])

    # Their requests.

    def _receive(self, message: _Frames) -> None:
        self._is_silent = False
        try:
            for frame in message.frames:
                name = frames.check(frame)
                if name == "post":
                    self._serve_post(frames.to_post(frame))
                elif name == "answer":
                    self._hear_answer(frame)
                elif name == "collect":
                    self._to.waiters.coordinator.tell(m.Collect(frame[1]))
                elif name == "changed":
                    self._to.sweeper.tell(m.CatchUp())
                    self._to.courier.tell(m.LookAtOutbox())
                elif name == "release":
                    _, id, session = frame
                    self._to.session_manager.tell(
                        m.Release(session), Reply(functools.partial(self._respond, id, False))
                    )
                else:
                    self._hear_result(*frame)
        except ProtocolError as error:
            self._lost(_Lost(self, error))

    def _serve_post(self, post: Post) -> None:
        if post.sender.serial or self._speaks_for_us():
            reply: Reply[Committed] = Reply(functools.partial(self._respond, post.id, post.waiter is not None))
            self.writer.submit(self._to.router, post, reply)
        else:
            refusal = BusError("unauthorized", "only its own application may prompt a session")
            self._send(frames.from_error(post.id, refusal))

    def _speaks_for_us(self) -> bool:
        """Whether the other side is a host of our application, or the operator."""
        other = hosts.by_name(self.db, self._other)
        return other is not None and other.app in (None, self.host.app)

    def _respond(self, id: int, is_awaited: bool, result: Reply[Any]) -> None:
        """If this link has ended meanwhile, the other host finds the outcome in the store."""
        error = result.error
        if self.actor_stopped.is_set():
            return
        if error is None and is_awaited and result.value.id == id:
            self._receipts[id] = result.value
            if not self._is_lingering:
                self._is_lingering = True
                self.later(_LINGER, _SendReceipts())
        elif error is None:
            self._send(frames.from_result(id, result.value))
        elif isinstance(error, BusError) and error.code != "disposed":
            self._send(frames.from_error(id, error))
        elif isinstance(error, BusError | pykka.ActorDeadError):
            self._send(frames.from_error(id, BusError("moved", "this host could not finish the request")))

    def _look_at_receipts(self, message: _SendReceipts) -> None:
        self._send_receipts(self._lingered)
        self._lingered, self._is_lingering = list(self._receipts), bool(self._receipts)
        if self._is_lingering:
            self.later(_LINGER, message)

    def _send_receipts(self, questions: list[int]) -> None:
        for id in questions:
            if id in self._receipts:
                self._send(frames.from_result(id, self._receipts.pop(id)))

    handlers: ClassVar[Handlers] = {
        m.Forward: _forward,
        m.Notify: _notify,
        m.Release: _release,
        m.Unanswered: _unanswered,
        m.Adopt: _adopt,
        m.HangUp: lambda self, _: self._lost(_Lost(self, None)),
        m.Drain: _drain,
        _Frames: _receive,
        _Lost: _lost,
        _CheckDeadlines: _check_deadlines,
        _ReleaseOverdue: _release_overdue,
        _SendReceipts: _look_at_receipts,
    }


def _unreachable() -> BusError:
    return BusError("target-busy", "the host that owns the session is not answering; try again")


def route_anew(router: ActorRef, post: Post, reply: Reply[Any]) -> None:
    post.forwards += 1
    router.tell(post, reply)


def redirect(receivers: Receivers, message: object, reply: Reply[Any] | None) -> None:
    """Deal with mail for a link that has ended."""
    if isinstance(message, m.Adopt):
        message.link.close()
    elif reply is None:
        return
    elif isinstance(message, m.Forward):
        route_anew(receivers.router, message.post, reply)
    elif isinstance(message, m.Unanswered):
        receivers.router.tell(message, reply)
    elif isinstance(message, m.Release) and time.monotonic() < message.deadline:
        receivers.session_manager.tell(m.ReleaseAgain(message), reply)
    elif isinstance(message, m.Drain):
        reply.set()
    else:
        reply.fail(_unreachable())
