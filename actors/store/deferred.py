"""The limit on questions that turns have left open."""

from peerbus.actors.domain import states
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.store.database import Database
from peerbus.actors.store.schema import IS_HELD

MAX_DEFERRED = 10_000  # for one session; they have left its queue, so no limit on the backlog counts them
TOO_MANY = "the session has too many deferred questions; it must answer some before it can defer another"


def has_room(db: Database, session: int, mail: list[Envelope]) -> bool:
    """For the question among this mail, if there is one."""
    sql = f"""SELECT count(*) FROM messages INDEXED BY held
        WHERE target = ? AND turn IS NULL AND {IS_HELD} AND holder = {states.OWED.holder}"""
    return all(each.kind != "question" for each in mail) or bool(db.value(sql, (session,)) < MAX_DEFERRED)
