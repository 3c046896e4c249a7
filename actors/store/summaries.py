"""What a host remembers of a session and of a pair, so that a plain message reads nothing from the file.

Each is loaded when it is first needed in a transaction. The code that writes keeps it in step, or drops it.
"""

from peerbus.actors.domain.attempt import TurnRow
from peerbus.actors.domain.delivery import Pair
from peerbus.actors.domain.post import NOTE
from peerbus.actors.domain.wait import ANY_MESSAGE
from peerbus.actors.store.host_store import MAX_REMEMBERED, Store, Summary
from peerbus.actors.store.schema import HAS_OWN_ID, IS_QUEUED, TURN_COLUMNS

_QUEUED = f"SELECT 1 FROM messages INDEXED BY queue WHERE target = ?1 AND {IS_QUEUED}"
# One statement, since each commit of another host makes this one load again. A session with no turn has NULLs.
_SUMMARY = f"""SELECT EXISTS ({_QUEUED} AND lane < {NOTE}), EXISTS ({_QUEUED} AND lane = {NOTE}),
    EXISTS (SELECT 1 FROM waits WHERE session = ?1 AND question = {ANY_MESSAGE}),
    EXISTS (SELECT 1 FROM session_data WHERE session = ?1),
    EXISTS (SELECT 1 FROM waits WHERE session = ?1 AND question > {ANY_MESSAGE}), {TURN_COLUMNS}
    FROM (SELECT 1) LEFT JOIN turns INDEXED BY turns_of ON session = ?1"""
_FLAGS = 5  # columns of that
_PAIR = f"""SELECT count(*), count(*) FILTER (WHERE lane = {NOTE}),
    (SELECT coalesce(max(rate_number), 0) FROM messages WHERE target = ?1 AND sender = ?2 AND rate_number IS NOT NULL),
    EXISTS (SELECT 1 FROM correspondents WHERE target = ?1 AND sender = ?2)
    FROM messages INDEXED BY queue_by_sender
    WHERE target = ?1 AND sender_id = ?3 AND {IS_QUEUED} AND sender = ?2 AND {HAS_OWN_ID}"""


def of_session(db: Store, session: int) -> Summary:
    return db.summaries.get(session) or _load(db, session)


def _load(db: Store, session: int) -> Summary:
    if len(db.summaries) >= MAX_REMEMBERED:
        db.summaries.clear()
    rows = db.all(_SUMMARY, (session,))
    has_waking_mail, has_notes, has_waits, has_data, has_asks = rows[0][:_FLAGS]
    turns = [TurnRow(*row[_FLAGS:]) for row in rows if row[_FLAGS] is not None]
    summary = db.summaries[session] = Summary(
        [turn for turn in turns if turn.open],
        [turn.row for turn in turns if not turn.open],
        max((turn.number for turn in turns), default=0),
        has_waking_mail,
        has_notes,
        has_waits,
        has_data,
        None if has_asks else set(),
    )
    return summary


def of_pair(db: Store, target: int, sender: int, sender_id: str) -> Pair:
    """Its queue is counted once, so that a send never counts a deep inbox."""
    pair = db.pairs.get((target, sender))
    if pair is None:
        if len(db.pairs) >= MAX_REMEMBERED:
            db.pairs.clear()
        pair = db.pairs[target, sender] = Pair(*db.all(_PAIR, (target, sender, sender_id))[0])
    return pair
