"""Session rows: identity, metadata and ownership."""

from typing import Any, NamedTuple

from peerbus.actors.domain.mail import Peer, Profile, Who
from peerbus.actors.store.database import Database, Look

PEER = "key, id, app, agent, cwd, subagent, archived, version, owner, held, external"


class Details(NamedTuple):
    """What `host.session` may set. None keeps the stored value."""

    agent: str | None = None
    title: str | None = None
    cwd: str | None = None
    subagent: bool | None = None
    settings: bytes | None = None
    external: bool | None = None


def fold(title: str) -> str:
    return title.strip().casefold()


def by_id(db: Database, id: str) -> Peer | None:
    row = db.one(f"SELECT {PEER} FROM sessions WHERE id = ?", (id,))
    return None if row is None else Peer(*row)


def by_key(db: Database, key: int) -> Peer | None:
    row = db.one(f"SELECT {PEER} FROM sessions WHERE key = ?", (key,))
    return None if row is None else Peer(*row)


def profile(db: Database, who: Who) -> Profile:
    row = db.one(
        """SELECT agent, title, cwd, subagent, settings, binding FROM sessions LEFT JOIN session_data USING (key)
        WHERE key = ?""",
        (who.key,),
    )
    agent, title, cwd, subagent, settings, binding = row or (None,) * 6
    return Profile(who, agent, title, cwd, bool(subagent), settings, binding)


def starting_with(db: Database, prefix: str) -> list[Peer]:
    sql = f"SELECT {PEER} FROM sessions WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id"
    return [Peer(*row) for row in db.all(sql, (prefix,))]


def save(db: Database, id: str, app: str | None, details: Details) -> Peer:
    """Create a session, or change what `details` gives of it."""
    agent, title, cwd, subagent, settings, external = details
    if by_id(db, id) is None:  # an ignored insert would still use up a key
        db.run("INSERT INTO sessions (id, app) VALUES (?, ?)", (id, app))
    if any(value is not None for value in details):
        db.run(
            """UPDATE sessions SET app = ?, agent = coalesce(?, agent), title = coalesce(?, title),
                folded_title = coalesce(?, folded_title), cwd = coalesce(?, cwd),
                subagent = coalesce(?, subagent), external = coalesce(?, external), version = version + 1
            WHERE id = ?""",
            (app, agent, title, title and fold(title), cwd, subagent, external, id),
        )
    peer = by_id(db, id)
    assert peer is not None
    if agent is not None:  # a wait from its time as a mailbox must now leave questions to turns
        db.run("UPDATE waits SET everything = 0 WHERE session = ?", (peer.key,))
    if settings is not None:
        put(db, peer.key, "settings", settings)
    return peer


def put(db: Database, key: int, column: str, packed: bytes) -> None:
    db.run(
        f"INSERT INTO session_data (key, {column}) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET {column} = ?2",
        (key, packed),
    )


def data(db: Database, key: int) -> tuple[Any, ...]:
    """Packed settings and state."""
    return db.one("SELECT settings, state FROM session_data WHERE key = ?", (key,)) or (None, None)


def own(db: Database, key: int, host: str, *, pinned: bool) -> bool:
    """Take a session that is free or ours already. False if another host got there first."""
    db.run(
        "UPDATE sessions SET owner = ?1, pinned = ?2 WHERE key = ?3 AND coalesce(owner, ?1) = ?1",
        (host, pinned, key),
    )
    return bool(db.changes())


def is_pinned(db: Database, key: int) -> bool:
    return bool(db.value("SELECT pinned FROM sessions WHERE key = ?", (key,)))


def set_archived(db: Database, key: int, archived: bool) -> None:
    db.run("UPDATE sessions SET archived = ?, version = version + 1 WHERE key = ?", (archived, key))


def call_on(db: Database, peer: Peer, *, notify: bool = True) -> None:
    """Have the session's host look at it: at once if it can be told, else at its next sweep."""
    db.run("INSERT OR REPLACE INTO due VALUES (?, ?, ?)", (peer.id, peer.app, peer.agent or ""))
    if notify:
        db.notices.append(Look(peer.id, peer.owner))


def seen(db: Database, id: str) -> None:
    db.run("DELETE FROM due WHERE id = ?", (id,))


def is_due(db: Database, id: str) -> bool:
    return db.one("SELECT 1 FROM due WHERE id = ?", (id,)) is not None


def due(db: Database, app: str, agent: str, host: str) -> list[str]:
    """The sessions of one agent ("" for mailboxes) that `host` should look at, or load."""
    rows = db.all(
        """SELECT due.id FROM due INDEXED BY due_by_agent LEFT JOIN sessions s USING (id)
        WHERE due.app = ?1 AND due.agent = ?2
        AND (s.owner = ?3 OR (s.owner IS NULL AND s.archived IS NOT 1 AND s.held IS NOT 1))""",
        (app, agent, host),
    )
    return [id for (id,) in rows]
