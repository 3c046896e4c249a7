"""The linked homes that this one has written to or heard from, and how the link itself is doing."""

from typing import NamedTuple

import msgpack

from peerbus.actors.domain import checks
from peerbus.actors.domain.abroad import HomeRow
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.parcels import Offer, Postmark
from peerbus.actors.store.database import Database, Row
from peerbus.actors.store.host_store import Store

MAX_HOMES = 10_000
SILENCE = 10.0  # seconds without a hello, after which a home counts as away


_SELECT = """SELECT name, received, received_epoch, confirmed, confirmed_epoch, published, published_epoch,
    heard_at, clock_ahead, trouble FROM homes"""


def _home(row: Row) -> HomeRow:
    return HomeRow(row[0], Postmark(*row[1:3]), Postmark(*row[3:5]), Postmark(*row[5:7]), *row[7:])


def get(db: Database, name: str) -> HomeRow | None:
    row = db.one(f"{_SELECT} WHERE name = ?", (name,))
    return None if row is None else _home(row)


def everyone(db: Database) -> list[HomeRow]:
    return [_home(row) for row in db.all(f"{_SELECT} ORDER BY name")]


def get_or_add(db: Store, name: str) -> HomeRow:
    """From memory, inside a transaction."""
    home = db.homes.get(name) or get(db, name)
    if home is not None:
        db.homes[name] = home
        return home
    if db.value("SELECT count(*) FROM homes") >= MAX_HOMES:
        raise BusError("target-backlog", f"this home knows {MAX_HOMES} others; drop some with `peerbus link forget`")
    db.run("INSERT INTO homes (name) VALUES (?)", (name,))
    return get_or_add(db, name)


def remove(db: Store, name: str) -> None:
    db.homes.pop(name, None)
    db.run("DELETE FROM homes WHERE name = ?", (name,))
    db.run("DELETE FROM offers WHERE home = ?", (name,))


def set_received(db: Store, name: str, last: Postmark) -> None:
    get_or_add(db, name).received = last
    db.run("UPDATE homes SET received = ?, received_epoch = ? WHERE name = ?", (*last, name))


def set_confirmed(db: Store, name: str, last: Postmark) -> None:
    db.homes.pop(name, None)
    db.run("UPDATE homes SET confirmed = ?, confirmed_epoch = ? WHERE name = ?", (*last, name))


def set_published(db: Store, name: str, last: Postmark, trouble: str | None) -> None:
    db.homes.pop(name, None)
    db.run("UPDATE homes SET published = ?, published_epoch = ?, trouble = ? WHERE name = ?", (*last, trouble, name))


def note_hello(db: Store, name: str, now: float, clock_ahead: float, offered: list[Offer]) -> None:
    db.homes.pop(name, None)
    db.run("UPDATE homes SET heard_at = ?, clock_ahead = ? WHERE name = ?", (now, clock_ahead, name))
    db.run("INSERT OR REPLACE INTO offers VALUES (?, ?)", (name, msgpack.packb(offered)))


def offers(db: Database, name: str) -> list[Offer]:
    """Those of its latest hello, by id."""
    packed = db.value("SELECT offers FROM offers WHERE home = ?", (name,))
    return [] if packed is None else [Offer(*fields) for fields in checks.unpack(packed, "a linked home's sessions")]


def is_heard(home: HomeRow, now: float) -> bool:
    """A hello is written down only every few seconds, so this allows for more than `SILENCE`."""
    return home.heard_at is not None and abs(now - home.heard_at) < 2 * SILENCE


def offering(db: Store, pool: SessionRow) -> list[str]:
    """The homes that are heard, and have workers for it. None can be reached while the link is down."""
    if not pool.pool or (link := courier(db)) is None or link.trouble is not None:
        return []
    heard = (home.name for home in everyone(db) if is_heard(home, db.now()))
    return [name for name in heard if any(offer.id == pool.id and offer.workers for offer in offers(db, name))]


# The link.


class CourierRow(NamedTuple):
    host: str  # that runs the link, unless it has died
    trouble: str | None  # why it is not connected to the hub


def courier(db: Database) -> CourierRow | None:
    row = db.one("SELECT host, trouble FROM courier WHERE host IN (SELECT name FROM hosts)")
    return None if row is None else CourierRow(*row)


def set_courier(db: Database, row: CourierRow | None) -> None:
    db.run("DELETE FROM courier")
    if row is not None:
        db.run("INSERT INTO courier VALUES (?, ?)", row)
