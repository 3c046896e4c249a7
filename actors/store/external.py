"""Sessions whose turns run in a client, which tells the bus when one begins and ends.

A client that takes a turn's input is handed mail, and confirms it once a turn really has it. One that
cannot is a mailbox: its model takes mail with a wait. Either way a cut-off turn is not run again.
"""

from peerbus.actors.domain import ids
from peerbus.actors.domain.mail import NOTE, STEER, Inbox, Peer
from peerbus.actors.domain.records import Message
from peerbus.actors.store import answers, rows, turns, waits
from peerbus.actors.store.answers import Verdict
from peerbus.actors.store.database import Database, Row
from peerbus.actors.store.schema import BORROWED, FAILED, HANDED, INBOX, OWED, QUEUED, RECEIVED, RUNNING

_COUNTED = 100  # a nudge needs to know of some mail, not how deep it lies


def inbox(db: Database, peer: Peer) -> Inbox:
    sql = f"""SELECT m.lane FROM {INBOX} WHERE m.target = ? AND {waits.UNCLAIMED} AND m.unchecked IS NOT 1
        LIMIT {_COUNTED}"""
    lanes = [lane for (lane,) in db.all(sql, (peer.key,))]
    turn = waits.running_turn(db, peer.key)
    return Inbox(
        turn,
        len(lanes) - lanes.count(NOTE),
        lanes.count(STEER),
        lanes.count(NOTE),
        db.value("SELECT arrivals FROM sessions WHERE key = ?", (peer.key,)),
        tuple(ids.show(row[0]) for row in _owed(db, peer.key, turn)),
        tuple(ids.show(row[0]) for row in turns.held(db, peer.key, HANDED, HANDED)),
        peer.owner,
    )


def _owed(db: Database, key: int, turn: int | None) -> list[Row]:
    return [row for row in turns.held(db, key, OWED, OWED) if turn is not None and row[5] == turn]


def begin(db: Database, key: int, turn: int | None) -> int:
    """A turn has begun, under the client's number or else the next. One that never ended has failed."""
    running = waits.running_turn(db, key)
    if running is not None and running == turn:
        return running
    end(db, key, FAILED, Verdict("failed", reason="the turn was interrupted"))
    db.run("UPDATE sessions SET turn = coalesce(?, turn + 1), attempt = 1, busy = 1 WHERE key = ?", (turn, key))
    return int(db.value("SELECT turn FROM sessions WHERE key = ?", (key,)))


def end(db: Database, key: int, outcome: int, verdict: Verdict, host: str | None = None) -> None:
    """End the running turn, if there is one."""
    turn = waits.running_turn(db, key)
    if turn is None:
        return
    turns.finish(db, key, turn, outcome, verdict, host)
    owed = _owed(db, key, turn)
    if len(owed) > 1 and verdict.status == "answered":  # one text must not go to several askers
        verdict = Verdict("failed", reason="the turn took several questions, and did not reply to this one")
    turns.close(db, owed, outcome, verdict, host)
    db.run("UPDATE sessions SET busy = 0, chain = 0 WHERE key = ?", (key,))


def hand(db: Database, peer: Peer, *, may_start: bool) -> tuple[Message, ...]:
    """What to give the client now: steers for a running turn, or else the next turn's mail."""
    if waits.running_turn(db, peer.key) is not None:
        numbers = turns.in_lane(db, peer.key, STEER)
    elif may_start and not (peer.archived or peer.held or turns.held(db, peer.key, HANDED, HANDED)):
        numbers = turns.next_batch(db, peer.key)
    else:
        numbers = []
    rows.dequeue(db, numbers, HANDED)
    return turns.read(db, numbers)


def _handed(db: Database, key: int, numbers: list[int] | None) -> list[int]:
    """What the client was given, or took with a wait, and has not confirmed."""
    held = [*turns.held(db, key, HANDED, HANDED), *turns.held(db, key, BORROWED, BORROWED)]
    return [row[0] for row in held if numbers is None or row[0] in numbers]


def confirm(db: Database, key: int, numbers: list[int], turn: int) -> bool:
    """Queued mail counts too: a host may have died after the client took it. False if none was outstanding."""
    sql = f"SELECT state FROM messages WHERE id = ? AND target = ? AND state IN ({QUEUED}, {HANDED}, {BORROWED})"
    states = {number: state for number in numbers if (state := db.value(sql, (number, key))) is not None}
    if not states:
        return False
    for number, state in list(states.items()):
        if state == BORROWED:
            db.run(f"UPDATE messages SET state = {RECEIVED} WHERE id = ?", (number,))
            del states[number]
        elif state == HANDED:
            rows.requeue(db, key, number)
    begin(db, key, turn)
    rows.dequeue(db, states, RUNNING, turn=turn)
    turns.inherit(db, key, turn, turns.read(db, list(states)))
    return True


def borrow_answer(db: Database, key: int, ask: int) -> None:
    """Count the answer that an ask has just taken as unconfirmed, like what a wait takes."""
    if (turn := waits.running_turn(db, key)) is not None:
        sql = f"UPDATE messages SET state = {BORROWED}, turn = ? WHERE id = ? AND target = ? AND state = {RECEIVED}"
        db.run(sql, (turn, ask + 1, key))


def give_back(db: Database, key: int, numbers: list[int] | None, discard: str | None = None) -> None:
    """Return handed mail (None: all) to its place, or `discard` it with that reason."""
    numbers = _handed(db, key, numbers)
    for number in numbers:
        rows.requeue(db, key, number)
    if discard is not None:
        answers.discard(db, numbers, discard)
    waits.offer(db, key)


def discard_waiting(db: Database, key: int, reason: str) -> None:
    answers.discard(db, [row[0] for row in turns.held(db, key, QUEUED, QUEUED)], reason)


def cut_off(db: Database, peer: Peer) -> None:
    """The client, or the host that spoke for it, has gone."""
    give_back(db, peer.key, None)  # first: the turn's end would keep what its waits took
    end(db, peer.key, FAILED, Verdict("failed", reason=turns.ended_by(peer)))
