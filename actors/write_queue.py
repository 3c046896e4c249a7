"""Keeps writes in order while another process holds the store's lock, without blocking the loop.

A handler that finds the store busy has changed nothing, so its message is simply handled again later.
While any message waits here, every other write is told that the store is busy, and lines up behind.
"""

from collections import deque
from typing import Any, NamedTuple

from peerbus.actors.domain.errors import BusError
from peerbus.actors.store.database import Busy, Database
from peerbus.supervision import ActorRef, Reply
from peerbus.supervision.runtime import Runtime

PATIENCE = 10.0  # seconds until a caller hears `store-busy`; work that nobody waits for keeps trying

_PAUSES = (0.0005, 0.02)  # between tries: a tenth of the wait so far, within these bounds


def store_busy() -> BusError:
    return BusError(
        "store-busy",
        f"another process has held the store's lock for {PATIENCE:g} s (a suspended host, or an open SQLite "
        "shell); let it go on, then try again",
    )


class _Held(NamedTuple):
    actor: ActorRef
    message: object
    reply: Reply[Any] | None
    since: float


class WriteQueue:
    def __init__(self, runtime: Runtime, db: Database) -> None:
        self._runtime = runtime
        self._db = db
        self._held: deque[_Held] = deque()
        self._calls: deque[_Held] = deque()  # those of `_held` that can time out
        self._retrying = False
        self._expiring = False
        self._still_busy = False

    def __len__(self) -> int:
        return len(self._held)

    def hold(self, actor: ActorRef, message: object, reply: Reply[Any] | None) -> None:
        if reply is not None:
            reply.hand_on()
        if self._expiring and reply is not None:
            reply.fail(store_busy())
        elif self._retrying:
            self._still_busy = True
        else:
            entry = _Held(actor, message, reply, self._runtime.now())
            self._held.append(entry)
            if reply is not None:
                self._calls.append(entry)
            if len(self._held) == 1:
                self._db.before_write = self._guard
                self._runtime.later(_PAUSES[0], self._retry)

    def close(self) -> None:
        """Give what still waits to its actor, which has stopped and so fails the call."""
        self._db.before_write = None
        while self._held:
            actor, message, reply, _ = self._held.popleft()
            actor.tell(message, reply)

    def _guard(self) -> None:
        if self._expiring:
            raise store_busy()
        if not self._retrying:
            raise Busy("earlier writes are waiting")

    def _retry(self) -> None:
        """One write, so that what its commit has to tell is heard before the next."""
        if not self._held:
            return
        first = self._held[0]
        self._still_busy, self._retrying = False, True
        try:
            self._hand_over(first)
            if self._still_busy:
                self._expire()
            else:
                self._held.popleft()
                if self._calls and self._calls[0] is first:
                    self._calls.popleft()
        finally:
            self._retrying = self._expiring = False
        if not self._held:
            self._db.before_write = None
        elif self._still_busy:
            waited = self._runtime.now() - first.since
            self._runtime.later(min(max(waited / 10, _PAUSES[0]), _PAUSES[1]), self._retry)
        else:
            self._runtime.post(self._retry)

    def _expire(self) -> None:
        self._expiring = True
        expired = set()
        while self._calls and self._runtime.now() - self._calls[0].since >= PATIENCE:
            expired.add(id(self._calls[0]))
            self._hand_over(self._calls.popleft())
        if expired:
            self._held = deque(entry for entry in self._held if id(entry) not in expired)

    @staticmethod
    def _hand_over(entry: _Held) -> None:
        if entry.reply is None or not entry.reply.abandoned:
            entry.actor.deliver(entry.message, entry.reply)
