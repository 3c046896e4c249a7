"""Faults to put into the product, inside the hosts' processes, to prove that the ledger can fail."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from peerbus.actors import wire
from peerbus.actors.allowlist import Allowlist
from peerbus.actors.census import Census
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.post import Committed
from peerbus.actors.store import answers, grants, inbox, rows, sessions, turns, waits
from peerbus.actors.store.database import Database
from peerbus.actors.store.schema import QUEUED


class Plant(NamedTuple):
    violation: str
    apply: Callable[[], None]


PLANTS = {}


def plant(violation, owner, name, *, every=1):
    """The decorated function stands in for every so-manyth call of `owner.name`, and is given the real one."""
    real, calls = getattr(owner, name), itertools.count(1)

    def register(fake):
        def either(*args, **kwargs):
            return real(*args, **kwargs) if next(calls) % every else fake(real, *args, **kwargs)

        PLANTS[fake.__name__] = Plant(violation, lambda: setattr(owner, name, either))

    return register


@plant("lost", inbox, "admit", every=10)
def accept_without_storing(real, db, cleared, facts, via, **_):
    return Committed(cleared.post.id, cleared.target.id, via), None


@plant("refused but arrived", wire, "from_result", every=10)
def refuse_after_committing(real, id, result):
    return wire.from_error(id, BusError("target-backlog", "planted"))


@plant("twice", turns, "close", every=10)
def queue_completed_mail_again(real, db, mail, *args):
    real(db, mail, *args)
    for row in mail:
        if row[-2] == "message":
            rows.requeue(db, row[3], row[0])


@plant("out of order", waits, "next_for_turn")
def run_the_newest_first(real, db, session):
    sql = f"SELECT lane, id FROM messages WHERE target = ? AND state = {QUEUED} AND lane = ? ORDER BY seq DESC"
    first = real(db, session)
    return first and db.one(sql, (session, first[0]))


@plant("settled twice", answers, "settle")
def queue_an_answer_that_the_ask_took(real, db, question, *args):
    real(db, question, *args)
    db.run(f"UPDATE messages SET state = {QUEUED}, seq = 0 WHERE id = ?", (question[0] + 1,))


@plant("never settled", answers, "settle", every=3)
def forget_to_answer(real, *args):
    pass


@plant("wrong answer", answers, "settle", every=10)
def answer_with_other_text(real, db, question, verdict, *args):
    real(db, question, verdict._replace(text="something else"), *args)


@plant("no permission", Allowlist, "_has_grant")
def allow_everyone(real, *args):
    return True


@plant("no permission", grants, "remove")
def revoke_without_telling_the_caches(real, db, sender, target):
    db.run("DELETE FROM grants WHERE target = ? AND sender = ?", (target, sender))
    return True


@plant("no permission", sessions, "set_archived")
def ignore_archiving(real, *args):
    pass


@plant("wrongly refused", grants, "add")
def ignore_grants(real, *args):
    pass


@plant("accepted without a home", Database, "verify")
def trust_that_the_home_is_there(real, db):
    pass


@plant("two owners", Census, "is_alive", every=10)
def take_a_live_host_for_dead(real, census, name):
    return name == census._bus.host.name
