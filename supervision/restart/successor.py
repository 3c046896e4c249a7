"""The new host's side."""

import os
import threading
import time
from contextlib import suppress

import psutil

from peerbus.supervision import processes
from peerbus.supervision.restart import startup
from peerbus.supervision.restart.errors import JournalError
from peerbus.supervision.restart.journal import POLL, Journal
from peerbus.supervision.restart.marker import Marker
from peerbus.supervision.restart.output import open_destination
from peerbus.supervision.restart.record import Phase, Record


def report_in(journal: Journal, app: str | None, name: str, *, host_pid: int | None = None) -> Record | None:
    """Tell the helper that the host called ``name`` is up. Every host calls this once it can run sessions.

    Returns the record if this is the host that a restart was waiting for; otherwise None, and the journal is
    unchanged. ``host_pid`` names a foreign host that this process speaks for. Do not hold up the start until
    the record is ``ready``: the health URL may only answer once the start is over.
    """
    marker = Marker.decode(startup.marker if host_pid is None else _marker_of(host_pid))
    record = journal.read(marker.restart_id) if marker else None
    if marker is None or record is None or record.app != app or record.reported_by is not None:
        return None
    pid = host_pid or os.getpid()
    reported = journal.amend(
        record.restart_id,
        lambda current: current.phase is Phase.RESTARTING and current.reported_by is None,
        new_pid=pid,
        reported_by=name,
    )
    if reported:
        journal.log(record.restart_id, f"pid {pid} reported in")
    if host_pid is None:  # Also when it comes too late: the helper must be let go all the same.
        threading.Thread(
            target=_let_helper_go, args=(journal, record, marker), name="peerbus-restart-end", daemon=True
        ).start()
    return reported


def _marker_of(pid: int) -> str | None:
    try:
        return processes.initial_environment(pid).get(startup.VARIABLE)
    except (OSError, psutil.Error):
        return None


def _let_helper_go(journal: Journal, record: Record, marker: Marker) -> None:
    with suppress(JournalError):
        # The helper's start_timeout, or its death, bounds this.
        while (current := journal.review(record.restart_id)) and current.active:
            time.sleep(POLL)
    for detour in marker.detours:
        with suppress(OSError):
            if os.fstat(detour.descriptor).st_ino == detour.inode:  # Else the application has redirected it.
                destination = open_destination(detour.path)
                os.dup2(destination, detour.descriptor)
                os.close(destination)
    if record.mode == "exec" and record.helper_pid:
        with suppress(ChildProcessError):  # As pid 1, this process has adopted the helper and must reap it.
            os.waitpid(record.helper_pid, 0)
