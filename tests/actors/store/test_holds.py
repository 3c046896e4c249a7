import contextlib

import pytest

from peerbus.actors.store import holds, sessions, waits
from peerbus.actors.store.database import Database


@pytest.mark.parametrize(("read_ago", "follows"), [(None, None), (0, "first"), (3600, None)])
def test_a_mailbox_that_has_just_read_a_continuation_extends_its_chain(read_ago, follows):
    with contextlib.closing(Database(":memory:")) as db, db:
        box = sessions.save(db, "box", "app", sessions.Details())
        holds.notify(db, box, 2, "first", "Restarted.", wake=True)
        if read_ago is not None:
            waits.take(db, box.key, 2, None, mailbox=True)
            db.run("UPDATE messages SET settled_at = settled_at - ?", (read_ago,))
        assert holds.place(db, box.key, "host", True, "second") == follows
