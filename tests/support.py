"""What the tests of one host share: stock agents, a host with its sessions, and virtual time."""

import contextlib
import math
import time

import apsw
import pytest
import trio
import trio.testing

import peerbus
from peerbus.actors.store import database

EVERYONE = [peerbus.Allow("*", "*")]
PATIENCE = 20  # seconds for something that must happen; only a failing test waits that long

settle = trio.testing.wait_all_tasks_blocked


async def shout(turn):
    return turn.text.upper()


async def count(turn):
    turn.save((turn.state or 0) + 1)
    return str(turn.state)


class Puppet:
    """An agent whose turns stay open until the test ends them."""

    def __init__(self):
        self.turns = []
        self._send, self._started = trio.open_memory_channel(math.inf)
        self._endings = {}

    async def __call__(self, turn):
        self._endings[turn], ending = trio.open_memory_channel(1)
        self.turns.append(turn)
        self._send.send_nowait(turn)
        result = await ending.receive()
        if isinstance(result, BaseException):
            raise result
        return result

    async def next(self):
        with trio.fail_after(PATIENCE):
            return await self._started.receive()

    async def end(self, turn, result=None):
        """Have the turn return `result`, or raise it."""
        self._endings[turn].send_nowait(result)
        await settle()

    async def play(self, result=None):
        """Take the next turn and end it."""
        turn = await self.next()
        await self.end(turn, result)
        return turn

    async def is_idle(self):
        """Whether no turn has started that `next` has not given out."""
        await settle()
        return not self._started.statistics().current_buffer_used


class Call:
    """A call that runs beside the test."""

    def __init__(self):
        self.scope = trio.CancelScope()
        self._done = trio.Event()
        self._value = self._error = None

    async def _run(self, coroutine):
        with self.scope:
            try:
                self._value = await coroutine
            except peerbus.BusError as error:
                self._error = error
        self._done.set()

    async def cancel(self):
        self.scope.cancel()
        await settle()

    async def result(self):
        await self._done.wait()
        if self._error is not None:
            raise self._error
        return self._value


@contextlib.contextmanager
def refused(code, match=None):
    with pytest.raises(peerbus.BusError, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def lenient(**settings):
    """Settings under which everyone may write as much as they like, and closing waits for nothing."""
    return {"allow": EVERYONE, "max_sends_per_window": 10**6, "close_timeout": 0} | settings


def with_settings(**settings):
    """Changes the settings of the `host` and `reopen` fixtures for one test."""
    return pytest.mark.parametrize("settings", [settings], ids=[""])


async def until(condition):
    """For what a thread or a real timer brings about."""
    with trio.fail_after(PATIENCE):
        while not condition():
            await trio.sleep(0.001)


async def drain(session):
    """The texts of all the mail that `wait` can take now."""
    texts = []
    while message := await session.wait(timeout=0):
        texts.append(message.text)
    return texts


async def fate(session, sent):
    """A message's outcome if a turn claimed it, and otherwise its status."""
    receipt = await session.status(sent.message_id)
    return receipt.outcome or receipt.status


def loaded(host):
    return {child.path.removeprefix("sessions/") for child in host.tree() if child.path.startswith("sessions/")}


def connect(home):
    """A connection to the store beside the host's own."""
    return contextlib.closing(apsw.Connection(str(home / database.FILE)))


@contextlib.contextmanager
def locked(home):
    """Holds the store's write lock, as another process may."""
    with connect(home) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def write_config(home, text):
    home.mkdir(mode=0o700, exist_ok=True)
    (home / "config.toml").write_text(text, "utf-8")


@pytest.fixture
def clock(autojump_clock, monkeypatch):
    """Virtual time, for timers and for the wall clock. Not for tests with threads or processes.

    It starts at the next half minute, so that a schedule's slots fall in the same places in every run.
    """
    now = time.time()
    start = now + (30 - now) % 60
    monkeypatch.setattr(time, "time", lambda: start + autojump_clock.current_time())
    return autojump_clock


@pytest.fixture
def step_wall_clock(clock, monkeypatch):
    """Moves the wall clock by so many seconds, and leaves the timers' clock alone, as a laptop's sleep does."""
    unstepped, steps = time.time, []
    monkeypatch.setattr(time, "time", lambda: unstepped() + sum(steps))
    monkeypatch.setattr(time, "time_ns", lambda: int(time.time() * 1e9))
    return steps.append


class Meter:
    """Counts the work of every connection that is opened after it, and can make commits fail."""

    _STRIDE = 20  # steps between two calls of the progress handler

    def __init__(self):
        self.commits = 0
        self.steps = 0  # of SQLite's virtual machine
        self.refuses_commit = lambda: False

    def attach(self, connection):
        connection.set_commit_hook(self._commit)
        connection.set_progress_handler(self._progress, self._STRIDE)

    def _commit(self):
        refuses = self.refuses_commit()
        self.commits += not refuses
        return refuses

    def _progress(self):
        self.steps += self._STRIDE
        return False


@pytest.fixture
def meter(monkeypatch):
    """Name it before `host`, so that it sees the host's connection."""
    meter = Meter()
    monkeypatch.setattr(apsw, "connection_hooks", [meter.attach])
    return meter


@pytest.fixture
def settings():
    return {}


@pytest.fixture
def puppet():
    return Puppet()


@pytest.fixture
def reopen(home, puppet, settings):
    """Opens a lenient host with the stock agents on the test's home."""

    def open_host(agents=None, **more):
        stock = {"puppet": puppet, "shout": shout, "count": count}
        return peerbus.open_host(home, agents=stock if agents is None else agents, **lenient(**settings | more))

    return open_host


@pytest.fixture
async def host(reopen):
    async with reopen() as host:
        yield host


@pytest.fixture
async def ann(host):
    """A mailbox."""
    return await host.session("ann")


@pytest.fixture
async def bob(host):
    """Another mailbox."""
    return await host.session("bob")


@pytest.fixture
async def worker(host):
    """A session whose agent is `puppet`."""
    return await host.session("worker", agent="puppet")


@pytest.fixture
async def begin(nursery):
    """Starts a call beside the test, and lets it get as far as it can."""

    async def begin(coroutine):
        call = Call()
        nursery.start_soon(call._run, coroutine)
        await settle()
        return call

    return begin
