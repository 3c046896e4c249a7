"""One host against the reference, over drawn scripts. For a long run with new ones: `python -m tests.model`."""

import pytest
from hypothesis import find, given, settings

from peerbus import Turn
from peerbus.actors.allowlist import Allowlist
from peerbus.actors.domain import chains, data, failures, keys, times
from peerbus.actors.domain.states import FAILED
from peerbus.actors.domain.turn_policy import TurnPolicy
from peerbus.actors.store import amendments, answers, messages, queues, timers, turns, waits
from peerbus.caller import Caller
from peerbus.runners import endings
from tests.model.steps import SCRIPTS, UNSHRUNK
from tests.model.trial import agree, differs, play

SEEDED = settings(UNSHRUNK, derandomize=True)


@settings(SEEDED, max_examples=80)
@given(SCRIPTS)
def test_the_bus_does_what_the_reference_does(script):
    agree(script)


def send(sender, target, key=None):
    return "send", (sender, target), "followup", key, False


CORNERS = {
    "a key does not pass to a deleted session's successor": [
        *(send("ann", "bob", "k"), ("manage", "delete", "bob"), ("open", "bob"), send("ann", "bob", "k")),
    ],
    "a deleted session's successor stays live": [
        *(send("ann", "cat"), ("manage", "delete", "cat"), ("open", "cat"), send("ann", "cat")),
    ],
    "an archived sender cannot repeat a key": [
        *(send("ann", "bob", "k"), ("manage", "archive", "ann"), send("ann", "bob", "k")),
    ],
    "a question stays answered when its asker is deleted": [
        *(("ask", ("ann", "cat"), 0, None), ("reply", 0, True), ("manage", "delete", "ann"), ("reply", 0, True)),
    ],
    "a backlog of notes refuses only notes": [
        *[("send", ("ann", "cat"), "note", None, False)] * 4,
        send("ann", "cat"),
    ],
    "a turn rests after a CutOff, in the next host too": [
        *(send("ann", "cat"), ("end_turn", 0, "cut off"), send("ann", "cat"), ("reopen",), ("pause", 1)),
    ],
    "an archived session's cut-off turn gives back what it took": [
        *(send("ann", "cat"), send("bob", "cat"), ("wait_in_turn", 0), ("manage", "archive", "cat")),
        ("kill", "runners/cat"),
    ],
    "mail that is due loads nobody if a wait takes it": [
        *(("manage", "release", "cat"), ("wait", "cat", 10**5, None), ("send_timed", ("cat", "cat"), 120, None)),
        ("pause", 2),
    ],
    "unarchiving loads nobody for a note": [("prompt", "dan", "note"), ("reopen",), ("manage", "unarchive", "dan")],
}


@pytest.mark.parametrize("corner", CORNERS)
def test_they_agree_in_corners_that_scripts_rarely_reach(corner):
    play(CORNERS[corner])


def remembering(has_grant):
    granted = set()

    def has_or_had_grant(self, sender, target):
        if has_grant(self, sender, target):
            granted.add((self, sender.serial, target.serial))
        return (self, sender.serial, target.serial) in granted

    return has_or_had_grant


# What is replaced, and by what, given the original.
FAULTS = {
    "a revoked grant still holds": (Allowlist, "_has_grant", remembering),
    "a key takes any text": (keys, "check_repeat", lambda _: lambda *arguments: None),
    "a chain never ends": (chains, "length", lambda _: lambda inputs: 0),
    "a peer reads an exception": (failures, "for_peer", lambda _: str),
    "asks may deadlock": (waits, "loop", lambda _: lambda *arguments: None),
    "a cut-off turn keeps what it took": (waits, "give_back", lambda _: lambda *arguments: None),
    "the backlog never shrinks": (messages, "_count", lambda count: lambda db, e, by: count(db, e, max(by, 0))),
    "a discarded question gets no answer": (
        answers,
        "discard",
        lambda _: lambda db, mail, reason: [messages.move(db, envelope, "discard") for envelope in mail],
    ),
    "a delay is ignored": (timers, "add", lambda add: lambda db, envelope, _: add(db, envelope, db.now())),
    "mail never expires": (times, "expiry", lambda _: lambda due_at, expires: due_at + 10**6),
    "a withdrawal does nothing": (amendments, "withdraw", lambda _: lambda db, envelope: True),
    "a withdrawal ends all of a turn's mail": (turns, "finish_for_some", lambda _: lambda *a: turns.finish(*a[:-1])),
    "a policy's retries are ignored": (endings, "of_error", lambda real: lambda *a: real(*a[:-1], TurnPolicy())),
    "failed mail stays failed": (amendments, "retry", lambda real: lambda db, e: e.position is FAILED or real(db, e)),
    "a deferred question is answered": (Turn, "defer", lambda _: lambda turn: None),
    "a batch has one message": (queues, "for_turn", lambda real: lambda db, session, batch=1: real(db, session)),
    "a broadcast runs backwards": (Caller, "broadcast", lambda real: lambda c, posts, how: real(c, posts[::-1], how)),
    "a block that raises keeps its message": (Caller, "leave_block", lambda real: lambda *a, keep: real(*a, keep=True)),
    "data is dropped": (data, "unpack", lambda _: lambda packed: None),
    "a turn that runs again sends again": (keys.ReplayKeys, "give", lambda _: lambda *arguments: None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault):
    owner, name, spoil = FAULTS[fault]

    def shows_the_fault(script):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, spoil(getattr(owner, name)))
            found = differs(script)
        return found and not differs(script)

    assert find(SCRIPTS, shows_the_fault, settings=settings(SEEDED, max_examples=500))
