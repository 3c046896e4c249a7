"""Finding a cycle of asks that crosses homes, where no one transaction can see it.

A home sends a *probe* along each ask of its own that waits on another home. That home passes it on along the asks of
whoever holds the question. If it comes back to the ask that it began with, that ask waits on itself. A probe stops at
an ask with a higher id, so only one of a cycle's asks finds out.

A loop through a pool's queue is a deadlock only if every worker is stuck, which their depths show (see
`domain/cycles.py`). Then any of them leads to a cycle, and probes all follow the same one. An ask in such a queue
begins a probe too, since a cycle may have no other ask that does.
"""

import hmac
import os
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from peerbus.actors.domain import abroad, cycles, states
from peerbus.actors.domain.attempt import failure
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.parcels import PROOF_BYTES, Probe
from peerbus.actors.store import answers, loans, messages, outbound, sessions
from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Store
from peerbus.actors.store.messages import WITHOUT_BODY
from peerbus.actors.store.schema import HAS_OWN_ID, IS_LENT, IS_QUEUED
from peerbus.actors.store.wait_graph import Abroad, Barred, Holder, Holders, WaitGraph

_KEY = os.urandom(32)  # an ask's probes begin and end in one process: the one that runs its home's link


class AskAbroad(NamedTuple):
    id: int
    home: str
    question: int  # the id by which that home knows it


class QueuedAsk(NamedTuple):
    id: int
    sender: int
    pool: int


class Onward(NamedTuple):
    home: str
    probe: Probe


def begin(ask: int, question: int) -> Probe:
    """An id can be guessed. Its proof cannot, so only a home that the ask really waits on can have it fail."""
    return Probe(ask, question, hmac.digest(_KEY, ask.to_bytes(8), "sha256")[:PROOF_BYTES])


def asks_abroad(db: Database, limit: int) -> list[AskAbroad]:
    """The newest that wait on another home."""
    sql = """SELECT DISTINCT question, s.id FROM waits CROSS JOIN sessions s ON serial = target WHERE target < 0
        ORDER BY question DESC LIMIT ?"""
    lent = f"""SELECT job.id, home, loans.id FROM loans INDEXED BY open_loans
        CROSS JOIN messages job ON seq = loans.message WHERE loans.{IS_LENT} AND EXISTS (
            SELECT 1 FROM waits WHERE session = job.sender AND question = job.id AND waits.target IS NOT NULL)"""
    found = [AskAbroad(id, abroad.home_of(target), id) for id, target in db.all(sql, (limit,))]
    found += [AskAbroad(*row) for row in db.all(lent)]
    return sorted(found, reverse=True)[:limit]


def queued_asks(db: Database, limit: int) -> list[QueuedAsk]:
    """The newest that wait for a pool's worker."""
    sql = f"""SELECT DISTINCT question, session, serial FROM waits CROSS JOIN sessions ON serial = waits.target
        WHERE pool AND session AND EXISTS (SELECT 1 FROM messages WHERE id = question AND {HAS_OWN_ID} AND {IS_QUEUED})
        ORDER BY question DESC LIMIT ?"""
    return [QueuedAsk(*row) for row in db.all(sql, (limit,))]


class Trail:
    """The way that probes take through this home as it is now. `heard` has the linked homes' depths."""

    def __init__(self, db: Store, heard: Mapping[str, Mapping[int | str, int]], barred: Collection[Barred]) -> None:
        self._db = db
        self._heard = heard
        self._graph = WaitGraph(db, loans.homes_with_jobs, barred)
        self._is_stuck: dict[Holders, bool] = {}
        self.onward: list[Onward] = []  # the probes to pass on
        self.has_broken = False  # a cycle, since a probe came back

    def is_stuck(self, ask: QueuedAsk) -> bool:
        question = messages.by_id(self._db, ask.id, WITHOUT_BODY)
        return question is not None and self._are_stuck(self._graph.holders(question))

    def _are_stuck(self, holders: Holders) -> bool:
        if holders not in self._is_stuck:
            self._graph.read_on_from(holders)
            self._is_stuck[holders] = cycles.least(holders, self._graph.depths(self._heard)) == cycles.ENDLESS
        return self._is_stuck[holders]

    def _is_queued_for_pool(self, question: Envelope) -> bool:
        asked = sessions.get(self._db, question.target) if question.position is states.IN_QUEUE else None
        return asked is not None and asked.pool > 0

    def _next(self, question: Envelope) -> Holder | None:
        holders = self._graph.holders(question)
        if not self._is_queued_for_pool(question):
            return next(iter(holders), None)
        if not self._are_stuck(holders):
            return None
        loan = loans.oldest_open(self._db, question.target, [each.home for each in holders if isinstance(each, Abroad)])
        return min(holders) if loan is None else Abroad(loan.home, loan.id)

    # In a pass.

    def begin(self, asks: Iterable[QueuedAsk]) -> None:
        for ask in asks:
            self._follow(begin(ask.id, ask.id), messages.by_id(self._db, ask.id, WITHOUT_BODY))

    def pass_on(self, home: str, probes: Iterable[Probe]) -> None:
        for probe in probes:
            self._follow(probe, messages.by_origin(self._db, home, probe.question, WITHOUT_BODY))

    def _follow(self, probe: Probe, first: Envelope | None) -> None:
        frontier = [] if first is None or first.partner is not None else [first]
        visited: set[Holder] = set()
        onward = []
        for question in frontier:
            holder = self._next(question)
            if holder is None or holder in visited:
                continue
            visited.add(holder)
            if isinstance(holder, Abroad):
                onward.append(Onward(holder.home, probe._replace(question=int(holder.subject))))
                continue
            asks = self._graph.open_asks(holder)
            if probe.first in asks and hmac.compare_digest(probe.proof, begin(probe.first, probe.first).proof):
                _break(self._db, asks[probe.first])
                self._graph.drop(holder, probe.first)
                self._is_stuck.clear()
                self.has_broken = True
                return
            frontier += [ask for ask in asks.values() if ask.id < probe.first or not self._begins_probes(ask)]
        self.onward += onward

    def _begins_probes(self, ask: Envelope) -> bool:
        return ask.position in states.ABROAD or self._is_queued_for_pool(ask)


def _break(db: Store, ask: Envelope) -> None:
    why = (
        f"ask-cycle: {ask.sender_id} and {ask.target_id} were waiting on each other; "
        "answer the question that you were asked first, or send a message instead"
    )
    answers.settle(db, ask, None, failure(why))
    if ask.position in states.ABROAD:
        outbound.withdraw(db, ask, why)
    elif ask.position is states.IN_QUEUE:
        answers.discard(db, [ask], why)
