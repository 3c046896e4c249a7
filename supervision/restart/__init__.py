"""Restarting a host process safely: the journal, the detached helper and the in-place ``exec``.

The old host calls `request_restart`, drains, calls `Departure.leave` and shuts down. The helper relaunches it
(or watches it ``exec``) and moves the record to ``ready`` or ``failed``. Every starting host calls
`report_in`, then finishes what is in `Journal.unsettled`. Nothing here is async.
"""

import sys

from peerbus.supervision import lazy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from peerbus.supervision.restart.errors import JournalError, RestartRefused
    from peerbus.supervision.restart.journal import Journal
    from peerbus.supervision.restart.launch import Launch, other_process, this_process
    from peerbus.supervision.restart.plan import Options
    from peerbus.supervision.restart.record import Phase, Record, new_id
    from peerbus.supervision.restart.request import Departure, request_restart
    from peerbus.supervision.restart.successor import report_in
else:
    __getattr__ = lazy.exports(
        __name__,
        {
            "errors": "JournalError RestartRefused",
            "journal": "Journal",
            "launch": "Launch other_process this_process",
            "plan": "Options",
            "record": "Phase Record new_id",
            "request": "Departure request_restart",
            "successor": "report_in",
        },
    )

__all__ = [
    "Departure",
    "Journal",
    "JournalError",
    "Launch",
    "Options",
    "Phase",
    "Record",
    "RestartRefused",
    "new_id",
    "other_process",
    "preload",
    "report_in",
    "request_restart",
    "this_process",
]


def preload() -> None:
    """Import now what a restart will need. A host that may restart calls this when it starts.

    A restart often follows an upgrade on disk, and a module imported then would not fit those in memory.
    """
    import concurrent.futures.thread  # noqa: F401  (asyncio imports it for its first thread, which may be on_restart's)

    for name in __all__:
        getattr(sys.modules[__name__], name)
