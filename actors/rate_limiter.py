"""The rate limiter: a sliding window per directed pair, read from the mail itself."""

from __future__ import annotations

import functools
import time
from typing import ClassVar

from peerbus.actors import messages as m
from peerbus.actors.base import BusActor, Handlers
from peerbus.actors.domain import rate
from peerbus.actors.store import inbox

_MAX_CACHED = 10_000  # pairs; a megabyte or two


class RateLimiter(BusActor):
    def on_start(self) -> None:
        self._open: dict[tuple[int, int, int, float], range] = {}

    def _check(self, permitted: m.Permitted) -> None:
        post, routed, limits = permitted
        _, sender, target, proxy = routed[:4]
        numbers = None
        limit = limits.send_limit(by_model=post.by_model)
        if sender is not None and limit is not None:
            key = (sender.key, target.key, limit, limits.rate_window)
            numbers = None if post.tries else self._open.get(key)
            if numbers is None:
                if len(self._open) >= _MAX_CACHED:
                    self._open.clear()
                numbers = self._open[key] = self._allowance(*key)
        cleared = inbox.Cleared(post, sender, target, limits, numbers)
        if proxy is None:
            self.forward(self.bus.router, m.Unplaced(post, routed, cleared))
        else:
            self.forward(proxy, cleared)

    def _allowance(self, sender: int, target: int, limit: int, window: float) -> range:
        last = inbox.last_number(self.db, sender, target)
        sent_at = functools.partial(inbox.sent_at, self.db, sender, target)
        return rate.allowance(last, sent_at, time.time(), limit, window)

    handlers: ClassVar[Handlers] = {m.Permitted: _check}
