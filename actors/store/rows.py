"""Message rows: reading them, and moving them between states."""

import time
from collections.abc import Iterable

from peerbus.actors.domain import ids
from peerbus.actors.domain.records import Message
from peerbus.actors.store.database import Database, Row
from peerbus.actors.store.schema import QUEUED

MESSAGE = "m.id, m.sender_id, m.kind, m.source, m.body, m.ask_status, m.reason, m.sent_at"


def message(row: Row) -> Message:
    """From a row that starts with the `MESSAGE` columns."""
    number, sender, kind, source, body, status, reason, sent_at = row[:8]
    ask_id = ids.show(number & ~1) if kind in ("question", "answer") else None
    return Message(ids.show(number), sender, kind, source, body, ask_id, status, reason, sent_at)


def next_seq(db: Database, key: int) -> int:
    db.run("UPDATE sessions SET arrivals = arrivals + 1 WHERE key = ?", (key,))
    return int(db.value("SELECT arrivals FROM sessions WHERE key = ?", (key,)))


def count(db: Database, number: int, change: int) -> None:
    """Keep the backlog in step with a message that enters (1) or leaves (-1) the queue."""
    db.run(
        """INSERT INTO backlog SELECT target, sender, ?2 FROM messages WHERE id = ?1 AND number NOT NULL
        ON CONFLICT DO UPDATE SET pending = pending + ?2""",
        (number, change),
    )


def dequeue(
    db: Database, numbers: Iterable[int], state: int, *, turn: int | None = None, reason: str | None = None
) -> float:
    now = time.time()
    for number in numbers:
        db.run(
            """UPDATE messages SET state = ?, turn = ?, settled_at = ?,
            reason = iif(kind = 'answer', reason, ?) WHERE id = ?""",
            (state, turn, now, reason, number),
        )
        count(db, number, -1)
    return now


def requeue(db: Database, key: int, number: int) -> None:
    """Put a message back in its old place. An answer that went straight to its ask gets a new one."""
    seq = db.value("SELECT seq FROM messages WHERE id = ?", (number,)) or next_seq(db, key)
    db.run(
        f"UPDATE messages SET state = {QUEUED}, seq = ?, turn = NULL, settled_at = NULL WHERE id = ?",
        (seq, number),
    )
    count(db, number, 1)
