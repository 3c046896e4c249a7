"""Hosts that die or hang, links that break, and a store that cannot be written."""

import itertools
import signal
import time

import pytest

from tests.actors.links import tricks
from tests.actors.links.rig import drain, row, settled
from tests.polling import until
from tests.support import refused

HASTY = {"agents": (), "cross_process_timeout": 0.2}
NUMBERS = [str(number) for number in range(1500)]


@pytest.mark.parametrize("linked", [True, False], ids=["over a link", "before any link"])
def test_a_suspended_host_keeps_its_session_and_gets_all_mail_once_in_order(start, linked):
    here, there = start({"cross_process_timeout": 0.2}, {})
    a = here.session("a")
    there.session("b", agent="echo")
    (here if linked else there).ask("b", "first")
    there.suspend()
    sent = [a.send("b", text) for text in NUMBERS[:20]]
    assert {(each.target_state, "not answering" in each.note) for each in sent} == {("stored", True)}
    assert (row(a, "b").live, row(a, "b").remote, a.status(sent[0].message_id).status) == (True, True, "queued")
    there.resume()
    here.run(tricks.send_all, "a", "b", NUMBERS[20:40])
    a.ask("b", "last")
    assert there.texts(42) == ["first", *NUMBERS[:40], "last"]
    assert here.live() == ["a"]
    until(lambda: a.send("b", "over the link again").target_state == "remote")


def test_a_stuck_peer_stalls_neither_rosters_nor_receipts_nor_other_mail(pair):
    here, there = pair
    a, c = here.session("a"), here.session("c")
    there.session("box")
    first = a.send("box", "one")
    there.suspend()
    stuck = a.begin_send("box", "two")
    assert row(a, "box").live
    assert a.status(first.message_id).status == "queued"
    a.send("c", "near")
    assert (drain(c), stuck.done()) == (["near"], False)
    there.resume()
    assert stuck.result().target_state == "remote"


def test_an_owner_does_not_commit_a_delivery_after_its_deadline(start):
    here, there = start(HASTY, {"allow": []})
    a, box = here.session("a"), there.session("box")
    there.prompt("a", "opens the link")
    there.suspend()
    with refused("denied"):
        a.send("box", "refused, but still in the socket")
    here.allow("a", "box")
    there.resume()
    a.send("box", "accepted")
    assert box.wait().text == "accepted"
    assert drain(box) == []


def strand_one_then_deliver_two(here, there, **how):
    there.suspend()
    assert here.session("a").send("b", "one", **how).target_state == "stored"
    here.cut_link(there)  # with it goes the notice, as when the handshake times out
    there.resume()
    there.session("a").send("b", "two", **how)


def test_a_wait_never_passes_over_mail_that_awaits_the_owners_check(start):
    here, there = start(HASTY, {"sweeps": False})
    b = there.session("b")
    strand_one_then_deliver_two(here, there)
    assert drain(b) in ([], ["one"], ["one", "two"])


def test_a_turn_never_passes_over_a_steer_that_awaits_the_owners_check(start):
    here, there = start(HASTY, {"sweeps": False})
    there.session("b", agent="echo")
    held = there.begin_ask("b", "hold")
    there.turns(1)
    strand_one_then_deliver_two(here, there, mode="steer")
    there.open_gate()
    assert held.result().text in ("held", "held one", "held one two")


@pytest.mark.parametrize("committed", [False, True], ids=["before its commit", "after its commit"])
def test_a_message_whose_owner_dies_in_mid_delivery_arrives_once(pair, committed):
    here, there = pair
    a = here.session("a")
    there.session("box")
    if committed:
        there.run(tricks.die_after_next_commit)
    else:
        there.run(tricks.signal_self_in_next_commit, signal.SIGKILL)
    assert a.send("box", "hello").target_state == ("remote" if committed else "stored")
    assert until(lambda: there.process.exitcode) == -signal.SIGKILL
    assert drain(here.session("box")) == ["hello"]


@pytest.mark.parametrize("survives", [True, False], ids=["continued", "killed"])
def test_a_host_suspended_in_mid_write_gives_unknown_and_the_id_tells_later(start, survives):
    here, there = start({"agents": (), "cross_process_timeout": 1}, {})
    a = here.session("a")
    there.session("box")
    here.run(tricks.set_patience, 0.2)
    there.run(tricks.signal_self_in_next_commit, signal.SIGSTOP)
    sending = a.begin_send("box", "hello", key="once")
    there.await_suspension()
    sent = sending.result()
    assert (sent.target_state, sent.message_id in sent.note) == ("unknown", True)
    assert row(a, "box").live
    there.resume() if survives else there.die()
    here.run(tricks.set_patience, 10)
    box = here.session("box")
    assert a.status(sent.message_id).status == ("queued" if survives else "unknown")
    assert (a.send("box", "hello", key="once").message_id == sent.message_id) is survives
    assert box.wait().text == "hello"
    assert drain(box) == []


@pytest.mark.parametrize("is_link_cut", [False, True])
def test_a_host_that_closes_in_mid_delivery_gives_no_error_for_a_message_that_may_arrive(start, is_link_cut):
    here, there = start({"close_timeout": 0}, {})
    a, box = here.session("a"), there.session("box")
    a.send("box", "one")
    there.suspend()
    sending = a.begin_send("box", "two")
    a.roster(), a.roster()  # by now it is in the socket
    if is_link_cut:
        here.cut_link(there)
        a.roster(), a.roster()
    here.close()
    assert sending.result().target_state == "unknown"
    there.resume()
    assert [box.wait().text, box.wait().text] == ["one", "two"]


def test_an_ask_that_was_on_its_way_when_its_host_closed_still_gets_its_answer(start):
    here, there = start({"close_timeout": 0}, {})
    a, box = here.session("a"), there.session("box")
    a.send("box", "one")
    there.suspend()
    a.begin_ask("box", "two", timeout=600)
    a.roster(), a.roster()
    here.close()
    there.resume()
    box.wait()
    box.reply("yes", ask_id=box.wait().ask_id)
    assert there.session("a").wait(timeout=5).text == "yes"


def crash_until_done(calls, victims):
    """No actor is crashed so often that its supervisor gives up."""
    for host, path in itertools.islice(itertools.cycle(victims), 8 * len(victims)):
        if all(call.done() for call in calls):
            break
        if any(child.path == path for child in host.tree()):
            assert host.begin_kill(path).outcome() in (None, "invalid-argument")
        time.sleep(0.01)


def test_crashing_links_and_listeners_under_load_loses_doubles_and_reorders_nothing(start):
    hosts = here, there = start({"cross_process_timeout": 0.2}, {"cross_process_timeout": 0.2})
    for host, side in zip(hosts, "ab", strict=True):
        host.session(side), host.session(f"{side}-box"), host.session(f"{side}-agent", agent="echo")
    takes = [here.begin(tricks.take, "a-box", len(NUMBERS)), there.begin(tricks.take, "b-box", len(NUMBERS))]
    asks = here.begin(tricks.ask_all, "a", "b-agent", NUMBERS)
    sends = [here.begin(tricks.send_all, "a", "b-box", NUMBERS), there.begin(tricks.send_all, "b", "a-box", NUMBERS)]
    links = [(here, f"peers/{there.name}"), (there, f"peers/{here.name}")]
    crash_until_done([asks, *sends], [*links, *((host, "peers/listener") for host in hosts)])
    assert [answer.text for answer in asks.result_of_bulk()] == there.texts() == NUMBERS
    assert all({sent.target_state for sent in call.result_of_bulk()} <= {"remote", "stored"} for call in sends)
    assert [take.result_of_bulk() for take in takes] == [NUMBERS] * 2


@pytest.mark.parametrize("path", ["router", "allowlist", "rate-limiter", "ask-coordinator", "peers", "sessions"])
def test_crashing_an_actor_on_both_sides_under_load_leaves_every_ask_its_answer(start, path):
    here, there = start(HASTY, {"max_attempts": 100})
    here.session("a"), there.session("b", agent="echo")
    asks = here.begin(tricks.ask_all, "a", "b", NUMBERS[:600])
    crash_until_done([asks], [(here, path), (there, path)])
    assert [answer.text for answer in asks.result_of_bulk()] == NUMBERS[:600]
    assert list({turn.number: turn.text for turn in there.turns()}.values()) == NUMBERS[:600]


def test_a_lock_held_for_five_seconds_loses_nothing_and_the_loops_still_answer(start, store):
    here, there = start({"agents": (), "cross_process_timeout": 2}, {})
    a, near, far = here.session("a"), here.session("near"), there.session("far")
    there.session("b", agent="echo")
    running = a.send("b", "hold")
    there.turns(1)
    with store.locked():
        sends = [a.begin_send(target, text) for text in NUMBERS[:20] for target in ("near", "far")]
        there.open_gate()
        end = time.monotonic() + 5
        while time.monotonic() < end:
            assert len(a.roster()) == len(far.roster()) == 4
            assert a.status(running.message_id).outcome == "running"
            time.sleep(0.1)
        assert not any(send.done() for send in sends)
    assert "unknown" not in {send.result().target_state for send in sends}
    assert drain(near) == there.run(tricks.take, "far", 20) == NUMBERS[:20]
    assert (settled(a, running).outcome, drain(far), there.texts()) == ("completed", [], ["hold"])


def test_a_full_disk_is_store_failed_and_the_hosts_go_on_once_there_is_room(pair):
    here, there = pair
    there.expected_errors.append("store-failed")
    a, box = here.session("a"), there.session("box")
    there.session("b", agent="echo")
    asked = a.begin_ask("b", "hold")
    there.turns(1)
    there.run(tricks.limit, "RLIMIT_FSIZE", 1)
    there.open_gate()
    for send in (a.send, there.prompt):
        with refused("store-failed"):
            send("box", "no room")
    there.run(tricks.limit, "RLIMIT_FSIZE", None)
    a.send("box", "room")
    assert (asked.result().text, drain(box), there.texts()) == ("held", ["room"], ["hold"])


def test_thousands_of_sends_and_cancelled_waits_leave_the_descriptor_count_flat(start, store):
    hosts = here, there = start({}, {"max_pending_per_pair": 0})
    here.session("a"), there.session("box")
    for host in hosts:
        host.run(tricks.limit, "RLIMIT_NOFILE", 128)
    here.run(tricks.send_and_cancel_waits, "a", "box", 10)
    before = [host.run(tricks.descriptors) for host in hosts]
    here.begin(tricks.send_and_cancel_waits, "a", "box", 5000).result_of_bulk()
    for host, count in zip(hosts, before, strict=True):
        assert host.run(tricks.descriptors) <= count + 4  # a checkpoint may be under way
    assert store.rows("SELECT count(*) FROM messages") == [(5010,)]
    store.await_waits(0)
