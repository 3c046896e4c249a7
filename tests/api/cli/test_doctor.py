"""`peerbus doctor`: each finding names its cause, and its fix works."""

import contextlib
import re
import signal
import subprocess
import sys

import apsw
import pytest

import peerbus
from tests.api.cli.support import CONFIG
from tests.polling import until
from tests.signals import suspend


def findings(cli, code=1):
    return cli.json("doctor", code=code)["findings"]


def obey(cli, finding):
    """Run the first command that the fix names."""
    cli(*finding["fix"].split("`")[1].split()[1:])


@pytest.fixture
def used(cli):
    """A home with some settled traffic and saved state, and no running host."""

    def remember(turn):
        turn.save({"é": 1})
        return "é"

    with peerbus.open_host_sync(cli.home, agents={"a": remember}, allow=[peerbus.Allow("*", "*")]) as host:
        host.session("worker", agent="a", title="Wörker", settings={"model": "small"})
        host.session("boss").ask("worker", "a question of more than ten bytes")


def test_a_busy_bus_is_sound(cli, server):
    cli("ask", "echo", "hello")
    cli("send", "gated", "one")
    cli("send", "gated", "two")
    assert findings(cli, 0) == []


def test_stored_mail_is_not_judged_by_todays_limits_and_rules(cli, used):
    cli.configure("max_message_bytes = 10\nmax_answer_bytes = 1", "")
    assert findings(cli, 0) == []


def test_mail_for_a_serve_that_is_down_or_lacks_the_agent(cli, server):
    cli("stop")
    cli("send", "echo", "hello")
    (finding,) = findings(cli)
    assert "echo has 1 message waiting" in finding["cause"]
    assert "peerbus serve" in finding["fix"]
    cli.configure("", "")
    cli.serve()
    (finding,) = findings(cli)
    assert "[agents.echo]" in finding["fix"]


def test_mail_for_an_agent_that_fails_to_load(cli):
    (cli.folder / "broken.py").write_text("import peerbus; run = peerbus.per_session(lambda session: 1 / 0)")
    cli.configure("", f'{CONFIG}[agents.broken]\npython = "broken:run"')
    cli("new", "x", "--agent", "broken")
    cli("send", "x", "hello")
    cli.sql("UPDATE messages SET sent_at = sent_at - 600, moved_at = moved_at - 600")
    cli.serve()
    (finding,) = findings(cli)
    assert "for 10 min" in finding["cause"]
    assert "fail to load" in finding["fix"]


def test_an_archived_session_and_an_unread_mailbox_are_warnings(cli):
    cli.configure()
    cli("new", "desk")
    cli("send", "desk", "hello")
    cli("archive", "desk")
    for cause in ("is archived", "nobody has read it"):
        (finding,) = findings(cli, 0)
        assert cause in finding["cause"]
        obey(cli, finding)
    assert findings(cli, 0) == []


def test_a_long_turn_is_named_with_whom_it_waits_on(cli, server):
    cli("send", "deputy", "gate")
    cli.until_waiting()
    cli.sql(
        "UPDATE turns SET began_at = began_at - 600 WHERE session = (SELECT serial FROM sessions WHERE id = 'deputy')"
    )
    (finding,) = findings(cli, 0)
    assert "deputy has been in turn 1 for 10 min, and waits on gated" in finding["cause"]


def test_a_chain_that_was_stopped_is_a_warning(cli):
    def thank(turn):
        turn.session.call_tool("bus_send", {"target": "b" if turn.session.id == "a" else "a", "text": "thanks"})

    with peerbus.open_host_sync(cli.home, agents={"p": thank}, allow=[peerbus.Allow("*", "*")], max_chain=4) as host:
        host.session("a", agent="p")
        host.session("b", agent="p")
        host.prompt("a", "begin")
        (finding,) = until(lambda: [each for each in findings(cli, 0) if "chain" in each["cause"]])
    assert re.search("(a could not write to b|b could not write to a) \\(1 time\\)", finding["cause"])
    obey(cli, finding)


def test_a_suspended_host_and_one_without_its_socket(cli, server):
    suspend(server)
    (finding,) = findings(cli)
    assert f"kill -CONT {server.pid}" in finding["fix"]
    server.send_signal(signal.SIGCONT)
    (cli.home / "hosts" / "0.json").unlink()
    (finding,) = findings(cli)
    assert "does not answer" in finding["cause"]


def test_a_held_write_lock(cli, used):
    with contextlib.closing(apsw.Connection(str(cli.home / "bus.db"))) as db:
        db.execute("BEGIN IMMEDIATE")
        (finding,) = findings(cli)
    assert "write lock" in finding["cause"]


def test_a_log_that_a_reader_keeps_growing(cli):
    with peerbus.open_host_sync(cli.home, agents={"a": lambda turn: "read"}, max_message_bytes=1 << 20) as host:
        host.session("worker", agent="a")
        script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN');"
        script += "db.execute('SELECT * FROM sqlite_schema').fetchall(); print(flush=True); input()"
        reader = cli.start(command=[sys.executable, "-c", script, cli.home / "bus.db"])
        reader.stdout.readline()
        while (cli.home / "bus.db-wal").stat().st_size < 40 << 20:
            host.ask("worker", "x" * (1 << 20))
        (finding,) = findings(cli)
        assert "a reader keeps a transaction open" in finding["cause"]
        cli.finish(reader, 0, b"\n")
        until(lambda: host.ask("worker", "x" * (1 << 20)) and (cli.home / "bus.db-wal").stat().st_size <= 32 << 20)
        assert findings(cli, 0) == []


def test_bad_modes_come_with_commands_that_fix_them(cli, server):
    loose = {"": 0o755, "config.toml": 0o666, "bus.db": 0o644, "hosts/0.json": 0o640, "locks": 0o777}
    for name, mode in loose.items():
        (cli.home / name).chmod(mode)
    (cli.home / "my_notes.txt").touch(0o644)
    found = findings(cli)
    assert {finding["cause"].split()[0] for finding in found} == {str(cli.home / name) for name in loose}
    for finding in found:
        subprocess.run(finding["fix"], shell=True, check=True)
    assert findings(cli, 0) == []


def test_a_missing_agent_module_is_a_warning(cli):
    cli.configure("", '[agents.a]\npython = "nowhere.near:run"')
    (finding,) = findings(cli, 0)
    assert "nowhere" in finding["cause"]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE session_data SET state = x'c1'", "unreadable state: worker"),
        ("UPDATE turns SET number = 'many'", "wrong type in number: worker"),
        ("UPDATE sessions SET id = 'a b' WHERE id = 'worker'", "invalid id: a b"),
        ("UPDATE sessions SET title = CAST(x'ff' AS TEXT) WHERE id = 'worker'", "not UTF-8 in title: worker"),
        ("UPDATE messages SET state = 99", "2 rows of messages with an unknown state: m"),
        ("UPDATE messages SET kind = 'poem'", "unknown kind"),
        ("UPDATE messages SET body = CAST(x'41c328' AS TEXT)", "not UTF-8 in body"),
        ("UPDATE messages SET holder = 4", "unknown state"),
        ("UPDATE messages SET state = 3, holder = 1, outcome = 0 WHERE target", "a turn that is not open"),
        ("UPDATE messages SET state = 2, holder = 2, outcome = 0", "a wait that has ended"),
        ("UPDATE messages SET state = 1, outcome = 0, target = 99", "a target that does not exist"),
        ("UPDATE turns SET open = 1, host = NULL, lead = 99", "a first message that does not exist: worker"),
        ("UPDATE turns SET open = 1, host = 'nobody'", "a host that is not on record: worker"),
        ("UPDATE turns SET session = 99", "a session that does not exist: 99"),
        (
            "INSERT INTO waits (session, question, sender_id, id, host) VALUES (1, 0, '', 2, 'x')",
            "of waits with a host",
        ),
        ("UPDATE sessions SET restarting = 1 WHERE id = 'worker'", "a restart that is not on record: worker"),
        ("INSERT INTO marks VALUES ('a mark', 'many')", "wrong type in value: a mark"),
        ("UPDATE apps SET policy = '[]'", "unreadable rules: default"),
        ("DROP TABLE grants", "grants"),
        ("PRAGMA user_version = 999", "a newer peerbus"),
    ],
)
def test_damage_is_named(cli, used, statement, cause):
    cli.sql(statement)
    finding = findings(cli)[0]
    assert finding["check"] == "store"
    assert cause in finding["cause"]


def test_deleting_a_session_with_damaged_state_heals_the_store(cli, used):
    cli.sql("UPDATE session_data SET state = x'c1'")
    obey(cli, *findings(cli))
    assert findings(cli, 0) == []


@pytest.mark.parametrize("offset", [0, 8192], ids=["its header", "a page"])
def test_a_corrupt_file_is_named_and_left_as_it_is(cli, used, offset):
    path = cli.home / "bus.db"
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"rubbish!" * 256)
    before = path.read_bytes()
    assert ".recover" in findings(cli)[0]["fix"]
    assert path.read_bytes() == before
