"""A pool's jobs that are lent to its workers in linked homes.

The job stays in this store, so it can be lent again when a home goes silent. Every loan has an id of its own, by which
the other home knows it. Its row outlasts it, since a home that comes back may still bring the first answer.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple

from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.post import FOLLOWUP, STEER
from peerbus.actors.store import messages, outbox
from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Store
from peerbus.actors.store.schema import ASKS, IS_LENT, IS_QUEUED

LoanState = Literal["open", "ended", "refused"]


class Loan(NamedTuple):
    id: int
    message: int
    pool: int
    home: str
    state: LoanState
    number: int | None = None  # of its parcel in the outbox


_SELECT = f"SELECT {', '.join(Loan._fields)} FROM loans"
_LENDABLE = f"""{messages.WHOLE} INDEXED BY queue WHERE target = ?1 AND {IS_QUEUED} AND lane = {{}} AND {ASKS} = {{}}
    AND kind IN ('message', 'question') AND sender >= 0 AND sender NOT IN (SELECT value FROM json_each(?3))
    AND (expires_at IS NULL OR expires_at > now())
    AND NOT EXISTS (SELECT 1 FROM loans WHERE message = seq AND home = ?2 AND loans.state = 'refused')"""
_PARTS = ((STEER, 0), (FOLLOWUP, 0), (FOLLOWUP, 1))
_FIRST_LENDABLE = f"{' UNION ALL '.join(_LENDABLE.format(*part) for part in _PARTS)} ORDER BY lane, place LIMIT ?4"


def add(db: Database, loan: Loan) -> None:
    db.run("INSERT INTO loans VALUES (?, ?, ?, ?, ?, ?)", loan)


def get(db: Database, id: int, home: str) -> Loan | None:
    row = db.one(f"{_SELECT} WHERE id = ? AND home = ?", (id, home))
    return None if row is None else Loan(*row)


def set_state(db: Database, loan: Loan, state: LoanState) -> None:
    db.run("UPDATE loans SET state = ? WHERE id = ?", (state, loan.id))


def open_to(db: Database, home: str) -> list[Loan]:
    return [Loan(*row) for row in db.all(f"{_SELECT} INDEXED BY open_loans WHERE home = ? AND {IS_LENT}", (home,))]


def count_open(db: Database, home: str, pool: int) -> int:
    sql = f"SELECT count(*) FROM loans INDEXED BY open_loans WHERE home = ? AND pool = ? AND {IS_LENT}"
    return int(db.value(sql, (home, pool)))


def borrowers(db: Database) -> list[tuple[str, str]]:
    """Each home that has open loans, with the pool's id."""
    sql = f"""SELECT DISTINCT home, sessions.id FROM loans INDEXED BY open_loans
        CROSS JOIN sessions ON serial = loans.pool WHERE {IS_LENT}"""
    return [(home, pool) for home, pool in db.all(sql)]


def homes_with_jobs(db: Database, pool: SessionRow) -> list[str]:
    sql = f"SELECT DISTINCT home FROM loans INDEXED BY open_loans WHERE pool = ? AND {IS_LENT}"
    return [home for (home,) in db.all(sql, (pool.serial,))]


def oldest_open(db: Database, pool: int, homes: Collection[str]) -> Loan | None:
    """Of those to these homes."""
    sql = f"{_SELECT} INDEXED BY open_loans WHERE home = ? AND pool = ? AND {IS_LENT} ORDER BY id LIMIT 1"
    rows = filter(None, (db.one(sql, (home, pool)) for home in homes))
    return min((Loan(*row) for row in rows), key=lambda loan: loan.id, default=None)


def refusers(db: Database, message: int) -> set[str]:
    return {home for (home,) in db.all("SELECT home FROM loans WHERE message = ? AND state = 'refused'", (message,))}


def lendable(db: Database, pool: int, home: str, not_from: Collection[int], limit: int) -> list[Envelope]:
    """The oldest jobs that a home has not refused. Mail from abroad is never passed on: no home speaks for another."""
    return messages.select(db, _FIRST_LENDABLE, (pool, home, str(list(not_from)), limit))


def open_of(db: Database, message: int) -> Loan | None:
    row = db.one(f"{_SELECT} INDEXED BY loans_of WHERE message = ? AND {IS_LENT}", (message,))
    return None if row is None else Loan(*row)


def recall(db: Store, message: int) -> None:
    """End a job's open loan, if it has one, and tell that home to stop."""
    if (loan := open_of(db, message)) is not None:
        set_state(db, loan, "ended")
        outbox.withdraw(db, loan.home, loan.id, loan.number)
