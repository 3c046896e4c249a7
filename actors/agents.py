"""The seam between a session's proxy and whatever runs its turns."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from peerbus.actors.domain.mail import Claim, Ending, Profile


class Worker(Protocol):
    """One loaded session's agent. No method blocks or raises; what takes time is reported."""

    profile: Profile  # kept up to date by the proxy

    def run(self, claim: Claim) -> None:
        """Start a turn, and report `Ended` when its code has really stopped."""

    def cancel(self) -> None:
        """Stop the running turn as far as that is possible."""

    def close(self) -> None:
        """Cancel, let go of the session's resources, and report `Closed`."""


class Loaded(NamedTuple):
    worker: Worker
    failure: str | None = None


class Calling(NamedTuple):
    """The agent has begun to use the bus while it is still loading."""

    worker: Worker


class Ended(NamedTuple):
    """With no `ending`, the turn was cut off or cancelled, and nothing of it is committed."""

    worker: Worker
    turn: int
    ending: Ending | None


class Closed(NamedTuple):
    worker: Worker


Report = Callable[[Loaded | Calling | Ended | Closed], None]


class Agents(Protocol):
    @property
    def names(self) -> Collection[str]: ...

    def open(self, agent: str, profile: Profile, report: Report) -> Worker:
        """Begin to load, and report `Loaded`, but not before the session's earlier worker has closed."""

    async def wait_closed(self) -> None:
        """Wait, as a trio task, for the workers that are closing. Not for a thread that is stuck."""
