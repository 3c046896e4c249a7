"""Committing a linked home's parcels: each once, and in their order. All of this runs in a pass."""

from __future__ import annotations

from peerbus.actors import protocol as m
from peerbus.actors.domain import parcels, traces
from peerbus.actors.domain.abroad import HomeRow
from peerbus.actors.domain.attempt import Verdict
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.parcels import Mail, Parcel, Postmark, Report
from peerbus.actors.domain.post import Origin, Post
from peerbus.actors.homes import frames
from peerbus.actors.homes.frames import Arrival, Bundle
from peerbus.actors.homes.lending import Lender
from peerbus.actors.host_state import HostState
from peerbus.actors.store import (
    amendments,
    homes,
    loans,
    messages,
    mirror,
    outbound,
    outbox,
    refusals,
    reports,
    sessions,
    stand_ins,
)
from peerbus.actors.store.messages import WITHOUT_BODY
from peerbus.actors.writer import Writer
from peerbus.supervision import ActorRef

# A refusal's own text names this home's folders and sessions, so the other home gets only its code and these words.
_REFUSALS = {
    "denied": "no rule or grant in its home lets you write to it",
    "unknown-target": "its home has no such session that you may write to",
    "target-archived": "it is archived",
    "message-too-large": "the message is over its home's max_message_bytes",
    "rate-limited": "that is over its home's max_sends_per_window",
    "target-backlog": "that is over its home's max_pending_per_pair",
    "chain-limit": "that is over its home's max_chain",
}
_NO_MORE_REPLIES = 4  # times the outbox's limit


class Arrivals:
    def __init__(self, host: HostState, writer: Writer, router: ActorRef, allowlist: ActorRef, lender: Lender) -> None:
        self._host = host
        self._writer = writer
        self._db = writer.db
        self._router = router
        self._allowlist = allowlist
        self._lender = lender

    def commit(self, home: HomeRow, bundle: Bundle) -> Postmark | None:
        """Those of its parcels that come next. Returns how far that home has come, or None if there is a gap."""
        marks = [bundle.follows, *(arrival.mark for arrival in bundle.parcels)]
        if home.received not in marks:
            return home.received if marks[-1].number < home.received.number else None
        # Without a hello to go by, take it that the bundle has only just been sent.
        clock_ahead = bundle.sent_at - self._db.now() if home.clock_ahead is None else home.clock_ahead
        fresh: list[Arrival] = bundle.parcels[marks.index(home.received) :]
        last = home.received
        try:
            for mark, parcel in fresh:
                repeats = parcel is not None and self._commit_parcel(home.name, parcel, clock_ahead)
                last = mark
                if repeats and outbox.is_full(self._db, home.name, times=2):  # that home will send the rest again
                    break
        finally:  # if an actor on the way is down, the bundle starts anew, and what it has written stays
            homes.set_received(self._db, home.name, last)
        return last

    def _commit_parcel(self, home: str, parcel: Parcel, clock_ahead: float) -> bool:
        """Whether it asked for something again. A few bytes of that can earn many: a whole answer, for instance."""
        db = self._db
        # Replies need no consent, so a home that confirms none could otherwise fill the disk with them.
        may_reply = not outbox.is_full(db, home, times=_NO_MORE_REPLIES)
        if isinstance(parcel, Report):
            self._hear_report(home, parcel)
        elif isinstance(parcel, parcels.Progress):
            self._hear_progress(home, parcel)
        elif isinstance(parcel, parcels.Renumbered):
            if may_reply:
                outbound.inquire(db, home)
            return may_reply
        elif (known := messages.by_origin(db, home, parcel.id, WITHOUT_BODY)) is not None:
            is_withdrawn = isinstance(parcel, parcels.Withdrawal) and amendments.withdraw(db, known, by_sender=False)
            if may_reply and not is_withdrawn:
                reports.as_it_stands(db, known, self._answer_to(known))
                return True
        elif isinstance(parcel, Mail):
            if (refusal := self._admit(home, parcel, clock_ahead)) is not None and may_reply:
                outbox.add(db, home, Report(parcel.id, "discarded", reason=refusal))
        elif may_reply and isinstance(parcel, parcels.Withdrawal):
            outbox.add(db, home, Report(parcel.id, "discarded", reason=amendments.WITHDRAWN))
        elif may_reply:
            outbox.add(db, home, Report(parcel.id, "forgotten", reason="its home no longer has a record of it"))
        return False

    def _answer_to(self, question: Envelope) -> Verdict | None:
        answer = None if question.partner is None else messages.by_seq(self._db, question.partner)
        return None if answer is None else Verdict(answer.status or "failed", answer.body, answer.reason, answer.data)

    # Their mail.

    def _admit(self, home: str, mail: Mail, clock_ahead: float) -> str | None:
        """Returns why not."""
        if not frames.is_sendable(mail):
            return "invalid-argument: its home could not read the message"
        expires_at = None if mail.expires_at is None else mail.expires_at - clock_ahead
        try:
            sender, target = self._parties(f"{mail.sender}@{home}", mail.target)
            if expires_at is not None and expires_at <= self._db.now():
                return "expired"
            size = len(mail.body.encode()) + len(mail.data or b"")
            post = Post(self._host.ids.next(), sender.who, target.id, mail.body, size, mail.kind, mail.lane)
            post.data, post.supersede, post.expires_at = mail.data, mail.supersede, expires_at
            post.trace = traces.checked(mail.trace)
            post.origin, post.stays = Origin(mail.id, mail.chain), True
            self._writer.call(self._router, post)
        except BusError as error:
            return f"{error.code}: {_REFUSALS.get(error.code, 'its home refused it')}"
        return None

    def _parties(self, address: str, wanted: str) -> tuple[SessionRow, SessionRow]:
        """A session that the sender may not address is refused exactly as if it were not there."""
        db = self._db
        sender, target = sessions.get_by_id(db, address), sessions.get_by_id(db, wanted)
        if target is None and len(named := sessions.with_name(db, wanted)) == 1:
            (target,) = named
        if target is not None and target.pool and target.agent is None:  # its workers are all abroad
            target = None
        asking = sender or stand_ins.unsaved(address)
        if target is not None:
            if self._writer.call(self._allowlist, m.MayMeet(asking, target)):
                return sender or stand_ins.get_or_add(db, address), target
            refusals.record(db, address, target.id, "denied")
        may_know = self._writer.call(self._allowlist, m.MayMeet(asking, SessionRow(0, wanted, None, None)))
        raise BusError("unknown-target" if may_know else "denied", "")

    # Ours.

    def _hear_report(self, home: str, report: Report) -> None:
        db, most = self._db, self._host.settings.max_answer_bytes
        if not frames.is_plain_data(report.data):
            report = report._replace(status="failed", data=None, answer_reason="the answer's data could not be read")
        if (envelope := mirror.sent_to(db, home, report.id)) is not None:
            # A retry opens a question again, and its new answer is exempt from the rules. So they are asked now.
            consent = m.MayWrite(envelope.sender, envelope.target)
            if report.standing != "retried" or self._writer.call(self._allowlist, consent):
                mirror.report(db, envelope, report, most)
        elif (loan := loans.get(db, report.id, home)) is not None:
            mirror.report_on_loan(db, loan, report, most, self._lender.homes_for(loan.pool))
            self._lender.lend(loan.pool)

    def _hear_progress(self, home: str, progress: parcels.Progress) -> None:
        db, size = self._db, len(progress.text) + len(progress.data or b"")
        if size > self._host.settings.max_answer_bytes or not frames.is_plain_data(progress.data):
            return
        loan = loans.get(db, progress.id, home)
        if loan is None:
            mirror.progress(db, mirror.sent_to(db, home, progress.id), progress)
        elif loan.state == "open":
            mirror.progress(db, messages.by_seq(db, loan.message, WITHOUT_BODY), progress)
