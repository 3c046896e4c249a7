import contextlib

import pytest

from peerbus.actors.domain.identity import Details
from peerbus.actors.domain.wait import ANY_SENDER
from peerbus.actors.store import database, messages, queues, restarts, sessions
from peerbus.actors.store.host_store import Store


@pytest.mark.parametrize(("read_ago", "follows"), [(None, None), (0, "first"), (3600, None)])
def test_a_mailbox_that_has_just_read_a_continuation_extends_its_chain(tmp_path, read_ago, follows):
    with contextlib.closing(Store(str(tmp_path), database.MEMORY)) as db, db:
        db.host = "host"
        box = sessions.save(db, "box", "app", Details())
        restarts.begin(db, box.serial, True, "first")
        restarts.notify(db, box, restarts.of_session(db, box.serial), 2, "Restarted.", wake=True)
        restarts.end(db, box.serial, continued=True)
        if read_ago is not None:
            messages.move(db, queues.for_wait(db, box, ANY_SENDER), "receive")
            db.run("UPDATE messages SET moved_at = moved_at - ?", (read_ago,))
        assert restarts.begin(db, box.serial, True, "second") == follows
