"""pykka actors under supervision. Every use of pykka's private names is in this file.

pykka's own loop is not used: it hides a failure under `ask` or in `on_start` from a supervisor, and
stops every actor in the process on a `BaseException`. Supervised actors also stay out of pykka's
global registry, whose removals take linear time.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from collections import deque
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
        reply = cast("Reply[Any] | None", envelope.reply_to)
        if reply is not None:
            reply.thread = self.ref.runtime.thread
        self.ref.tell(envelope.message, reply)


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
            if reply.keeper is not None:  # it came by `deliver`, from an actor that had kept it
                reply.hand_on()
            if self._kept is None:
                self._kept = {}
            self._kept[reply] = retry
            reply.keeper = self._kept
        return reply

    def pass_on_call(self) -> Reply[Any] | None:
        """Take over the current call for somebody else to answer, so that this actor's end does not fail it."""
        reply, self._call = self._call, None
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

    def retry_later(self, delay: float, message: object) -> None:
        """Answer the current call by handling `message` after `delay` seconds.

        The actor keeps the call meanwhile, as with `take_call(retry=message)`. A bare timer would leave the caller
        waiting for ever if the runtime ended first.
        """
        reply = self.take_call(retry=message)

        def retry() -> None:
            if not self.actor_stopped.is_set():
                self.ref.tell(message, reply)

        self.ref.runtime.later(delay, retry)

    def stop(self) -> None:
        """Exit normally once the current handler returns."""
        self._leaving = True
        ref = cast("LoopActorRef", self.ref)
        ref.runtime.post(ref.end, self, None)  # in case no handler is running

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
    except BaseException:
        log.exception("%s raised while ending", ref.path)


class LoopActorRef(ActorRef):
    incarnation: LoopActor  # only while it runs

    def start(self) -> None:
        actor = cast("Callable[..., LoopActor]", self.spec.run)(*self.spec.args)
        actor.ref = cast("_Inbox", actor.actor_inbox).ref = self
        try:
            actor.on_start()
        except BaseException as error:
            _last_hook(self, actor, error)
            raise
        self.incarnation = actor
        self.state = "running"
        if actor._leaving:
            self.stop(None)
        elif self.backlog:
            self.unshelve()

    def receive(self, message: object, reply: Reply[Any] | None) -> None:
        actor = self.incarnation
        actor._call = reply
        try:
            result = (
                actor._handle_receive(message)  # only pykka's own messages pay for its dispatch
                if type(message) in _PYKKA_MESSAGES
                else actor.on_receive(message)
            )
        except BaseException as error:
            self.end(actor, error)
            return
        if actor._call is not None:
            reply, actor._call = actor._call, None
            reply.set(result)
        if actor._leaving:
            self.end(actor, None)

    def end(self, actor: LoopActor, reason: BaseException | None) -> None:
        """End one incarnation. A crash that its own handler caused elsewhere may have replaced it already."""
        if self.state == "running" and self.incarnation is actor:
            self.stop(reason)

    def stop(self, reason: BaseException | None) -> None:
        actor = self.incarnation
        del self.incarnation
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
            reply.fail(self.unanswered(reason))
        self.exited(reason)


class _Supervised(Envelope[Any]):
    """Mail that came through the supervised mailbox, and so passes to a successor."""

    __slots__ = ()


def _refuse(envelope: Envelope[Any], error: BaseException) -> None:
    if envelope.reply_to is not None:
        with contextlib.suppress(queue.Full):  # pykka's word for a future that has its result
            envelope.reply_to.set_exception((type(error), error, error.__traceback__))


class _ThreadInbox:
    """An inbox that closes in one step. With pykka's, an `ask` that races the end is never answered."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._mail: deque[Envelope[Any]] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self.current: Envelope[Any] | None = None
        self.reason: BaseException | None = None

    def put(self, envelope: Envelope[Any]) -> None:
        with self._changed:
            if not self._closed:
                self._mail.append(envelope)
                self._changed.notify()
                return
        _refuse(envelope, ActorStopped(f"this incarnation of {self._path} has ended"))

    def take(self) -> Envelope[Any] | None:
        """The next envelope, or None once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._mail or self._closed)
            self.current = None if self._closed else self._mail.popleft()
            return self.current

    def close(self, reason: BaseException | None) -> list[Letter]:
        """Fail the calls from pykka's own refs, which end with the incarnation. Returns the other mail."""
        with self._changed:
            self._closed, self.reason = True, reason
            current, unread = self.current, list(self._mail)
            self._mail.clear()
            self._changed.notify()
        for envelope in filter(None, [current, *unread]):
            if not isinstance(envelope, _Supervised):
                self.put(envelope)
        return [(e.message, cast("Reply[Any] | None", e.reply_to)) for e in unread if isinstance(e, _Supervised)]


class ThreadActorRef(ActorRef):
    """A `pykka.ThreadingActor`. One that will not stop in time is left behind on its daemon thread."""

    _actor: pykka.Actor | None = None
    _timeout: Timer | None = None

    def start(self) -> None:
        actor = cast("Callable[..., pykka.Actor]", self.spec.run)(*self.spec.args)
        inbox = self._inbox = _ThreadInbox(self.path)
        while not actor.actor_inbox.empty():  # what its constructor sent to itself
            inbox.put(actor.actor_inbox.get())
        actor.actor_inbox = actor.actor_ref.actor_inbox = cast("Any", inbox)
        self.runtime.spawn_thread(self.path, lambda: self._serve(actor, inbox))
        self._actor = actor
        self._calls: dict[Reply[Any], None] = {}
        self.state = "running"
        self.unshelve()

    def receive(self, message: object, reply: Reply[Any] | None) -> None:
        self.queued += 1
        if reply is not None:
            self._calls[reply] = None
        self._inbox.put(_Supervised(message, reply))

    def _serve(self, actor: pykka.Actor, inbox: _ThreadInbox) -> None:
        error = envelope = None
        try:
            actor.on_start()
            while (envelope := inbox.take()) is not None:
                if isinstance(envelope, _Supervised):
                    self.runtime.post(self._count_out)
                    result = actor._handle_receive(envelope.message)
                    if envelope.reply_to is not None:
                        self.runtime.post(self._answer, envelope.reply_to, result)
                elif isinstance(envelope.message, _ActorStop):
                    break
                else:
                    self._answer_pykka(envelope, actor._handle_receive(envelope.message))
        except BaseException as raised:
            error = raised
            if envelope is not None and not isinstance(envelope, _Supervised):
                _refuse(envelope, error)
        _last_hook(self, actor, inbox.reason if error is None else error)
        if envelope is not None and error is None:
            self._answer_pykka(envelope, None)  # pykka's `stop` returns after `on_stop`
        self.runtime.post(self._end, actor, error)

    def _count_out(self) -> None:
        self.queued -= 1

    def _answer(self, reply: Reply[Any], result: object) -> None:
        self._calls.pop(reply, None)
        reply.set(result)

    @staticmethod
    def _answer_pykka(envelope: Envelope[Any], result: object) -> None:
        if envelope.reply_to is not None:
            with contextlib.suppress(queue.Full):  # a kill has failed it meanwhile
                envelope.reply_to.set(result)

    def stop(self, reason: BaseException | None) -> None:
        actor = self._actor
        assert actor is not None
        self.state = "stopping"
        if reason is None:
            self._inbox.put(Envelope(_ActorStop()))
            self._timeout = self.runtime.later(self.spec.shutdown, lambda: self._abandon(actor))
        else:
            self._end(actor, reason)

    def _abandon(self, actor: pykka.Actor) -> None:
        log.warning("%s did not stop in %g s", self.path, self.spec.shutdown)
        self._end(actor, None)

    def _end(self, actor: pykka.Actor, error: BaseException | None) -> None:
        if actor is not self._actor:
            return
        self._actor = None
        self.state = "stopping"
        if self._timeout is not None:
            self._timeout.cancel()
        actor.actor_stopped.set()
        unread = self._inbox.close(error)
        self.queued -= len(unread)
        self.shelve(unread, first=True)
        passed_on = {reply for _, reply in unread}
        held, self._calls = self._calls, {}
        for reply in held:
            if reply not in passed_on:
                reply.fail(self.unanswered(error))
        self.exited(error)
