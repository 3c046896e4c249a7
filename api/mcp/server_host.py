"""The host inside an MCP server."""

from __future__ import annotations

import contextlib

from peerbus.adapter import AdapterHost, configured_settings, open_adapter_host

LONGEST_WAIT = 50  # seconds; several clients give up on a call at 60
TAKE_OVER = 1.0  # seconds that an open session may show as stored, after the server that owned it has left


def open_for(home: str, app: str) -> contextlib.AbstractAsyncContextManager[AdapterHost]:
    return open_adapter_host(
        home,
        app=app,
        cross_process=True,
        allow_restart=False,
        max_wait=min(configured_settings(home).get("max_wait", LONGEST_WAIT), LONGEST_WAIT),
        close_timeout=0,  # its sessions' turns run in the client, which has left by then
    )
