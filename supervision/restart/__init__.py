"""Restarting a host process safely: the journal, the detached helper and the in-place ``exec``.

The old host calls `request_restart`, drains, calls `Departure.leave` and shuts down. The helper relaunches it
(or watches it ``exec``) and moves the record to ``ready`` or ``failed``. Every starting host calls
`report_in`, then asks `next_step` what each of `Journal.unsettled` needs. Nothing here is async.
"""

import importlib

TYPE_CHECKING = False  # Importing typing would slow down `import peerbus`, which loads `startup` from here.
if TYPE_CHECKING:
    from .errors import JournalError as JournalError
    from .errors import RestartRefused as RestartRefused
    from .journal import Journal as Journal
    from .launch import Launch as Launch
    from .launch import other_process as other_process
    from .launch import this_process as this_process
    from .plan import Options as Options
    from .policy import Step as Step
    from .policy import next_step as next_step
    from .record import Phase as Phase
    from .record import Record as Record
    from .request import Departure as Departure
    from .request import request_restart as request_restart
    from .successor import report_in as report_in

_EXPORTS = {
    "Departure": "request",
    "Journal": "journal",
    "JournalError": "errors",
    "Launch": "launch",
    "Options": "plan",
    "Phase": "record",
    "Record": "record",
    "RestartRefused": "errors",
    "Step": "policy",
    "next_step": "policy",
    "other_process": "launch",
    "report_in": "successor",
    "request_restart": "request",
    "this_process": "launch",
}


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)
