"""Session and message ids.

A message id is 63 bits: microseconds since 2025, the slot of the host that made it, and a last bit
that marks an answer. So ids are unique without a round trip, new rows land at the end of the
store's index, and a question can have only one answer: the row after it.
"""

import os
import re
import threading
import time

CLI = "cli"  # the command line's mailbox, created the first time that it is named
MAX_SLOTS = 1 << 11

_EPOCH = 1_735_689_600 * 10**6
_SESSION = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_MESSAGE = re.compile(r"m[0-7][0-9a-f]{15}")


def is_session_id(text: object) -> bool:
    return isinstance(text, str) and _SESSION.fullmatch(text) is not None


def new_session_id() -> str:
    return f"session-{os.urandom(6).hex()}"


def show(number: int) -> str:
    return f"m{number:016x}"


def parse(text: str) -> int:
    """The number of a message id; -2, which nothing has, for any other text."""
    return int(text[1:], 16) if _MESSAGE.fullmatch(text) else -2


def first_at(seconds: float) -> int:
    """The lowest id that can have been made at that time."""
    return max(0, int(seconds * 10**6) - _EPOCH) << 12


class MessageIds:
    """Rising ids for one host, above all that are stored even if the clock went back."""

    def __init__(self, slot: int, above: int) -> None:
        self._slot = slot << 1
        self._tick = above >> 12
        self._lock = threading.Lock()

    def next(self) -> int:
        with self._lock:
            tick = self._tick = max(self._tick + 1, time.time_ns() // 1000 - _EPOCH)
        return tick << 12 | self._slot
