"""Homes for the scenarios. A large one is filled once, kept, and copied for every worker."""

import contextlib
import datetime
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import apsw
import fasteners

APP = "bench"
ASKER, ECHO = "asker", "echo"
MAILBOX = "mailbox-5c0ffee15bad"  # only an id with a random part can be abbreviated
DELAY = 5 * 365 * 86400  # seconds: scheduled mail never becomes due, even in a home that is kept

_ORIGINALS = "originals"  # a folder beside those of the workers


def stored_id(number: int) -> str:
    return f"stored-{number:06}"


def keep_between_runs(scratch: Path, cache: Path) -> None:
    """The homes that are filled for the workers under `scratch` then go to `cache`, and outlast the run."""
    cache.mkdir(exist_ok=True)
    (scratch / _ORIGINALS).symlink_to(cache)


def home(place: Path, *, stored: int = 0, settled: int = 0, granted: int = 0, scheduled: int = 0) -> Path:
    """A home with `stored` sessions, `granted` of them open to the asker, and its `settled` and `scheduled` mail."""
    folder = place / "bus"
    if stored or settled or scheduled:
        shutil.copytree(_original(place, stored, settled, granted, scheduled), folder)
        _flush(folder)
    else:
        folder.mkdir(mode=0o700)
    return folder


def _original(place: Path, stored: int, settled: int, granted: int, scheduled: int) -> Path:
    shelf = place.parent / _ORIGINALS / f"{stored}-{settled}-{granted}-{scheduled}"
    # Settled mail expires after 30 days, so a home that has some serves only in the week in which it was filled.
    week = f"-{datetime.date.today():%G-%V}" if settled else ""
    original = shelf / f"{_schema(place)}{week}"
    with fasteners.InterProcessLock(shelf.with_suffix(".lock")):
        if not original.exists():
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(shelf)  # outdated, or left half filled
            shelf.mkdir()
            _flush(_fill(shelf / "draft", stored, settled, granted, scheduled).rename(original))
    return original


def _schema(place: Path) -> str:
    """A digest of how this checkout lays out a new store. A kept home with another would be timed as it migrates."""
    with contextlib.closing(apsw.Connection(str(_fill(place / "empty", 0, 0, 0, 0) / "bus.db"))) as store:
        layout = store.execute("PRAGMA user_version; PRAGMA page_size; SELECT sql FROM sqlite_schema").fetchall()
    return hashlib.sha256(repr(layout).encode()).hexdigest()[:12]


def _fill(folder: Path, *counts: int) -> Path:
    """In a process of its own, so that the worker's memory is the same whether or not the home was kept."""
    subprocess.run([sys.executable, "-m", "bench.fill", folder, *map(str, counts)], check=True)
    return folder


def _flush(folder: Path) -> None:
    """Now, or the system writes it out in the middle of a round."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
