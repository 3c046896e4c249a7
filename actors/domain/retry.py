"""Whether, when and beside what a turn runs again.

When a process dies, nobody knows which of its turns or loads killed it. So one is blamed only if it ran alone.
One that would otherwise have failed by now is a *suspect*, and runs in ever smaller company until it ends or is
alone.
"""

import math
import random

_JITTER = 0.25  # of a pause, so that turns which failed together do not come back together
LONGEST_PAUSE = 60.0
LONGEST_ASKED_PAUSE = 7 * 86400.0  # by `Retry(after=)`
ASKED_RETRIES = 10  # that `Retry` gets from an agent which sets no `retries`

_NARROWING = 4  # a suspect's company is cut to this part of the last: 600 turns come down to one in five steps
# A turn that keeps asking for what kills the process is never alone. It is blamed after this many more crashes.
_MOST_DOUBTFUL_CRASHES = 10


def pause_after_crash(crashes: int) -> float:
    """In seconds. It grows fast, so that the default of three attempts outlasts an outage of five seconds."""
    return _capped_with_jitter(4 ** min(crashes - 1, 16))


def pause_after_error(errors: int) -> float:
    return _capped_with_jitter(0.5 * 2 ** min(errors - 1, 16))


def _capped_with_jitter(seconds: float) -> float:
    return min(seconds, LONGEST_PAUSE / (1 + _JITTER)) * (1 + _JITTER * random.random())


def is_to_blame(crashes: int, company: int, max_attempts: int) -> bool:
    return crashes >= max_attempts + (_MOST_DOUBTFUL_CRASHES if company > 1 else 0)


def largest_company(crashes: int, company: int, max_attempts: int) -> float:
    """How many turns and loads may run in the host, this one included, while it runs again."""
    return max(1, company // _NARROWING) if crashes >= max_attempts else math.inf
