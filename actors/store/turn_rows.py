"""Rows of the table of turns."""

from collections.abc import Collection

from peerbus.actors.domain import chains
from peerbus.actors.domain.attempt import TurnRow
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.wait import RUNNING_TURN
from peerbus.actors.store import summaries
from peerbus.actors.store.database import Database
from peerbus.actors.store.host_store import Store, Summary
from peerbus.actors.store.schema import IS_CUT_OFF, TURN_COLUMNS

_SELECT = f"SELECT {TURN_COLUMNS} FROM turns"
_BEGIN = "INSERT INTO turns VALUES (?1, ?2, ?3, 1, ?4, ?5, 1, 0, 1, ?6, NULL, NULL, ?7, 0, 0, 0)"
_BEGIN_IN_FREE_ROW = """UPDATE turns SET number = ?3, open = 1, host = ?4, lead = ?5, attempt = 1, crashes = 0,
    company = 1, chain = ?6, due_at = NULL, reason = NULL, began_at = ?7, retries = 0, step_bytes = 0
    WHERE row = ?1"""


def open_turns(db: Database, session: int) -> list[TurnRow]:
    sql = f"{_SELECT} INDEXED BY turns_of WHERE session = ? AND open ORDER BY number"
    return [TurnRow(*row) for row in db.all(sql, (session,))]


def open_turn(db: Database, session: int, number: int = RUNNING_TURN) -> TurnRow | None:
    return next((turn for turn in open_turns(db, session) if number in (RUNNING_TURN, turn.number)), None)


def begin(db: Store, session: int, summary: Summary, number: int, lead: int | None, chain: int) -> TurnRow:
    row = summary.free_rows.pop() if summary.free_rows else None
    db.run(_BEGIN if row is None else _BEGIN_IN_FREE_ROW, (row, session, number, db.host, lead, chain, db.now()))
    turn = TurnRow(row or db.last_row(), session, number, True, db.host, lead, 1, 0, 1, chain)
    summary.open_turns.append(turn)
    summary.last_turn = number
    return turn


def update(db: Store, turn: TurnRow) -> None:
    db.summaries.pop(turn.session, None)
    db.run(
        """UPDATE turns SET host = ?, lead = ?, attempt = ?, crashes = ?, company = ?, chain = ?, due_at = ?,
        reason = ?, pause = ?, retries = ?, step_bytes = ? WHERE row = ?""",
        (
            turn.host,
            turn.lead,
            turn.attempt,
            turn.crashes,
            turn.company,
            turn.chain,
            turn.due_at,
            turn.reason,
            turn.pause,
            turn.retries,
            turn.step_bytes,
            turn.row,
        ),
    )


def close(db: Store, ended: TurnRow) -> TurnRow | None:
    """Returns the turn as it was until now. None if that attempt is over already, by a cancel for instance."""
    summary = summaries.of_session(db, ended.session)
    for index, turn in enumerate(summary.open_turns):
        if turn.number == ended.number and turn.attempt == ended.attempt:
            db.run("UPDATE turns SET open = 0 WHERE row = ?", (turn.row,))
            del summary.open_turns[index]
            summary.free_rows.append(turn.row)
            return turn
    return None


def lengthen_chain(db: Store, turn: TurnRow, mail: Collection[Envelope], *, woke: bool = True) -> None:
    """Count what a turn has been given since it began. Mail that only joined it can start the chain anew, no more."""
    length = chains.length(mail, turn.chain) if woke or chains.starts_anew(mail) else turn.chain
    if length != turn.chain:
        turn.chain = length
        db.summaries.pop(turn.session, None)
        db.run("UPDATE turns SET chain = ? WHERE row = ?", (length, turn.row))


def sessions_cut_off(db: Database) -> list[int]:
    return [session for (session,) in db.all(f"SELECT session FROM turns INDEXED BY cut_off_turns WHERE {IS_CUT_OFF}")]
