"""Who learns why a turn or a load failed."""

import contextlib
import subprocess
import sys

import pytest

import peerbus
from peerbus.actors.domain import failures
from peerbus.adapter import ExternalSession
from tests.support import refused, shout

SECRET = "401 from https://api.example.invalid/?key=SECRET"


def with_note(error):
    error.add_note(SECRET)
    return error


ERRORS = [
    (ConnectionError(SECRET), "ConnectionError"),
    (KeyError(SECRET), "KeyError"),
    (SystemExit(SECRET), "SystemExit"),
    (ValueError(f"first line\n{SECRET}"), "ValueError"),
    (with_note(ValueError()), "ValueError"),
    (SyntaxError(SECRET, (SECRET, 1, 1, SECRET)), "SyntaxError"),
    (ExceptionGroup("tasks", [OSError(SECRET)]), "OSError"),
    (ExceptionGroup(SECRET, [OSError(), OSError()]), "ExceptionGroup"),
    (peerbus.BusError("denied", SECRET), "peerbus.BusError"),
]


@pytest.mark.parametrize(("error", "type"), ERRORS, ids=lambda value: value if isinstance(value, str) else "")
async def test_a_peer_learns_only_the_type_of_an_exception_however_it_looks(ann, worker, puppet, begin, error, type):
    asking = await begin(ann.ask("worker", "well?"))
    await puppet.play(error)
    answer = await asking.result()
    again, receipt = await ann.wait(ask_id=answer.ask_id), await ann.status(answer.ask_id)
    assert {answer.reason, again.reason, receipt.reason} == {f"the turn raised {type}"}
    for id in (answer.ask_id, again.id):
        assert "SECRET" not in repr(await ann.call_tool("bus_status", {"messageId": id}))


async def test_a_late_failure_wakes_a_peer_with_only_the_type(host, worker, puppet):
    boss = await host.session("boss", agent="puppet")
    await boss.ask("worker", "well?", timeout=0)
    await puppet.play(ConnectionError(SECRET))
    turn = await puppet.next()
    assert turn.messages[0].reason == "the turn raised ConnectionError"
    assert "SECRET" not in turn.prompt


async def test_the_application_the_operator_and_the_log_get_all_of_it(host, worker, puppet, caplog):
    text = f"{'x' * 5000} {SECRET}"
    for asker in (host, await host.session("cli")):
        pending = await asker.ask("worker", "well?", timeout=0)
        await puppet.play(ConnectionError(text))
        answer, receipt = await asker.wait(ask_id=pending.ask_id), await asker.status(pending.ask_id)
        assert answer.reason == receipt.reason == f"the turn raised ConnectionError: {text}"
    assert text in caplog.text


@pytest.mark.parametrize("wrap", [lambda error: error, lambda error: ExceptionGroup("tasks", [error])])
async def test_failed_speaks_to_the_asker(ann, worker, puppet, begin, caplog, wrap):
    asking = await begin(ann.ask("worker", "well?"))
    await puppet.play(wrap(peerbus.Failed("order 7: no such order")))
    answer = await asking.result()
    assert (answer.status, answer.text, answer.reason) == ("failed", None, "order 7: no such order")
    assert not caplog.records


@pytest.mark.parametrize(
    ("error", "for_peers"), [(OSError(SECRET), "its factory raised OSError;"), (peerbus.Failed("closed"), ": closed;")]
)
async def test_a_failed_load_tells_a_peer_no_more_than_a_failed_turn(reopen, error, for_peers):
    errors = []

    @contextlib.asynccontextmanager
    async def factory(session):
        if errors:
            raise errors[0]
        yield shout

    async with reopen({"agent": peerbus.per_session(factory)}) as host:
        ann = await host.session("ann")
        await host.session("w", agent="agent")
        await host.release("w")
        errors.append(error)
        with refused("resume-failed", for_peers) as caught:
            await ann.send("w", "hello")
        assert "SECRET" not in repr(caught.value)
        with refused("resume-failed") as caught:
            await host.prompt("w", "hello")
        assert str(error) in caught.value.message


PROGRAM = """
import logging, sys, peerbus
exec(sys.argv[2])
with peerbus.open_host_sync(sys.argv[1], agents={"agent": lambda turn: {}["customer"]}) as host:
    host.session("w", agent="agent")
    host.ask("w", "go")
"""


@pytest.mark.parametrize(
    ("setup", "times"),
    [
        ("", 1),
        ("logging.basicConfig()", 1),
        ("logging.basicConfig(stream=sys.stdout)", 0),
        ("logging.getLogger('peerbus').setLevel('CRITICAL')", 0),
    ],
)
def test_a_failed_turn_is_printed_unless_logging_says_otherwise(home, setup, times):
    done = subprocess.run([sys.executable, "-c", PROGRAM, home, setup], capture_output=True, text=True, check=True)
    assert (done.stderr.count("Traceback"), done.stderr.count("KeyError: 'customer'")) == (times, times)


@pytest.mark.parametrize(("public", "for_peers"), [(False, "the turn failed in its client"), (True, SECRET)])
async def test_a_clients_own_error_text_reaches_a_peer_only_if_it_is_public(host, ann, public, for_peers):
    client = await ExternalSession.open(host, "client")
    reasons = []
    for asker in (ann, host):
        pending = await asker.ask("client", "well?", timeout=0)
        await client.begin_turn()
        await client.wait()
        await client.end_turn(failure=SECRET, public=public)
        reasons.append((await asker.wait(ask_id=pending.ask_id)).reason)
    assert reasons[0] == for_peers
    assert SECRET in reasons[1]


@pytest.mark.parametrize(
    ("stored", "for_peers"),
    [
        (f"DSH's turn ended with error: {SECRET}", "DSH's turn ended with error"),
        (f'the turn raised File "x", line 1\n {SECRET}\nSyntaxError: no', "the turn raised an exception"),
    ],
)
def test_reasons_that_an_earlier_version_stored_give_a_peer_no_more(stored, for_peers):
    assert failures.for_peer(stored) == for_peers
