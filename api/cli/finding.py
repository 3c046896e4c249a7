"""What a check of `peerbus doctor` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A `problem` will not pass by itself. A `warning` may be just what the user wants."""

    severity: Literal["problem", "warning"]
    cause: str
    fix: str
