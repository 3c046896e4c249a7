"""The choice between ``spawn`` (a new, detached process) and ``exec`` (the same process, replaced)."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import psutil

from peerbus.supervision.restart.errors import RestartRefused
from peerbus.supervision.restart.launch import Launch

Mode = Literal["spawn", "exec"]

# Set by systemd, supervisord and pm2, which would start a second host, or kill the helper, on an exit.
_MANAGER_VARIABLES = ("INVOCATION_ID", "NOTIFY_SOCKET", "SUPERVISOR_ENABLED", "pm_id")
# These set nothing. They start their child again, or end the container with it.
_MANAGER_NAMES = ("runsv", "s6-supervise", "tini", "docker-init", "dumb-init", "catatonit", "podman-init")


@dataclass(frozen=True, slots=True)
class Surroundings:
    pid: int
    terminal: bool
    parent_name: str
    prefix: str
    environment: Mapping[str, str]

    def need_exec(self) -> bool:
        """Whether a detached relaunch would be wrong here."""
        return (
            self.terminal
            or self.pid == 1
            or self.parent_name in _MANAGER_NAMES
            or any(name in self.environment for name in _MANAGER_VARIABLES)
            or self.environment.get("XPC_SERVICE_NAME", "0") != "0"  # launchd
            or re.search(r"/\.tmp\w+$", self.prefix) is not None  # `uv run --with` deletes it on exit.
        )


def choose(setting: str, launch: Launch) -> Mode:
    """Resolve ``restart_mode``, or raise `RestartRefused` if it cannot work."""
    if launch.host.pid != os.getpid():
        if setting == "exec":
            raise RestartRefused("unsupported", 'this host cannot restart in place; use restart_mode "auto"')
    elif setting == "exec" or (setting == "auto" and _surroundings(launch).need_exec()):
        return "exec"
    if launch.host.pid == 1:
        raise RestartRefused("unsupported", "when pid 1 exits, its container ends, so it cannot be spawned")
    return "spawn"


def _surroundings(launch: Launch) -> Surroundings:
    parent_name = ""
    with suppress(psutil.Error):
        parent_name = psutil.Process(os.getppid()).name()
    terminal = any(map(os.isatty, (0, 1, 2)))
    return Surroundings(os.getpid(), terminal, parent_name, sys.prefix, launch.environment)
