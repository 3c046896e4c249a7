"""Rows of the table of turns."""

import dataclasses
import time
from collections.abc import Collection

from peerbus.actors.domain import chains
from peerbus.actors.domain.attempt import TurnRow
from peerbus.actors.domain.wait import RUNNING_TURN
from peerbus.actors.store.database import Database
from peerbus.actors.store.schema import IS_CUT_OFF, IS_QUEUED

_SELECT = f"SELECT {', '.join(field.name for field in dataclasses.fields(TurnRow))} FROM turns"
# A row that is free for a new turn, the number of the last, whether a turn is open, and whether mail is queued.
_OUTLOOK = f"""SELECT min(iif(open, NULL, row)), max(number), max(open),
    EXISTS (SELECT 1 FROM messages INDEXED BY queue WHERE target = ?1 AND {IS_QUEUED})
    FROM turns INDEXED BY turns_of WHERE session = ?1"""
_BEGIN = """INSERT INTO turns VALUES (?1, ?2, ?3, 1, ?4, ?5, 1, 0, 1, ?6, NULL, NULL, ?7)"""
_BEGIN_AGAIN = """UPDATE turns SET number = ?3, open = 1, host = ?4, lead = ?5, attempt = 1, crashes = 0, company = 1,
    chain = ?6, due_at = NULL, reason = NULL, began_at = ?7 WHERE row = ?1 AND session = ?2"""


@dataclasses.dataclass(slots=True)
class Outlook:
    """What decides whether, and as what, a session's next turn can begin."""

    free_row: int | None
    last_number: int | None
    has_open_turn: bool
    has_mail: bool


def outlook(db: Database, session: int) -> Outlook:
    return Outlook(*db.all(_OUTLOOK, (session,))[0])


def open_turns(db: Database, session: int) -> list[TurnRow]:
    sql = f"{_SELECT} INDEXED BY turns_of WHERE session = ? AND open ORDER BY number"
    return [TurnRow(*row) for row in db.all(sql, (session,))]


def open_turn(db: Database, session: int, number: int = RUNNING_TURN) -> TurnRow | None:
    return next((turn for turn in open_turns(db, session) if number in (RUNNING_TURN, turn.number)), None)


def begin(
    db: Database, session: int, free_row: int | None, number: int, host: str, lead: int | None, chain: int
) -> TurnRow:
    db.run(_BEGIN if free_row is None else _BEGIN_AGAIN, (free_row, session, number, host, lead, chain, time.time()))
    return TurnRow(free_row or db.last_row(), session, number, True, host, lead, chain=chain)


def update(db: Database, turn: TurnRow) -> None:
    db.run(
        """UPDATE turns SET host = ?, lead = ?, attempt = ?, crashes = ?, company = ?, chain = ?, due_at = ?, reason = ?
        WHERE row = ?""",
        (
            turn.host,
            turn.lead,
            turn.attempt,
            turn.crashes,
            turn.company,
            turn.chain,
            turn.due_at,
            turn.reason,
            turn.row,
        ),
    )


def close(db: Database, turn: TurnRow) -> bool:
    """False if that attempt is over already, by a cancel for instance."""
    db.run(
        "UPDATE turns SET open = 0 WHERE row = ? AND session = ? AND number = ? AND attempt = ? AND open",
        (turn.row, turn.session, turn.number, turn.attempt),
    )
    return bool(db.changes())


def chain(db: Database, session: int) -> int:
    """The length of the chain that has led to a session's open turn."""
    return db.value("SELECT max(chain) FROM turns INDEXED BY turns_of WHERE session = ? AND open", (session,)) or 0


def lengthen_chain(db: Database, turn: TurnRow, inputs: Collection[chains.Input]) -> None:
    """Count what a turn has been given since it began."""
    anew = any(each.starts_anew for each in inputs)
    length = 0 if anew else max(turn.chain, chains.length(inputs))
    if length != turn.chain:
        turn.chain = length
        db.run("UPDATE turns SET chain = ? WHERE row = ?", (length, turn.row))


def sessions_cut_off(db: Database) -> list[int]:
    return [session for (session,) in db.all(f"SELECT session FROM turns INDEXED BY cut_off_turns WHERE {IS_CUT_OFF}")]
