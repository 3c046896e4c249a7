"""One restart's record, its phases and its JSON form. No I/O."""

import enum
import json
import math
import os
import re
import time
from dataclasses import MISSING, dataclass, fields
from typing import Any

from peerbus.supervision.restart.errors import JournalError

VERSION = 1


class Phase(enum.StrEnum):
    SCHEDULED = "scheduled"  # Accepted; the old host drains.
    RESTARTING = "restarting"  # The old host leaves and the new one starts.
    READY = "ready"  # The new host is healthy.
    DELIVERING = "delivering"  # The continuation may have been handed over.
    CONSUMED = "consumed"
    FAILED = "failed"
    DELIVERY_UNCERTAIN = "delivery-uncertain"


# No move leads back, and every move is a compare-and-set.
MOVES: dict[Phase, frozenset[Phase]] = {
    Phase.SCHEDULED: frozenset({Phase.RESTARTING, Phase.FAILED}),
    Phase.RESTARTING: frozenset({Phase.READY, Phase.FAILED}),
    Phase.READY: frozenset({Phase.DELIVERING, Phase.CONSUMED, Phase.FAILED}),
    Phase.DELIVERING: frozenset({Phase.CONSUMED, Phase.DELIVERY_UNCERTAIN, Phase.FAILED}),
    Phase.CONSUMED: frozenset(),
    Phase.FAILED: frozenset(),
    Phase.DELIVERY_UNCERTAIN: frozenset(),
}


@dataclass(frozen=True, slots=True)
class Record:
    """A restart. In the file the names are in camelCase; times are seconds since the epoch."""

    restart_id: str
    session_id: str | None  # None for an operator's restart.
    phase: Phase
    continue_after_restart: bool
    continuation: str | None
    requested_at: float
    old_pid: int
    new_pid: int | None  # Set once the new host was launched.
    attempts: int  # 1 once a helper has taken the record. It never gets to 2.
    app: str | None = None
    mode: str = "spawn"
    chain: int = 0  # How many restarts in a row, up to this one, came from a continuation.
    helper_pid: int | None = None
    reported_by: str | None = None  # The new host's name for itself, once it has reported in.
    reason: str | None = None  # Why it failed or is uncertain.
    output: str | None = None  # The end of a failed start's output, with secrets taken out.
    told: bool = False  # Whether the session has been given the failure.

    @property
    def active(self) -> bool:
        """Whether it is still open if a new host will be up. Meanwhile nobody else may load the session."""
        return self.phase in (Phase.SCHEDULED, Phase.RESTARTING)

    @property
    def settled(self) -> bool:
        """Whether nothing is left to do, for anyone."""
        if self.phase is Phase.FAILED:
            return self.told or self.session_id is None
        return not MOVES[self.phase]


def new_id() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(4).hex()


_FIELDS = {re.sub("_(.)", lambda match: match[1].upper(), field.name): field for field in fields(Record)}


def encode(record: Record) -> bytes:
    values = {key: getattr(record, field.name) for key, field in _FIELDS.items()}
    return json.dumps({"version": VERSION, **values}, indent=2).encode() + b"\n"


def decode(data: bytes) -> Record:
    """Raises `JournalError`, saying what is wrong with the shape."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise JournalError("it is not valid JSON") from None
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise JournalError(f"it has version {version}, from a newer peerbus; upgrade this one")
    if version != VERSION:
        raise JournalError("it has no valid version")
    values = {}
    for key, field in _FIELDS.items():
        try:
            values[field.name] = _convert(document.get(key, field.default), field.type)
        except ValueError:
            raise JournalError(f"its {key} is missing or not valid") from None
    record = Record(**values)
    try:
        f"{record.session_id}{record.app}{record.continuation}".encode()  # these go to the store
    except UnicodeEncodeError:
        raise JournalError("it holds text that is not valid Unicode") from None
    return record


def _convert(value: Any, kind: Any) -> Any:
    if kind is Phase:
        return Phase(value)
    if type(value) is int and abs(value) >= 2**63:
        raise ValueError
    if type(value) is int and isinstance(0.0, kind):
        return value
    if value is MISSING or not isinstance(value, kind) or (type(value) is float and not math.isfinite(value)):
        raise ValueError
    return value
