"""Sessions and turns for threads: the same handles, driven to their end without an event loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from peerbus.actors.domain.attempt import Attempt
from peerbus.actors.domain.identity import Profile
from peerbus.caller import Caller
from peerbus.session import Details, Session
from peerbus.turn import Turn, TurnData

P = ParamSpec("P")
T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that only ever awaits a blocking `Caller`."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking handle was suspended")


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """An async handle's method, for a class that keeps such a handle as `_inner`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._inner, *args, **kwargs))

    return call


class SyncSession(Details):
    """A `Session` whose methods block. Any thread but the host's own may call them."""

    __slots__ = ("_inner",)

    def __init__(self, inner: Session) -> None:
        self._inner = inner
        self._profile = inner._profile

    send = blocking(Session.send)
    ask = blocking(Session.ask)
    reply = blocking(Session.reply)
    wait = blocking(Session.wait)
    status = blocking(Session.status)
    roster = blocking(Session.roster)
    restart_host = blocking(Session.restart_host)
    tools = blocking(Session.tools)
    call_tool = blocking(Session.call_tool)


class SyncTurn(TurnData):
    """The `Turn` of a plain `def` agent, whose methods block."""

    def __init__(self, caller: Caller, profile: Profile, attempt: Attempt) -> None:
        super().__init__(caller, profile, attempt)
        self._inner = Turn(caller, profile, attempt)
        self.session = SyncSession(self._inner.session)

    reply = blocking(Turn.reply)
    take_steering = blocking(Turn.take_steering)
