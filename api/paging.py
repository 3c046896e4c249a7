"""Keeps a tool's result within what a model's client passes on."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable

from peerbus.actors.domain import framing

MAX_RESULT = 24_000  # characters; clients cut a result short, or refuse it, from about 12,000 tokens
_PAGE = MAX_RESULT - 1000  # the rest is for the lines that the bus puts around a page


def quoted(text: str, message_id: str, offset: int = 0) -> str:
    """As much of a message's text from `offset` on as fits a result once it is quoted, and how to read on."""
    rest = text[offset : offset + _PAGE]
    if len(framing.quote(rest)) > _PAGE:  # quoting adds to each line, and an escape takes up to ten characters
        too_long = bisect.bisect(range(len(rest) + 1), _PAGE, key=lambda length: len(framing.quote(rest[:length])))
        rest = rest[: too_long - 1]
    page, end = framing.quote(rest), offset + len(rest)
    if end < len(text):
        how = f"To read on, call bus_status with messageId {message_id} and offset {end}."
    elif offset:
        how = "That is the end."
    else:
        return page
    return f"{page}\n[peerbus: characters {offset} to {end} of {len(text)}. {how}]"


def rows_that_fit(sizes: Iterable[int]) -> int:
    """How many rows of these sizes, from the first on, make a page."""
    return bisect.bisect(list(itertools.accumulate(sizes)), _PAGE)
