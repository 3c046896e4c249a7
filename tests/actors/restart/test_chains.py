"""A restart does not start a chain of messages anew."""

import pytest

from tests.actors.restart.stage import restart


@pytest.mark.parametrize(("max_chain", "reason"), [(1, "the turn raised peerbus.BusError"), (2, None)])
def test_a_continuation_has_the_place_of_the_turn_that_asked_for_it(stage, max_chain, reason):
    stage.start(settings={"max_chain": max_chain})
    answer = stage.ask(restart(["send", ["c", "onward"]]))
    assert (answer.turn, answer.reason) == (2, reason)
