"""A post on its way through the actors."""

from dataclasses import dataclass

from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.identity import SessionRow
from peerbus.actors.domain.post import Post
from peerbus.actors.domain.rulebook import Policy
from peerbus.actors.domain.settings import Settings

_UNDECIDED = Settings()


@dataclass(slots=True)
class Pair:
    """What one session has sent to another, answers aside."""

    queued: int
    notes: int  # of those
    last_rate_number: int
    is_on_record: bool = False  # as correspondents


@dataclass(slots=True)
class Delivery:
    """Each actor fills in its decision. It lives for one transaction, in which none of them can go out of date."""

    # The router's.
    post: Post
    sender: SessionRow | None  # None for the application
    target: SessionRow
    policy: Policy = None
    note: str | None = None  # why no host will run the message now
    busy: str | None = None  # why the target cannot be reached, to be said only once the other checks have passed
    # The allowlist's.
    limits: Settings = _UNDECIDED
    # The rate limiter's.
    pair: Pair | None = None
    is_rated: bool = False  # it counts in the pair's window
    chain: int = 0
    replaces: Envelope | None = None
