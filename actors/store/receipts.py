"""Receipts, and the retention of settled mail."""

from peerbus.actors.domain import ids
from peerbus.actors.domain.records import Outcome, Receipt, ReceiptStatus
from peerbus.actors.store import schema
from peerbus.actors.store.database import Database

STATUS: dict[int, tuple[ReceiptStatus, Outcome | None]] = {
    schema.QUEUED: ("queued", None),
    schema.RUNNING: ("claimed", "running"),
    schema.STEERED: ("claimed", "running"),
    schema.BORROWED: ("received", None),
    schema.PASSED: ("claimed", "running"),
    schema.HANDED: ("queued", None),
    schema.OWED: ("received", None),
    schema.COMPLETED: ("claimed", "completed"),
    schema.FAILED: ("claimed", "failed"),
    schema.CANCELLED: ("claimed", "cancelled"),
    schema.RECEIVED: ("received", None),
    schema.DISCARDED: ("discarded", None),
}

_BATCH = 500  # rows looked at per transaction: a few milliseconds


def receipt(db: Database, session: int, number: int) -> Receipt:
    """For the sender, or for a receiver that took the message with a wait or an ask."""
    row = db.one(
        """SELECT sender = ?2, target = ?2, kind, state, target_id, turn, reason, sent_at, settled_at, sender_id,
        iif(target = ?2, body, NULL) FROM messages WHERE id = ?1 AND ?2 IN (sender, target)""",
        (number, session),
    )
    if row is None:
        return Receipt("unknown")
    own, addressed, kind, state, target, turn, reason, sent_at, settled_at, sender, text = row
    status, outcome = STATUS[state]
    # A wait with an ask id returns the answer even if a turn has had it.
    taken = status == "received" or (kind == "answer" and state != schema.QUEUED)
    if not (own or taken):
        return Receipt("unknown")
    if status == "queued":
        settled_at = None
    latency = None if settled_at is None else max(0.0, settled_at - sent_at)
    turn, sender = turn if outcome else None, sender if addressed else None
    return Receipt(status, target, turn, outcome, reason, sent_at, settled_at, latency, text, sender)


def target_app(db: Database, number: int) -> str | None:
    app: str | None = db.value("SELECT app FROM messages m JOIN sessions s ON s.key = target WHERE m.id = ?", (number,))
    return app


def batch_before(db: Database, after: int, cutoff: float) -> int | None:
    """The last id of the next batch of messages sent before `cutoff`."""
    sql = f"SELECT max(id) FROM (SELECT id FROM messages WHERE id > ? AND id < ? ORDER BY id LIMIT {_BATCH})"
    last: int | None = db.value(sql, (after, ids.first_at(cutoff)))
    return last


def purge(db: Database, app: str | None, after: int, last: int, cutoff: float) -> None:
    """Delete mail settled before `cutoff`, unless it is another application's or half of an open ask."""
    db.run(
        f"""DELETE FROM messages AS m WHERE id > ?1 AND id <= ?2 AND NOT {schema.OPEN} AND settled_at < ?3
        AND NOT EXISTS (SELECT 1 FROM sessions WHERE key = iif(m.target, m.target, m.sender) AND app IS NOT ?4
            AND app NOT NULL)
        AND NOT EXISTS (SELECT 1 FROM messages WHERE id = m.id + 1 - 2 * (m.id & 1)
            AND ({schema.OPEN} OR settled_at >= ?3))""",
        (after, last, cutoff, app),
    )
