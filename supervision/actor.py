"""pykka actors under supervision. Every use of pykka's private names is in this file.

pykka's own loop is not used: it hides a failure under `ask` or in `on_start` from a supervisor, and
stops every actor in the process on a `BaseException`. Supervised actors also stay out of pykka's
global registry, whose removals take linear time.
"""

from __future__ import annotations

import queue
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import pykka
from pykka._envelope import Envelope
from pykka.messages import _ActorStop

from peerbus.supervision.errors import ActorStopped
from peerbus.supervision.mailbox import ActorRef, Letter
from peerbus.supervision.reply import Reply
from peerbus.supervision.runtime import log

if TYPE_CHECKING:
    from peerbus.supervision.timers import Timer


class _Inbox:
    """Passes what pykka's own refs and proxies send to the supervised mailbox."""

    __slots__ = ("ref",)
    ref: ActorRef

    def put(self, envelope: Envelope[Any]) -> None:
        self.ref.tell(envelope.message, cast("Reply[Any] | None", envelope.reply_to))


class LoopActor(pykka.Actor):
    """An actor on the shared run queue: no thread, no task, and handlers that must not block.

    `on_receive`'s return value answers a call, unless the handler took it with `take_call`. Any
    exception crashes the actor. `ref` is set before `on_start`; every hook runs on the loop's thread.
    """

    ref: ActorRef
    _call: Reply[Any] | None = None
    _kept: dict[Reply[Any], object] | None = None
    _leaving = False

    def take_call(self, *, retry: object = None) -> Reply[Any] | None:
        """Take over the current call, to answer or forward it later.

        If the actor ends first the call fails, or, given a `retry` message, passes with that message
        to the actor's successor, ahead of other mail.
        """
        reply, self._call = self._call, None
        if reply is not None and not reply.done:
            if self._kept is None:
                self._kept = {}
            self._kept[reply] = retry
            reply.keeper = self._kept
        return reply

    def forward(self, to: ActorRef, message: object) -> None:
        """Send a message to another actor, which then answers the current call."""
        reply, self._call = self._call, None
        to.tell(message, reply)

    def later(self, delay: float, message: object) -> Timer:
        """Send this incarnation a message after `delay` seconds, unless it has ended by then."""

        def deliver() -> None:
            if not self.actor_stopped.is_set():
                self.ref.deliver(message, None)

        return self.ref.runtime.later(delay, deliver)

    def stop(self) -> None:
        """Exit normally once the current handler returns."""
        self._leaving = True

    def _stop(self) -> None:
        self.stop()

    @staticmethod
    def _create_actor_inbox() -> Any:
        return _Inbox()

    @staticmethod
    def _create_future() -> Reply[Any]:
        return Reply()

    def _start_actor_loop(self) -> None:
        pykka.ActorRegistry.unregister(self.actor_ref)
        raise TypeError("a LoopActor is started by its supervisor: pass the class to Child")


_PYKKA_MESSAGES = frozenset(
    {_ActorStop, pykka.messages.ProxyCall, pykka.messages.ProxyGetAttr, pykka.messages.ProxySetAttr}
)


def _last_hook(ref: ActorRef, actor: pykka.Actor, error: BaseException | None) -> None:
    actor.actor_stopped.set()
    try:
        if error is None:
            actor.on_stop()
        else:
            actor.on_failure(type(error), error, error.__traceback__)
    except (Exception, SystemExit):
        log.exception("%s raised while ending", ref.path)


class LoopActorRef(ActorRef):
    _actor: LoopActor

    def start(self) -> None:
        actor = cast("Callable[..., LoopActor]", self.spec.run)(*self.spec.args)
        actor.ref = cast("_Inbox", actor.actor_inbox).ref = self
        try:
            actor.on_start()
        except BaseException as error:
            _last_hook(self, actor, error)
            raise
        self._actor = actor
        self.state = "running"
        if self.backlog:
            self.unshelve()

    def receive(self, message: object, reply: Reply[Any] | None) -> None:
        actor = self._actor
        actor._call = reply
        try:
            if type(message) in _PYKKA_MESSAGES:
                result = actor._handle_receive(message)
            else:
                result = actor.on_receive(message)
        except BaseException as error:
            self.stop(error)
            if isinstance(error, KeyboardInterrupt):
                raise
            return
        if actor._call is not None:
            reply, actor._call = actor._call, None
            reply.set(result)
        if actor._leaving:
            self.stop(None)

    def stop(self, reason: BaseException | None) -> None:
        actor = self._actor
        del self._actor
        self.state = "stopping"
        current, actor._call = actor._call, None
        _last_hook(self, actor, reason)
        retries: list[Letter] = []
        for reply, retry in list((actor._kept or {}).items()):
            if retry is not None:
                reply.hand_on()
                retries.append((retry, reply))
        if retries:
            self.shelve(retries, first=True)
        for reply in filter(None, [current, *(actor._kept or ())]):
            reply.fail(self.crashed(reason) if reason else ActorStopped(f"{self.path} has stopped"))
        self.exited(reason)


class ThreadActorRef(ActorRef):
    """A `pykka.ThreadingActor`. One that will not stop in time is left behind on its daemon thread."""

    _actor: pykka.Actor | None = None
    _timeout: Timer | None = None

    def start(self) -> None:
        actor = self._actor = cast("Callable[..., pykka.Actor]", self.spec.run)(*self.spec.args)
        self._calls: set[Reply[Any]] = set()
        self.runtime.spawn_thread(self.path, lambda: self._serve(actor))
        self.state = "running"
        self.unshelve()

    def receive(self, message: object, reply: Reply[Any] | None) -> None:
        assert self._actor is not None
        self.queued += 1
        if reply is not None:
            self._calls.add(reply)
        self._actor.actor_inbox.put(Envelope(_Supervised(message), reply))

    def _serve(self, actor: pykka.Actor) -> None:
        error = None
        envelope = None
        try:
            actor.on_start()
            while not actor.actor_stopped.is_set():
                envelope = actor.actor_inbox.get()
                message = envelope.message
                if isinstance(message, _Supervised):
                    self.runtime.post(self._count_out)
                    result = actor._handle_receive(message.message)
                    self.runtime.post(self._answer, envelope.reply_to, result)
                    continue
                result = None if isinstance(message, _ActorStop) else actor._handle_receive(message)
                if envelope.reply_to is not None:  # a call through one of pykka's own refs
                    envelope.reply_to.set(result)
                if isinstance(message, _ActorStop):
                    break
        except BaseException as raised:
            error = raised
            if envelope and envelope.reply_to and not isinstance(envelope.message, _Supervised):
                envelope.reply_to.set_exception()
        _last_hook(self, actor, error)
        self.runtime.post(self._end, actor, error)

    def _count_out(self) -> None:
        self.queued -= 1

    def _answer(self, reply: Reply[Any] | None, result: object) -> None:
        if reply is not None:
            self._calls.discard(reply)
            reply.set(result)

    def stop(self, reason: BaseException | None) -> None:
        actor = self._actor
        assert actor is not None
        self.state = "stopping"
        if reason is None:
            actor.actor_inbox.put(Envelope(_ActorStop()))
            self._timeout = self.runtime.later(self.spec.shutdown, lambda: self._end(actor, None))
        else:
            self._end(actor, reason)

    def _end(self, actor: pykka.Actor, error: BaseException | None) -> None:
        if actor is not self._actor:
            return
        self._actor = None
        if self._timeout is not None:
            self._timeout.cancel()
        actor.actor_stopped.set()
        unread = self._empty(actor)
        actor.actor_inbox.put(Envelope(_ActorStop()))  # wakes a thread that is waiting for mail
        self.queued -= len(unread)
        self.shelve(unread, first=True)
        for reply in self._calls.difference(reply for _, reply in unread):
            reply.fail(self.crashed(error) if error else ActorStopped(f"{self.path} has stopped"))
        self.exited(error)

    def _empty(self, actor: pykka.Actor) -> list[Letter]:
        unread: list[Letter] = []
        while True:
            try:
                envelope = cast("queue.Queue[Envelope[Any]]", actor.actor_inbox).get_nowait()
            except queue.Empty:
                return unread
            if isinstance(envelope.message, _Supervised):
                unread.append((envelope.message.message, cast("Reply[Any] | None", envelope.reply_to)))
            elif envelope.reply_to is not None:
                envelope.reply_to.set_exception((ActorStopped, ActorStopped(f"{self.path} ended"), None))


class _Supervised:
    """Marks mail that came through the supervised mailbox, and so passes to a successor."""

    __slots__ = ("message",)

    def __init__(self, message: object) -> None:
        self.message = message
