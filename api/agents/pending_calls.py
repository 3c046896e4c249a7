"""Matches a program's replies with our calls to it, whatever the protocol looks like on the wire."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from peerbus.supervision import Reply


class Call(NamedTuple):
    number: int
    method: str
    reply: Reply[Any]


class PendingCalls:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._calls: dict[int, Call] = {}

    def begin(self, method: str) -> Call:
        call = Call(next(self._numbers), method, Reply())
        self._calls[call.number] = call
        return call

    def take(self, number: object) -> Call | None:
        """The call that a reply is for. None if there is none any more, or the program made the number up."""
        return self._calls.pop(number, None) if type(number) is int else None

    def fail_all(self, error: Callable[[], Exception]) -> None:
        while self._calls:
            self._calls.popitem()[1].reply.fail(error())
