"""The ledger's verdict on the events of work.py. A job sends one parcel, which has the job's tag."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass(slots=True)
class Job:
    turn: int | None = None
    attempt: int = 0
    step: str | None = None
    done: bool = False  # by its latest attempt


@dataclass(slots=True)
class Parcel:
    id: str | None = None
    handled: bool = False  # its latest block has come to its last line, so it need not come again
    kept: bool = False  # a block has ended normally, so it must not
    withdrawn: bool | None = False  # None while it may be either


class WorkLedger:
    def __init__(self, violate, figures):
        self._violate, self._figures = violate, figures
        self._jobs = defaultdict(Job)
        self._parcels = defaultdict(Parcel)  # by tag and sink

    def _on_job_sent(self, _, job):
        self._jobs.setdefault(job, Job())

    def _on_job_begun(self, _, job, number, attempt):
        known = self._jobs[job]
        if known.turn not in (None, number) or attempt == known.attempt:
            self._violate("job twice", f"{job} ran as {number}.{attempt} after {known.turn}.{known.attempt}")
        known.turn, known.attempt, known.done = number, attempt, False

    def _on_stepped(self, _, job, result):
        known = self._jobs[job]
        self._figures["steps replayed"] += known.step == result
        if known.step not in (None, result):
            self._violate("step repeated", f"{job} got {result} after {known.step}")
        known.step = result

    def _on_job_done(self, _, job):
        self._jobs[job].done = True
        self._figures["jobs done"] += 1

    def _on_parcel_sent(self, _, tag, sink, id):
        parcel = self._parcels[tag, sink]
        if parcel.id not in (None, id):
            self._violate("sent again", f"{tag} went to {sink} as {parcel.id} and {id}")
        parcel.id = id

    def _on_parcel_opened(self, life, tag, sink, id, early):
        self._on_parcel_sent(life, tag, sink, id)
        parcel = self._parcels[tag, sink]
        parcel.handled = False
        if early:
            self._violate("early", tag)
        if parcel.kept:
            self._violate("received again", f"{tag} came to {sink} after its block had ended")

    def _on_parcel_handled(self, _, tag, sink):
        self._parcels[tag, sink].handled = True

    def _on_parcel_kept(self, _, tag, sink):
        self._parcels[tag, sink].kept = True
        self._figures["parcels kept"] += 1
        self._check_withdrawal(tag, sink)

    def _on_withdrawal(self, _, tag, sink, succeeded):
        self._parcels[tag, sink].withdrawn = succeeded
        self._figures["parcels withdrawn"] += succeeded is True
        self._check_withdrawal(tag, sink)

    def _check_withdrawal(self, tag, sink):
        parcel = self._parcels[tag, sink]
        if parcel.withdrawn and parcel.kept:
            self._violate("withdrawn but kept", tag)

    def unfinished(self):
        """The kind and the detail of all that is still owed."""
        for tag, job in self._jobs.items():
            if not job.done:
                yield "job lost", f"{tag}, after {job.attempt} attempts"
        for (tag, sink), parcel in self._parcels.items():
            if parcel.withdrawn is False and not parcel.handled:
                yield "parcel lost", f"{tag} ({parcel.id}) for {sink}"
