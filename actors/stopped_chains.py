"""The record of sends that `max_chain` refused, for `peerbus doctor`: a small file for each pair."""

import contextlib
import hashlib
import json
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from peerbus.actors.base import log

_FOLDER = "stopped-chains"
_RECENT = 86400  # seconds for which one is reported and kept


class Stopped(NamedTuple):
    sender: str
    target: str
    times: int
    last: float


def record(home: str, sender: str, target: str) -> None:
    log.warning("max_chain stopped a chain of messages: %s could not write to %s", sender, target)
    folder = Path(home, _FOLDER)
    path = folder / f"{hashlib.sha256(f'{sender} {target}'.encode()).hexdigest()[:32]}.json"
    with contextlib.suppress(OSError):  # the refusal stands, and the log has it
        folder.mkdir(mode=0o700, exist_ok=True)
        for old in folder.iterdir():
            if old.stat().st_mtime < time.time() - _RECENT:
                old.unlink()
        earlier = _read(path)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, delete=False) as file:
            json.dump(Stopped(sender, target, earlier.times + 1 if earlier else 1, time.time())._asdict(), file)
        os.replace(file.name, path)


def recent(home: str) -> list[Stopped]:
    """Newest first."""
    found = filter(None, map(_read, Path(home, _FOLDER).glob("*.json")))
    return sorted(found, key=lambda stopped: stopped.last, reverse=True)


def _read(path: Path) -> Stopped | None:
    """None for a record that is missing, damaged or old."""
    try:
        stopped = Stopped(**json.loads(path.read_bytes()))
        return stopped if stopped.times > 0 and stopped.last >= time.time() - _RECENT else None
    except (OSError, ValueError, TypeError):
        return None
