"""Where a sync runs, and that no effect comes before it."""

import math
import threading

import pytest
import trio

from peerbus.actors import syncer
from peerbus.actors.store import database
from peerbus.actors.store.sqlite import files
from peerbus.actors.syncer import Syncer
from peerbus.supervision.runtime import open_runtime
from tests.support import connect, with_settings


class Disk:
    """Each sync takes the time that it is told to, on the syncer's clock."""

    def __init__(self, monkeypatch):
        self.now = 0
        self.is_calm = True
        monkeypatch.setattr(syncer, "time", self)

    def monotonic(self):
        return self.now

    async def syncs_on_the_loop(self, under_test, *, seconds=0, effects=1, errors=()):
        threads, errors, done = [], list(errors), trio.Event()

        def sync():
            if errors:
                raise errors.pop()
            self.now += seconds
            threads.append(threading.current_thread())

        under_test.add([sync], [(done.set, ())] * effects, has_written=True)
        await done.wait()
        (thread,) = threads
        return thread is threading.current_thread()


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


async def proven(runtime, disk):
    under_test = Syncer(runtime, lambda: disk.is_calm)
    assert not any([await disk.syncs_on_the_loop(under_test) for _ in range(syncer._PROOF)])
    return under_test


async def test_only_a_lone_callers_sync_on_a_fast_disk_runs_on_the_loop(disk):
    async with open_runtime() as runtime:
        under_test = await proven(runtime, disk)
        assert await disk.syncs_on_the_loop(under_test)
        assert not await disk.syncs_on_the_loop(under_test, effects=10)
        disk.is_calm = False
        assert not await disk.syncs_on_the_loop(under_test)


async def test_a_disk_that_turns_slow_holds_the_loop_up_once(disk):
    async with open_runtime() as runtime:
        under_test = await proven(runtime, disk)
        on_the_loop = [await disk.syncs_on_the_loop(under_test, seconds=0.005) for _ in range(20)]
        assert on_the_loop == [True] + [False] * 19


@with_settings(durability="power")
async def test_passes_that_write_nothing_do_not_make_a_disk_count_as_fast(host, ann, bob, monkeypatch):
    monkeypatch.setattr(syncer, "_QUICK", math.inf)
    host._bus.writer.syncer._quick_syncs = 0
    for _ in range(3 * syncer._PROOF):
        await ann.wait(timeout=0)
    assert host._bus.writer.syncer._quick_syncs < syncer._PROOF
    for _ in range(syncer._PROOF):
        await ann.send("bob", "hello")
    assert host._bus.writer.syncer._quick_syncs >= syncer._PROOF


async def test_a_sync_that_fails_is_tried_again_before_anybody_hears(disk, monkeypatch, caplog):
    monkeypatch.setattr(syncer, "_FAILED_PAUSE", 0)
    async with open_runtime() as runtime:
        await disk.syncs_on_the_loop(await proven(runtime, disk), errors=[OSError("no disk")] * 2)
    assert caplog.messages == ["the store could not be synced, so its callers wait: no disk"] * 2


async def test_ctrl_c_during_a_sync_on_the_loop_reaches_the_program(disk):
    with pytest.raises(KeyboardInterrupt):
        async with open_runtime() as runtime:
            await disk.syncs_on_the_loop(await proven(runtime, disk), errors=[KeyboardInterrupt()])


@with_settings(durability="power")
async def test_under_power_the_logs_file_seldom_grows_and_every_commit_is_read_back(home, ann, bob, tmp_path):
    log, sizes = home / (database.FILE + files.LOG), set()
    for number in range(100):
        await ann.send("bob", str(number))
        sizes.add(log.stat().st_size)
    assert len(sizes) < 15
    after_crash = tmp_path / "after-crash"
    after_crash.mkdir()
    for file in (home / database.FILE, log):  # without its index, the log is read from its start
        (after_crash / file.name).write_bytes(file.read_bytes())
    with connect(after_crash) as other:
        assert other.execute("SELECT count(*) FROM messages").get == 100
