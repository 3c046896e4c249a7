"""A host's side of the relay."""

import time

import pytest

import peerbus
from peerbus.cli import relay
from peerbus.transport import endpoints

SEND = {"op": "tool", "tool": "bus_send", "arguments": {"target": "desk", "text": "hello"}}


@pytest.fixture
def host(home):
    with peerbus.open_host_sync(home, cross_process=True, allow=[peerbus.Allow("*", "*")], max_wait=0) as host:
        host.session("desk")
        yield host


def test_a_malformed_request_is_refused_and_the_host_goes_on(host):
    (endpoint,) = endpoints.discover(host.home)
    for request in (
        *(None, [], {}, {"op": ["ping"]}, {"op": "stop"}, {"op": "tool"}, {"op": "ping", 1: 2}),
        *(SEND | {field: 7} for field in ("as", "shell", "tool", "arguments", "deadline")),
        SEND | {"as": "not an id"},
        SEND | {"arguments": {"target": "desk", "text": "hello", 3: 4}},
    ):
        with pytest.raises(peerbus.BusError, match="invalid-argument"):
            relay.call(endpoint, request)
    assert relay.call(endpoint, SEND | {"shell": [None, 7]})["data"]["pendingFromYou"] == 1


def test_a_request_whose_client_has_given_up_is_not_carried_out(host):
    (endpoint,) = endpoints.discover(host.home)
    with pytest.raises(relay.Unrelayed) as caught:
        relay.call(endpoint, SEND | {"deadline": time.monotonic()})
    assert not caught.value.had_for
    assert host.session("desk").wait() is None


def test_an_applications_own_short_waits_do_not_cut_the_command_lines_ask(cli, host):
    asking = cli.start("ask", "desk", "well?")
    cli("wait", "--as", "desk")
    cli("reply", "yes", "--as", "desk")
    assert cli.finish(asking) == ("yes", "")
