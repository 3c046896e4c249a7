"""Settling questions. Each gets exactly one answer row: the first that is committed."""

import time
from typing import NamedTuple

from peerbus.actors.domain import checks, ids
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import FOLLOWUP, Ending, Taken
from peerbus.actors.domain.records import AskStatus, Replied
from peerbus.actors.store import rows, sessions, waits
from peerbus.actors.store.database import Answered, Database, Row
from peerbus.actors.store.schema import DISCARDED, INBOX, OPEN, OWED, PASSED, QUEUED, RECEIVED, RUNNING

QUESTION = "m.id, m.sender, m.sender_id, m.target, m.target_id, m.turn, m.chain"


# The host of the ask's own wait, and whether anyone else waits for the same answer.
_WAITING = """SELECT host, EXISTS (SELECT 1 FROM waits WHERE session = ?1 AND ask = ?2 AND id != ?2)
    FROM waits WHERE session = ?1 AND id = ?2 AND target NOT NULL"""


class Verdict(NamedTuple):
    status: AskStatus
    text: str = ""
    reason: str | None = None


def verdict(ending: Ending, max_bytes: int) -> Verdict:
    """What the asker, if there is one, gets from a turn that did not reply."""
    text = ending.text
    if ending.failure is not None:
        return Verdict("failed", reason=ending.failure)
    if not text or text.isspace():
        instead = f": its result has the type {ending.returned}" if ending.returned else ""
        return Verdict("failed", reason=f"the turn ended without giving any text{instead}")
    text = checks.mended(text)  # the turn is over, so nobody could correct one bad character
    size = len(text) if text.isascii() else len(text.encode())
    if size > max_bytes:
        return Verdict("failed", reason=f"the answer is too large: {size} bytes, and max_answer_bytes is {max_bytes}")
    return Verdict("answered", text)


def settle(db: Database, question: Row, verdict: Verdict, host: str | None = None) -> None:
    """Answer a question, given its `QUESTION` columns, unless it has an answer.

    Given `host`, the name of this one, the same commit marks the answer as taken by an ask that waits for it.
    """
    ask, asker, asker_id, target, target_id, turn, chain = question[:7]
    status, text, reason = verdict
    direct, others = (host and db.one(_WAITING, (asker, ask))) or (None, True)
    if direct:
        db.run("DELETE FROM waits WHERE session = ? AND id = ?", (asker, ask))
        if direct != host:
            db.run("INSERT INTO handed VALUES (?, ?, ?)", (ask, asker, direct))
    queued = not direct and asker != 0  # the application has no inbox: it reads an answer by its id
    if not direct and (is_settled(db, ask) or (asker and sessions.by_key(db, asker) is None)):
        return
    now = time.time()
    db.run(
        f"""INSERT INTO messages (id, target, sender, state, lane, seq, chain, kind, source, target_id,
            sender_id, sent_at, settled_at, reason, ask_status, answered_in, body)
        VALUES (?, ?, ?, ?, {FOLLOWUP}, ?, ?, 'answer', 'peer-bus-message', ?, ?, ?, ?, ?, ?, ?, ?)""",
        (
            *(ask + 1, asker, target, QUEUED if queued else RECEIVED),
            *(rows.next_seq(db, asker) if queued else None, chain, asker_id, target_id),
            *(now, None if queued else now, reason, status, turn, text),
        ),
    )
    if direct:
        db.notices.append(Answered(ask, direct, asker, as_taken(ask, target_id, status, text, reason, turn, now)))
    if others:
        db.run("UPDATE waits SET target = NULL WHERE session = ? AND ask = ?", (asker, ask))
        if not waits.offer_answer(db, asker, ask) and queued:
            waits.rouse(db, asker)


def as_taken(
    ask: int, sender: str, status: AskStatus, text: str, reason: str | None, turn: int | None, at: float
) -> Taken:
    """An answer that was taken in the commit that made it."""
    return Taken(ask + 1, sender, "answer", "peer-bus-message", text, status, reason, at, turn, at)


def is_settled(db: Database, ask: int) -> bool:
    return db.one("SELECT 1 FROM messages WHERE id = ?", (ask + 1,)) is not None


def not_asked() -> BusError:
    return BusError("no-pending-ask", "you asked no question with that id; use the ask id that ask gave")


def target_of(db: Database, asker: int, ask: int) -> int:
    """Whom a session asked. Refuses an id that is not one of its own questions."""
    target = db.value(
        """SELECT target FROM messages WHERE id = ?1 AND sender = ?2 AND kind = 'question'
        UNION ALL SELECT sender FROM messages WHERE id = ?1 + 1 AND target = ?2 AND kind = 'answer'""",
        (ask, asker),
    )
    if target is None:
        raise not_asked()
    return int(target)


def reply(db: Database, session: int, ask: int | None, turn: int | None, text: str, host: str | None) -> Replied:
    """Answer a question that the session holds: the one named, or else its only one."""
    held = db.all(
        f"""SELECT {QUESTION} FROM {INBOX if ask is None else "messages m"}
        WHERE m.target = ?1 AND m.{OPEN} AND m.state IN ({RUNNING}, {PASSED}, {OWED}) AND m.kind = 'question'
        AND {"?2 IS NULL" if ask is None else "m.id = ?2"} AND (?3 IS NULL OR m.turn = ?3)
        AND NOT EXISTS (SELECT 1 FROM messages WHERE id = m.id + 1) LIMIT 10""",
        (session, ask, turn or None),
    )
    if len(held) > 1:
        choices = ", ".join(ids.show(question[0]) for question in held)
        raise BusError("no-pending-ask", f"you hold several questions; give the ask id of one: {choices}")
    if not held and ask is None and (earlier := _answered_before(db, session)):
        return earlier
    if not held:
        which = "no unanswered question" if ask is None else "no unanswered question with that id"
        raise BusError("no-pending-ask", f"you hold {which}; to say something new, send a message")
    (question,) = held
    db.run(f"UPDATE messages SET state = {RECEIVED} WHERE id = ? AND state = {OWED}", (question[0],))
    settle(db, question, Verdict("answered", text), host)
    return Replied(ids.show(question[0]), question[2])


def _answered_before(db: Database, session: int) -> Replied | None:
    """A turn that runs again repeats its reply. The first answer stands, and the turn goes on."""
    row = db.one(
        f"""SELECT m.id, m.sender_id FROM {INBOX} WHERE m.target = ?1 AND m.{OPEN} AND m.state = {RUNNING}
        AND m.kind = 'question' AND (SELECT attempt FROM sessions WHERE key = ?1) > 1""",
        (session,),
    )
    return None if row is None else Replied(ids.show(row[0]), row[1])


def discard(db: Database, numbers: list[int], reason: str) -> None:
    """Drop queued messages, and tell those who asked."""
    rows.dequeue(db, numbers, DISCARDED, reason=reason)
    for number in numbers:
        question = db.one(f"SELECT {QUESTION} FROM messages m WHERE id = ? AND kind = 'question'", (number,))
        if question is not None:
            settle(db, question, Verdict("discarded", reason=reason))
