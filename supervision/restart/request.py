"""The old host's side: asking for a restart, and leaving."""

import os
import time
from contextlib import suppress

from peerbus.supervision import locks
from peerbus.supervision.restart import health, mode, policy
from peerbus.supervision.restart.errors import JournalError, RestartRefused
from peerbus.supervision.restart.in_place import Replacement
from peerbus.supervision.restart.journal import Journal
from peerbus.supervision.restart.launch import Launch
from peerbus.supervision.restart.plan import Options, Plan
from peerbus.supervision.restart.record import Phase, Record
from peerbus.supervision.restart.start_helper import start_helper


class Departure:
    """An accepted restart, in the old host. End it with `leave` or `cancel`.

    A host that calls neither within ``drain_timeout + leave_timeout`` is taken to hang, and is restarted.
    """

    def __init__(self, journal: Journal, record: Record, plan: Plan) -> None:
        #: The record as it was accepted; ``record.mode`` is ``spawn`` or ``exec``.
        self.record = record
        self._journal = journal
        self._left = False
        self._replacement = Replacement(journal, record.restart_id, plan) if record.mode == "exec" else None

    def leave(self) -> bool:
        """Say that the drain is over. If True, shut the process down now, within ``leave_timeout``.

        In ``exec`` mode the interpreter's exit then becomes the ``exec``. False means that the restart has
        failed meanwhile (the helper died, say) and nobody would bring the host back: it must stay up.
        Any thread may call this, and more than once.
        """
        if not self._left:
            self._left = self._journal.begin_leaving(self.record.restart_id)
            if not self._left:
                with suppress(JournalError):  # A helper that lives on would take the host for hung.
                    self.cancel("the old host could not record that it was leaving")
            elif self._replacement:
                self._replacement.arm()
        return self._left

    def shield(self) -> None:
        """Call on the main thread when the host has closed, after `leave`. Elsewhere it does nothing.

        A server that was stopped by SIGTERM or SIGINT may raise that signal again after its shutdown, as
        uvicorn does, which would kill the process short of its ``exec``. This holds such a signal back.
        """
        if self._replacement:
            self._replacement.shield()

    def cancel(self, reason: str) -> None:
        """Call the restart off: the record fails, the helper goes, and an exit is only an exit again."""
        self._left = False
        if self._replacement:
            self._replacement.cancel()
        self._journal.fail(self.record.restart_id, reason)


def request_restart(
    journal: Journal,
    launch: Launch,
    options: Options,
    *,
    restart_id: str,
    app: str | None,
    session_id: str | None,
    continue_after_restart: bool = True,
    continuation: str | None = None,
    follows: str | None = None,
) -> Departure:
    """Check, write the record, start the helper, and return when that has confirmed. Blocks for about 0.1 s.

    ``launch`` comes from `this_process` or `other_process`, and ``restart_id`` from `new_id`. ``session_id`` is
    None for the operator, who gets no continuation. ``follows`` is the id of the restart whose continuation
    (or failure notice) is asking.

    Raises `RestartRefused`. Only a helper that cannot start leaves a trace: a failed, settled record.
    """
    chosen = mode.choose(options.mode, launch)
    if options.health_url:
        health.validate(options.health_url)
    plan = Plan(launch, options, dict(os.environ))
    try:
        if not locks.acquire(journal.request_lock):
            raise RestartRefused("in-progress", "another restart is just being requested; wait for its end")
        try:
            records, _ = journal.history()
            now = time.time()
            chain = policy.admit(
                records,
                app=app,
                follows=follows,
                helper_alive=locks.is_held(journal.helper_lock),
                now=now,
                cooldown=options.cooldown,
                max_chain=options.max_chain,
            )
            # The new helper's lock would make these look alive again.
            for abandoned in filter(lambda record: record.active, records):
                journal.abandon(abandoned.restart_id)
            record = Record(
                restart_id=restart_id,
                session_id=session_id,
                phase=Phase.SCHEDULED,
                continue_after_restart=continue_after_restart and session_id is not None,
                continuation=continuation,
                requested_at=now,
                old_pid=launch.host.pid,
                new_pid=None,
                attempts=0,
                app=app,
                mode=chosen,
                chain=chain,
            )
            journal.create(record)
            if problem := start_helper(journal.home, record.restart_id, plan):
                reason = f"the restart helper did not start: {problem}"
                journal.fail(record.restart_id, reason, told=True)
                raise RestartRefused("precheck-failed", reason)
        finally:
            locks.release(journal.request_lock)
    except (OSError, JournalError) as error:
        raise RestartRefused("precheck-failed", f"the restart journal cannot be written: {error}") from error
    return Departure(journal, record, plan)
