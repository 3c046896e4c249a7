"""The hosts of a home, and each application's latest rules."""

import json
from typing import NamedTuple

from peerbus.actors.store import slots
from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Store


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


_SELECT = f"SELECT {', '.join(HostRow._fields)} FROM hosts"


def everyone(db: Database) -> list[HostRow]:
    """Dead hosts that nobody has reaped yet are among them."""
    return [HostRow(*row) for row in db.all(_SELECT)]


def by_name(db: Database, name: str) -> HostRow | None:
    row = db.one(f"{_SELECT} WHERE name = ?", (name,))
    return None if row is None else HostRow(*row)


def is_on_record(db: Store, name: str) -> bool:
    """From memory, inside a transaction."""
    if name not in db.known_hosts and by_name(db, name) is not None:
        db.known_hosts.add(name)
    return name in db.known_hosts


def is_alive(db: Store, host: HostRow | None) -> bool:
    """Its row was read before its lock is probed, so the slot's next holder is never taken for dead."""
    return host is not None and (host.name == db.host or slots.is_held(db, db.home, host.slot))


def add(db: Database, host: HostRow) -> None:
    db.run("INSERT INTO hosts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", host)
    if host.app is not None:
        db.run("INSERT OR REPLACE INTO apps VALUES (?, ?)", (host.app, host.policy))


def remove(db: Store, name: str) -> None:
    db.known_hosts.discard(name)
    db.run("DELETE FROM hosts WHERE name = ?", (name,))


def app_policies(db: Database) -> dict[str, str]:
    return dict(db.all("SELECT name, policy FROM apps"))


def introduce_app(db: Store, app: str) -> None:
    """Until an application has run, the policy of the host that made its first session stands for its own."""
    db.run("INSERT OR IGNORE INTO apps SELECT ?, policy FROM hosts WHERE name = ?", (app, db.host))
