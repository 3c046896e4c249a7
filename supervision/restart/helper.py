"""The detached helper: it sees the old host out, starts the new one, and records whether that is healthy."""

import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from peerbus.supervision import locks, processes
from peerbus.supervision.restart import health, startup
from peerbus.supervision.restart.journal import POLL, Journal
from peerbus.supervision.restart.marker import Marker
from peerbus.supervision.restart.output import Output
from peerbus.supervision.restart.plan import Patience, Plan
from peerbus.supervision.restart.record import Phase, Record
from peerbus.supervision.restart.redaction import Redactor
from peerbus.supervision.restart.start_helper import CONFIRMATION

assert sys.platform != "win32" or not TYPE_CHECKING  # A restart is refused there.

# The previous helper frees the lock just after its last write. Only a suspended one takes this long.
_LOCK_PATIENCE = 10
# After SIGTERM, and again after SIGKILL. The host has had its whole leave_timeout by then.
_SIGNAL_PATIENCE = 3
# In place, the host's own watchdog acts at the deadline. It needs time for its last clean-up and write.
_WATCHDOG_PATIENCE = 15
# A starting server gets at most 40 requests a second, and its health is seen 25 ms late at most.
_HEALTH_INTERVAL = 0.025


class _Failed(Exception):
    """The restart has failed, for the reason given."""


class _Withdrawn(Exception):
    """Somebody else has ended the restart."""


def main(home: str, restart_id: str) -> None:
    plan: Plan = pickle.load(sys.stdin.buffer)
    journal = Journal(home)
    record = _claim(journal, restart_id)
    if record is None:
        sys.exit("the restart is another helper's, or is over")
    helper = _Helper(journal, record, plan)
    try:
        os.write(1, CONFIRMATION)
    except OSError:  # The requester never learnt that it was accepted, so nothing may follow.
        journal.fail(restart_id, "the host died or gave up while it asked for the restart")
        return
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    helper.run()


def _claim(journal: Journal, restart_id: str) -> Record | None:
    def unclaimed(record: Record) -> bool:
        return record.phase is Phase.SCHEDULED and record.attempts == 0

    deadline = time.monotonic() + _LOCK_PATIENCE
    while (record := journal.read(restart_id)) and unclaimed(record) and time.monotonic() < deadline:
        if locks.acquire(journal.helper_lock):
            return journal.amend(restart_id, unclaimed, attempts=1, helper_pid=os.getpid())
        time.sleep(POLL)
    return None


class _Helper:
    def __init__(self, journal: Journal, record: Record, plan: Plan) -> None:
        self._journal = journal
        self._id = record.restart_id
        self._in_place = record.mode == "exec"
        self._launch = plan.launch
        self._options = plan.options
        self._old = plan.launch.host
        self._child: subprocess.Popen[bytes] | None = None
        environments = plan.later_environment, plan.launch.environment
        self._output = Output(Redactor(plan.launch.command, environments))
        if self._in_place:
            for path in plan.launch.outputs:
                self._output.watch(path)
        self._log(f"helper pid {os.getpid()} is ready")

    def run(self) -> None:
        try:
            if self._in_place:
                self._await_exec()
            else:
                self._see_out()
                self._spawn()
            self._await_health()
            self._journal.move(self._id, Phase.RESTARTING, Phase.READY)
        except _Withdrawn:
            pass
        except _Failed as failure:
            self._journal.fail(self._id, str(failure), output=self._output.text())
        except Exception as error:  # Its text could hold a secret.
            self._journal.fail(self._id, f"the restart helper met a {type(error).__name__}")
        finally:
            locks.release(self._journal.helper_lock)
        if self._child:
            # The helper may stay on as a relay. Have the system reap the host, so that it leaves no zombie.
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            self._child.poll()

    def _await_exec(self) -> None:
        patience = Patience(self._options, extra=_WATCHDOG_PATIENCE)
        while self._follow(patience).new_pid is None:
            # Read again: it may have replaced itself and failed between the two looks.
            if processes.is_gone(self._old.pid) and self._record().new_pid is None:
                raise _Failed(f"pid {self._old.pid} exited instead of replacing itself")
            if patience.remaining() < 0:
                raise _Failed(f"pid {self._old.pid} is stuck and did not replace itself; restart it by hand")
            time.sleep(POLL)

    def _see_out(self) -> None:
        patience = Patience(self._options)
        while not processes.is_gone(self._old.pid):
            self._follow(patience)
            if patience.remaining() < 0:
                self._stop()
                break
            time.sleep(POLL)
        self._journal.move(self._id, Phase.SCHEDULED, Phase.RESTARTING)  # In case it died while draining.
        self._record()
        self._log(f"pid {self._old.pid} has left")

    def _stop(self) -> None:
        self._journal.move(self._id, Phase.SCHEDULED, Phase.RESTARTING)
        for number in (signal.SIGTERM, signal.SIGKILL):
            self._record()
            sent = processes.send_signal(self._old, number)
            if sent:
                self._log(f"pid {self._old.pid} did not leave by itself; sent {number.name}")
            # Wait in either case: a process that is just exiting has no command line to match.
            deadline = time.monotonic() + _SIGNAL_PATIENCE
            while time.monotonic() < deadline:
                if processes.is_gone(self._old.pid):
                    return
                time.sleep(POLL)
            if not sent:
                raise _Failed(
                    f"pid {self._old.pid} no longer matches the host, so it got no signal; "
                    "the host may still be running, so no other was started"
                )
        raise _Failed(f"pid {self._old.pid} outlived SIGKILL")

    def _spawn(self) -> None:
        launch = self._launch
        with ExitStack() as descriptors:
            streams = []
            for number, path in enumerate(launch.outputs, 1):
                streams.append(self._output.connect(number, path, self._journal.home))
                descriptors.callback(os.close, streams[-1])
            marker = Marker(self._id, tuple(self._output.detours))
            try:
                self._child = subprocess.Popen(
                    launch.command,
                    executable=launch.executable,
                    cwd=launch.cwd,
                    env={**launch.environment, startup.VARIABLE: marker.encode()},
                    stdin=subprocess.DEVNULL,
                    stdout=streams[0],
                    stderr=streams[1],
                    start_new_session=True,
                )
            except OSError as error:
                raise _Failed(f"the new host could not be started: {error.strerror}") from None
        self._log(f"started pid {self._child.pid}")
        # A host that has reported in already knows its pid better: the command may be a wrapper.
        self._journal.amend(self._id, lambda record: record.new_pid is None, new_pid=self._child.pid)

    def _await_health(self) -> None:
        url, timeout = self._options.health_url, self._options.start_timeout
        deadline = time.monotonic() + timeout
        lack = "did not report in"
        while True:
            record = self._record()
            # Only after the report: until then, whoever answers the URL is not the new host.
            healthy = record.reported_by is not None
            if healthy and url:
                status = health.status(url, max(deadline - time.monotonic(), _HEALTH_INTERVAL))
                healthy = status is not None and status in self._options.healthy_statuses
                if status or lack == "did not report in":
                    lack = f"reported in, but its health URL gave {status or 'no answer'}"
            self._check_alive(record)
            if healthy:
                return
            if time.monotonic() > deadline:
                fate = "it has exited" if processes.is_gone(record.new_pid or 0) else "it was not stopped"
                raise _Failed(f"pid {record.new_pid} {lack} within {timeout:g} s; {fate}")
            time.sleep(POLL if record.reported_by is None else _HEALTH_INTERVAL)

    def _check_alive(self, record: Record) -> None:
        assert record.new_pid is not None
        if self._child and (code := self._child.poll()) is not None:
            if code != 0 or not self._launch.overridden:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                raise _Failed(f"the new host, pid {self._child.pid}, {how} before it was healthy")
            if record.reported_by is None:  # The command has put the host in the background.
                return
        if self._in_place and self._launch.overridden and record.reported_by is None:
            return  # It may have done the same, and only its parent can see its exit status.
        if processes.is_gone(record.new_pid):
            if self._child and self._child.returncode is None and self._child.poll() is not None:
                self._check_alive(record)  # It has only just exited, and its status says more.
            where = "; its output went where the old one's did" if self._in_place else ""
            raise _Failed(f"the new host, pid {record.new_pid}, exited before it was healthy{where}")

    def _follow(self, patience: Patience) -> Record:
        record = self._record()
        if record.phase is Phase.RESTARTING:
            patience.start_leaving()
        return record

    def _record(self) -> Record:
        record = self._journal.read(self._id)
        if record is None or not record.active:
            raise _Withdrawn
        return record

    def _log(self, text: str) -> None:
        self._journal.log(self._id, text)
