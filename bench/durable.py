"""The steps of the durable rows, which are the same for peerbus and for every peer."""

from collections.abc import Sequence

import psutil

from bench.model import Loop
from bench.steps import Ask, Steps, conversing, echoing

_SHORT_BURST = 4  # asks by each pair in one sample: the slowest peers take seconds even for these


async def memory_now() -> float:
    """Of this process and all that it started."""
    asker = psutil.Process()
    # The proportional size counts a shared page once. A sum of resident sizes would multiply Postgres's buffers.
    return float(sum(each.memory_full_info().pss for each in (asker, *asker.children(recursive=True))))


def steps(loop: Loop, pairs: Sequence[Ask]) -> Steps:
    """Each of `pairs` asks an echo in another process."""
    work = conversing(loop, pairs)
    worked = False

    async def memory() -> float:
        """The work is done once, so every reading follows the same work."""
        nonlocal worked
        if not worked:
            await work()
            worked = True
        return await memory_now()

    return {"one ask": echoing(pairs[0]), "pairs": conversing(loop, pairs, _SHORT_BURST), "memory": memory}
