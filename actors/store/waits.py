"""Waits: what they hold back from turns, what they take, and the edges that asks add."""

import json
import time
from collections.abc import Iterable

from peerbus.actors.domain import chains, cycles
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import FIRST, FOLLOWUP, NOTE, STEER, Filter, Taken
from peerbus.actors.store import rows, sessions
from peerbus.actors.store.database import Database, Offer, Row
from peerbus.actors.store.rows import MESSAGE
from peerbus.actors.store.schema import BORROWED, INBOX, OPEN, OWED, QUEUED, RECEIVED, RUNNING

GRACE = 2  # seconds that a wait's row outlives its timeout, for a host that is slow to remove it

# Queued mail that no wait wants.
UNCLAIMED = f"""m.{OPEN} AND m.state = {QUEUED} AND NOT EXISTS (
    SELECT 1 FROM waits w WHERE w.session = m.target AND coalesce(w.ask + 1, m.id) = m.id
    AND (w.sender_id IS NULL OR w.sender_id = m.sender_id) AND (w.everything OR m.kind IN ('message', 'answer'))
)"""

# What a wait without an ask id may take: nothing from a sender with mail that the owner has yet to check.
# ?1 is the session, ?2 whether it is a mailbox.
_TAKEABLE = f"""m.target = ?1 AND m.state = {QUEUED} AND (?2 OR m.kind IN ('message', 'answer'))
    AND NOT EXISTS (SELECT 1 FROM messages INDEXED BY unchecked_mail WHERE target = ?1 AND state = {QUEUED}
        AND unchecked AND sender = m.sender AND (SELECT owner NOT NULL FROM sessions WHERE key = ?1))
    AND NOT (m.kind = 'answer' AND EXISTS (SELECT 1 FROM waits WHERE session = ?1 AND ask = m.id - 1))"""
_OLDEST_FROM = f"""SELECT m.seq, m.id FROM messages m INDEXED BY queued_from
    WHERE {_TAKEABLE} AND m.sender_id = ?3 ORDER BY m.seq LIMIT 1"""
_OLDEST = " UNION ALL ".join(
    f"""SELECT * FROM (SELECT m.seq, m.id FROM {INBOX}
    WHERE {_TAKEABLE} AND m.{OPEN} AND m.lane = {lane} ORDER BY m.seq LIMIT 1)"""
    for lane in (FIRST, STEER, FOLLOWUP, NOTE)
)


def begin(
    db: Database,
    session: int,
    wait: int,
    host: str,
    seconds: float,
    wanted: Filter,
    *,
    mailbox: bool = False,
    target: int | None = None,
) -> None:
    db.run(
        "INSERT OR REPLACE INTO waits VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (session, wait, host, time.time() + seconds + GRACE, wanted.sender, wanted.ask, target, mailbox),
    )


def end(db: Database, session: int, wait: int) -> None:
    db.run("DELETE FROM waits WHERE session = ? AND id = ?", (session, wait))
    db.run("DELETE FROM handed WHERE ask = ?", (wait,))
    if db.changes():  # its answer was on its way
        _return(db, session, wait + 1)
    else:
        rouse(db, session)


def confirm_taken(db: Database, asks: Iterable[int]) -> None:
    db.run("DELETE FROM handed WHERE ask IN (SELECT value FROM json_each(?))", (json.dumps(list(asks)),))


def any_for(db: Database, session: int) -> bool:
    return db.one("SELECT 1 FROM waits WHERE session = ? LIMIT 1", (session,)) is not None


def left_by(db: Database, host: str) -> list[Row]:
    return db.all(
        "SELECT session, id FROM waits WHERE host = ?1 UNION SELECT session, ask FROM handed WHERE host = ?1", (host,)
    )


def overdue(db: Database) -> list[Row]:
    """Waits that their host, being suspended, did not end."""
    return db.all("SELECT session, id FROM waits WHERE until < ?", (time.time(),))


def refuse_cycle(db: Database, asker: int, target: int) -> None:
    now = time.time()
    sql = "SELECT target FROM waits WHERE session = ? AND target NOT NULL AND until > ?"
    loop = cycles.loop(asker, target, lambda key: [row[0] for row in db.all(sql, (key, now))])
    if loop is not None:
        names = [db.value("SELECT id FROM sessions WHERE key = ?", (key,)) for key in loop]
        raise BusError(
            "ask-cycle",
            f"this ask would deadlock: {' -> '.join([*names, names[0]])} would wait on each other; "
            "answer the question that you were asked first, or send a message instead",
            sessions=names,
        )


def _oldest(db: Database, session: int, mailbox: bool, sender: str | None) -> int | None:
    found = db.all(_OLDEST_FROM, (session, mailbox, sender)) if sender else db.all(_OLDEST, (session, mailbox))
    return min(found)[1] if found else None


def find(db: Database, session: int, wanted: Filter, mailbox: bool) -> int | None:
    """The message that this wait would take now. An answer is found even if it was taken before."""
    if wanted.ask is None:
        return _oldest(db, session, mailbox, wanted.sender)
    found: int | None = db.value(
        "SELECT id FROM messages WHERE id = ? AND target = ? AND coalesce(?, sender_id) = sender_id",
        (wanted.ask + 1, session, wanted.sender),
    )
    return found


def take(db: Database, session: int, number: int, turn: int | None, mailbox: bool) -> Taken:
    (row,) = db.all(f"SELECT {MESSAGE}, m.answered_in, m.state, m.settled_at FROM messages m WHERE id = ?", (number,))
    if row[9] != QUEUED:
        db.run("DELETE FROM handed WHERE ask = ?", (number - 1,))
        return Taken._make((*row[:9], row[10] if db.changes() else None))
    running = None if turn is None else running_turn(db, session)
    if turn not in (0, running):
        running = None
    kept = OWED if row[2] == "question" else RECEIVED
    now = rows.dequeue(db, [number], kept if mailbox or running is None else BORROWED, turn=running)
    if mailbox and running is not None:  # an external session, which gets all of its mail this way
        (found,) = db.all("SELECT chain, source, sender_id FROM messages WHERE id = ?", (number,))
        taken = chains.Input._make((*found, True))
        sql = "UPDATE sessions SET chain = iif(?, 0, max(chain, ?)) WHERE key = ?"
        db.run(sql, (taken.starts_anew, taken.chain, session))
    return Taken._make((*row[:9], now))


def put_back(db: Database, session: int, taken: Taken) -> None:
    """Undo a take whose caller was cancelled before it saw the message, unless a cut-off has undone it."""
    number = taken.number
    sql = f"SELECT 1 FROM messages WHERE id = ? AND settled_at = ? AND state IN ({BORROWED}, {OWED}, {RECEIVED})"
    if db.one(sql, (number, taken.at)):
        _return(db, session, number)


def _return(db: Database, session: int, number: int) -> None:
    if sessions.by_key(db, session):
        rows.requeue(db, session, number)
        if not (number & 1 and offer_answer(db, session, number - 1)):
            rouse(db, session)


def running_turn(db: Database, session: int) -> int | None:
    sql = f"""SELECT turn FROM sessions WHERE key = ?1
        AND (busy OR EXISTS (SELECT 1 FROM {INBOX} WHERE target = ?1 AND {OPEN} AND state = {RUNNING}))"""
    turn: int | None = db.value(sql, (session,))
    return turn


def offer_answer(db: Database, session: int, ask: int) -> bool:
    """Tell those who wait for one answer. False if nobody does."""
    found = db.all("SELECT id, host FROM waits WHERE session = ? AND ask = ?", (session, ask))
    db.notices += [Offer(*row) for row in found]
    return bool(found)


def offer(db: Database, session: int) -> None:
    """Tell the oldest wait of each kind that has mail. When it ends, the next one is told."""
    for wait, host, sender, mailbox in db.all(
        """SELECT min(id), host, sender_id, everything FROM waits WHERE session = ? AND ask IS NULL
        GROUP BY host, sender_id ORDER BY 1""",
        (session,),
    ):
        if _oldest(db, session, mailbox, sender) is not None:
            db.notices.append(Offer(wait, host))


def next_for_turn(db: Database, session: int) -> Row | None:
    """The lane and id of the message that would start the next turn."""
    return db.one(
        f"""SELECT m.lane, m.id FROM {INBOX} WHERE m.target = ? AND {UNCLAIMED} AND m.lane < {NOTE}
        ORDER BY m.lane, m.seq LIMIT 1""",
        (session,),
    )


def has_unchecked(db: Database, session: int) -> bool:
    sql = f"""SELECT 1 FROM messages INDEXED BY unchecked_mail
        WHERE target = ? AND state = {QUEUED} AND unchecked LIMIT 1"""
    return db.one(sql, (session,)) is not None


def rouse(db: Database, session: int) -> None:
    """After a session's queue or waits changed, tell whoever can now take something."""
    if not db.one(f"SELECT 1 FROM {INBOX} WHERE target = ? AND {OPEN} AND state = {QUEUED} LIMIT 1", (session,)):
        return
    offer(db, session)
    peer = sessions.by_key(db, session)
    if peer is None:
        return
    if (peer.agent and next_for_turn(db, session)) or (peer.owner and (peer.external or has_unchecked(db, session))):
        sessions.call_on(db, peer)
