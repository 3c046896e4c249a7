"""Turns: claiming mail, ending, and running again after a cut-off."""

from typing import NamedTuple

from peerbus.actors.domain.mail import NOTE, STEER, Claim
from peerbus.actors.domain.records import Message
from peerbus.actors.store import answers, rows, sessions, waits
from peerbus.actors.store.answers import QUESTION, Verdict
from peerbus.actors.store.database import Database, Row
from peerbus.actors.store.rows import MESSAGE
from peerbus.actors.store.schema import (
    BORROWED,
    CANCELLED,
    FAILED,
    INBOX,
    OPEN,
    OWED,
    QUEUED,
    RECEIVED,
    RUNNING,
    STEERED,
)


class Seat(NamedTuple):
    """What a session's proxy needs to know before it starts a turn."""

    owner: str | None
    agent: str | None
    archived: bool
    has_work: bool


def seat(db: Database, key: int) -> Seat | None:
    row = db.one(
        f"""SELECT owner, agent, archived,
            EXISTS (SELECT 1 FROM {INBOX} WHERE target = ?1 AND {OPEN} AND state <= {RUNNING})
        FROM sessions WHERE key = ?1""",
        (key,),
    )
    return None if row is None else Seat(*row)


def begin(db: Database, key: int, turn: int, messages: tuple[Message, ...]) -> Claim:
    db.run(
        "UPDATE sessions SET turn = ?, attempt = 1, spared = 0, arrivals = arrivals + 1 WHERE key = ?",
        (turn, key),
    )
    return Claim(turn, 1, messages, *sessions.data(db, key))


def claim(db: Database, key: int, max_attempts: int) -> Claim | None:
    """The next turn of a session that runs none: one that was cut off, or else one for its oldest mail."""
    cut_off = waits.running_turn(db, key)
    if cut_off is not None and (again := _run_again(db, key, cut_off, max_attempts)):
        return again
    first = waits.next_for_turn(db, key)
    if first is None or waits.has_unchecked(db, key):
        return None
    lane, number = first
    numbers = [*(_lane(db, key, STEER) if lane == STEER else [number]), *_lane(db, key, NOTE)]
    turn = db.value("SELECT turn + 1 FROM sessions WHERE key = ?", (key,))
    rows.dequeue(db, numbers, RUNNING, turn=turn)
    return begin(db, key, turn, _claimed(db, key))


def _lane(db: Database, key: int, lane: int) -> list[int]:
    sql = f"""SELECT m.id FROM {INBOX} WHERE m.target = ? AND {waits.UNCLAIMED} AND m.lane = ?
        AND m.unchecked IS NOT 1 ORDER BY m.seq"""
    return [number for (number,) in db.all(sql, (key, lane))]


def _claimed(db: Database, key: int) -> tuple[Message, ...]:
    found = db.all(f"SELECT {MESSAGE}, m.seq FROM {INBOX} WHERE target = ? AND {OPEN} AND state = {RUNNING}", (key,))
    return tuple(map(rows.message, sorted(found, key=lambda row: row[-1])))


def _held(db: Database, key: int, last_state: int = BORROWED) -> list[Row]:
    """The `QUESTION` columns, kind and state of what the session's turn holds."""
    return db.all(
        f"""SELECT {QUESTION}, m.kind, m.state FROM {INBOX}
        WHERE target = ? AND {OPEN} AND state BETWEEN {RUNNING} AND ?""",
        (key, last_state),
    )


def _run_again(db: Database, key: int, turn: int, max_attempts: int) -> Claim | None:
    for row in _held(db, key):
        if row[-1] != RUNNING:
            rows.requeue(db, key, row[0])
    waits.offer(db, key)
    ((attempt, spared),) = db.all("SELECT attempt, spared FROM sessions WHERE key = ?", (key,))
    if attempt - spared >= max_attempts:
        reason = f"the turn was cut off by {attempt - spared} crashes (max_attempts)"
        finish(db, key, turn, FAILED, Verdict("failed", reason=reason))
        return None
    db.run("UPDATE sessions SET attempt = attempt + 1 WHERE key = ?", (key,))
    return Claim(turn, attempt + 1, _claimed(db, key), *sessions.data(db, key))


def finish(db: Database, key: int, turn: int, outcome: int, verdict: Verdict, host: str | None = None) -> bool:
    """End a turn and answer its question. False if it had ended already, by a cancel for instance."""
    held = _held(db, key)
    if not held or held[0][5] != turn:
        return False
    _close(db, held, outcome, verdict, host)
    return True


def _close(db: Database, held: list[Row], outcome: int, verdict: Verdict, host: str | None) -> None:
    reason = verdict.reason if outcome in (FAILED, CANCELLED) else None
    for row in held:
        number, kind, state = row[0], row[-2], row[-1]
        if state in (BORROWED, OWED) or kind == "answer" or reason is None:
            ending = RECEIVED if state in (BORROWED, OWED) else outcome
            db.run("UPDATE messages SET state = ? WHERE id = ?", (ending, number))
        else:
            db.run("UPDATE messages SET state = ?, reason = ? WHERE id = ?", (outcome, reason, number))
        if kind == "question":
            answers.settle(db, row, verdict, host)


def steer(db: Database, key: int, turn: int) -> list[Message]:
    """Hand the queued steers to a turn, if it still runs."""
    numbers = _lane(db, key, STEER) if waits.running_turn(db, key) == turn else []
    rows.dequeue(db, numbers, STEERED, turn=turn)
    sql = f"SELECT {MESSAGE} FROM messages m WHERE id = ?"
    return [rows.message(db.all(sql, (number,))[0]) for number in numbers]


def has_steering(db: Database, key: int) -> bool:
    return bool(_lane(db, key, STEER))


def cancel(db: Database, key: int, why: str) -> None:
    """End the running turn, and drop everything that is queued."""
    _close(db, _held(db, key, OWED), CANCELLED, Verdict("failed", reason=why), None)
    queued = db.all(f"SELECT id FROM {INBOX} WHERE target = ? AND {OPEN} AND state = {QUEUED}", (key,))
    answers.discard(db, [number for (number,) in queued], why)
