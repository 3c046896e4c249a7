"""The upgrade from format 1 happens whole or not at all, and once."""

import contextlib
import signal
import sys

import apsw
import pytest

import peerbus
from peerbus.actors.store import migrations, schema
from peerbus.actors.store.database import Database
from tests.support import refused

# Opens a host, and stops after one step of the upgrade until it reads a line.
PAUSING = """
import sys, peerbus
from peerbus.actors.store import migrations
step = getattr(migrations, sys.argv[1])
def pause(*arguments):
    result = step(*arguments)
    print("paused", flush=True)
    input()
    return result
setattr(migrations, sys.argv[1], pause)
with peerbus.open_host_sync(app="other"):
    pass
"""


def contents(path):
    """The format, the schema and every row. It leaves the log as it is."""
    with contextlib.closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        rows = {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in tables}
        return db.pragma("user_version"), sorted(db.execute("SELECT name, sql FROM sqlite_schema")), rows


def pause_after(cli, step):
    child = cli.start(step, command=[sys.executable, "-c", PAUSING])
    assert child.stdout.readline() == b"paused\n", child.stderr.read()
    return child


def test_it_leaves_the_schema_of_a_new_store_and_a_private_copy_of_the_old(cli, killed, tmp_path):
    before = contents(cli.home / "bus.db")
    cli("new", "one-more")
    Database(str(tmp_path / "new.db")).close()
    assert contents(cli.home / "bus.db")[:2] == contents(tmp_path / "new.db")[:2]
    (copy,) = cli.home.glob("bus.db.*")
    assert (copy.name, copy.stat().st_mode & 0o777) == ("bus.db.format-1", 0o600)
    assert contents(copy) == before


@pytest.mark.parametrize("step", ["_keep_copy", "_set_aside", "upgrade"])
def test_a_host_that_is_killed_in_it_changes_nothing_and_the_next_one_succeeds(cli, killed, step):
    before = contents(cli.home / "bus.db")
    child = pause_after(cli, step)
    child.kill()
    cli.finish(child, -signal.SIGKILL)
    assert contents(cli.home / "bus.db") == before
    (cli.home / "bus.db.format-1.tmp").write_text("half a copy")
    assert cli("wait", "--as", "unlucky").endswith("unseen")
    assert [contents(copy) for copy in cli.home.glob("bus.db.*")] == [before]


def test_a_host_that_saw_the_old_format_and_came_second_does_not_upgrade_again(cli, killed, monkeypatch):
    before, begin = contents(cli.home / "bus.db"), Database.begin
    first = pause_after(cli, "upgrade")

    def begin_second(db):
        if first.returncode is None:
            assert db.version == 1
            cli.finish(first, stdin=b"\n")
        begin(db)

    monkeypatch.setattr(Database, "begin", begin_second)
    with peerbus.open_host_sync(cli.home, app="other") as host:
        assert host.session("unlucky").wait(timeout=0).text == "unseen"
    assert contents(cli.home / "bus.db.format-1") == before


def test_without_a_copy_there_is_no_upgrade(home, killed):
    before = contents(home / "bus.db")
    (home / f"bus.db{migrations.COPY}").mkdir()
    with refused("store-failed", "bus.db.format-1"), peerbus.open_host_sync(home):
        pass
    assert contents(home / "bus.db") == before


def test_a_damaged_row_is_kept_for_the_doctor(cli, killed):
    cli.sql("UPDATE messages SET state = 99, seq = 'x' WHERE body = 'third'")
    cli("new", "one-more")
    assert cli.sql("PRAGMA user_version") == [(schema.VERSION,)]
    assert "1 row of messages with an unknown state" in str(cli.json("doctor", code=1)["findings"])
