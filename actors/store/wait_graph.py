"""Who waits on whom, worker by worker, and whether an ask among pools can ever be answered.

An ask goes on when one of its question's *holders* does: the session or the worker that has it, or, while it is queued
for a pool, any of that pool's workers. A holder goes on when all of its own asks have.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from peerbus.actors.domain import abroad, cycles, states
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.store import homes, loans, messages, sessions, turn_rows
from peerbus.actors.store.host_store import Store
from peerbus.actors.store.messages import WITHOUT_BODY

_ANY_TURN = 0


class Here(NamedTuple):
    """A session of this home, or one turn of a pool."""

    session: int
    turn: int = _ANY_TURN


class Abroad(NamedTuple):
    """Whoever holds a question in a linked home, or all the workers of a pool there."""

    home: str
    subject: int | str  # the id by which that home knows the question, or the pool


Holder = Here | Abroad
Holders = frozenset[Holder]  # one of whom must go on; empty if none need to


class Barred(NamedTuple):
    """A sender whose jobs for a pool are not lent to a home."""

    sender: int
    pool: int
    home: str


class WaitGraph:
    """Reads the store only as far as it is asked, and keeps what it has read.

    `lends_to` gives the linked homes whose workers count for a pool, except for the jobs that are `barred` from them.
    """

    def __init__(
        self, db: Store, lends_to: Callable[[Store, SessionRow], list[str]], barred: Collection[Barred] = ()
    ) -> None:
        self._db = db
        self._lends_to = lends_to
        self._barred = barred
        self.needs: dict[Holder, list[Holders]] = {}  # of a holder here: for each of its asks
        self._read: set[Holders] = set()
        self._borrowers: dict[int, list[str]] = {}  # by pool
        self._takers: dict[tuple[int, tuple[str, ...]], Holders] = {}  # by pool and linked homes
        self._asks: dict[int, dict[int, dict[int, Envelope]]] = {}  # by session, turn and id

    def holders(self, question: Envelope) -> Holders:
        if question.is_for_abroad:
            return frozenset([Abroad(abroad.home_of(question.target_id), question.id)])
        if question.position in states.ABROAD and (loan := loans.open_of(self._db, question.seq)) is not None:
            return frozenset([Abroad(loan.home, loan.id)])
        asked = sessions.get(self._db, question.target)
        if asked is not None and (not asked.pool or question.position is states.IN_QUEUE):
            return self.takers(asked, self._may_borrow(asked, question))
        return frozenset([] if question.turn is None else [Here(question.target, question.turn)])

    def _may_borrow(self, pool: SessionRow, job: Envelope) -> tuple[str, ...]:
        if not pool.pool or job.sender < 0:  # mail from abroad is never passed on
            return ()
        if pool.serial not in self._borrowers:
            self._borrowers[pool.serial] = self._lends_to(self._db, pool)
        return tuple(
            home
            for home in self._borrowers[pool.serial]
            if Barred(job.sender, pool.serial, home) not in self._barred
            and home not in loans.refusers(self._db, job.seq)
        )

    def takers(self, session: SessionRow, borrowers: tuple[str, ...] = ()) -> Holders:
        """Those who stand between a queued question and its turn. None do if a pool has a free worker here."""
        if not session.pool:
            return frozenset([Here(session.serial)])
        if (session.serial, borrowers) not in self._takers:
            self._takers[session.serial, borrowers] = self._busy_workers(session, borrowers)
        return self._takers[session.serial, borrowers]

    def _busy_workers(self, pool: SessionRow, borrowers: tuple[str, ...]) -> Holders:
        db = self._db
        running = [Here(pool.serial, turn.number) for turn in turn_rows.open_turns(db, pool.serial) if turn.host]
        if len(running) < db.value("SELECT total(size) FROM pool_hosts WHERE session = ?", (pool.serial,)):
            return frozenset()
        return frozenset([*running, *(Abroad(home, pool.id) for home in borrowers)])

    def open_asks(self, holder: Here) -> dict[int, Envelope]:
        """The questions that it is waiting on, by id. All of a pool's workers are read at once."""
        if holder.session not in self._asks:
            self._asks[holder.session] = self._read_asks(holder.session)
        return self._asks[holder.session][holder.turn]

    def _read_asks(self, session: int) -> dict[int, dict[int, Envelope]]:
        db = self._db
        by_turn: dict[int, dict[int, Envelope]] = defaultdict(dict)
        for (id,) in db.all("SELECT question FROM waits WHERE session = ? AND target IS NOT NULL", (session,)):
            question = messages.by_id(db, id, WITHOUT_BODY)
            if question is not None and question.partner is None:
                turn = db.value("SELECT turn FROM keys WHERE message = ?", (question.seq,)) or _ANY_TURN
                by_turn[turn][id] = by_turn[_ANY_TURN][id] = question
        return by_turn

    def drop(self, asker: Here, question: int) -> None:
        """For an ask that has ended since it was read."""
        del self.open_asks(asker)[question]
        self.needs.clear()
        self._read.clear()

    def read_on_from(self, holders: Holders) -> None:
        frontier = [holders]
        for each in frontier:
            if each in self._read:
                continue
            self._read.add(each)
            for holder in each:
                if isinstance(holder, Here) and holder not in self.needs:
                    self.needs[holder] = list(set(map(self.holders, self.open_asks(holder).values())))
                    frontier += self.needs[holder]

    def depths(self, heard: Mapping[str, Mapping[int | str, int]]) -> dict[Holder, int]:
        """Of the holders here that have been read, and of those abroad that `heard` has, by home and subject."""
        known: dict[Holder, int] = {
            Abroad(home, subject): depth for home, depths in heard.items() for subject, depth in depths.items()
        }
        return cycles.depths(self.needs, known)


def would_deadlock(db: Store, asker: SessionRow, turn: int | None, target: SessionRow, question: int | None) -> bool:
    """For an ask that closes a loop of sessions. That is a deadlock, unless a pool in it has a worker to spare.

    A linked home that offers the pool may have one. If it takes no job after all, a probe finds the deadlock later.
    """
    graph = WaitGraph(db, homes.offering)
    first = Here(asker.serial, (turn or _ANY_TURN) if asker.pool else _ANY_TURN)
    repeated = None if question is None else messages.by_id(db, question, WITHOUT_BODY)
    holders = graph.takers(target, tuple(homes.offering(db, target))) if repeated is None else graph.holders(repeated)
    graph.needs[first] = [holders]
    graph.read_on_from(holders)
    return graph.depths({})[first] == cycles.ENDLESS
