"""Runtime grants. Only permissions are ever cached, so only taking one away must be announced."""

from peerbus.actors.domain.identity import USER, SessionRow
from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Store


def add(db: Database, sender: int, target: SessionRow) -> None:
    db.run("INSERT OR IGNORE INTO grants VALUES (?, ?, ?)", (target.serial, sender, target.id))


def remove(db: Store, sender: int, target: int) -> bool:
    db.run("DELETE FROM grants WHERE target = ? AND sender = ?", (target, sender))
    removed = bool(db.changes())
    db.announce(target)
    return removed


def add_workspace(db: Database, cwd: str, app: str | None) -> None:
    db.run("INSERT OR IGNORE INTO workspace_grants VALUES (?, ?)", (cwd, app or ""))


def remove_workspace(db: Store, cwd: str, app: str | None) -> bool:
    """An application takes back its own grant, and the operator everyone's."""
    db.run("DELETE FROM workspace_grants WHERE cwd = ?1 AND app = coalesce(?2, app)", (cwd, app))
    removed = bool(db.changes())
    db.announce(USER.serial)  # any change makes every host drop its cached grants
    return removed


def exists(db: Database, sender: int, target: int) -> bool:
    return db.one("SELECT 1 FROM grants WHERE target = ? AND sender = ?", (target, sender)) is not None


def workspace_apps(db: Database, cwd: str | None) -> set[str]:
    """Who has granted a folder; "" is the operator."""
    return {app for (app,) in db.all("SELECT app FROM workspace_grants WHERE cwd = ?", (cwd,))}


def opens(granters: set[str], app: str | None) -> bool:
    """Whether their grant is the consent of that application's sessions."""
    return "" in granters or app in granters


def in_granted_workspace(db: Database, session: SessionRow, sender_app: str | None) -> bool:
    return not session.subagent and opens(workspace_apps(db, session.cwd), session.app or sender_app)


def senders(db: Database, target: int) -> list[str]:
    sql = "SELECT id FROM grants JOIN sessions ON serial = sender WHERE target = ? ORDER BY id"
    return [id for (id,) in db.all(sql, (target,))]


def any_from(db: Database, sender: int) -> bool:
    return db.one("SELECT 1 FROM grants WHERE sender = ? LIMIT 1", (sender,)) is not None
