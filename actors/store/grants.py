"""Runtime grants. Only permissions are cached, so only taking one away must raise a version."""

from peerbus.actors.domain.mail import Peer
from peerbus.actors.store.database import Database


def add(db: Database, sender: int, target: int) -> None:
    db.run("INSERT OR IGNORE INTO grants SELECT key, ?, id FROM sessions WHERE key = ?", (sender, target))


def remove(db: Database, sender: int, target: int) -> bool:
    db.run("DELETE FROM grants WHERE target = ? AND sender = ?", (target, sender))
    removed = bool(db.changes())
    db.run("UPDATE sessions SET version = version + 1 WHERE key = ?", (target,))
    return removed


def add_workspace(db: Database, cwd: str) -> None:
    db.run("INSERT OR IGNORE INTO workspace_grants VALUES (?)", (cwd,))


def remove_workspace(db: Database, cwd: str) -> bool:
    db.run("DELETE FROM workspace_grants WHERE cwd = ?", (cwd,))
    removed = bool(db.changes())
    db.run("UPDATE sessions SET version = version + 1 WHERE cwd = ?", (cwd,))
    return removed


def exists(db: Database, sender: int, target: int) -> bool:
    return db.one("SELECT 1 FROM grants WHERE target = ? AND sender = ?", (target, sender)) is not None


def in_granted_workspace(db: Database, session: Peer) -> bool:
    return not session.subagent and bool(db.one("SELECT 1 FROM workspace_grants WHERE cwd = ?", (session.cwd,)))


def senders(db: Database, target: int) -> list[str]:
    sql = "SELECT id FROM grants JOIN sessions ON key = sender WHERE target = ? ORDER BY id"
    return [id for (id,) in db.all(sql, (target,))]


def any_from(db: Database, sender: int) -> bool:
    return db.one("SELECT 1 FROM grants WHERE sender = ? LIMIT 1", (sender,)) is not None
