"""What a handler wants done outside the store. It happens only after the commit."""

import logging
from collections.abc import Callable
from typing import Any

log = logging.getLogger("peerbus")

Effect = tuple[Callable[..., object], tuple[Any, ...]]


def run_effects(effects: list[Effect]) -> None:
    for effect, args in effects:
        try:
            effect(*args)
        except Exception:  # the rest must still happen
            log.exception("an effect of a commit raised")
