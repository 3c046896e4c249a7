"""How many turns and loads run in a host at once. Those that must wait go on in the order in which they came."""

from __future__ import annotations

import math
from collections.abc import Callable

from peerbus.supervision.runtime import Runtime
from peerbus.supervision.timers import Timer

# Seconds after which the first in line goes on regardless. What runs may be waiting for it in a way that the bus
# cannot see. Nobody is wronged by that, since blame goes by the company that a turn really had.
PATIENCE = 30.0


class Ticket:
    """One turn's or load's right to run, or its place in the line for that."""

    __slots__ = ("company", "granted", "on_grant", "waits")

    def __init__(self, company: float, on_grant: Callable[[], object]) -> None:
        self.company = company  # the most that may run while it does, itself included
        self.on_grant = on_grant
        self.granted = False
        self.waits = 0  # on the bus. Then it does not count, or it would hold up the very turn that it waits for.


class TurnLimiter:
    """Only a suspect (see `retry`) sets a limit. That holds from when it asks, so that it gets its chance."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._stall: Timer | None = None
        self._running: set[Ticket] = set()
        self._line: dict[Ticket, None] = {}
        self._suspects: set[Ticket] = set()

    def request(self, company: float, on_grant: Callable[[], object]) -> Ticket:
        """`on_grant` is called later only if the ticket is not granted at once."""
        ticket = Ticket(company, on_grant)
        if company < math.inf:
            self._suspects.add(ticket)
        if self._suspects and (self._line or not self._has_room()):
            self._line[ticket] = None
            if self._stall is None:
                self._time_stall()
        else:
            ticket.granted = True
            self._running.add(ticket)
        return ticket

    def release(self, ticket: Ticket) -> None:
        """Granted or not. A second call does nothing."""
        ticket.granted = False
        self._running.discard(ticket)
        if self._suspects:
            self._suspects.discard(ticket)
            self._line.pop(ticket, None)
            self._grant()

    def begin_wait(self, ticket: Ticket) -> None:
        ticket.waits += 1
        self._running.discard(ticket)
        if self._line:
            self._grant()

    def end_wait(self, ticket: Ticket) -> None:
        ticket.waits -= 1
        if ticket.granted and not ticket.waits:
            self._running.add(ticket)

    def _has_room(self) -> bool:
        return not self._suspects or len(self._running) < min(suspect.company for suspect in self._suspects)

    def _grant(self) -> None:
        while self._line and self._has_room():
            self._grant_first()

    def _grant_first(self) -> None:
        ticket = next(iter(self._line))
        del self._line[ticket]
        ticket.granted = True
        self._running.add(ticket)
        self._time_stall()
        ticket.on_grant()

    def _time_stall(self) -> None:
        if self._stall is not None:
            self._stall.cancel()
        self._stall = self._runtime.later(PATIENCE, self._stalled) if self._line else None

    def _stalled(self) -> None:
        self._stall = None
        if self._line:
            self._grant_first()
