"""A sender's durability "power" holds whichever host commits its message."""

import pytest

from tests.actors.links import tricks
from tests.actors.links.puppet import Syncing
from tests.actors.links.rig import drain
from tests.polling import until

POWER = {"durability": "power"}


def syncs(*hosts):
    return sum(len(host.seen(Syncing)) for host in hosts)


@pytest.mark.parametrize("strict", [0, 1], ids=["sender", "receiver"])
def test_with_power_on_either_side_a_send_returns_only_after_the_committing_host_has_synced(start, store, strict):
    here, there = start(*(POWER if n == strict else {} for n in range(2)))
    a, box = here.session("a"), there.session("box")
    there.run(tricks.hold_syncs)
    sending = a.begin_send("box", "hello")
    until(lambda: syncs(there) and store.rows("SELECT 1 FROM messages"))
    assert len(box.roster()) == len(a.roster()) == 2  # both loops go on meanwhile
    assert not sending.done()
    there.run(tricks.let_syncs_end)
    assert (sending.result().target_state, drain(box)) == ("remote", ["hello"])


def test_without_power_a_send_waits_for_no_sync(pair):
    here, there = pair
    a, _ = here.session("a"), there.session("box")
    for host in pair:
        host.run(tricks.hold_syncs)
    assert (a.send("box", "hello").target_state, syncs(*pair)) == ("remote", 0)


@pytest.mark.parametrize("dies", [True, False], ids=["killed", "link cut"])
def test_a_sender_with_power_syncs_what_a_host_committed_and_never_confirmed(start, dies):
    here, there = start(POWER, {})
    a, _ = here.session("a"), there.session("box")
    a.send("box", "opens the link")
    for host in (here, there):
        host.run(tricks.hold_syncs)
    sending = a.begin_send("box", "hello")
    until(lambda: syncs(there))
    there.die() if dies else here.cut_link(there)
    until(lambda: syncs(here) or sending.done())
    assert not sending.done()
    here.run(tricks.let_syncs_end)
    assert sending.result().target_state == "remote"


def test_an_answer_that_the_sweep_finds_before_its_frame_comes_arrives_once(start):
    here, there = start(POWER, POWER)
    a, box = here.session("a"), there.session("box")
    asking = a.begin_ask("box", "well?")
    box.wait()
    a.send("box", "behind the question's receipt")
    for host in (here, there):
        host.run(tricks.hold_syncs)
    box.begin_reply("yes")
    until(lambda: syncs(here))  # of the pass that took the answer
    there.run(tricks.let_syncs_end)
    a.send("box", "its receipt is behind the answer's frame")
    here.run(tricks.let_syncs_end)
    assert (asking.result().text, drain(a)) == ("yes", [])


def test_with_power_a_repeated_key_returns_only_after_its_first_message_is_synced(start):
    here, there = start(POWER, {})
    a, _ = here.session("a"), there.session("box")
    a.send("box", "opens the link")
    first = there.session("a").send("box", "hello", key="once")
    there.run(tricks.hold_syncs)
    sending = a.begin_send("box", "hello", key="once")
    until(lambda: syncs(there) or sending.done())
    assert not sending.done()
    there.run(tricks.let_syncs_end)
    assert sending.result().message_id == first.message_id


@pytest.mark.parametrize("answerer", [POWER, {}], ids=["with power", "without"])
def test_an_asker_with_power_syncs_an_answer_unless_its_host_has(start, answerer):
    here, there = start(POWER, answerer)
    a, box = here.session("a"), there.session("box")
    a.send("box", "opens the link")
    box.wait()
    asking = a.begin_ask("box", "well?")
    box.wait()
    a.send("box", "behind the question's receipt")
    here.run(tricks.hold_syncs)
    box.reply("yes")
    until(lambda: syncs(here) or asking.done())
    assert asking.done() == (answerer == POWER)
    here.run(tricks.let_syncs_end)
    assert asking.result().text == "yes"
