"""Has a running host carry out a request of `peerbus.client_requests`, which spares a process the start of its own.

Keep this module's imports light: no trio, apsw, rich, logging or dataclasses.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from peerbus.actors.domain.errors import BusError
from peerbus.transport import endpoints
from peerbus.transport.blocking import Connection
from peerbus.transport.endpoints import Endpoint
from peerbus.transport.errors import ProtocolError, TransportError

# Seconds. A host greets in a millisecond, and giving up early costs no more than a host of our own.
GREETING = 0.5
_SEARCH = 1.0  # for all the hosts that do not greet, together
_QUIET = 1.0  # without a word until we ping the host, and again until we give it up

_CALL, _PING = 0, 1
# What a host says when it fails a request that may have taken effect, or yet may.
_INCONCLUSIVE = ("disposed", "delivery-failed")


class Unrelayed(Exception):
    """No host gave a result. Some had the request for `had_for` seconds: if not 0, it may have taken effect."""

    def __init__(self, had_for: float = 0) -> None:
        super().__init__(had_for)
        self.had_for = had_for


def call(endpoint: Endpoint, request: Mapping[str, Any], *, greeting: float = GREETING, expires: bool = False) -> Any:
    """One host's result, for however long it works on it. Raises its refusal as `BusError`, or `Unrelayed`.

    A request that `expires` carries a deadline, so that the host does not begin it after we have left.
    """
    try:
        connection = Connection(endpoint, "client", greeting)
    except TransportError:
        raise Unrelayed from None
    began = time.monotonic()
    with connection:
        try:
            connection.send(["call", _CALL, {**request, "deadline": began + _QUIET} if expires else request])
        except (TransportError, TimeoutError):  # the frame did not leave whole
            raise Unrelayed from None
        try:
            return _result(connection)
        except (TransportError, TimeoutError):
            pass
        except BusError as error:
            if error.code == "moved":
                raise Unrelayed from None
            if error.code not in _INCONCLUSIVE:
                raise
    raise Unrelayed(max(time.monotonic() - began, 1e-9))


def _result(connection: Connection) -> Any:
    pinged = False
    while True:
        try:
            frame = connection.receive(_QUIET)
        except TimeoutError:
            if pinged:
                raise
            connection.send(["call", _PING, {"op": "ping"}])
            pinged = True
            continue
        match frame:
            case ["result", id, value] if id == _CALL:
                return value
            case ["refused", id, str(code), str(message), retry_after, list(sessions)] if id == _CALL:
                raise BusError(code, message, retry_after, sessions)
            case [_, id, *_] if id == _PING:
                pinged = False
            case _:
                raise ProtocolError("a frame that answers no call")


def through_any(home: str, request: Mapping[str, Any]) -> Any:
    """Like `call`, for a request that acts as a session, through the first of the home's hosts that takes it."""
    give_up = time.monotonic() + _SEARCH
    for endpoint in endpoints.discover(home):
        try:
            return call(endpoint, request, expires=True)
        except Unrelayed as failure:
            if failure.had_for or time.monotonic() >= give_up:
                raise
    raise Unrelayed
