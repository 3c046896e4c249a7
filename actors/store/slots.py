"""Which hosts are running: each holds a numbered slot, which the system frees when it dies.

A slot is two locks. Its lock file works on every system. On Unix that file can be deleted under its holder, so
there the slot is also a lock in the store itself, which all who share the store see.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from peerbus.actors.domain import ids
from peerbus.actors.domain.errors import BusError
from peerbus.supervision import locks

if TYPE_CHECKING:
    from peerbus.actors.store.database import Database


def lock_file(home: str, slot: int) -> str:
    return os.path.join(home, "locks", f"host-{slot}")


def claim(db: Database, home: str) -> int:
    """The lowest free slot. To free it, `locks.release` its file and close `db`."""
    for slot in range(ids.MAX_SLOTS):
        if borrow(db, home, slot):
            if db.guard.hold_slot(slot):
                return slot
            locks.release(lock_file(home, slot))
    raise BusError("store-busy", f"{ids.MAX_SLOTS} hosts are running in this home; stop some")


def borrow(db: Database, home: str, slot: int) -> bool:
    """Keep hosts out of a slot, if it is free, until `locks.release` of its file."""
    return not db.guard.slot_is_held_by_another(slot) and locks.acquire(lock_file(home, slot))


def is_held(db: Database, home: str, slot: int) -> bool:
    """Whether a host other than `db`'s own runs in the slot. When that cannot be told, it counts as running."""
    try:
        return db.guard.slot_is_held_by_another(slot) or locks.is_held(lock_file(home, slot))
    except OSError:
        return True
