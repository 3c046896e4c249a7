"""Loads that are under way. A factory can kill the process as a turn can, so it is recorded before it runs."""

from typing import NamedTuple

from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Store


class Crashes(NamedTuple):
    """As in `TurnRow`."""

    crashes: int = 0
    company: int = 1


def crashes(db: Database, session: int) -> Crashes:
    return Crashes(*db.one("SELECT crashes, company FROM loads WHERE session = ?", (session,)) or ())


def begin(db: Store, session: int) -> None:
    db.run("INSERT INTO loads VALUES (?1, ?2, 0, 1) ON CONFLICT DO UPDATE SET host = ?2", (session, db.host))


def end(db: Store, session: int) -> None:
    """The factory has returned or raised, so it did not kill the process."""
    db.run("DELETE FROM loads WHERE session = ? AND host = ?", (session, db.host))


def allow_one_more(db: Database, session: int, max_attempts: int) -> None:
    """For the next host, which may have mended code."""
    db.run("UPDATE loads SET crashes = ? WHERE session = ?", (max_attempts - 1, session))


def count(db: Database, host: str) -> int:
    return int(db.value("SELECT count(*) FROM loads WHERE host = ?", (host,)))


def cut_off(db: Database, host: str, company: int) -> None:
    db.run("UPDATE loads SET host = NULL, crashes = crashes + 1, company = ? WHERE host = ?", (company, host))
