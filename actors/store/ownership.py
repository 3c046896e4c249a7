"""Hosts, and what happens to their sessions when they let go, leave or die."""

import json
import time
from collections.abc import Iterable
from typing import NamedTuple

from peerbus.actors.store import external, sessions, turns, waits
from peerbus.actors.store.database import Database, Look, Offer


class HostRow(NamedTuple):
    slot: int
    name: str
    app: str | None
    pid: int
    agents: str  # a JSON list
    policy: str  # JSON: its keyword rules and limits
    linked: bool  # cross_process
    started_at: float

    def runs(self, app: str | None, agent: str | None) -> bool:
        return app == self.app and agent in json.loads(self.agents)


def hosts(db: Database) -> list[HostRow]:
    return [HostRow(*row) for row in db.all("SELECT * FROM hosts")]


def policies(db: Database) -> dict[str, str]:
    """Each application's latest keyword rules and limits."""
    return dict(db.all("SELECT name, policy FROM apps"))


def join(
    db: Database,
    slot: int,
    name: str,
    app: str | None,
    pid: int,
    agents: Iterable[str],
    policy: str,
    linked: bool,
) -> None:
    """Record a host that holds its slot's lock. Whoever had the slot before is therefore dead."""
    predecessor = db.value("SELECT name FROM hosts WHERE slot = ?", (slot,))
    if predecessor is not None:
        remove(db, predecessor)
    db.run(
        "INSERT INTO hosts VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (slot, name, app, pid, json.dumps(list(agents)), policy, linked, time.time()),
    )
    if app is not None:
        db.run("INSERT OR REPLACE INTO apps VALUES (?, ?)", (app, policy))


def introduce(db: Database, app: str, host: str) -> None:
    """Until an application has run, the policy of the host that made its first session stands for its own."""
    db.run("INSERT OR IGNORE INTO apps SELECT ?, policy FROM hosts WHERE name = ?", (app, host))


def remove(db: Database, host: str, *, clean: bool = False) -> None:
    """Free a host's sessions and end its waits."""
    db.run("DELETE FROM hosts WHERE name = ?; DELETE FROM deleted WHERE host = ?", (host, host))
    for (key,) in db.all("SELECT key FROM sessions INDEXED BY owned WHERE owner = ?", (host,)):
        disown(db, key, host, clean=clean)
    for session, wait in waits.left_by(db, host):
        waits.end(db, session, wait)


def disown(db: Database, key: int, host: str, *, clean: bool, notify: bool = True) -> None:
    """Let a session go. A turn that a `clean` close cuts off does not count as a crash."""
    db.run(
        "UPDATE sessions SET owner = NULL, pinned = 0, spared = min(spared + ?, attempt) WHERE key = ? AND owner = ?",
        (clean, key, host),
    )
    peer = sessions.by_key(db, key) if db.changes() else None
    if peer is not None and peer.external:
        external.cut_off(db, peer)
    seat = peer and turns.seat(db, key)
    if peer and seat and seat.has_work:
        waits.offer(db, key)
        if peer.agent and turns.would_run(db, key):
            sessions.call_on(db, peer, notify=notify)


def deleted_from(db: Database, host: str) -> list[str]:
    return [id for (id,) in db.all("SELECT id FROM deleted WHERE host = ?", (host,))]


def forget_deleted(db: Database, host: str, ids: list[str]) -> None:
    for id in ids:
        db.run("DELETE FROM deleted WHERE host = ? AND id = ?", (host, id))


def delete(db: Database, key: int) -> None:
    """Remove a session with its mail and grants. Its senders keep their receipts, without the text."""
    peer = sessions.by_key(db, key)
    if peer is not None and peer.owner is not None:
        db.run("INSERT OR IGNORE INTO deleted VALUES (?, ?)", (peer.owner, peer.id))
        db.notices.append(Look(peer.id, peer.owner))
    turns.cancel(db, key, "the session was deleted")
    db.notices += [Offer(*row) for row in db.all("SELECT id, host FROM waits WHERE session = ?", (key,))]
    db.run(
        """DELETE FROM messages WHERE target = ?1 AND kind = 'answer';
        UPDATE messages SET body = '' WHERE target = ?1; DELETE FROM backlog WHERE target = ?1;
        DELETE FROM grants WHERE target = ?1 OR sender = ?1; DELETE FROM waits WHERE session = ?1;
        DELETE FROM due WHERE id = (SELECT id FROM sessions WHERE key = ?1);
        DELETE FROM holds WHERE session = ?1; DELETE FROM session_data WHERE key = ?1;
        DELETE FROM sessions WHERE key = ?1""",
        (key,) * 9,
    )
