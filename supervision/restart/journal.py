"""The restarts of one home on disk: ``restarts/<id>.json``, three locks, and ``logs/restart.log``."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from peerbus.supervision import locks
from peerbus.supervision.restart.errors import JournalError
from peerbus.supervision.restart.record import MOVES, Phase, Record, decode, encode

#: How often a wait looks again. A restart has five such waits, so together they add 25 ms at most.
POLL = 0.005
# A write takes milliseconds. Only a suspended process keeps the lock for this long.
_WRITE_PATIENCE = 10
_MAX_RECORD = 64 << 20  # bytes: the largest continuation, escaped. A longer file is cut, and so not valid.
# Every starting host reads the whole journal, so only this many settled records are kept.
_KEPT = 200

_STORY = {
    Phase.SCHEDULED: "pid {0.old_pid} is to restart, by {0.mode}",
    Phase.RESTARTING: "pid {0.old_pid} is leaving",
    Phase.READY: "pid {0.new_pid} is healthy",
    Phase.DELIVERING: "session {0.session_id} gets its continuation",
    Phase.CONSUMED: "session {0.session_id} went on",
    Phase.FAILED: "{0.reason}",
    Phase.DELIVERY_UNCERTAIN: "session {0.session_id} may not have finished its continuation",
}


class Journal:
    """Safe between threads and processes. Reading creates nothing; a write is synced, so it takes a moment.

    Methods raise `JournalError` for a record that cannot be read, and leave its file as it is.
    """

    def __init__(self, home: str | os.PathLike[str]) -> None:
        self.home = os.path.realpath(home)
        self.folder = os.path.join(self.home, "restarts")
        self.log_path = os.path.join(self.home, "logs", "restart.log")
        # The requester holds its lock until the helper holds its own: an active record always has one held.
        self.request_lock = os.path.join(self.folder, "request.lock")
        self.helper_lock = os.path.join(self.folder, "helper.lock")
        self._write_lock = os.path.join(self.folder, "write.lock")

    def read(self, restart_id: str) -> Record | None:
        """The record as it is on disk, or None if there is none."""
        path = self._path(restart_id)
        try:
            with open(path, "rb") as file:
                record = decode(file.read(_MAX_RECORD))
        except FileNotFoundError:
            return None
        except (OSError, JournalError) as error:
            raise JournalError(f"cannot use {path}: {error}") from None
        if record.restart_id != restart_id:
            raise JournalError(f"cannot use {path}: its restartId is not its file's name")
        return record

    def history(self) -> tuple[list[Record], list[str]]:
        """Every record, oldest first, and a sentence for each file that cannot be used. Changes nothing."""
        records, problems = [], []
        try:
            names = sorted(os.listdir(self.folder))
        except FileNotFoundError:
            names = []
        except OSError as error:
            return [], [f"cannot list {self.folder}: {error.strerror}"]
        for name in names:
            try:
                if name.endswith(".json") and (record := self.read(name.removesuffix(".json"))):
                    records.append(record)
            except JournalError as error:
                problems.append(str(error))
        return sorted(records, key=lambda record: record.requested_at), problems

    def is_watched(self) -> bool:
        """Whether a requester or a helper is alive. Without one, an active record is abandoned."""
        # In the order of the hand-over, so that it cannot slip between the two probes.
        return locks.is_held(self.request_lock) or locks.is_held(self.helper_lock)

    def review(self, restart_id: str) -> Record | None:
        """Like `read`, but first fails the record if it is active and its helper has died."""
        record = self.read(restart_id)
        if record and record.active and not self.is_watched():
            return self.abandon(restart_id) or self.read(restart_id)
        return record

    def unsettled(self, app: str | None) -> list[Record]:
        """That application's records that still need something, reviewed, oldest first."""
        found = (self.review(r.restart_id) for r in self.history()[0] if r.app == app and not r.settled)
        return [record for record in found if record and not record.settled]

    def create(self, record: Record) -> None:
        with self._writing():
            if os.path.lexists(self._path(record.restart_id)):
                raise JournalError(f"restart {record.restart_id} exists already")
            self._write(record)
            self._log_phase(record)
            for old in [old for old in self.history()[0] if old.settled][:-_KEPT]:
                os.unlink(self._path(old.restart_id))

    def move(self, restart_id: str, source: Phase, target: Phase, **changes: Any) -> Record | None:
        """Move the record if it is in ``source``, and log that. None means that somebody else was first."""
        if target not in MOVES[source]:
            raise ValueError(f"a restart cannot go from {source} to {target}")
        return self.amend(restart_id, lambda record: record.phase is source, phase=target, **changes)

    def begin_leaving(self, restart_id: str) -> bool:
        """Move to ``restarting``, or find it there. False if no helper would see the restart through."""
        with suppress(JournalError):
            self.review(restart_id)
            record = self.move(restart_id, Phase.SCHEDULED, Phase.RESTARTING) or self.read(restart_id)
            return record is not None and record.phase is Phase.RESTARTING
        return False

    def fail(self, restart_id: str, reason: str, **changes: Any) -> Record | None:
        """Fail the record if it is still active."""
        return self.amend(restart_id, lambda r: r.active, phase=Phase.FAILED, reason=reason, **changes)

    def abandon(self, restart_id: str) -> Record | None:
        return self.fail(restart_id, "the restart helper died before it found a new host healthy")

    def mark_told(self, restart_id: str) -> Record | None:
        """Note that the session has been given the failure, which settles the record."""
        return self.amend(restart_id, lambda record: record.phase is Phase.FAILED, told=True)

    def amend(self, restart_id: str, condition: Callable[[Record], bool], **changes: Any) -> Record | None:
        """Change fields if ``condition`` holds, as one step. Returns the new record, else None."""
        with self._writing():
            old = self.read(restart_id)
            if old is None or not condition(old):
                return None
            new = replace(old, **changes)
            if new.phase is not old.phase and new.phase not in MOVES[old.phase]:
                raise ValueError(f"a restart cannot go from {old.phase} to {new.phase}")
            self._write(new)
            if new.phase is not old.phase:
                self._log_phase(new, old.phase)
            return new

    def log(self, restart_id: str, text: str) -> None:
        """Add a line to the restart log. It must hold no secret. A log that fails never stops a restart."""
        now = time.time()
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03}Z"
        with suppress(OSError):
            os.makedirs(os.path.dirname(self.log_path), mode=0o700, exist_ok=True)
            with open(self.log_path, "a", encoding="utf-8", errors="replace", opener=_private) as file:
                file.write(f"{stamp} restart {restart_id}: {' '.join(text.split())}\n")

    def _log_phase(self, record: Record, previous: Phase | None = None) -> None:
        story = _STORY[record.phase].format(record)
        if record.phase is Phase.SCHEDULED:
            story += f", for session {record.session_id}" if record.session_id else ", for the operator"
        elif (previous, record.phase) == (Phase.READY, Phase.CONSUMED):
            story = "no continuation was due"
        self.log(record.restart_id, f"{record.phase}: {story}")

    def _path(self, restart_id: str) -> str:
        if not re.fullmatch(r"[\w.:-]+", restart_id):
            raise JournalError(f"{restart_id!r} is not a restart id")
        return os.path.join(self.folder, f"{restart_id}.json")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        deadline = time.monotonic() + _WRITE_PATIENCE
        try:
            while not locks.acquire(self._write_lock):
                if time.monotonic() > deadline:
                    raise JournalError(f"another process keeps {self._write_lock} locked; is it suspended?")
                time.sleep(POLL / 5)
            try:
                yield
            finally:
                locks.release(self._write_lock)
        except OSError as error:
            raise JournalError(f"cannot write to {self.folder}: {error.strerror}") from error

    def _write(self, record: Record) -> None:
        # One name will do under the write lock, and a crash then leaves no pile of them.
        temporary = os.path.join(self.folder, "next.tmp")
        with open(temporary, "wb", opener=_private) as file:
            file.write(encode(record))
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, self._path(record.restart_id))
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
