"""Chains: messages in a row that each woke the turn that sent the next. `max_chain` ends the endless ones."""

from collections.abc import Collection
from typing import NamedTuple

from peerbus.actors.domain import ids
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.records import Source


class Input(NamedTuple):
    """A message that a turn has. `chain` is its own place in a chain."""

    chain: int
    source: Source
    sender: str | None
    woke: bool  # a note, or a steer that joined a running turn, did not

    @property
    def starts_anew(self) -> bool:
        """Whether the application or a person at the command line wrote it. A restart's notice is neither's."""
        return self.source == "user" or self.sender == ids.CLI


def length(inputs: Collection[Input]) -> int:
    """Of the chain that has led to a turn with these inputs."""
    if any(each.starts_anew for each in inputs):
        return 0
    return max((each.chain for each in inputs if each.woke), default=0)


def extend(so_far: int, limit: int) -> int:
    """The place of the message that such a turn sends, or a refusal."""
    if so_far >= limit:
        raise BusError(
            "chain-limit",
            f"this would be message {so_far + 1} in a chain where each one woke the sender of the next, and "
            f"max_chain is {limit}; finish here, and report to the user",
        )
    return so_far + 1
