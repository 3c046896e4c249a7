"""Chains: messages in a row that each woke the turn that sent the next. `max_chain` ends the endless ones."""

from collections.abc import Collection

from peerbus.actors.domain import ids
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.post import NOTE


def starts_anew(mail: Collection[Envelope]) -> bool:
    """Whether the application or a person at the command line wrote any of it. A restart's notice is neither's."""
    for envelope in mail:  # noqa: SIM110  (every turn comes by, and a generator costs more than all of this)
        if envelope.sender_id == ids.CLI or (not envelope.sender and envelope.kind != "notice"):
            return True
    return False


def length(mail: Collection[Envelope], so_far: int = 0) -> int:
    """Of the chain that has led to a turn with this mail. A note woke nobody."""
    if starts_anew(mail):
        return 0
    for envelope in mail:
        if envelope.chain > so_far and envelope.lane != NOTE:
            so_far = envelope.chain
    return so_far


def extend(so_far: int, limit: int) -> int:
    """The place of the message that such a turn sends, or a refusal."""
    if so_far >= limit:
        raise BusError(
            "chain-limit",
            f"this would be message {so_far + 1} in a chain where each one woke the sender of the next, and "
            f"max_chain is {limit}; finish here, and report to the user",
        )
    return so_far + 1
