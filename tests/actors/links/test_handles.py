"""A handle to, and the management of, a session that another host of the application owns."""

import concurrent.futures

import pytest

from peerbus.transport import endpoints
from tests.actors.links import puppet
from tests.actors.links.rig import drain, row, settled
from tests.polling import until
from tests.support import refused


def test_a_handle_sends_asks_waits_and_replies_without_taking_the_session(pair):
    here, there = pair
    there.session("box", title="Box")
    there.session("b", agent="echo")
    a, box = here.session("a"), here.session("box")
    assert box.ask("b", "hello").text == "HELLO"
    box.send("a", "from the handle")
    assert a.wait().sender == "box"
    asked = a.begin_ask("box", "well?")
    box.reply("yes", ask_id=box.wait().ask_id)
    assert asked.result().text == "yes"
    own = box.roster()[0]
    assert (own.id, own.title, own.you, own.remote) == ("box", "Box", True, True)
    assert (here.live(), there.live()) == (["a"], ["box", "b"])


def test_a_wait_through_a_handle_keeps_its_message_from_the_owners_turns(pair, store):
    here, there = pair
    there.session("b", agent="echo")
    a = there.session("a")
    waiting = here.session("b").begin_wait(sender="a")
    store.await_waits(1)
    a.send("b", "for the wait")
    assert waiting.result().text == "for the wait"
    a.ask("b", "for a turn")
    assert there.texts() == ["for a turn"]


def test_waits_in_two_hosts_share_a_mailbox_and_each_message_has_one_taker(pair):
    here, there = pair
    boxes, a = [there.session("box"), here.session("box")], here.session("a")
    texts = [str(number) for number in range(100)]
    waits = [box.begin_wait() for _ in range(50) for box in boxes]
    for text in texts:
        a.send("box", text)
    assert sorted(wait.result().text for wait in waits) == sorted(texts)


def test_details_given_through_a_handle_reach_the_owners_next_turn(pair, tmp_path):
    here, there = pair
    there.session("b", agent="echo", settings="old")
    here.session("b", settings="new", cwd=tmp_path)
    assert here.ask("b", "count").text == f"1 new {tmp_path}"


def test_a_session_moves_when_it_is_given_an_agent_that_only_another_host_has(start):
    here, there = start({"agents": ["slow"]}, {})
    here.open_gate("load")
    there.session("b", agent="echo")
    here.session("b", agent="slow")
    assert there.ask("b", "hello").text == "HELLO"
    assert (here.texts(1), there.texts()) == (["hello"], [])


def test_the_application_prompts_and_asks_its_session_in_another_host(start):
    here, there = start({"agents": (), "allow": []}, {"allow": [], "max_sends_per_window": 1})
    there.session("b", agent="echo")
    sent = here.prompt("b", "one")
    assert sent.target_state == "remote"
    assert here.ask("b", "two").text == "TWO"
    assert settled(here, sent).outcome == "completed"
    assert [(turn.messages[0].source, turn.messages[0].sender) for turn in there.turns()] == [("user", None)] * 2


def test_cancel_stops_another_hosts_turn_and_discards_its_queue(pair, store):
    here, there = pair
    a = here.session("a")
    there.session("b", agent="echo")
    running = a.begin_ask("b", "hold")
    there.turns(1)
    queued = a.begin_ask("b", "queued")
    store.await_waits(2)
    here.cancel("b")
    assert (running.result().status, queued.result().status) == ("failed", "discarded")
    assert a.ask("b", "next").text == "NEXT"
    assert (there.texts(), len(there.seen(puppet.CutOff))) == (["hold", "next"], 1)


def test_release_returns_once_the_other_hosts_turn_has_ended_and_the_session_is_free(start):
    here, there = start({}, {})
    there.session("b", agent="echo")
    sent = here.prompt("b", "hold")
    releasing = here.begin_release("b")
    there.turns(1)
    assert not releasing.done()
    there.open_gate()
    releasing.result()
    assert (here.status(sent.message_id).outcome, there.live()) == ("completed", [])
    assert here.prompt("b", "next").target_state == "resumed"


def test_a_release_succeeds_if_the_owner_dies_meanwhile(pair):
    here, there = pair
    there.session("box")
    here.prompt("box", "opens the link")
    there.suspend()
    releasing = here.begin_release("box")
    here.grants("box"), here.grants("box")  # by now the request is in the socket
    there.die()
    assert releasing.outcome() is None


def test_a_release_outlasts_an_owner_that_has_lost_its_socket_but_not_yet_its_lock(home, pair):
    """A dying process lets go of the two one after the other, and may lose the processor in between."""
    here, there = pair
    there.session("box")
    hide(home, there)
    releasing = here.begin_release("box")
    assert not concurrent.futures.wait([releasing], timeout=0.3).done
    there.die()
    assert releasing.outcome() is None


def test_a_release_is_refused_as_busy_if_the_owner_stays_out_of_reach(home, start):
    here, there = start({"cross_process_timeout": 0.1}, {})
    there.session("box")
    hide(home, there)
    with refused("target-busy"):
        here.release("box")


def test_closing_ends_a_release_whose_owner_is_out_of_reach(home, pair):
    here, there = pair
    there.session("box")
    hide(home, there)
    releasing = here.begin_release("box")
    here.grants("box")
    here.close()
    assert releasing.outcome() == "disposed"


def hide(home, host):
    endpoints.remove(home, int(host.name.partition("-")[0]))


def test_a_release_is_refused_as_busy_while_the_owner_is_suspended(start):
    here, there = start({"cross_process_timeout": 0.1, "close_timeout": 0}, {})
    there.session("box")
    there.suspend()
    with refused("target-busy"):
        here.release("box")


def test_archiving_holds_in_the_owner_at_once_and_restoring_runs_what_was_queued(pair):
    here, there = pair
    a, b = here.session("a"), there.session("b", agent="echo")
    running, queued = a.send("b", "hold"), a.send("b", "queued")
    here.archive("b")
    with refused("target-archived"):
        a.send("b", "no")
    with refused("unauthorized"):
        b.send("a", "no")
    assert (row(a, "b"), b.roster()) == (None, [])
    there.open_gate()
    assert settled(a, running).outcome == "completed"
    assert a.status(queued.message_id).status == "queued"
    here.unarchive("b")
    assert there.texts(2) == ["hold", "queued"]


def test_a_sender_that_its_own_host_archived_is_refused_by_a_receiver_that_knew_it(pair):
    here, there = pair
    a, box = here.session("a"), there.session("box")
    a.send("box", "yes")
    here.archive("a")
    with refused("unauthorized"):
        a.send("box", "no")
    assert drain(box) == ["yes"]


def test_delete_ends_another_hosts_turn_waits_and_asks(pair, store):
    here, there = pair
    a, b = here.session("a"), there.session("b", agent="echo")
    asked, waiting = a.begin_ask("b", "hold"), b.begin_wait()
    there.turns(1)
    store.await_waits(2)
    here.delete("b")
    assert (asked.result().status, waiting.outcome()) == ("failed", "unauthorized")
    until(lambda: there.seen(puppet.CutOff) and not there.live())
    with refused("unknown-target"):
        a.send("b", "no")


def test_a_session_made_anew_in_another_host_inherits_nothing(start):
    here, there = start({"allow": []}, {"allow": []})
    a, old = here.session("a"), there.session("box")
    here.allow("a", "box")
    a.send("box", "old")
    here.delete("box")
    new = here.session("box")
    with refused("denied"):
        a.send("box", "no")
    with refused("unauthorized"):
        old.wait(timeout=0)
    there.prompt("box", "new")
    assert (drain(new), there.live()) == (["new"], [])


@pytest.mark.parametrize("anew", [False, True], ids=["deleted", "made anew"])
def test_an_owner_that_missed_the_notice_of_a_deletion_still_stops_the_turn(start, store, anew):
    here, there = start({}, {})
    there.session("b", agent="echo")
    there.prompt("b", "hold")
    there.turns(1)
    there.suspend()
    here.delete("b")
    here.cut_link(there)
    here.session("b", agent="echo") if anew else start({}).grants("cli")
    there.resume()
    until(lambda: there.seen(puppet.CutOff) and not there.live(), patience=5)
