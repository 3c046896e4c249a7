"""The host inside an MCP server."""

from __future__ import annotations

import contextlib

from peerbus.actors.config_file import ConfigFile
from peerbus.actors.domain.settings import Settings
from peerbus.host import Host, hosting

LONGEST_WAIT = 50  # seconds; several clients give up on a call at 60
TAKE_OVER = 1.0  # seconds that an open session may show as stored, after the server that owned it has left


def open_for(home: str, app: str) -> contextlib.AbstractAsyncContextManager[Host]:
    configured = Settings(**ConfigFile(home).config.settings).longest_wait(by_model=True)
    settings = {
        "cross_process": True,
        "allow_restart": False,
        "max_wait": min(configured, LONGEST_WAIT),
        "close_timeout": 0,  # its sessions' turns run in the client, which has left by then
    }
    return hosting(home, app, {}, settings)
