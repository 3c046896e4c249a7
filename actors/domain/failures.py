"""Why a turn or a load failed, and how much of that each reader may see.

An exception's text often holds a key, a URL or another customer's data. The store keeps the whole
reason, and `for_peer` cuts such text off by the reason's form, so it serves rows of any age.
"""

import re

from peerbus.actors.domain import checks, ids
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.identity import Who

_MAX_REASON = 16_000  # characters that the store keeps; the log has the rest

# Each is followed by text that is not for peers. The first two are followed by the exception's type first.
TURN_RAISED = "the turn raised"
FACTORY_RAISED = "its factory raised"
IN_CLIENT = "the turn failed in its client"

_CRASHED, _LAST_TIME = "the turn was cut off by", "; the last time it said"

_RAISED = re.compile(rf"({TURN_RAISED}|{FACTORY_RAISED}) (?:([\w.<>]+)(?=[:\n]|\Z))?")
_CLIENT = re.compile(rf"({IN_CLIENT}|DSH's turn ended with [\w-]+): ")  # format 1 has rows of the second form


def storable(reason: str) -> str:
    return checks.mended(reason[:_MAX_REASON])


def too_many_crashes(crashes: int, last_reason: str | None) -> str:
    said = f"{_LAST_TIME}: {last_reason}" if last_reason else ""
    return storable(f"{_CRASHED} {crashes} crashes (max_attempts){said}")


def for_peer(reason: str) -> str:
    """The reason without the text of an exception or of a client's error."""
    if raised := _RAISED.match(reason):
        return f"{raised[1]} {raised[2] or 'an exception'}"
    if client := _CLIENT.match(reason):
        return client[1]
    return reason.partition(_LAST_TIME)[0] if reason.startswith(_CRASHED) else reason


def seen_by(reader: Who, reason: str | None) -> str | None:
    """The application and the operator get all of it. Any other session is a peer."""
    return reason if reason is None or not reader.serial or reader.id == ids.CLI else for_peer(reason)


def not_loaded(session: str, reason: str, reader: Who) -> BusError:
    return BusError("resume-failed", f"{session} could not be loaded: {seen_by(reader, reason)}; fix it and retry")
