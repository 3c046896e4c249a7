"""Single numbers, by name."""

from peerbus.actors.store.database import Database

LAST_SEQ = "last seq"  # the highest that a removed message has had


def get(db: Database, name: str) -> int:
    return db.value("SELECT value FROM marks WHERE name = ?", (name,)) or 0


def put(db: Database, name: str, value: int) -> None:
    db.run("INSERT OR REPLACE INTO marks VALUES (?, ?)", (name, value))
