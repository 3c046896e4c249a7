"""A host's own connection: what it remembers between transactions, and what each one has to tell."""

from __future__ import annotations

import os
import time
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from peerbus.actors.domain.abroad import HomeRow
from peerbus.actors.domain.attempt import TurnRow
from peerbus.actors.domain.chunks import Chunk
from peerbus.actors.domain.delivery import Pair
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.parcels import Packed
from peerbus.actors.domain.queue_head import QueueHead
from peerbus.actors.domain.wait import WaitRow
from peerbus.actors.store.database import Database

MAX_REMEMBERED = 10_000  # entries of each cache; a few megabytes


class Handed(NamedTuple):
    """A wait has been given a message. With none, its session was deleted."""

    wait: WaitRow
    envelope: Envelope | None


class Reaped(NamedTuple):
    """What a dead host held is free."""

    host: str
    slot: int


class Timed(NamedTuple):
    """Something is to happen at a time."""

    due_at: float


class Progressed(NamedTuple):
    """A message that somebody in this host watches has a new event."""

    message: int


class Posted(NamedTuple):
    """The outbox has a new parcel for a linked home."""

    home: str
    parcel: Packed | None  # None if there are several


class Unreported(NamedTuple):
    """`Store.unreported` is no longer empty."""


News = Handed | Reaped | Timed | Progressed | Posted | Unreported


@dataclass(slots=True)
class Extent:
    """Of one home's outbox: the numbers of its first and last parcels, and the running total of bytes around them.

    Each reading has a new `epoch` for the parcels that it adds, since the numbers may have gone back before it.
    """

    first: int
    last: int
    bytes_before: int
    bytes_after: int
    epoch: int

    @property
    def parcels(self) -> int:
        return self.last + 1 - self.first

    @property
    def bytes(self) -> int:
        return self.bytes_after - self.bytes_before


def new_epoch() -> int:
    """See `Postmark`."""
    return int.from_bytes(os.urandom(7))


@dataclass(slots=True)
class Summary:
    """Of one session. Where a flag is false there is nothing to look for; where it is true, there may be."""

    open_turns: list[TurnRow]
    free_rows: list[int]  # of its turns that have ended
    last_turn: int
    has_waking_mail: bool
    has_notes: bool
    has_waits: bool  # for any message
    has_data: bool
    asked: set[int] | None = None  # includes all whom its open asks wait on; None until that is needed


class SavedState(NamedTuple):
    """A state that has chunks. `head` and `listed` are what its row in `session_data` holds."""

    packed: bytes
    head: bytes
    listed: str
    chunks: list[Chunk]


class Store(Database):
    """The caches hold only inside a transaction, and after `catch_up`. Reads outside one go to the file."""

    host: str  # this host's name

    def __init__(self, home: str, path: str) -> None:
        super().__init__(path)
        self.home = home
        self.open_waits: Container[int] = ()  # this host's waits whose callers are still there
        self.waits_with_block: set[int] = set()  # this host's waits whose callers confirm after they have read
        self.untold: dict[int, int] = {}  # by wait of this host, the message that it took and has yet to hear of
        self.watched: Container[int] = ()  # the messages that somebody in this host watches
        self.unreported: set[int] = set()  # mail from abroad that a turn has taken here, which its home is yet to hear
        self.ahead = 0.0  # seconds by which a test has moved this host's wall clock
        self._connection.create_scalar_function("now", lambda *_: self.now(), 0)
        # What the open transaction has done. The writer acts on these.
        self.touched: dict[int, bool] = {}  # sessions that have something new; True if this host caused that
        self.news: list[News] = []
        self.wants_sync = False
        # The caches.
        self.sessions_by_id: dict[str, SessionRow] = {}
        self.sessions_by_serial: dict[int, SessionRow] = {}
        self.summaries: dict[int, Summary] = {}
        self.heads: dict[int, QueueHead] = {}  # of sessions that have had a backlog
        self.pairs: dict[tuple[int, int], Pair] = {}
        self.asks: dict[int, WaitRow] = {}  # by question, where the ask's own wait is the only one for the answer
        self.saved_states: dict[int, SavedState] = {}  # each is checked against its row, so it outlasts others' commits
        self.homes: dict[str, HomeRow] = {}
        self.extents: dict[str, Extent] = {}
        self.known_hosts: set[str] = set()
        self.last_seq: int | None = None
        self.generation = 0  # rises whenever a session or a grant may have changed
        self.followed = 0  # how far this host has read the table of changes
        self._version: int | None = None

    def now(self) -> float:
        return time.time() + self.ahead

    def touch(self, session: int) -> None:
        """Have whoever runs a session look at its mail."""
        self.touched[session] = True

    def announce(self, session: int) -> None:
        """Tell every host that a session's row or its grants have changed."""
        self.record_change(session)
        self.touched[session] = True
        self._forget_sessions()

    def record_change(self, session: int) -> None:
        self.run("INSERT OR REPLACE INTO changes (session) VALUES (?)", (session,))

    def catch_up(self) -> None:
        """At the start of a transaction: drop what other hosts' commits have outdated, and note what they touched."""
        if self.version_now() == self._version:
            return
        self.forget_mail()
        changed = self.all("SELECT seq, session FROM changes WHERE seq > ? ORDER BY seq", (self.followed,))
        if changed:
            self._forget_sessions()
            self.followed = changed[-1][0]
            for _, session in changed:
                self.touched.setdefault(session, False)

    def newest_change(self) -> int:
        return self.value("SELECT max(seq) FROM changes") or 0

    def commit(self) -> None:
        super().commit()
        self._version = self.version_now()

    def start_afresh(self, followed: int) -> None:
        """After a rollback: forget all that the transaction did, and what it had read of the changes."""
        self.touched.clear()
        self.news.clear()
        self.forget_mail()
        self.saved_states.clear()  # the ids of chunks that were rolled back are given out again
        self.wants_sync = False
        self._version = None
        self.followed = followed
        self._forget_sessions()

    def forget_mail(self) -> None:
        self.summaries.clear()
        self.heads.clear()
        self.pairs.clear()
        self.asks.clear()
        self.homes.clear()
        self.extents.clear()
        self.known_hosts.clear()
        self.last_seq = None

    def _forget_sessions(self) -> None:
        self.sessions_by_id.clear()
        self.sessions_by_serial.clear()
        self.generation += 1
