"""What the rest of an application does beside its host: it reads the home's files, and it forks."""

import contextlib
import fcntl
import os
import shutil
import signal
import sqlite3
import threading
import time
import warnings

import peerbus
from peerbus.actors.store.database import Database

CHILD_PATIENCE = 30  # seconds until a child that hangs is ended, and reported


def _files(home):
    return [os.path.join(folder, name) for folder, _, names in os.walk(home) for name in names]


def read(home):
    for path in _files(home):
        with contextlib.suppress(OSError), open(path, "rb") as file:  # a socket, or a file that has just gone
            file.read(4096)


def copy(home):
    with contextlib.suppress(OSError), open(home / "bus.db-shm", "rb") as source, open(os.devnull, "wb") as copy:
        shutil.copyfileobj(source, copy)


def query(home):
    with contextlib.closing(sqlite3.connect(f"file:{home}/bus.db?mode=rw", uri=True, timeout=0.1)) as connection:
        connection.execute("SELECT max(id) FROM messages").fetchall()


@contextlib.asynccontextmanager
async def beside(life):
    life.is_open = True
    for work in (_keep_reading, _keep_forking):
        threading.Thread(target=work, args=[life], daemon=True).start()
    commit, dice = Database.commit, life.dice("mid-write")

    def read_then_commit(db):
        if dice.random() < 0.02:
            reader = threading.Thread(target=_read_once, args=[life, dice, "reads in mid-write"])
            reader.start()
            reader.join()
        commit(db)

    Database.commit = read_then_commit
    try:
        yield
    finally:
        life.is_open = False


def _read_once(life, dice, what):
    with contextlib.suppress(sqlite3.Error):  # what a reader gets is not promised, only that it does no harm
        dice.choice([read, copy, query])(life.world.home)
        life.note("count", what=what)


def _keep_reading(life):
    dice = life.dice("read")
    while True:
        time.sleep(dice.uniform(0, 0.02))
        _read_once(life, dice, "reads by a host's own threads")


def _keep_forking(life):
    dice = life.dice("fork")
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    with open(life.world.children, "a") as children:
        fcntl.flock(children, fcntl.LOCK_SH)  # each child inherits it, so the driver can wait for the last
        while True:
            time.sleep(dice.uniform(0, 2))
            if not (pid := os.fork()):
                _be_a_child(life)
            life.note("count", what="forks")
            if status := os.waitpid(pid, 0)[1]:
                life.note("error", text=f"a forked child ended with status {status}")


def _be_a_child(life):
    status = 1
    try:
        signal.alarm(CHILD_PATIENCE)
        if life.is_open:  # a host that restarts has closed before its process ends
            with contextlib.suppress(peerbus.BusError), peerbus.open_host_sync(life.world.home):
                life.note("error", text="a forked child could open its parent's home")
        time.sleep(0.5)  # long enough to outlive a parent that is killed
        status = 0
    finally:
        os._exit(status)
