"""Turns: claiming mail, ending, and running again after a cut-off."""

import dataclasses
from typing import NamedTuple

from peerbus.actors.domain import failures
from peerbus.actors.domain.mail import FIRST, NOTE, STEER, Claim, Peer
from peerbus.actors.domain.records import Message
from peerbus.actors.store import answers, rows, sessions, waits
from peerbus.actors.store.answers import QUESTION, Verdict
from peerbus.actors.store.database import Database, Row
from peerbus.actors.store.rows import MESSAGE
from peerbus.actors.store.schema import (
    BORROWED,
    CANCELLED,
    FAILED,
    HANDED,
    INBOX,
    OPEN,
    OWED,
    PASSED,
    QUEUED,
    RECEIVED,
    RUNNING,
    STEERED,
)

CUT_OFF = "the turn was cut off, and is not run again"


def ended_by(peer: Peer) -> str:
    """Why a turn that was cut off is not run again."""
    return "the turn was cut off by the restart that it asked for" if peer.held else CUT_OFF


class Seat(NamedTuple):
    """What a session's proxy needs to know before it starts a turn."""

    agent: str | None
    blocked: bool  # archived, held for a restart, or external
    external: bool
    has_work: bool


def seat(db: Database, key: int) -> Seat | None:
    row = db.one(
        f"""SELECT agent, archived OR held OR external, external,
            EXISTS (SELECT 1 FROM {INBOX} WHERE target = ?1 AND {OPEN} AND state <= {RUNNING})
        FROM sessions WHERE key = ?1""",
        (key,),
    )
    return None if row is None else Seat(*row)


def would_run(db: Database, key: int) -> bool:
    """Whether a turn would start, or run again, if the session were loaded."""
    return waits.next_for_turn(db, key) is not None or waits.running_turn(db, key) is not None


def begin(db: Database, key: int, turn: int, messages: tuple[Message, ...]) -> Claim:
    db.run("UPDATE sessions SET turn = ?, attempt = 1, spared = 0, arrivals = arrivals + 1 WHERE key = ?", (turn, key))
    return Claim(turn, 1, messages, *sessions.data(db, key))


def claim(db: Database, key: int, max_attempts: int) -> Claim | None:
    """The next turn of a session that runs none: one that was cut off, or else one for its oldest mail."""
    cut_off = waits.running_turn(db, key)
    if cut_off is not None and (again := _run_again(db, key, cut_off, max_attempts)):
        return again
    numbers = next_batch(db, key)
    if not numbers:
        return None
    turn = db.value("SELECT turn + 1 FROM sessions WHERE key = ?", (key,))
    rows.dequeue(db, numbers, RUNNING, turn=turn)
    messages = read(db, numbers)
    inherit(db, key, turn, messages)
    return begin(db, key, turn, messages)


def next_batch(db: Database, key: int) -> list[int]:
    """The messages of the next turn: one, or all steers, with all notes."""
    first = waits.next_for_turn(db, key)
    if first is None or waits.has_unchecked(db, key):
        return []
    lane, number = first
    return [*(in_lane(db, key, STEER) if lane == STEER else [number]), *in_lane(db, key, NOTE)]


def in_lane(db: Database, key: int, lane: int) -> list[int]:
    sql = f"SELECT m.id FROM {INBOX} WHERE m.target = ? AND {waits.UNCLAIMED} AND m.lane = ? ORDER BY m.seq"
    found = db.all(sql, (key, lane))
    return [] if not found or waits.has_unchecked(db, key) else [number for (number,) in found]


def read(db: Database, numbers: list[int]) -> tuple[Message, ...]:
    """In order of arrival, except that a continuation comes first."""
    sql = f"SELECT {MESSAGE}, iif(m.lane = {FIRST}, 0, m.seq) FROM messages m WHERE id = ?"
    found = sorted((db.all(sql, (number,))[0] for number in numbers), key=lambda row: row[-1])
    return tuple(_for_turn(rows.message(row)) for row in found)


def _for_turn(message: Message) -> Message:
    """Whoever has turns is a peer of the session whose answer failed."""
    return dataclasses.replace(message, reason=failures.for_peer(message.reason)) if message.reason else message


def inherit(db: Database, key: int, turn: int, messages: tuple[Message, ...]) -> None:
    """A continuation takes over the question that the restarting turn left open."""
    if any(message.kind == "notice" for message in messages):
        db.run(
            f"UPDATE messages INDEXED BY open_mail SET turn = ? WHERE target = ? AND {OPEN} AND state = {PASSED}",
            (turn, key),
        )


def held(db: Database, key: int, first: int = RUNNING, last: int = PASSED) -> list[Row]:
    """The `QUESTION` columns, lane, kind and state of a session's mail in a range of open states."""
    return db.all(
        f"""SELECT {QUESTION}, m.lane, m.kind, m.state FROM {INBOX}
        WHERE target = ? AND {OPEN} AND state BETWEEN ? AND ?""",
        (key, first, last),
    )


def _run_again(db: Database, key: int, turn: int, max_attempts: int) -> Claim | None:
    for row in held(db, key, STEERED, BORROWED):
        rows.requeue(db, key, row[0])
    waits.offer(db, key)
    claimed = held(db, key, RUNNING, RUNNING)
    ((attempt, spared),) = db.all("SELECT attempt, spared FROM sessions WHERE key = ?", (key,))
    if any(row[-3] == FIRST for row in claimed):  # a continuation runs at most once, or restarts could loop
        reason = CUT_OFF
    elif attempt - spared >= max_attempts:
        reason = f"the turn was cut off by {attempt - spared} crashes (max_attempts)"
    else:
        db.run("UPDATE sessions SET attempt = attempt + 1 WHERE key = ?", (key,))
        return Claim(turn, attempt + 1, read(db, [row[0] for row in claimed]), *sessions.data(db, key))
    finish(db, key, turn, FAILED, Verdict("failed", reason=reason))
    return None


def finish(
    db: Database,
    key: int,
    turn: int,
    outcome: int,
    verdict: Verdict,
    host: str | None = None,
    *,
    restarting: bool = True,
) -> bool:
    """End a turn and answer its question. False if it had ended already, by a cancel for instance.

    If the turn asked for a restart, its question passes to the continuation. Only a `restarting` host has such turns.
    """
    mail = [row for row in held(db, key) if row[5] == turn]
    found = bool(mail)
    if restarting and db.one("SELECT 1 FROM holds WHERE session = ? AND turn = ? AND continues", (key, turn)):
        passed = [row for row in mail if row[-2] == "question" and not answers.is_settled(db, row[0])]
        for row in passed:
            db.run(f"UPDATE messages SET state = {PASSED} WHERE id = ?", (row[0],))
            mail.remove(row)
    close(db, mail, outcome, verdict, host)
    return found


def close(db: Database, mail: list[Row], outcome: int, verdict: Verdict, host: str | None = None) -> None:
    """Settle rows from `held`."""
    reason = verdict.reason if outcome in (FAILED, CANCELLED) else None
    for row in mail:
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
    numbers = in_lane(db, key, STEER) if waits.running_turn(db, key) == turn else []
    rows.dequeue(db, numbers, STEERED, turn=turn)
    return list(read(db, numbers))


def cancel(db: Database, key: int, why: str) -> None:
    """End the running turn, and drop everything that is queued."""
    close(db, held(db, key, RUNNING, OWED), CANCELLED, Verdict("failed", reason=why))
    db.run("UPDATE sessions SET busy = 0, chain = 0 WHERE key = ?", (key,))
    for row in held(db, key, HANDED, HANDED):
        rows.requeue(db, key, row[0])
    answers.discard(db, [row[0] for row in held(db, key, QUEUED, QUEUED)], why)
