"""Whether a restart may begin, and what an unfinished one needs next. No I/O."""

import enum
import math
from collections.abc import Sequence

from .errors import RestartRefused
from .record import Phase, Record


def admit(
    records: Sequence[Record],
    *,
    app: str | None,
    follows: str | None,
    helper_alive: bool,
    now: float,
    cooldown: float,
    max_chain: int,
) -> int:
    """Return the new record's ``chain``, or raise `RestartRefused`.

    A home has one restart at a time. The cooldown is each application's own, and counts failed starts too.
    """
    for record in records:
        if record.active and helper_alive:
            raise RestartRefused("in-progress", f"restart {record.restart_id} is under way; wait for its end")
    # A request that lies in the future means that the clock was set back. It must not block for that long.
    ages = [now - r.requested_at for r in records if r.app == app and r.attempts and r.requested_at <= now]
    if (wait := cooldown - min(ages, default=math.inf)) > 0:
        raise RestartRefused(
            "cooldown",
            f"the last restart was less than {cooldown:g} s ago; try again in {math.ceil(wait)} s",
            retry_after=wait,
        )
    if follows is None:
        return 0
    chain = 1 + next((record.chain for record in records if record.restart_id == follows), 0)
    if chain > max_chain:
        raise RestartRefused(
            "limit",
            f"at most {max_chain} restarts in a row may come from a continuation (max_restart_chain); "
            "go on without one, or report what is still wrong",
        )
    return chain


class Step(enum.Enum):
    """What a host of the record's application does about it."""

    NOTHING = "nothing"
    #: A live process is working on it. Look again later.
    WAIT = "wait"
    #: Move ``ready`` to ``delivering``; only if that succeeds, hand the continuation over.
    DELIVER = "deliver"
    #: Move to ``consumed``.
    CONSUME = "consume"
    #: Move to ``delivery-uncertain``, and never run the continuation again.
    GIVE_UP = "give-up"
    #: Give the session the failure, keyed by the restart id, then call `Journal.mark_told`.
    TELL = "tell"


def next_step(record: Record, *, running: bool = False, ended: bool = False) -> Step:
    """Decide for a record from `Journal.review` or `Journal.unsettled`, which fail abandoned ones.

    The two facts matter in ``delivering`` only. ``running``: the host that made that move is alive and still
    has the continuation. ``ended``: the continuation's end is committed. Find them out in that order, or a
    turn that ends in between would seem lost.
    """
    if record.settled:
        return Step.NOTHING
    if record.active:
        return Step.WAIT
    if record.phase is Phase.FAILED:
        return Step.TELL
    if record.phase is Phase.READY:
        return Step.DELIVER if record.continue_after_restart and record.session_id else Step.CONSUME
    if ended:
        return Step.CONSUME
    return Step.WAIT if running else Step.GIVE_UP
