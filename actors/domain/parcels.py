"""What one home tells another. Each *parcel* waits in the outbox until the other home has committed it.

A parcel's `id` is the one that its message has in the sender's home, or else that of a loan.
"""

from typing import Final, Literal, NamedTuple

import msgpack

from peerbus.actors.domain import states
from peerbus.actors.domain.records import AskStatus, StoredEventKind


class Postmark(NamedTuple):
    """Names one parcel among all that a home has had for another.

    A home gives numbers out again after a restore, a power cut that cost it commits, or forgetting the other home.
    But it draws a random epoch whenever it reads where its outbox ends, so the two together never mean another parcel.
    """

    number: int = 0
    epoch: int = 0


class Packed(NamedTuple):
    """A parcel as the outbox and a bundle have it."""

    number: int
    epoch: int
    parcel: bytes


class Mail(NamedTuple):
    id: int
    sender: str
    target: str
    kind: Literal["message", "question"]
    lane: int
    body: str
    data: bytes | None
    supersede: bool
    chain: int
    expires_at: float | None  # by the sender's clock
    trace: str | None = None  # see `traces`


class Withdrawal(NamedTuple):
    id: int


class Inquiry(NamedTuple):
    """Asks for a message's report again."""

    id: int


class Renumbered(NamedTuple):
    """The two homes had disagreed on what was delivered, so reports may have been lost."""


Standing = Literal[
    "queued", "retried", "running", "read", "completed", "failed", "cancelled", "received", "discarded", "forgotten"
]


class Report(NamedTuple):
    """Where a message stands in its receiver's home. With a `status`, the rest is the answer to that question."""

    id: int
    standing: Standing
    turn: int | None = None
    reason: str | None = None
    status: AskStatus | None = None
    text: str = ""
    data: bytes | None = None
    answer_reason: str | None = None


class Progress(NamedTuple):
    """One of a message's events."""

    id: int
    number: int
    kind: StoredEventKind
    attempt: int
    text: str
    data: bytes | None


Parcel = Mail | Withdrawal | Inquiry | Renumbered | Report | Progress

# Stored in the outbox and sent to other versions, so these names stay.
NAMES: Final[dict[type[Parcel], str]] = {
    Mail: "mail",
    Withdrawal: "withdrawal",
    Inquiry: "inquiry",
    Renumbered: "renumbered",
    Report: "report",
    Progress: "progress",
}

# Mail from abroad is never lent, delayed or sent on, so it has no other position.
STANDINGS: Final[dict[states.Position, Standing]] = {
    **dict.fromkeys((states.IN_QUEUE, states.FOR_WAIT, states.FOR_CLIENT), "queued"),
    **dict.fromkeys(states.CLAIMED, "running"),
    **dict.fromkeys((states.IN_BLOCK, states.BORROWED, states.OWED), "read"),
    states.COMPLETED: "completed",
    states.FAILED: "failed",
    states.CANCELLED: "cancelled",
    states.RECEIVED: "received",
    states.DISCARDED: "discarded",
}


def pack(parcel: Parcel) -> bytes:
    packed: bytes = msgpack.packb((NAMES[type(parcel)], *parcel))
    return packed


class Offer(NamedTuple):
    """A session or pool that a linked home lets this one address. It guides routing, and decides nothing."""

    id: str
    title: str | None
    status: Literal["idle", "running", "stored"]
    senders: list[str]  # patterns for the sessions whose mail it takes
    workers: int  # of a pool: how many jobs to send it at once


PROOF_BYTES: Final = 8


class Probe(NamedTuple):
    """The ask `first`, in some home, waits on this `question` through a chain of asks."""

    first: int
    question: int
    proof: bytes  # that the home of `first` began it


class Depth(NamedTuple):
    """Of whoever holds a question of the receiver's, or of a pool's workers. See `cycles.py`."""

    subject: int | str  # the question's id, or the pool's
    depth: int
