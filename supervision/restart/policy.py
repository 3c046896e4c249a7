"""Whether a restart may begin. No I/O."""

import math
from collections.abc import Sequence

from peerbus.supervision.restart.errors import RestartRefused
from peerbus.supervision.restart.record import Record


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
