"""Deadlock in the graph of who waits on whom.

A *depth* counts the asks to other homes that lie between a waiter and somebody who can go on. Each home works out its
own from those that the others tell it. Around a deadlock they rise without end, so `ENDLESS` means stuck.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Final, TypeVar

T = TypeVar("T")

ENDLESS: Final = 16


def loop(asker: int, target: int, waits_on: Callable[[int], Iterable[int]]) -> list[int] | None:
    """The sessions, starting with `asker`, of the loop that its wait on `target` would close."""
    came_from = {target: asker}
    frontier = [target]
    for session in frontier:
        for other in waits_on(session):
            if other == asker:
                path = [session]
                while path[-1] != asker:
                    path.append(came_from[path[-1]])
                return path[::-1]
            if other not in came_from:
                came_from[other] = session
                frontier.append(other)
    return None


def depths(needs: Mapping[T, Collection[frozenset[T]]], heard: Mapping[T, int]) -> dict[T, int]:
    """`needs` has, for each of a waiter's asks, those of whom one must go on. Any that it lacks are in other homes."""
    found = {other: min(depth + 1, ENDLESS) for other, depth in heard.items()} | dict.fromkeys(needs, ENDLESS)
    shared = {others for asks in needs.values() for others in asks}  # a pool's workers, by all who wait for one
    while True:
        of_ask = {others: least(others, found) for others in shared}
        now = {waiter: max(map(of_ask.__getitem__, asks), default=0) for waiter, asks in needs.items()}
        if now.items() <= found.items():
            return found
        found |= now


def least(waiters: Iterable[T], depths: Mapping[T, int]) -> int:
    """The depth of an ask that one of these must answer. One whose home has told nothing can go on, one ask away."""
    return min((depths.get(waiter, 1) for waiter in waiters), default=0)
