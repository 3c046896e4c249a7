"""The parcels for each linked home, in order. One stays until that home has confirmed it: the hub is not trusted."""

from typing import NamedTuple

from peerbus.actors.domain import parcels
from peerbus.actors.domain.abroad import HomeRow
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.parcels import Packed, Parcel, Postmark
from peerbus.actors.store import homes
from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Extent, Posted, Store, new_epoch

# For each home. Beyond these, new mail is refused; what is owed for mail that was taken is still added.
MAX_PARCELS = 100_000
MAX_BYTES = 256 << 20

_END = "SELECT number, bytes_before, octet_length(parcel), at FROM outbox WHERE home = ? ORDER BY number {} LIMIT 1"


class Backlog(NamedTuple):
    parcels: int = 0
    bytes: int = 0
    oldest_at: float | None = None


def _read_extent(db: Database, home: str) -> tuple[Extent, float | None]:
    """And when the first was added."""
    first, last = (db.one(_END.format(order), (home,)) for order in ("ASC", "DESC"))
    if first is None or last is None:
        known = homes.get(db, home)
        number = 0 if known is None else known.confirmed.number
        return Extent(number + 1, number, 0, 0, new_epoch()), None
    return Extent(first[0], last[0], first[1], last[1] + last[2], new_epoch()), first[3]


def _extent(db: Store, home: str) -> Extent:
    if home not in db.extents:
        homes.get_or_add(db, home)
        db.extents[home], _ = _read_extent(db, home)
    return db.extents[home]


def backlog(db: Database, home: str) -> Backlog:
    extent, oldest_at = _read_extent(db, home)
    return Backlog(extent.parcels, extent.bytes, oldest_at)


def is_full(db: Store, home: str, *, times: int = 1) -> bool:
    extent = _extent(db, home)
    return extent.parcels >= times * MAX_PARCELS or extent.bytes >= times * MAX_BYTES


def check_room(db: Store, home: str) -> None:
    if is_full(db, home):
        raise BusError(
            "target-backlog",
            f"the outbox for {home} is full ({MAX_PARCELS} entries or {MAX_BYTES >> 20} MiB); "
            "`peerbus link status` says why it is not moving",
        )


def add(db: Store, home: str, parcel: Parcel) -> int:
    """Returns its number."""
    extent, packed = _extent(db, home), parcels.pack(parcel)
    mail = parcel.id if type(parcel) is parcels.Mail or type(parcel) is parcels.Withdrawal else None
    values = (home, extent.last + 1, extent.epoch, db.now(), extent.bytes_after, mail, packed)
    db.run("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?, ?)", values)
    extent.last += 1
    extent.bytes_after += len(packed)
    db.news.append(Posted(home, Packed(extent.last, extent.epoch, packed)))
    return extent.last


def withdraw(db: Store, home: str, id: int, number: int | None) -> None:
    """The mail may have gone already, so a withdrawal follows it. If it has not, it need not arrive at all."""
    sql = "UPDATE outbox SET parcel = ? WHERE home = ? AND number = ? AND mail = ?"
    db.run(sql, (parcels.pack(parcels.Withdrawal(id)), home, number, id))
    add(db, home, parcels.Withdrawal(id))


def homes_waiting(db: Database) -> list[str]:
    return [name for (name,) in db.all("SELECT name FROM homes WHERE EXISTS (SELECT 1 FROM outbox WHERE home = name)")]


def has(db: Database, home: str, mark: Postmark) -> bool:
    return db.one("SELECT 1 FROM outbox WHERE home = ? AND number = ? AND epoch = ?", (home, *mark)) is not None


def after(db: Database, home: str, number: int, most: int, most_bytes: int) -> list[Packed]:
    """At least one, if there is any."""
    later = "FROM outbox WHERE home = ?1 AND number > ?2"
    sql = f"""SELECT number, epoch, parcel {later} AND number <= ?3 + (SELECT min(number) {later}) - 1
        AND bytes_before < ?4 + (SELECT bytes_before {later} ORDER BY number LIMIT 1) ORDER BY number"""
    return [Packed(*row) for row in db.all(sql, (home, number, most, most_bytes))]


def unconfirmed_mail(db: Database, home: str) -> set[int]:
    """The ids of the mail and the withdrawals that wait here. Each will bring a report."""
    return {id for (id,) in db.all("SELECT mail FROM outbox WHERE home = ? AND mail NOT NULL", (home,))}


def confirm(db: Store, home: HomeRow, last: Postmark) -> bool:
    """That home has committed all up to `last`. False if this home knows of no such parcel."""
    if last == home.confirmed:
        return True
    if not has(db, home.name, last):
        return False
    db.run("DELETE FROM outbox WHERE home = ? AND number <= ?", (home.name, last.number))
    homes.set_confirmed(db, home.name, last)
    db.extents.pop(home.name, None)
    return True


def renumber(db: Store, home: str, last: Postmark, ahead: list[Parcel]) -> None:
    """Go on from a parcel that the other home has and this one does not know, with more parcels ahead of those that
    wait. All get new postmarks, so nothing that is still on its way can be taken for one of them."""
    extent, epoch = _extent(db, home), new_epoch()
    number = max(extent.last, last.number)
    # The other home can bring this about as often as it likes, so what is at the head already is not added again.
    head = db.value("SELECT parcel FROM outbox WHERE home = ? AND number = ?", (home, extent.first))
    ahead = [parcel for parcel in ahead if parcels.pack(parcel) != head]
    packed = [parcels.pack(parcel) for parcel in ahead]
    db.run(
        "UPDATE outbox SET number = number + ?, epoch = ?, bytes_before = bytes_before + ? WHERE home = ?",
        (number + len(ahead) + 1 - extent.first, epoch, sum(map(len, packed)), home),
    )
    bytes_before = extent.bytes_before
    for parcel, content in zip(ahead, packed, strict=True):
        number += 1
        mail = parcel.id if type(parcel) is parcels.Mail else None
        values = (home, number, epoch, db.now(), bytes_before, mail, content)
        db.run("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        bytes_before += len(content)
    homes.set_confirmed(db, home, last)
    del db.extents[home]
    db.news.append(Posted(home, None))


def clear(db: Store, home: str) -> None:
    db.run("DELETE FROM outbox WHERE home = ?", (home,))
    db.extents.pop(home, None)
