"""The sliding window, as a decision about the numbers that a pair's next messages may take.

Each directed pair numbers its messages from 1. A message may be committed only under a number that
is at most `limit` above the newest one that has left the window. Time only ever widens that range,
so a cached one stays safe, and nothing needs a reservation or a refund.
"""

import bisect
from collections.abc import Callable

from peerbus.actors.domain.errors import BusError


def allowance(last: int, sent_at: Callable[[int], float | None], now: float, limit: int, window: float) -> range:
    """The numbers open after `last`, or a refusal. `sent_at` gives None for a message long gone."""

    def counts(number: int) -> bool:
        return abs(now - (sent_at(number) or 0)) < window  # abs: a clock set back must not block for ever

    latest = range(max(1, last - limit + 1), last + 1)
    oldest = latest.start + bisect.bisect_left(latest, True, key=counts)
    if oldest + limit <= last + 1:
        wait = max(0.0, (sent_at(oldest) or 0) + window - now)
        raise BusError(
            "rate-limited",
            f"you have sent this session {limit} messages in {window:g} s (max_sends_per_window); "
            f"retry in {wait:.1f} s, and put several points in one message",
            retry_after=wait,
        )
    return range(last + 1, oldest + limit)
