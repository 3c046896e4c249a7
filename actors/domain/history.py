"""What an application reads of the store."""

from dataclasses import dataclass
from typing import Any, Literal

from peerbus.actors.domain.records import AskStatus, Kind, Mode

# How a message stands: the outcome of its turn, or without a turn its receipt's status.
Standing = Literal["scheduled", "queued", "running", "completed", "failed", "cancelled", "received", "discarded"]


@dataclass(frozen=True, slots=True)
class StoredMessage:
    """A `sender` or `target` of None is the application. `ask_id` is set for questions and answers."""

    id: str
    sender: str | None
    target: str | None
    kind: Kind
    mode: Mode
    text: str
    data: Any
    outcome: Standing
    reason: str | None
    ask_id: str | None
    status: AskStatus | None  # of an answer
    sent_at: float
    due_at: float | None  # while it is scheduled


@dataclass(frozen=True, slots=True)
class Stats:
    sessions: int
    live: int  # sessions that a running host has loaded
    running: int  # turns
    queued: int  # messages, as are the next two
    scheduled: int
    failed: int
    schedules: int
    oldest_queued_at: float | None  # when the message that has waited longest entered its queue
