"""Restart decisions, in OTP's words. Times come in as arguments, so nothing here waits."""

from collections.abc import Iterable
from typing import Literal, TypeVar

T = TypeVar("T")

Strategy = Literal["one_for_one", "rest_for_one", "one_for_all"]
RestartType = Literal["permanent", "transient", "temporary"]


def restarts_after(restart: RestartType, *, crashed: bool) -> bool:
    return restart == "permanent" or (restart == "transient" and crashed)


def affected(strategy: Strategy, children: Iterable[T], failed: T) -> list[T]:
    """The children that restart together with `failed`, in start order."""
    if strategy == "one_for_one":
        return [failed]
    everyone = list(children)
    return everyone if strategy == "one_for_all" else everyone[everyone.index(failed) :]


def recent(history: tuple[float, ...], now: float, period: float) -> tuple[float, ...]:
    """The restarts that still count, with one more at `now`."""
    return (*(then for then in history if now - then < period), now)


def backoff(restarts: int, first: float, cap: float) -> float:
    """The pause before a child's nth recent restart: none for the first, then doubling up to `cap`."""
    return 0 if restarts < 2 else min(cap, first * 2.0 ** min(restarts - 2, 64))
