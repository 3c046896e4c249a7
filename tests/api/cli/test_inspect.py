"""`peerbus top`, `log` and `sessions`."""

import json
import os
import signal
import termios

import pytest
from rich.console import Console

import peerbus
from peerbus.actors.store import inspection
from peerbus.actors.store.traffic import Traffic
from peerbus.cli import top, top_view
from tests.polling import until
from tests.signals import suspend

HOSTILE = "[red]x[/] \x1b[2J :smile:"
HARMLESS = r"[red]x[/] \x1b[2J :smile:"


def test_top_shows_turns_queues_and_who_waits_on_whom(cli, server):
    cli.start("ask", "deputy", "gate")
    cli.until_waiting(2)
    cli("send", "gated", "later")
    snapshot = cli.json("top")
    rows = {row["id"]: (row["status"], row["queued"], row["pid"]) for row in snapshot["sessions"]}
    assert rows == {
        "deputy": ("running", 0, server.pid),
        "echo": ("idle", 0, server.pid),
        "gated": ("running", 1, server.pid),
    }
    assert [(wait["session"], wait["on"]) for wait in snapshot["waits"]] == [("cli", "deputy"), ("deputy", "gated")]
    text = cli("top")
    assert "gated's answer" in text
    assert "cli waits on deputy's answer" in text


def test_top_shows_each_hosts_restart_counts_or_why_it_cannot(cli, server):
    suspend(server)
    with (
        peerbus.open_host_sync(cli.home, app="linked", cross_process=True) as host,
        peerbus.open_host_sync(cli.home, app="private"),
    ):
        host.kill("rate-limiter")
        host.session("desk").send("cli", "this passes the new rate limiter")
        text = cli("top")
    assert "rate-limiter  1 restart" in text
    assert f"suspended: kill -CONT {server.pid}" in text
    assert "cross_process is off" in text


def test_top_refreshes_on_a_terminal_and_puts_it_back(cli, server):
    for leave in (
        lambda: os.write(terminal, b"q"),
        lambda: child.send_signal(signal.SIGINT),
        lambda: child.terminate(),
    ):
        with cli.on_terminal("top", "--interval", "0.1") as (child, screen, terminal):
            screen("rate-limiter")
            name = cli("new").strip()
            cli("send", name, "hello")
            screen(name)
            leave()
            screen("\x1b[?1049l")
            assert cli.finish(child) == ("", "")
            assert termios.tcgetattr(terminal)[3] & termios.ECHO


def test_top_fits_a_small_terminal_and_keeps_what_needs_attention(home):
    with peerbus.open_host_sync(home, cross_process=True) as host:
        for number in range(200):
            host.session(f"session-{number:03}", title="a long title " * 10)
        host.kill("sessions/session-150")
        host.prompt("session-150", "hello")
        snapshot = top.snapshot(host.home)
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        console.print(top_view.draw(snapshot, 80, 24))
    lines = capture.get().splitlines()
    assert len(lines) <= 24
    assert lines[3].startswith("session-150")
    assert any("session-150  1 restart" in line for line in lines)


def test_titles_and_bodies_are_printed_as_text(cli):
    cli.configure()
    cli("new", "desk", "--title", HOSTILE)
    cli("send", "desk", HOSTILE)
    for name in ("top", "log", "sessions", "roster"):
        assert HARMLESS in cli(name)
    assert cli.json("log")["text"] == HOSTILE


def test_log_shows_the_latest_messages_of_a_session(cli, server):
    cli("ask", "echo", "one")
    cli("ask", "echo", "raise two", code=1)
    cli("send", "gated", "three", "--mode", "note")
    entries = [json.loads(line) for line in cli("log", "echo", "-n", "3", "--json").splitlines()]
    assert [(entry["from"], entry["kind"], entry["state"], entry["text"]) for entry in entries] == [
        ("echo", "answer", "answered", "one"),
        ("cli", "question", "failed", "raise two"),
        ("echo", "answer", "failed", ""),
    ]
    assert cli("log", "-n", "1").split()[2:] == ["cli", "→", "gated", "note", "queued", "three"]


def test_log_follows_a_home_that_is_yet_to_come_until_ctrl_c(cli):
    following = cli.start("log", "-f", "--json")
    cli.configure()
    cli.serve()
    for text in ("one", "two"):
        cli("ask", "echo", text)
        entries = [json.loads(following.stdout.readline()) for _ in range(2)]
        assert [(entry["kind"], entry["text"]) for entry in entries] == [("question", text), ("answer", text)]
    following.send_signal(signal.SIGINT)
    assert cli.finish(following) == ("", "")


def test_following_misses_neither_an_old_questions_answer_nor_mail_after_a_removal(cli):
    traffic = Traffic(None)
    with peerbus.open_host_sync(cli.home, allow=[peerbus.Allow("*", "*")]) as host, inspection.reading(host.home) as db:
        asker, desk = host.session("asker"), host.session("desk")
        asker.ask("desk", "old", timeout=0)
        desk.wait()
        asker.send("desk", "new")
        assert [entry.text for entry in traffic.latest(db, 10)] == ["old", "new"]
        desk.reply("at last")
        assert [entry.text for entry in traffic.since(db)] == ["at last"]
        host.delete("asker")  # which removes that answer, the newest row
        until(lambda: cli.sql("SELECT count(*) FROM messages") == [(2,)])
        desk.send("cli", "next")
        assert [entry.text for entry in traffic.since(db)] == ["next"]
        assert list(traffic.since(db)) == []


@pytest.mark.parametrize("command", ["log", "sessions", "roster"])
def test_a_home_that_cannot_be_looked_into_is_not_taken_for_an_empty_one(cli, command):
    cli.home.mkdir()
    (cli.home / "bus.db").symlink_to("bus.db")  # fails for root too, unlike another user's folder
    assert cli.refusal(command) == "store-failed"
