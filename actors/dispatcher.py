"""The part of a session's proxy that gives its mail to its runner, turn by turn, and writes down how each ends.

The methods that take a session run in a pass.
"""

from __future__ import annotations

import math
import time

from peerbus.actors import messages as m
from peerbus.actors.domain import failures, retry
from peerbus.actors.domain.attempt import Attempt, Interruption, TurnRow, failure, verdict
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.post import CONTINUATION, NOTE
from peerbus.actors.domain.states import TurnEnd
from peerbus.actors.host_state import HostState
from peerbus.actors.runner import Ended, RunnerRef
from peerbus.actors.store import queues, sessions, summaries, turn_rows, turns
from peerbus.actors.turn_limiter import Ticket, TurnLimiter
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef


class Dispatcher:
    __slots__ = ("_host", "_is_pausing", "_limiter", "_pause", "_proxy", "_ticket", "_writer", "runner")

    def __init__(self, host: HostState, writer: Writer, limiter: TurnLimiter, proxy: ActorRef) -> None:
        self._host = host
        self._writer = writer
        self._limiter = limiter
        self._proxy = proxy
        self.runner: RunnerRef | None = None
        self._ticket: Ticket | None = None  # for the next turn or the load, until that has begun
        self._pause: tuple[int, int] | None = None  # the turn and attempt after which the latest one was timed
        self._is_pausing = False

    @property
    def is_busy(self) -> bool:
        return self.runner is not None and self.runner.attempt is not None

    def _free_runner(self) -> RunnerRef | None:
        runner = self.runner
        return runner if runner is not None and runner.attempt is None and runner.state == "running" else None

    def close(self) -> None:
        self.drop_ticket()
        if self.runner is not None:
            self.runner.close()

    # Beginning turns.

    def begin_with(self, session: SessionRow, envelope: Envelope) -> bool:
        """Begin a turn with a new message, if it is the next in any case. That spares writing it to the queue."""
        db, runner = self._writer.db, self._free_runner()
        if runner is None or envelope.lane == NOTE:
            return False
        summary = summaries.of_session(db, session.serial)
        if summary.has_waking_mail or summary.has_notes or summary.open_turns or not self.has_ticket():
            return False
        self._start(runner, turns.begin(db, session.serial, [envelope]), [envelope])
        return True

    def advance(self, session: SessionRow) -> None:
        """Begin the next turn, if one can begin: one that was cut off, or else one for the oldest mail."""
        db, runner = self._writer.db, self._free_runner()
        if runner is None:
            return
        while summaries.of_session(db, session.serial).open_turns:
            if self._run_again(session, runner, turn_rows.open_turns(db, session.serial)[0]):
                return
        mail = queues.for_turn(db, session.serial)
        if not mail:
            self.drop_ticket()
        elif mail[0].unchecked or (len(mail) > 1 and queues.has_unchecked(db, session.serial)):
            db.touch(session.serial)  # a wake checks it
        elif self.has_ticket():
            self._start(runner, turns.begin(db, session.serial, mail), mail)

    def _run_again(self, session: SessionRow, runner: RunnerRef, turn: TurnRow) -> bool:
        """False if the turn has failed instead."""
        db, most = self._writer.db, self._host.settings.max_attempts
        if turn.host is not None:  # nothing runs it, so its report was lost in a crash of the proxy
            turns.cut_off(db, turn, company=1)
        mail = turns.rewind(db, turn)
        if any(envelope.lane == CONTINUATION for envelope in mail):  # or restarts could loop
            reason = turns.CUT_OFF
        elif retry.is_to_blame(turn.crashes, turn.company, most):
            reason = failures.too_many_crashes(turn.crashes, turn.reason)
        else:
            if self._must_pause(turn):
                self.drop_ticket()
            elif self.has_ticket(retry.largest_company(turn.crashes, turn.company, most)):
                turns.run_again(db, turn)
                self._start(runner, turn, mail)
            return True
        turns.finish(db, session, turn, "fail", failure(reason))
        return False

    def _start(self, runner: RunnerRef, turn: TurnRow, mail: list[Envelope]) -> None:
        writer = self._writer
        attempt = Attempt(turn, turns.in_order(mail), *sessions.settings_and_state(writer.db, turn.session))
        ticket, self._ticket = self._ticket, None
        runner.assign(attempt, ticket)
        writer.on_rollback(runner.assign, None, None)
        writer.after(runner.run, attempt, ticket)

    def _must_pause(self, turn: TurnRow) -> bool:
        pause = (turn.number, turn.attempt)
        if pause == self._pause:
            return self._is_pausing
        left = 0 if turn.due_at is None else turn.due_at - time.time()
        if left > 0:
            self._writer.after(self._time_pause, pause, min(left, retry.LONGEST_PAUSE))
        return left > 0

    def _time_pause(self, pause: tuple[int, int], seconds: float) -> None:
        """On the monotonic clock, so that a step of the wall clock neither ends it nor stretches it."""

        def end_pause() -> None:
            if pause == self._pause:
                self._is_pausing = False
                self._wake()

        if pause != self._pause:
            self._pause, self._is_pausing = pause, True
            self._writer.runtime.later(seconds, end_pause)

    def _wake(self) -> None:
        self._proxy.tell(m.WAKE)

    # Tickets.

    def has_ticket(self, company: float = math.inf) -> bool:
        """If not, the proxy is woken once it has one."""
        if self._ticket is None:
            self._ticket = self._limiter.request(company, self._wake)
        return self._ticket.granted

    def drop_ticket(self) -> None:
        ticket, self._ticket = self._ticket, None
        if ticket is not None:
            self._limiter.release(ticket)

    # Ending turns.

    def end(self, session: SessionRow | None, report: Ended) -> None:
        """A predecessor's report counts too: its turn did end, so it need not run again."""
        db, runner, attempt, ending = self._writer.db, report.runner, report.attempt, report.ending
        if runner.attempt is attempt:
            runner.attempt = None
            self._writer.on_rollback(runner.assign, attempt, None)
        if session is None:
            return
        if isinstance(ending, Interruption):
            self._give_back(attempt.turn, ending.reason)
        elif ending.failure is None or not self._host.closing:  # else the application is pulling its resources away
            how: TurnEnd = "complete" if ending.failure is None else "fail"
            answer = verdict(ending, self._host.settings.max_answer_bytes)
            if turns.finish(db, session, attempt.turn, how, answer) and ending.state is not None:
                sessions.put(db, session.serial, "state", ending.state)

    def _give_back(self, ended: TurnRow, reason: str | None) -> None:
        """The turn runs again, unless it was cancelled. An agent that gave a reason is given time to recover."""
        db, is_paused = self._writer.db, self._host.paused
        turn = turn_rows.open_turn(db, ended.session, ended.number)
        if turn is not None and turn.attempt == ended.attempt and turn.host is not None:
            if reason is not None and not is_paused:
                turn.reason, turn.due_at = reason, time.time() + retry.pause(turn.crashes + 1)
            turns.cut_off(db, turn, company=None if is_paused else 1)

    def stop_cancelled(self, session: SessionRow) -> None:
        """Stop the code of a turn that the store has ended."""
        runner = self.runner
        attempt = runner and runner.attempt
        if runner and attempt and not turn_rows.open_turn(self._writer.db, session.serial, attempt.turn.number):
            self._writer.after(runner.cancel, attempt)
