"""What the application, its agents or its user may do to the files of a home that is in use."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

import peerbus
from peerbus.transport import endpoints
from tests.support import PATIENCE, lenient, refused

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody read a lock or move an open file")

WRITER = """
import sys, threading, peerbus
from pathlib import Path
from tests.api.test_files import READERS, lenient
home, name, count = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
def read():
    while True:
        for reader in READERS.values():
            reader(home)
with peerbus.open_host_sync(home, **lenient(max_pending_per_pair=0)) as host:
    me, _ = host.session(name), host.session(name + "-box")
    threading.Thread(target=read, daemon=True).start()
    for number in range(count):
        me.send(name + "-box", f"mail {number:<8000}")
    print("sent", flush=True)
    input()
"""


def open_every_file(home):
    for path in home.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                file.read(100)


def query(home):
    with closing(sqlite3.connect(home / "bus.db")) as connection:
        connection.execute("PRAGMA user_version").fetchall()


READERS = {"open": open_every_file, "sqlite3": query}


def open_host(home, **settings):
    return peerbus.open_host_sync(home, **lenient(**settings))


def run(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE)


def command(name, home, *arguments):
    return run("-m", "peerbus", name, "--home", home, *arguments)


def sql(home, statement):
    """By a stranger in another process, which deletes the log if it finds itself alone."""
    program = "import apsw, sys; c = apsw.Connection(sys.argv[1]); print(c.execute(sys.argv[2]).get); c.close()"
    done = run("-c", program, home / "bus.db", statement)
    assert not done.stderr
    return done.stdout.strip()


def stored(home):
    return int(sql(home, "SELECT count(*) FROM messages"))


@pytest.mark.parametrize("reader", READERS)
def test_reading_the_home_from_the_hosts_process_loses_no_mail_and_no_session(home, reader):
    with open_host(home) as host:
        ann, _ = host.session("ann"), host.session("bob")
        READERS[reader](home)
        assert stored(home) == 0
        ann.send("bob", "kept")
        assert stored(home) == 1
        assert "bob" in command("sessions", home, "--live").stdout


def test_hosts_that_write_while_their_threads_read_lose_nothing_and_keep_the_log_short(home):
    count = 2000  # together they fill the log several times over
    program = [sys.executable, "-c", WRITER, str(home)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*program, "a", str(count)], **pipes) as a,
        subprocess.Popen([*program, "b", str(count)], **pipes) as b,
    ):
        try:
            assert [a.stdout.readline(), b.stdout.readline()] == ["sent\n"] * 2
            with (home / "bus.db-wal").open("rb") as log:
                assert int.from_bytes(log.read(16)[12:]) > 0  # how often it has started over
        finally:
            a.kill(), b.kill()
    assert (stored(home), sql(home, "PRAGMA integrity_check")) == (2 * count, "ok")


def test_an_idle_host_has_no_checkpoint_thread_and_the_last_to_close_empties_the_log(home):
    with open_host(home, max_message_bytes=1 << 20, max_pending_per_pair=0) as host:
        ann, _ = host.session("ann"), host.session("bob")
        for _ in range(20):
            ann.send("bob", "x" * 10**6)
        for thread in threading.enumerate():
            if thread.name == "peerbus-checkpoint":
                thread.join(PATIENCE)
                assert not thread.is_alive()
        assert (home / "bus.db").stat().st_size > 10**7
    assert (home / "bus.db-wal").stat().st_size == 0
    assert stored(home) == 20


def replace(path):
    copy = path.with_name("copy")
    shutil.copyfile(path, copy)
    copy.replace(path)


@pytest.mark.parametrize("name", ["bus.db", "bus.db-wal", "bus.db-shm"])
@pytest.mark.parametrize(("harm", "said"), [(os.unlink, "deleted"), (replace, "replaced")])
def test_a_host_that_loses_a_file_refuses_mail_and_keeps_others_out_until_it_closes(home, name, harm, said):
    with open_host(home) as host:
        ann, _ = host.session("ann"), host.session("bob")
        ann.send("bob", "before")
        harm(home / name)
        with refused("store-failed", f"{name} was {said}"):
            ann.send("bob", "after")
        other = command("send", home, "bob", "from another")
        assert other.returncode
        assert "still running" in other.stderr
    if name != "bus.db":  # all that the log held was saved
        assert sql(home, "SELECT body FROM messages") == "before"
    with open_host(home) as host:
        host.session("ann")


def test_mail_that_is_refused_for_a_moved_home_is_not_in_it_and_the_refusal_lasts(home):
    moved = home.with_name("moved")
    with open_host(home) as host:
        ann, _ = host.session("ann"), host.session("bob")
        ann.send("bob", "before")
        home.rename(moved)
        with refused("store-failed", "deleted or moved"):
            ann.send("bob", "after")
        assert "bob" in command("sessions", moved, "--live").stdout
        moved.rename(home)
        with refused("store-failed", "deleted or moved"):
            ann.send("bob", "after")
    assert sql(home, "SELECT body FROM messages") == "before"


def test_a_turn_that_a_move_cuts_off_runs_again_in_the_moved_home(home):
    moved = home.with_name("moved")

    def move(turn):
        home.rename(moved)
        return "lost"

    with peerbus.open_host_sync(home, agents={"work": move}, **lenient()) as host:
        host.session("worker", agent="work")
        assert host.ask("worker", "go", timeout=0.5, key="once").status == "pending"  # no error, since it is queued
    with peerbus.open_host_sync(moved, agents={"work": lambda turn: "again"}, **lenient()) as host:
        assert host.ask("worker", "go", key="once").text == "again"


def test_a_host_of_a_deleted_home_leaves_the_new_homes_host_reachable(home):
    program = "import peerbus, sys\nwith peerbus.open_host_sync(sys.argv[1], cross_process=True): print(); input()"
    with subprocess.Popen([sys.executable, "-uc", program, home], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as old:
        old.stdout.readline()
        shutil.rmtree(home)
        with open_host(home, cross_process=True):
            old.communicate(b"\n")
            assert old.returncode == 0
            assert os.path.exists(endpoints.read(str(home), 0).address)


def test_a_host_whose_lock_file_is_deleted_is_not_taken_for_dead(home):
    with open_host(home, cross_process=True) as host:
        host.session("bob")
        shutil.rmtree(home / "locks")
        program = "import peerbus, sys\nwith peerbus.open_host_sync(sys.argv[1]) as host: host.session('bob')"
        assert "BusError" in run("-c", program, home).stderr
        assert sql(home, "SELECT slot FROM hosts") == "0"


@pytest.mark.parametrize(("beside", "ignored"), [(None, True), ("config.toml", True), ("main.py", False)])
def test_a_new_home_ignores_itself_in_git_unless_the_folder_has_other_uses(home, beside, ignored):
    if beside:
        home.mkdir()
        (home / beside).touch()
    with open_host(home):
        ignore = home / ".gitignore"
        assert (ignore.exists() and ignore.read_text() == "*\n") == ignored


def test_serve_exits_with_the_reason_once_its_home_is_gone(home):
    arguments = [sys.executable, "-m", "peerbus", "serve", "--home", home]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as serve:
        try:
            assert any("ready" in line for line in serve.stderr)
            shutil.rmtree(home)
            assert "deleted or moved" in serve.communicate(timeout=PATIENCE)[1]
            assert (serve.returncode != 0, home.exists()) == (True, False)
        finally:
            serve.kill()
