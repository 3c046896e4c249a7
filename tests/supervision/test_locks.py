import gc
import stat
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from peerbus.supervision import locks

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes and no fork")


@pytest.fixture
def path(tmp_path: Path) -> Iterator[str]:
    path = str(tmp_path / "locks" / "one.lock")
    yield path
    locks.release(path)


@contextmanager
def other_process(path: str, code: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Runs ``code`` and gives the first line that it prints."""
    program = f"import os, sys\nfrom peerbus.supervision import locks\npath = sys.argv[1]\n{code}"
    with subprocess.Popen(
        [sys.executable, "-uc", program, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def held_as_others_see_it(path: str) -> bool:
    with other_process(path, "print(locks.is_held(path))") as (_, line):
        return {"True": True, "False": False}[line]


def test_a_lock_has_one_holder_within_a_process_whatever_the_spelling(path: str, tmp_path: Path) -> None:
    (tmp_path / "link").symlink_to(tmp_path / "locks")
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(locks.acquire, [path] * 32)) == 1
    assert not locks.acquire(str(tmp_path / "link" / "one.lock"))


def test_probes_and_failed_attempts_never_drop_the_lock(path: str) -> None:
    assert locks.acquire(path)
    assert locks.is_held(path)
    assert not locks.acquire(path)
    gc.collect()
    assert held_as_others_see_it(path)
    locks.release(path)
    assert not held_as_others_see_it(path)


@posix_only
def test_the_file_is_private_empty_and_permanent(path: str) -> None:
    assert not locks.is_held(path)
    assert not Path(path).parent.exists()
    assert locks.acquire(path)
    locks.release(path)
    assert stat.S_IMODE(Path(path).stat().st_mode) == 0o600
    assert stat.S_IMODE(Path(path).parent.stat().st_mode) == 0o700
    assert Path(path).stat().st_size == 0


def test_a_holder_keeps_others_out_until_it_dies_and_no_descriptor_leaks(path: str) -> None:
    with other_process(path, "print(locks.acquire(path)); input()") as (_, line):
        assert line == "True"
        count = psutil.Process().num_handles if sys.platform == "win32" else psutil.Process().num_fds
        before = count()
        for _ in range(100):
            assert locks.is_held(path)
            assert not locks.acquire(path)
        assert count() == before
    assert not locks.is_held(path)
    assert locks.acquire(path)


def test_a_busy_prober_is_not_taken_for_a_holder(path: str) -> None:
    with other_process(path, "print()\nwhile True: locks.is_held(path)"):
        for _ in range(300):
            assert locks.acquire(path)
            locks.release(path)
            assert not locks.is_held(path)


@posix_only
def test_a_forked_child_holds_nothing_and_frees_nothing(path: str) -> None:
    code = """
locks.acquire(path)
if os.fork() == 0:
    locks.release(path)
    os._exit(0 if locks.is_held(path) and not locks.acquire(path) else 1)
print(os.wait()[1]); input()
"""
    with other_process(path, code) as (_, status):
        assert status == "0"
        assert locks.is_held(path)
