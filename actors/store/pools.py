"""Which hosts work for a pool.

A pool is a session with an owner like any other. Every host that has opened it has a proxy for it as well.
"""

from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.store import sessions, turn_rows, turns
from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Store


def join(db: Store, pool: int, size: int) -> None:
    db.run("INSERT OR REPLACE INTO pool_hosts VALUES (?, ?, ?)", (pool, db.host, size))


def size_here(db: Store, pool: int) -> int | None:
    size: int | None = db.value("SELECT size FROM pool_hosts WHERE session = ? AND host = ?", (pool, db.host))
    return size


def hosts_of(db: Database, pool: int) -> list[str]:
    return [host for (host,) in db.all("SELECT host FROM pool_hosts WHERE session = ?", (pool,))]


def working(db: Database) -> list[SessionRow]:
    """Those that some host works for."""
    found = (sessions.by_serial(db, serial) for (serial,) in db.all("SELECT DISTINCT session FROM pool_hosts"))
    return list(filter(None, found))


def room_for(db: Database, id: str, home: str) -> int:
    """How many jobs a linked home may have with a pool: its workers, less those whom others' jobs keep busy.

    It is at least one, so that no home waits for ever behind the others. 0 if the session is no working pool.
    """
    serial, workers = db.one(
        "SELECT serial, sum(size) FROM sessions CROSS JOIN pool_hosts ON session = serial WHERE id = ?", (id,)
    ) or (0, 0)
    if not workers:
        return 0
    sql = """SELECT count(*) FROM turns CROSS JOIN messages ON seq = lead WHERE session = ? AND open AND host NOT NULL
        AND NOT (sender < 0 AND substr(sender_id, instr(sender_id, '@') + 1) = ?)"""
    return max(1, int(workers - db.value(sql, (serial, home))))


def of_host(db: Database, host: str) -> list[int]:
    return [pool for (pool,) in db.all("SELECT session FROM pool_hosts WHERE host = ?", (host,))]


def leave(db: Store, pool: int, host: str, *, company: int | None) -> None:
    """The other hosts take over its turns. See `turns.cut_off` for `company`."""
    db.run("DELETE FROM pool_hosts WHERE session = ? AND host = ?", (pool, host))
    for turn in turn_rows.open_turns(db, pool):
        if turn.host == host:
            turns.cut_off(db, turn, company=company)
    db.touch(pool)
