"""Lending a pool's queued jobs to the linked homes that offer a pool of the same id. Workers here come first."""

from __future__ import annotations

from typing import NamedTuple

from peerbus.actors import protocol as m
from peerbus.actors.domain import rules
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.parcels import Offer
from peerbus.actors.homes.frames import MAX_OFFERS
from peerbus.actors.host_state import HostState
from peerbus.actors.store import answers, homes, loans, outbound, outbox, queues, sessions, stand_ins
from peerbus.actors.store.homes import SILENCE
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef

_FRESH = SILENCE / 2  # seconds after its latest offer for which a home gets more jobs
_AT_ONCE = 100  # jobs for one home in one pass


class _Offered(NamedTuple):
    offer: Offer
    at: float


class Lender:
    """`lend`, `would_lend` and `take_back` run in a pass."""

    def __init__(self, host: HostState, writer: Writer, allowlist: ActorRef) -> None:
        self._host = host
        self._writer = writer
        self._db = writer.db
        self._allowlist = allowlist
        self._now = writer.runtime.now
        self._began = self._now()
        self._offered: dict[str, dict[str, _Offered]] = {}  # by pool and home

    def hear_offers(self, home: str, offers: list[Offer]) -> None:
        """A pool is remembered for a while after its last offer, but no more of them than fit in one hello."""
        known = {pool for pool, offered in self._offered.items() if home in offered}
        for offer in offers:
            if offer.workers and (offer.id in known or len(known) < MAX_OFFERS):
                known.add(offer.id)
                self._offered.setdefault(offer.id, {})[home] = _Offered(offer, self._now())

    @property
    def has_offers(self) -> bool:
        return bool(self._offered)

    def _fresh(self, pool: str) -> dict[str, Offer]:
        now = self._now()
        return {home: offer for home, (offer, at) in self._offered.get(pool, {}).items() if now - at < _FRESH}

    def homes_for(self, pool: int) -> list[str]:
        session = sessions.get(self._db, pool)
        return [] if session is None else list(self._fresh(session.id))

    def pools_with_jobs(self) -> list[int]:
        """Those that could lend some."""
        found = filter(None, (sessions.by_id(self._db, id) for id in self._offered))
        return [pool.serial for pool in found if pool.pool and queues.has_waking_mail(self._db, pool.serial)]

    def lend(self, serial: int) -> None:
        db, pool = self._db, sessions.get(self._db, serial)
        if pool is None or not pool.pool or pool.archived or not queues.has_waking_mail(db, serial):
            return
        offers = self._fresh(pool.id)
        room = {home: offer.workers - loans.count_open(db, home, serial) for home, offer in offers.items()}
        for home in sorted(room, key=room.__getitem__, reverse=True):
            # Another host may have forgotten that home since its offer.
            if room[home] > 0 and homes.get(db, home) is not None and not outbox.is_full(db, home):
                self._lend_to(home, pool, offers[home], min(room[home], _AT_ONCE))

    def _lend_to(self, home: str, pool: SessionRow, offer: Offer, room: int) -> None:
        barred: set[int] = set()
        while room and (jobs := loans.lendable(self._db, pool.serial, home, barred, room)):
            for job in jobs:
                if job.sender not in barred and self._should_go(job.sender, pool, home, offer):
                    outbound.lend(self._db, job, self._host.ids.next(), home)
                    room -= 1
                elif self._has_lost_consent(job, pool):
                    answers.discard(self._db, [job], "denied when a worker became free")
                else:
                    barred.add(job.sender)

    def would_lend(self, sender: int, pool: SessionRow, home: str) -> bool:
        """That sender's jobs, once the home has room. Until this host has heard its offer, it may."""
        offered = self._offered.get(pool.id, {}).get(home)
        return offered is None or self._should_go(sender, pool, home, offered.offer)

    def _should_go(self, serial: int, pool: SessionRow, home: str, offer: Offer) -> bool:
        """A prompt goes in the pool's name. A job that nobody would ever take goes too, to get its refusal."""
        sender = sessions.get(self._db, serial) if serial else pool
        if sender is None or not self._has_consent(sender, pool, home):
            return False
        return self._is_welcome(sender, offer) or (
            pool.has_workers_only_abroad and not self._is_welcome_anywhere(sender, pool)
        )

    def _has_consent(self, sender: SessionRow, pool: SessionRow, home: str) -> bool:
        """Of this home."""
        address = f"{pool.id}@{home}"
        asked = m.MayMeet(sender, sessions.get_by_id(self._db, address) or stand_ins.unsaved(address))
        return bool(self._writer.call(self._allowlist, asked))

    def _has_lost_consent(self, job: Envelope, pool: SessionRow) -> bool:
        """For every home, where no worker here could take the job either."""
        is_checked = pool.has_workers_only_abroad and job.sender != 0
        return is_checked and not self._writer.call(self._allowlist, m.MayWrite(job.sender, pool.serial))

    def _is_welcome(self, sender: SessionRow, offer: Offer) -> bool:
        called = stand_ins.known_abroad_as(self._db, sender.id, sender.name)
        return any(rules.matches(pattern, called) for pattern in offer.senders)

    def _is_welcome_anywhere(self, sender: SessionRow, pool: SessionRow) -> bool:
        """By the stored offers, since a home that is away just now may come back."""
        return any(
            offer.id == pool.id and self._is_welcome(sender, offer)
            for home in homes.everyone(self._db)
            if self._has_consent(sender, pool, home.name)
            for offer in homes.offers(self._db, home.name)
        )

    def silent_borrowers(self) -> list[tuple[str, str]]:
        """The homes that have jobs of a pool which they no longer offer, each with that pool."""
        now = self._now()
        for pool, offered in list(self._offered.items()):
            self._offered[pool] = {home: each for home, each in offered.items() if now - each.at < SILENCE}
            if not self._offered[pool]:
                del self._offered[pool]
        if now - self._began < SILENCE:
            return []
        return [(home, pool) for home, pool in loans.borrowers(self._db) if home not in self._offered.get(pool, ())]

    def take_back(self, home: str, pool: str) -> None:
        session = sessions.get_by_id(self._db, pool)
        for loan in loans.open_to(self._db, home):
            if session is not None and loan.pool == session.serial:
                outbound.take_back(self._db, loan)
