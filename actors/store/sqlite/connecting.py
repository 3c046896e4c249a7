"""Opening the store's file with SQLite, and making sure that it is a store of ours."""

from __future__ import annotations

import contextlib
import time

import apsw

from peerbus.actors.domain.errors import BusError
from peerbus.actors.store import schema
from peerbus.actors.store.sqlite import checkpoints

PAGE = 2048  # a commit writes a handful of whole pages, so small ones halve its cost
_LOG_BYTES = 2 * checkpoints.PAGES * PAGE  # a log that a reader made grow is cut back to this
_SPIN = 8  # tries at one of SQLite's own locks, about 0.5 ms in all

# A commit is not synced. A checkpoint is, in full: otherwise a power cut could damage the store.
SETTINGS = f"""PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = 1; PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_LOG_BYTES}"""
# One statement, so that a host that is creating the tables just now is not taken for a stranger.
_HEADER = """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
    FROM pragma_application_id, pragma_user_version"""


def spin(tries: int) -> bool:
    """A busy handler that gives up almost at once, since waiting would block the event loop."""
    time.sleep(0)
    return tries < _SPIN


def connect(path: str) -> apsw.Connection:
    connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
    # Or SQLite plans a statement anew for each value that could bear on a partial index.
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
    # Or the last connection deletes the log, trusting locks that may be gone. `Database.close` empties it instead.
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    connection.set_busy_handler(spin)
    return connection


def connect_for_checkpoints(path: str) -> apsw.Connection:
    connection = connect(path)
    connection.execute(SETTINGS).fetchall()
    return connection


def has_log(path: str) -> bool:
    """Whether the file's header says that it is in WAL mode."""
    with open(path, "rb", buffering=0) as file:
        header = file.read(20)
    if len(header) == 1:  # the one stump that SQLite would take for new
        raise BusError("store-failed", f"{path} is damaged; move it away, or restore it from a backup")
    return header[18:] == b"\2\2"


def version(connection: apsw.Connection, path: str) -> int:
    """The store's format, or 0 if it has no tables yet."""
    application, version, tables = connection.execute(_HEADER).get
    if (application or version or tables) and application != schema.APPLICATION:
        raise BusError("store-failed", f"{path} was written by something else; move it, or use another home")
    if version > schema.VERSION:
        raise BusError("store-failed", f"{path} was written by a newer peerbus (format {version}); upgrade")
    return int(version)


def start_log(path: str) -> None:
    """Switch to WAL mode. That needs the file to itself, which a guard would not allow, so it connects without one."""
    with contextlib.closing(connect(path)) as connection:
        version(connection, path)
        ((mode,),) = connection.execute(f"PRAGMA page_size = {PAGE}; PRAGMA journal_mode = WAL").fetchall()
    if mode != "wal":
        raise BusError("store-failed", f"{path} cannot have a log there; use a home on a local disk")
