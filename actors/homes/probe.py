"""Trying a home's way to its hub, to tell a person what is wrong with it."""

from __future__ import annotations

import asyncio
import socket
import ssl

import nats.errors
from nats.aio.client import Client

from peerbus.actors.homes.hanging_up import hang_up
from peerbus.actors.homes.invite import Invite, connect_options

_PATIENCE = 3  # seconds for each step; a person is waiting


def faults(invite: Invite) -> dict[str, str | None]:
    """For each of the hub's URLs, what keeps this home from using it, or None. Blocks, and stores nothing there."""

    async def try_all() -> list[str | None]:
        return await asyncio.gather(*(_fault(invite, url) for url in invite.urls))

    return dict(zip(invite.urls, asyncio.run(try_all()), strict=True))


async def _fault(invite: Invite, url: str) -> str | None:
    errors: list[Exception] = []

    async def note(error: Exception) -> None:
        errors.append(error)

    client = Client()
    try:
        await client.connect(
            **connect_options(invite._replace(urls=(url,))),
            error_cb=note,
            connect_timeout=_PATIENCE,
            allow_reconnect=False,
            max_reconnect_attempts=1,  # the fewest: 0 means no limit
            reconnect_time_wait=0,
        )
        await client.jetstream(timeout=_PATIENCE).account_info()
    except (OSError, ValueError, nats.errors.Error) as error:
        if client.is_connected:
            return "it cannot store mail: JetStream is off, or most of its cluster is down"
        return cause(errors[0] if errors else error)  # the last error says only that no server is left
    finally:
        await hang_up(client, _PATIENCE)
    return None


def cause(error: Exception) -> str:
    """Why a connection could not be made, in words that point to the remedy."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not one that this invite trusts ({error.verify_message.rstrip('.')})"
    if isinstance(error, nats.errors.SecureConnWantedError):
        return "what listens there offers no TLS, so it is not this hub"
    if isinstance(error, socket.gaierror):
        return "its host name cannot be resolved"
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there; check that `peerbus hub serve` is running"
    if isinstance(error, TimeoutError):
        return "it does not answer; check the network, and any firewall"
    if "authorization violation" in str(error).lower():
        return "it does not know this invite: the home was removed, or the server has not loaded the accounts again"
    return f"the connection failed ({str(error) or type(error).__name__})"
