"""What a restart is told by the settings, and what the helper is told through its pipe."""

import math
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from peerbus.supervision.restart.launch import Launch


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The ``restart_*`` settings. Times are seconds."""

    mode: str = "auto"
    cooldown: float = 60
    max_chain: int = 3
    #: From the request to `Departure.leave`.
    drain_timeout: float = 30
    #: From `Departure.leave` to the exit: closing the host (5 s by default), and as long for the application.
    leave_timeout: float = 10
    #: From the relaunch to health.
    start_timeout: float = 30
    health_url: str | None = field(default=None, repr=False)
    healthy_statuses: Container[int] = range(200, 300)


@dataclass(frozen=True, slots=True)
class Plan:
    """Goes to the helper by pipe only, since a file or a command line would show its secrets.

    After an upgrade on disk the helper is newer than the host that pickled this. So the fields of this class,
    and of the classes in it, must keep their order, and the helper must not count on one that is added.
    """

    launch: Launch
    options: Options
    #: The environment as it is now. The application may have loaded secrets into it, and will again.
    later_environment: Mapping[str, str] = field(repr=False)


class Patience:
    """How long the old host may stay: through its drain, then ``leave_timeout`` from when it began to go."""

    def __init__(self, options: Options, *, extra: float = 0) -> None:
        self._leave_timeout = options.leave_timeout + extra
        self._drain_end = time.monotonic() + options.drain_timeout
        self._leave_start = math.inf

    def start_leaving(self) -> None:
        self._leave_start = min(self._leave_start, time.monotonic())

    def remaining(self) -> float:
        start = self._drain_end if self._leave_start == math.inf else self._leave_start
        return start + self._leave_timeout - time.monotonic()
