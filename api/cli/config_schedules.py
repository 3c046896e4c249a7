"""Keeps the stored schedules in step with the config's `[schedules.NAME]` tables."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection

from peerbus.actors.domain.errors import BusError
from peerbus.actors.store import database, inspection, schedules
from peerbus.cli import find_server

_PREFIX = "config:"  # tells the file's schedules from those that a program has set


def stored_name(name: str) -> str:
    return _PREFIX + name


def drop_removed(home: str, kept: Collection[str]) -> None:
    """Call it before the host opens: a host's first act is to make up for the slots that were missed."""
    with inspection.reading(home) as db:
        stored = {name for name in inspection.schedule_names(db, find_server.APP) if name.startswith(_PREFIX)}
    removed = stored - set(map(stored_name, kept))
    deadline = time.monotonic() + inspection.PATIENCE
    while removed:
        try:
            with contextlib.closing(database.Database(os.path.join(home, database.FILE))) as db, db:
                for name in removed:
                    schedules.remove(db, find_server.APP, name)
            return
        except database.Busy:
            if time.monotonic() > deadline:
                raise BusError("store-busy", "another process keeps the store locked; run `peerbus doctor`") from None
            time.sleep(inspection.PAUSE)
        except database.Failure as error:
            raise database.failed(error) from None
