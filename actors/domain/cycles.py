"""Deadlock in the graph of who waits on whom."""

from collections.abc import Callable, Iterable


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
