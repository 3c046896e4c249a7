"""What the link keeps from one round of hellos to the next, to find deadlocks. `store/probes.py` has the method."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from peerbus.actors.domain import cycles
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.parcels import Depth, Offer, Probe
from peerbus.actors.homes.frames import MAX_DEPTHS, MAX_PROBES, Hello
from peerbus.actors.store import loans, messages, pools, probes, sessions, stand_ins
from peerbus.actors.store.host_store import Store
from peerbus.actors.store.messages import WITHOUT_BODY
from peerbus.actors.store.probes import AskAbroad, Onward, QueuedAsk, Trail
from peerbus.actors.store.wait_graph import Barred, Holders, WaitGraph


class Deadlocks:
    """Depths come from the asks as they were at the round's start, or when a cycle was last broken. So otherwise they
    change only by what is heard, and asks that come and go cannot keep two homes telling each other.
    """

    def __init__(self, db: Store) -> None:
        self._db = db
        self._open: set[AskAbroad | QueuedAsk] = set()  # at the last round
        self._passed_on: set[Probe] = set()  # in this round
        self._barred: set[Barred] = set()
        # The rest is by home.
        self._offers: dict[str, list[Offer]] = {}  # ours
        self._probed: dict[str, set[int]] = defaultdict(set)  # its questions, in this round
        self._probed_before: dict[str, set[int]] = {}  # in the last, since two homes' rounds are not in step
        self._heard: dict[str, dict[int | str, int]] = {}
        self._told: dict[str, list[Depth]] = {}
        self._holders: dict[str, dict[int | str, Holders]] = {}  # of what it waits on here
        self._graph = WaitGraph(db, loans.homes_with_jobs)

    def new_trail(self) -> Trail:
        return Trail(self._db, self._heard, self._barred)

    def begin_round(self, offers: dict[str, list[Offer]]) -> tuple[dict[str, list[Probe]], list[QueuedAsk]]:
        """`offers` has each home that is heard. Returns the first probes for each home, and the asks whose probes
        begin here. An ask that is answered within a round needs none.
        """
        self._heard = {home: depths for home, depths in self._heard.items() if home in offers}
        self._offers = offers
        self.read_asks()
        self._probed_before, self._probed, self._passed_on, self._told = self._probed, defaultdict(set), set(), {}

        abroad, queued = probes.asks_abroad(self._db, MAX_PROBES), probes.queued_asks(self._db, MAX_PROBES)
        before, self._open = self._open, {*abroad, *queued}
        first = defaultdict(list)
        for ask in filter(before.__contains__, abroad):
            first[ask.home].append(probes.begin(ask.id, ask.question))
        trail = self.new_trail()
        return first, [ask for ask in queued if ask in before and trail.is_stuck(ask)]

    def note_barred(self, would_lend: Callable[[int, SessionRow, str], bool]) -> None:
        """In a pass, for the next round. A home's workers do not count for a job that it will never get."""
        db = self._db
        waiting = {(ask.sender, ask.pool) for ask in self._open if isinstance(ask, QueuedAsk)}
        self._barred = {
            Barred(sender, serial, home)
            for sender, serial in waiting
            if (pool := sessions.get(db, serial)) is not None
            for home in loans.homes_with_jobs(db, pool)
            if not would_lend(sender, pool, home)
        }

    def read_asks(self) -> None:
        self._graph = WaitGraph(self._db, loans.homes_with_jobs, self._barred)
        self._holders = {home: self._read_holders(home, offered) for home, offered in self._offers.items()}

    def _read_holders(self, home: str, offered: list[Offer]) -> dict[int | str, Holders]:
        """Of the pools that a home may lend jobs to, and of the questions that its probes went along."""
        db, graph = self._db, self._graph
        found: dict[int | str, Holders] = {}
        if names := {offer.id for offer in offered if offer.workers}:
            for pool in pools.working(db):
                if (name := stand_ins.known_abroad_as(db, pool.id, pool.name)) in names:
                    found[name] = graph.takers(pool)
        for id in self._probed.get(home, set()) | self._probed_before.get(home, set()):
            question = messages.by_origin(db, home, id, WITHOUT_BODY)
            if question is not None and question.partner is None:
                found[id] = graph.holders(question)
        for holders in set(found.values()):
            graph.read_on_from(holders)
        return found

    def new_depths(self) -> dict[str, list[Depth]]:
        """For the homes that have yet to be told them in this round."""
        depths, new = self._graph.depths(self._heard), {}
        for home, subjects in self._holders.items():
            least = {holders: cycles.least(holders, depths) for holders in set(subjects.values())}
            told = [Depth(subject, least[holders]) for subject, holders in subjects.items() if least[holders]]
            del told[MAX_DEPTHS:]
            if told != self._told.get(home):
                new[home] = self._told[home] = told
        return new

    def hear(self, home: str, hello: Hello) -> bool:
        """Returns whether it brings new depths."""
        probed = self._probed[home]
        probed.update(probe.question for probe in hello.probes[: MAX_PROBES - len(probed)])
        if hello.depths is None:
            return False
        before, self._heard[home] = self._heard.get(home, {}), dict(hello.depths)
        return self._heard[home] != before

    def yet_to_pass_on(self, onward: list[Onward]) -> dict[str, list[Probe]]:
        """By home. Each goes once in a round, so none circles for ever in a cycle that its own ask is not part of."""
        found = defaultdict(list)
        for home, probe in onward:
            if probe not in self._passed_on and len(self._passed_on) < MAX_PROBES:
                self._passed_on.add(probe)
                found[home].append(probe)
        return found
