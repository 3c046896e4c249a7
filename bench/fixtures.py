"""Large stores. Each is filled once per run, in big transactions, and copied for every worker."""

import os
import shutil
from pathlib import Path

import fasteners

from bench.steps import bodies, expect
from peerbus.actors.domain.ids import MessageIds
from peerbus.actors.domain.mail import FOLLOWUP, Post, Who
from peerbus.actors.domain.settings import Settings
from peerbus.actors.store import database, grants, inbox, schema, sessions, turns
from peerbus.actors.store.answers import Verdict
from peerbus.actors.store.database import Database

APP = "bench"
ASKER, ECHO, MAILBOX = "asker", "echo", "mailbox-1"

_BATCH = 20_000  # messages in a transaction: keeps the write-ahead log to some megabytes
_BODY = 64  # bytes: a million stay under 250 MB


def stored_id(number: int) -> str:
    return f"stored-{number:06}"


def home(place: Path, *, stored: int = 0, settled: int = 0, granted: int = 0) -> Path:
    """A home with `stored` sessions, `granted` of them open to the asker, and `settled` messages from it."""
    folder = place / "bus"
    folder.mkdir(mode=0o700)
    if stored or settled:
        original = place.parent / f"{stored}-{settled}-{granted}.db"
        with fasteners.InterProcessLock(original.with_suffix(".lock")):
            if not original.exists():
                draft = place / "draft.db"
                _fill(draft, stored, settled, granted)
                _flush(draft.rename(original))
        _flush(shutil.copyfile(original, folder / database.FILE))
    return folder


def _flush(path: Path) -> None:
    """Now, or the system writes it out in the middle of a round."""
    path.chmod(0o600)
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _fill(path: Path, stored: int, settled: int, granted: int) -> None:
    db = Database(str(path))
    try:
        with db:
            asker = sessions.save(db, ASKER, APP, sessions.Details())
            for number in range(stored):
                details = sessions.Details("echo", f"Stored session {number}", f"/projects/{number % 50}")
                session = sessions.save(db, stored_id(number), APP, details)
                if number < granted:
                    grants.add(db, asker.key, session.key)
        if settled:
            _settle(db, settled)
    finally:
        db.close()


def _settle(db: Database, count: int) -> None:
    """On the very pairs that are timed, where a scan of old mail would cost most."""
    with db:
        asker = sessions.save(db, ASKER, APP, sessions.Details())
        targets = [sessions.save(db, id, APP, sessions.Details()) for id in (ECHO, MAILBOX)]
    sender, ids, limits, texts = Who(asker.key, ASKER), MessageIds(0, 0), Settings(), bodies(_BODY)
    for start in range(0, count, _BATCH):
        with db:
            for number in range(start, min(start + _BATCH, count)):
                target = targets[number % 2]
                post = Post(ids.next(), sender, target.id, next(texts), _BODY, "message", FOLLOWUP)
                cleared = inbox.Cleared(post, asker, target, limits, range(1, count + 1))
                _, claim = inbox.admit(db, cleared, inbox.check(db, cleared), "live", claim=True)
                assert claim is not None
                expect(turns.finish(db, target.key, claim.turn, schema.COMPLETED, Verdict("answered")), True)
