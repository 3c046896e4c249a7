"""Admitting a message: the last checks and the insert, inside one transaction."""

import time
from typing import NamedTuple

from peerbus.actors.domain import chains, ids, keys
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import NOTE, Claim, Committed, Filter, Peer, Post, Stale
from peerbus.actors.domain.records import Message, TargetState
from peerbus.actors.domain.settings import Settings
from peerbus.actors.store import answers, rows, turns, waits
from peerbus.actors.store.database import Conflict, Database, Row
from peerbus.actors.store.schema import BORROWED, INBOX, OPEN, QUEUED, RUNNING


class Cleared(NamedTuple):
    """A message with the decisions that let it through. `numbers` is None if no rate applies."""

    post: Post
    sender: Peer | None
    target: Peer
    limits: Settings
    numbers: range | None


class Facts(NamedTuple):
    """The target as the commit finds it."""

    version: int
    owner: str | None
    turn: int
    arrivals: int
    sender_version: int | None
    last_number: int | None
    first_state: int | None  # of its open mail: None if it has no mail and no turn
    waiting: bool
    pending: int | None
    chain: int = 0
    replaces: Row | None = None


_FACTS = f"""SELECT version, owner, turn, arrivals,
    (SELECT version FROM sessions WHERE key = ?2),
    (SELECT max(number) FROM messages WHERE target = ?1 AND sender = ?2),
    (SELECT state FROM {INBOX} WHERE target = ?1 AND {OPEN} AND state <= {BORROWED} LIMIT 1),
    EXISTS (SELECT 1 FROM waits WHERE session = ?1),
    (SELECT pending FROM backlog WHERE target = ?1 AND sender = ?2)
FROM sessions WHERE key = ?1"""

_RESULT = "id, target_id, via, pending, replaced, note"


def by_id(db: Database, number: int) -> Committed | None:
    row = db.one(f"SELECT {_RESULT} FROM messages WHERE id = ?", (number,))
    return None if row is None else Committed(*row)


def by_key(db: Database, post: Post, target: int) -> Committed | None:
    row = db.one(
        f"SELECT {_RESULT}, kind, body FROM messages WHERE target = ? AND sender = ? AND key = ?",
        (target, post.sender.key, post.key),
    )
    if row is None:
        return None
    *result, kind, body = row
    first = Committed(*result)
    keys.check_repeat(post, first.id, kind, body)
    return first


def last_number(db: Database, sender: int, target: int) -> int:
    return db.value("SELECT max(number) FROM messages WHERE target = ? AND sender = ?", (target, sender)) or 0


def sent_at(db: Database, sender: int, target: int, number: int) -> float | None:
    sql = "SELECT sent_at FROM messages WHERE target = ? AND sender = ? AND number = ?"
    when: float | None = db.value(sql, (target, sender, number))
    return when


def newest_id(db: Database) -> int:
    return db.value("SELECT max(id) FROM messages") or 0


def check(db: Database, cleared: Cleared) -> Facts:
    """Confirm that the decisions still hold, then check backlog, chain and cycle."""
    post, sender, target, limits, numbers = cleared
    row = db.one(_FACTS, (target.key, post.sender.key))
    if row is None or row[0] != target.version or (post.deadline and time.monotonic() >= post.deadline):
        raise Stale
    facts = Facts(*row)
    if sender is None:
        return facts
    if facts.sender_version != sender.version or (numbers is not None and (facts.last_number or 0) + 1 not in numbers):
        raise Stale
    if post.supersede:
        facts = facts._replace(replaces=_newest_plain(db, sender, target.key))
    if 0 < limits.max_pending_per_pair <= (facts.pending or 0) and facts.replaces is None:
        raise BusError(
            "target-backlog",
            f"{target.id} has {facts.pending} unread messages from you (max_pending_per_pair); "
            "wait until it has caught up, or use supersede",
        )
    if limits.max_chain:
        facts = facts._replace(chain=chains.extend(_chain(db, sender.key), limits.max_chain))
    if post.waiter and facts.waiting:
        waits.refuse_cycle(db, sender.key, target.key)
    return facts


def _newest_plain(db: Database, sender: Peer, target: int) -> Row | None:
    return db.one(
        f"""SELECT id, seq FROM messages INDEXED BY queued_from WHERE target = ? AND sender_id = ?
        AND state = {QUEUED} AND sender = ? AND kind = 'message' ORDER BY seq DESC LIMIT 1""",
        (target, sender.id, sender.key),
    )


def _chain(db: Database, session: int) -> int:
    """The length of the chain that has led to a session's running turn, or to what a client's turn has waited for."""
    found = db.all(
        f"""SELECT chain, source, sender_id, state = {RUNNING} AND lane < {NOTE} FROM {INBOX}
        WHERE target = ? AND {OPEN} AND state BETWEEN {RUNNING} AND {BORROWED}""",
        (session,),
    )
    waited: int = db.value("SELECT chain FROM sessions WHERE key = ?", (session,))
    return max(waited, chains.length([chains.Input(*row) for row in found]))


def admit(
    db: Database,
    cleared: Cleared,
    facts: Facts,
    via: TargetState,
    *,
    note: str | None = None,
    unchecked: bool = False,
    claim: bool = False,
) -> tuple[Committed, Claim | None]:
    """Insert a checked message. With `claim`, one that finds the session empty starts its turn at once."""
    post, sender, target, _, numbers = cleared
    now = time.time()
    claim = claim and facts.first_state is None and not facts.waiting and post.lane != NOTE
    replaced, seq = facts.replaces or (None, facts.arrivals + 1)
    # A session's message that no rate binds is number 0: it counts in the backlog, and in no window.
    number = None if sender is None else 0 if numbers is None else (facts.last_number or 0) + 1
    pending = (facts.pending or 0) + (number is not None and not claim and replaced is None)
    sender_id, source = post.sender.id or None, post.source
    try:
        db.run(
            """INSERT INTO messages (id, target, sender, state, lane, seq, number, turn, chain, unchecked, kind,
                source, target_id, sender_id, sent_at, settled_at, key, via, pending, replaced, note, body)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            (
                *(post.id, target.key, post.sender.key, RUNNING if claim else QUEUED, post.lane, seq, number),
                *(facts.turn + 1 if claim else None, facts.chain, unchecked and number is not None),
                *(post.kind, source, target.id, sender_id, now, now if claim else None),
                *(post.key, via, pending, replaced, note, post.body),
            ),
        )
    except Conflict:  # the id or the key: a twin was committed meanwhile
        raise Stale from None
    # A forwarded question may outlive its asker's host, and nobody would end that wait.
    if post.waiter and not (post.deadline and not db.one("SELECT 1 FROM hosts WHERE name = ?", (post.waiter,))):
        waits.begin(db, post.sender.key, post.id, post.waiter, post.patience, Filter(None, post.id), target=target.key)
    if claim:
        id = ids.show(post.id)
        ask_id = id if post.kind == "question" else None
        message = Message(id, sender_id, post.kind, source, post.body, ask_id, None, None, now)
        return Committed(post.id, target.id, via, pending), turns.begin(db, target.key, facts.turn + 1, (message,))
    db.run("UPDATE sessions SET arrivals = arrivals + 1 WHERE key = ?", (target.key,))
    rows.count(db, post.id, 1)
    if replaced is not None:
        answers.discard(db, [replaced], f"superseded by {ids.show(post.id)}")
    busy = post.waiter is not None and waits.running_turn(db, target.key) is not None
    return Committed(post.id, target.id, via, pending, replaced, note, busy), None


def unchecked_senders(db: Database, target: int) -> list[Row]:
    """Id, sender's key and sender's id of the mail that its owner has yet to check."""
    return db.all(
        f"""SELECT id, sender, sender_id FROM messages INDEXED BY unchecked_mail
        WHERE target = ? AND state = {QUEUED} AND unchecked""",
        (target,),
    )


def mark_checked(db: Database, numbers: list[int]) -> None:
    for number in numbers:
        db.run("UPDATE messages SET unchecked = 0 WHERE id = ?", (number,))
