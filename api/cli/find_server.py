"""How other commands find the home's one `peerbus serve`."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from peerbus.actors.domain.errors import BusError
from peerbus.actors.store import inspection
from peerbus.cli import relay, survey
from peerbus.supervision import restart
from peerbus.transport import endpoints

APP = "serve"
POLL = 0.02  # seconds between looks at a process that starts or ends: less than a person notices


def lock_path(home: str) -> str:
    """Locked for the whole life of the process."""
    return os.path.join(home, "locks", APP)


def is_restarting(home: str, app: str = APP) -> bool:
    """Whether a host of `app` is on its way out or in, and so may be missing just now."""
    journal = restart.Journal(home)
    return journal.is_watched() and any(record.active and record.app == app for record in journal.history()[0])


def log_path(home: str) -> str:
    return os.path.join(home, "logs", f"{APP}.log")


def name(home: str) -> str:
    """For a message: the process, with its pid once it has joined the home."""
    with inspection.reading(home) as db:
        hosts = survey.live_hosts(home, db).values()
    pids = [f" ({survey.pid_label(home, host)})" for host in hosts if host.app == APP]
    return f"`peerbus serve`{''.join(pids)}"


def call(home: str, op: str) -> dict[str, Any] | None:
    """The answer to the op `serving` or `stop`, which no other host knows; None if there is no answer.

    It has the `pid` in the server's own namespace, whether it is `ready`, and as `unloaded` why each of the config's
    sessions that could not be opened was not.
    """
    for endpoint in endpoints.discover(home):
        with contextlib.suppress(BusError, relay.Unrelayed):
            return dict(relay.call(endpoint, {"op": op}))
    return None
