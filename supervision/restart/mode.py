"""The choice between ``spawn`` (a new, detached process) and ``exec`` (the same process, replaced)."""

import os
from typing import Literal

from peerbus.supervision.restart.errors import RestartRefused
from peerbus.supervision.restart.launch import Launch

Mode = Literal["spawn", "exec"]


def choose(setting: str, launch: Launch) -> Mode:
    """Resolve ``restart_mode``, or raise `RestartRefused` if it cannot work.

    ``auto`` is ``exec`` wherever that is possible. Whatever started the host may take its exit for a reason to
    start another or to end the container, and a host that keeps its pid never exits.
    """
    is_this_process = launch.host.pid == os.getpid()
    if is_this_process and setting != "spawn":
        return "exec"
    if setting == "exec":
        raise RestartRefused("unsupported", 'this host cannot restart in place; use restart_mode "auto"')
    if launch.host.pid == 1:
        raise RestartRefused("unsupported", "when pid 1 exits, its container ends, so it cannot be spawned")
    return "spawn"
