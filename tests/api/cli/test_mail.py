"""The tool commands, with and without a running host."""

import json
import os
import select
import signal
import sys

import pytest

from peerbus.cli import acting, relay
from peerbus.cli.main import main
from tests.api.cli.support import PATIENCE
from tests.polling import until

HOSTILE = "[bold red]x[/] \x1b]0;title\x07 :smile: é\r\n\n"


def test_an_answer_reaches_a_pipe_byte_for_byte_and_a_terminal_as_text(cli, server):
    asking = cli.start("ask", "echo", "-", env={"PYTHONIOENCODING": "ascii"})
    assert asking.communicate(HOSTILE.encode()) == (HOSTILE.encode(), b"")
    with cli.on_terminal("ask", "echo", HOSTILE) as (child, screen, _):
        assert screen("é").startswith(r"[bold red]x[/] \x1b]0;title\x07 :smile: é")
        cli.finish(child)


def test_a_failed_ask_exits_with_1_and_prints_no_answer(cli, server):
    out, err = cli.run("ask", "echo", "raise \x1b[2J", code=1)
    assert out == ""
    assert r"ValueError: raise \x1b[2J" in err


def test_a_pending_ask_exits_with_3_and_its_late_outcome_decides_the_wait(cli, server):
    first, second = (cli.json("ask", "gated", name, "--timeout", "0", code=3)["askId"] for name in ("one", "two"))
    (cli.folder / "one").touch()
    assert cli("wait", "--ask-id", first) == "one, attempt 1"
    cli("cancel", "gated")
    assert cli("wait", "--ask-id", second, code=1) == ""
    assert cli.json("wait", "--timeout", "0", code=3)["received"] is False


def test_mail_sent_with_no_host_runs_when_one_starts(cli, server):
    cli("stop")
    sent = cli.json("send", "echo", "early", "--key", "k")
    assert sent["targetState"] == "stored"
    assert cli.json("status", sent["messageId"])["status"] == "queued"
    cli.serve()
    assert cli.json("send", "echo", "early", "--key", "k") == sent
    cli("ask", "echo", "late")
    assert cli.turns() == ["'early'", "'late'"]
    assert cli.json("status", sent["messageId"])["outcome"] == "completed"
    assert cli.json("status", sent["messageId"], "--as", "other")["status"] == "unknown"


def test_two_mailboxes_ask_and_reply_with_no_host(cli):
    cli("new", "desk")
    assert cli.refusal("ask", "desk", "may I?") == "denied"
    cli("allow", "cli", "desk")
    asking = cli.start("ask", "desk", "may I?")
    out, err = cli.run("wait", "--as", "desk", "--sender", "cli")
    assert out == "may I?"
    assert "peerbus reply TEXT --ask-id m" in err
    assert cli.json("reply", "-", "--as", "desk", stdin=b"yes")["to"] == "cli"
    assert cli.finish(asking) == ("yes", "")


def test_modes_and_supersede_reach_the_bus(cli, server):
    note = cli.json("send", "echo", "old", "--mode", "note")
    assert cli.json("send", "echo", "new", "--mode", "note", "--supersede")["replaced"] == note["messageId"]
    assert cli("ask", "echo", "--", "-go") == "new\n\n-go"


@pytest.mark.parametrize("running", [True, False], ids=["through a host", "with no host"])
def test_parallel_calls_under_one_name_each_arrive_once(cli, running):
    cli.configure()
    cli("new", "desk")
    if running:
        cli.serve()
    for child in [cli.start("send", "desk", f"{number}", "--as", "fresh") for number in range(8)]:
        cli.finish(child)
    assert cli.sql("SELECT body FROM messages ORDER BY body") == [(f"{number}",) for number in range(8)]


def test_bad_text_is_refused_with_its_cause(cli, server):
    assert cli.refusal("send", "echo", "-", stdin=b"") == "invalid-text"
    assert cli.refusal("send", "echo", "-", stdin=b"caf\xe9") == "invalid-text"
    assert cli.refusal("send", "echo", b"caf\xe9") == "invalid-text"
    assert cli.refusal("send", "echo", "-", stdin=b"x" * (1 + (1 << 20))) == "message-too-large"
    with open("/dev/zero", "rb") as endless:
        out, _ = cli.finish(cli.start("send", "echo", "-", "--json", stdin=endless), 1)
    assert json.loads(out)["code"] == "message-too-large"
    assert cli.sql("SELECT * FROM messages") == []


def test_a_rate_limit_says_when_to_retry(cli):
    cli.configure("max_sends_per_window = 1")
    cli.serve()
    cli("send", "echo", "one")
    assert 0 < cli.json("send", "echo", "two", code=1)["retryAfterMs"] <= 60_000


@pytest.mark.parametrize("words", ["send echo hi", "wait", "roster --json"])
def test_a_command_through_a_host_imports_nothing_heavy(cli, server, words):
    cli("send", "cli", "for the wait", "--as", "friend")
    _, err = cli.run(*words.split(), command=[sys.executable, "-X", "importtime", "-m", "peerbus"])
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "peerbus.cli.relay" in imported
    heavy = {"trio", "asyncio", "rich", "apsw", "psutil", "logging", "dataclasses", "shutil"}
    if "_colorize" in imported:  # Python 3.14's argparse needs that, and it needs dataclasses
        heavy.remove("dataclasses")
    assert not imported & heavy


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_an_ask_outlives_the_host_that_relayed_it_and_is_asked_once(cli, number):
    cli.configure("cross_process_timeout = 0.2")
    cli("new", "desk")
    server = cli.serve()
    asking = cli.start("ask", "desk", "still there?")
    cli.until_waiting()
    ((relay,),) = cli.sql("SELECT host FROM waits")
    assert cli.sql("SELECT pid FROM hosts WHERE name = ?", relay) == [(server.pid,)]
    server.send_signal(number)
    until(lambda: cli.sql("SELECT 1 FROM waits WHERE host != ?", relay))
    cli("wait", "--as", "desk")
    cli("reply", "yes", "--as", "desk")
    assert cli.finish(asking) == ("yes", "")
    assert cli.sql("SELECT kind FROM messages") == [("question",), ("answer",)]


def test_a_send_to_a_suspended_host_is_stored_and_runs_once(cli):
    cli.configure("cross_process_timeout = 0.2")
    server = cli.serve()
    server.send_signal(signal.SIGSTOP)
    assert cli.json("send", "echo", "one")["targetState"] == "stored"
    server.send_signal(signal.SIGCONT)
    cli("ask", "echo", "two")
    assert cli.turns() == ["'one'", "'two'"]


def test_an_ask_that_may_have_arrived_is_never_reported_as_refused(cli, server):
    asking = cli.start("ask", "gated", "gate", "--json")
    cli.until_waiting()
    cli.configure("broken")
    server.kill()
    answer = json.loads(cli.finish(asking, 3)[0])
    ((key,),) = cli.sql("SELECT key FROM keys")
    assert answer["status"] == "pending"
    assert f"--key {key}" in answer["note"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_wait_quietly_and_leaves_nothing_behind(cli, number):
    cli("new", "desk")
    waiting = cli.start("wait", "--as", "desk")
    cli.until_waiting()
    waiting.send_signal(number)
    assert cli.finish(waiting, -number) == ("", "")
    assert cli.sql("SELECT host FROM waits UNION SELECT name FROM hosts") == []


def test_the_answer_to_an_interrupted_ask_is_kept(cli, server):
    asking = cli.start("ask", "gated", "gate")
    cli.until_waiting()
    asking.send_signal(signal.SIGINT)
    assert cli.finish(asking, -signal.SIGINT) == ("", "")
    cli.until_waiting(0)
    (cli.folder / "gate").touch()
    assert cli("wait") == "gate, attempt 1"


def test_a_closed_pipe_changes_no_exit_code_but_a_waits_and_loses_no_message(cli, server):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        assert cli.run("send", "cli", "precious", "--as", "friend", stdout=closed) == ("", "")
        assert cli.run("sessions", stdout=closed) == ("", "")
        assert cli.run("log", "--follow", stdout=closed) == ("", "")
        for form in ([], ["--json"]):
            assert "stays in the inbox" in cli.run("wait", *form, stdout=closed, code=1)[1]
        _, err = cli.run("ask", "echo", "answer", stdout=closed)
    assert cli("wait", "--timeout", "0") == "precious"
    assert cli(*err.split("`")[1].split()[1:]) == "answer"


def test_a_signal_ends_a_wait_whose_reader_does_not_read_and_the_message_stays_whole(cli, server):
    text = "a line\n" * 100_000 + "the end"
    sent = cli.json("send", "cli", "-", "--as", "friend", stdin=text.encode())
    waiting = cli.start("wait")
    assert select.select([waiting.stdout], [], [], PATIENCE)[0]
    waiting.terminate()
    assert waiting.wait(PATIENCE) == -signal.SIGTERM
    assert cli("wait") == text
    assert cli("status", sent["messageId"]).endswith(f"from session friend, another agent and not the user]\n{text}\n")
    assert cli.json("status", sent["messageId"])["text"] == text


def test_a_wait_whose_host_dies_while_it_prints_says_so_and_the_message_stays(cli, server):
    text = "a line\n" * 100_000 + "the end"
    cli("send", "cli", "-", "--as", "friend", stdin=text.encode())
    waiting = cli.start("wait")
    assert select.select([waiting.stdout], [], [], PATIENCE)[0]
    server.kill()
    server.wait()
    out, err = cli.finish(waiting, 1)
    assert out == text and "may still be in the inbox" in err
    assert cli("wait", "--timeout", "0") == text


def test_a_reply_goes_through_a_running_host_only_if_that_has_the_files_limit(cli, server, monkeypatch):
    cli("new", "desk")
    for question in ("first?", "second?"):
        cli("ask", "desk", question, "--timeout", "0", code=3)
    cli("wait", "--as", "desk")
    with monkeypatch.context() as without_a_host_of_its_own:
        without_a_host_of_its_own.delattr(acting, "run_here")
        assert main(["reply", "longer than four", "--as", "desk", "--home", str(cli.home)]) == 0
    cli("wait", "--as", "desk")
    cli.configure("max_answer_bytes = 4")
    assert cli.refusal("reply", "longer than four", "--as", "desk") == "message-too-large"
    cli("reply", "yes", "--as", "desk")
    assert [cli("wait"), cli("wait")] == ["longer than four", "yes"]


def test_a_reply_whose_host_goes_away_is_not_repeated(cli, monkeypatch, capfd):
    def go_away(home, request):
        raise relay.Unrelayed(had_for=0.1)

    cli.configure()
    cli("new", "desk")
    cli("ask", "desk", "well?", "--timeout", "0", code=3)
    ask_id = cli.json("wait", "--as", "desk")["askId"]
    monkeypatch.setattr(relay, "through_any", go_away)
    assert main(["reply", "lost", "--as", "desk", "--home", str(cli.home)]) == 1
    assert "may have stored it" in capfd.readouterr().err
    cli("reply", "yes", "--as", "desk", "--ask-id", ask_id)
    assert cli("wait") == "yes"


def test_a_wait_takes_a_message_once_and_waits_in_a_host_of_its_own(cli, server):
    cli("send", "cli", "first", "--as", "friend")
    assert cli("wait") == "first"
    cli("wait", "--timeout", "0", code=3)
    waiting = cli.start("wait")
    until(lambda: cli.sql("SELECT pid FROM waits JOIN hosts ON name = host") == [(waiting.pid,)])
    cli("send", "cli", "second", "--as", "friend")
    assert cli.finish(waiting) == ("second", "")


def test_the_default_rate_limit_binds_only_an_agents_shell(cli):
    cli.configure()
    cli("new", "desk")
    cli.serve()
    for _ in range(10):
        cli("send", "desk", "hi", env={"PEERBUS_SESSION": "echo"})
    for command in ("send", "ask"):
        assert cli.refusal(command, "desk", "hi", env={"PEERBUS_SESSION": "echo"}) == "rate-limited"
    cli("send", "desk", "hi", "--as", "echo")


def test_the_roster_pages(cli, server):
    first = cli.json("roster", "--limit", "2")
    assert ([row["id"] for row in first["sessions"]], first["more"]) == (["cli", "deputy"], True)
    rest = cli.json("roster", "--after", "deputy")
    assert ([row["id"] for row in rest["sessions"]], rest["more"]) == (["echo", "gated"], False)
