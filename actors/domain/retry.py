"""Whether, when and beside what a turn runs again.

When a process dies, nobody knows which of its turns or loads killed it. So one is blamed only if it ran alone.
One that would otherwise have failed by now is a *suspect*, and runs in ever smaller company until it ends or is
alone.
"""

import math
import random

_FIRST_PAUSE = 1.0  # seconds
_GROWTH = 4  # so that the default of three attempts outlasts an outage of five seconds
_JITTER = 0.25  # of a pause, so that turns which failed together do not come back together
LONGEST_PAUSE = 60.0

_NARROWING = 4  # a suspect's company is cut to this part of the last: 600 turns come down to one in five steps
# A turn that keeps asking for what kills the process is never alone. It is blamed after this many more crashes.
_MOST_DOUBTFUL_CRASHES = 10


def pause(failures: int) -> float:
    """The seconds before the attempt that follows so many failed ones."""
    seconds = min(_FIRST_PAUSE * _GROWTH ** min(failures - 1, 16), LONGEST_PAUSE / (1 + _JITTER))
    return float(seconds * (1 + _JITTER * random.random()))


def is_to_blame(crashes: int, company: int, max_attempts: int) -> bool:
    return crashes >= max_attempts + (_MOST_DOUBTFUL_CRASHES if company > 1 else 0)


def largest_company(crashes: int, company: int, max_attempts: int) -> float:
    """How many turns and loads may run in the host, this one included, while it runs again."""
    return max(1, company // _NARROWING) if crashes >= max_attempts else math.inf
