"""Telling a linked home what becomes of its mail, in the transaction in which that happens.

The start of a turn is the exception. A quick turn's end makes that report needless, so the courier adds it a moment
later. A crash may lose it, and no harm is done: the turn's next attempt or its end is reported.
"""

from peerbus.actors.domain import abroad, failures, parcels, states
from peerbus.actors.domain.attempt import Verdict
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.parcels import STANDINGS, Standing
from peerbus.actors.store import outbox
from peerbus.actors.store.host_store import Store, Unreported


def moved(db: Store, envelope: Envelope, before: states.Position, answer: Verdict | None) -> None:
    standing = "retried" if before is states.FAILED else STANDINGS[envelope.position]
    if answer is None and standing == STANDINGS[before]:
        return
    if answer is None and standing == "running":
        if not db.unreported:
            db.news.append(Unreported())
        db.unreported.add(envelope.seq)
    else:
        _add(db, envelope, standing, answer)


def if_running(db: Store, envelope: Envelope) -> None:
    if envelope.origin is not None and envelope.position in states.CLAIMED:
        _add(db, envelope, "running", None)


def as_it_stands(db: Store, envelope: Envelope, answer: Verdict | None) -> None:
    _add(db, envelope, STANDINGS[envelope.position], answer)


def _add(db: Store, envelope: Envelope, standing: Standing, answer: Verdict | None) -> None:
    """A linked home is a peer, so it gets no exception's text."""
    id, turn, reason = envelope.origin or 0, envelope.turn, envelope.reason and failures.for_peer(envelope.reason)
    if answer is None:
        report = parcels.Report(id, standing, turn, reason)
    else:
        why = answer.reason and failures.for_peer(answer.reason)
        report = parcels.Report(id, standing, turn, reason, answer.status, answer.text, answer.data, why)
    outbox.add(db, abroad.home_of(envelope.sender_id), report)
    db.unreported.discard(envelope.seq)


def progressed(db: Store, envelope: Envelope, progress: parcels.Progress) -> None:
    """A full outbox keeps its room for answers."""
    home = abroad.home_of(envelope.sender_id)
    if envelope.seq in db.unreported or progress.kind == "attempt":
        if_running(db, envelope)
    if not outbox.is_full(db, home):
        outbox.add(db, home, progress)
