"""How an agent's turns are run."""

from typing import NamedTuple

from peerbus.actors.domain import checks, times
from peerbus.actors.domain.errors import shown

MAX_BATCH = 1000
MAX_POOL_SIZE = 1000  # workers in one host


class TurnPolicy(NamedTuple):
    timeout: float | None = None  # seconds for one attempt
    retries: int | None = None  # further attempts at a turn that raises
    concurrency: int | None = None  # turns that run at once in a host
    batch: int = 1  # plain messages in one turn


def checked(timeout: object, retries: object, concurrency: object, batch: object) -> TurnPolicy:
    """None leaves a key out."""
    seconds = checks.timeout(timeout)
    if seconds == 0:
        raise checks.invalid("an agent's timeout must be above 0; leave it out for none")
    if retries is not None and (isinstance(retries, bool) or not isinstance(retries, int) or retries < 0):
        raise checks.invalid(f"retries must be a whole number that is not negative, not {shown(retries)}")
    return TurnPolicy(
        None if seconds is None or seconds > times.LONGEST_SPAN else seconds,
        retries,
        None if concurrency is None else checks.count(concurrency, "concurrency"),
        1 if batch is None else checks.count(batch, "batch", MAX_BATCH),
    )
