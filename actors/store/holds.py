"""The store's side of a restart: the hold on the session that asked, and the notice that ends it."""

import time
from typing import NamedTuple

from peerbus.actors.domain import chains, ids
from peerbus.actors.domain.mail import FIRST, NOTE, USER, Peer, Post
from peerbus.actors.domain.settings import Settings
from peerbus.actors.store import inbox, sessions, turns, waits
from peerbus.actors.store.answers import Verdict
from peerbus.actors.store.database import Database, Row
from peerbus.actors.store.schema import COMPLETED, FAILED, INBOX, OPEN, OWED, PASSED, QUEUED, RECEIVED, RUNNING

_KEY = "restart:"
_READING = 600  # seconds for which a mailbox, which has no turns, counts as acting on the notice that it took
_JUST_READ = f"""SELECT key FROM messages WHERE target = ? AND sender = 0 AND kind = 'notice'
    AND state = {RECEIVED} AND settled_at > ? ORDER BY id DESC LIMIT 1"""


class Hold(NamedTuple):
    session: int
    host: str
    turn: int | None
    continues: bool
    restart: str


class Delivery(NamedTuple):
    """What became of a restart's notice."""

    open: bool
    cut_off: bool


def of_app(db: Database, app: str | None) -> list[Hold]:
    sql = "SELECT holds.* FROM holds CROSS JOIN sessions ON key = session WHERE app IS ?"
    return [Hold(*row) for row in db.all(sql, (app,))]


def of(db: Database, session: int) -> Hold | None:
    row = db.one("SELECT * FROM holds WHERE session = ?", (session,))
    return None if row is None else Hold(*row)


def place(db: Database, session: int, host: str, continues: bool, restart: str) -> str | None:
    """Hold a session. Returns the id of the restart whose notice it is acting on, if any."""
    db.run(
        "INSERT INTO holds VALUES (?, ?, ?, ?, ?)",
        Hold(session, host, waits.running_turn(db, session), continues, restart),
    )
    _mark(db, session, held=True)
    sql = f"SELECT key FROM {INBOX} WHERE target = ? AND {OPEN} AND state = {RUNNING} AND kind = 'notice'"
    key: str | None = db.value(sql, (session,)) or db.value(_JUST_READ, (session, time.time() - _READING))
    return key and key.removeprefix(_KEY)


def _mark(db: Database, session: int, *, held: bool) -> None:
    db.run("UPDATE sessions SET held = ?, version = version + 1 WHERE key = ?", (held, session))


def end_asking_turn(db: Database, peer: Peer, hold: Hold) -> None:
    """If it was cut off, it is never run again."""
    if hold.turn is not None:
        turns.finish(db, peer.key, hold.turn, FAILED, Verdict("failed", reason=turns.ended_by(peer)))


def open_questions(db: Database, session: int) -> list[tuple[str, str | None]]:
    """Ask id and asker of what the continuation will inherit."""
    return [(ids.show(row[0]), row[2]) for row in turns.held(db, session, PASSED, PASSED)]


def stalled_asks(db: Database, host: str, app: str | None) -> list[Row]:
    """Asker and wait id of the application's waits in `host` for answers that only its successor can give."""
    return db.all(
        f"""SELECT w.session, w.id FROM waits w CROSS JOIN messages m ON m.id = w.ask
        CROSS JOIN sessions t ON t.key = m.target LEFT JOIN sessions asker ON asker.key = w.session
        WHERE w.host = ?1 AND m.state IN ({QUEUED}, {PASSED}) AND (w.session = 0 OR asker.app = ?2)
        AND t.app = ?2 AND t.agent NOT NULL AND coalesce(t.owner, ?1) = ?1""",
        (host, app),
    )


def lift(db: Database, peer: Peer, *, continued: bool) -> None:
    db.run("DELETE FROM holds WHERE session = ?", (peer.key,))
    _mark(db, peer.key, held=False)
    if not continued:
        passed = [row for row in turns.held(db, peer.key, PASSED, PASSED) if row[5] != waits.running_turn(db, peer.key)]
        turns.close(db, passed, COMPLETED, Verdict("failed", reason="the restart that was to answer it did not happen"))
    if peer.agent is not None:
        sessions.call_on(db, peer)


def notify(db: Database, peer: Peer, number: int, restart: str, text: str, *, wake: bool) -> None:
    post = Post(number, USER, peer.id, text, 0, "notice", FIRST if wake else NOTE, _KEY + restart)
    cleared = inbox.Cleared(post, None, peer, Settings(), None)
    inbox.admit(db, cleared, inbox.check(db, cleared)._replace(chain=_chain_of_asking_turn(db, peer)), "stored")
    waits.rouse(db, peer.key)


def _chain_of_asking_turn(db: Database, peer: Peer) -> int:
    """The notice carries it on, or a loop with a restart in it would never end. Only a mailbox's waits wake it."""
    found = db.all(
        f"""SELECT chain, source, sender_id, lane < {NOTE} AND (?2 OR state != {RECEIVED}) FROM messages
        WHERE target = ?1 AND turn = (SELECT turn FROM holds WHERE session = ?1)""",
        (peer.key, peer.agent is None),
    )
    return chains.length([chains.Input(*row) for row in found])


def delivery(db: Database, session: int, restart: str) -> Delivery | None:
    row = db.one(
        f"""SELECT {OPEN} AND state != {OWED}, reason IS ? FROM messages
        WHERE target = ? AND sender = 0 AND key = ? AND kind = 'notice'""",
        (turns.CUT_OFF, session, _KEY + restart),
    )
    return None if row is None else Delivery(*row)
