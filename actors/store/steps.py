"""The results that a turn keeps for its later attempts. They go when it ends."""

from peerbus.actors.domain.attempt import StepName, TurnRow
from peerbus.actors.domain.errors import BusError
from peerbus.actors.store import turn_rows
from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Store

MAX_STEP_BYTES = 64 << 20  # of one turn's steps together, since an attempt is given them all
_ROW_BYTES = 256  # counted for each, so that this bounds their number too


def keep(db: Store, turn: TurnRow, name: StepName, result: bytes | None) -> None:
    total = turn.step_bytes + _ROW_BYTES + len(result or b"")
    if total > MAX_STEP_BYTES:
        why = f"this turn's steps would take more than {MAX_STEP_BYTES} bytes; keep large results in files"
        raise BusError("message-too-large", why)
    db.run("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?)", (turn.session, turn.number, *name, result))
    turn.step_bytes = total
    turn_rows.update(db, turn)


def of_turn(db: Database, turn: TurnRow) -> dict[StepName, bytes | None]:
    rows = db.all("SELECT name, nth, result FROM steps WHERE session = ? AND turn = ?", (turn.session, turn.number))
    return {StepName(name, nth): result for name, nth, result in rows}


def forget(db: Database, turn: TurnRow) -> None:
    db.run("DELETE FROM steps WHERE session = ? AND turn = ?", (turn.session, turn.number))
