"""What the actors ask of each other. Messages that an actor sends only to itself are in its own file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from peerbus.actors.domain.mail import Filter, Peer, Post, Taken, Who
    from peerbus.actors.domain.rulebook import Policy, Rulebook
    from peerbus.actors.domain.settings import Settings
    from peerbus.actors.store.inbox import Cleared
    from peerbus.actors.store.sessions import Details
    from peerbus.supervision import ActorRef, Reply
    from peerbus.transport.link import Link

# The send path: Post -> router -> Routed -> allowlist -> Permitted -> rate limiter -> Cleared -> proxy.
# With no proxy, the last step is Unplaced -> router, which loads the session (Resume) or stores the mail.


class Routed(NamedTuple):
    """`sender` is None for the application. `elsewhere` says why no host here will run the message."""

    post: Post
    sender: Peer | None
    target: Peer
    proxy: ActorRef | None
    policy: Policy = None
    elsewhere: str | None = None
    refusal: str | None = None  # why the target is busy, to be said only once the other checks have passed


class Permitted(NamedTuple):
    post: Post
    routed: Routed
    limits: Settings


class Unplaced(NamedTuple):
    post: Post
    routed: Routed
    cleared: Cleared


class Resume(NamedTuple):
    post: Post
    cleared: Cleared


class Forward(NamedTuple):
    """To a peer link: have that host commit this."""

    outgoing: Post


class Unanswered(NamedTuple):
    """To the router: `host` has not said what became of a post that it may commit until `deadline`."""

    outgoing: Post
    host: str
    deadline: float


# To the allowlist.


class NeedsRules(NamedTuple):
    """A request that the router can answer only with the rules; it gets them as `WithRules`."""

    request: Post | Roster | Resolve


class Recheck(NamedTuple):
    """Check the mail that others committed for a session of this host."""

    target: Who


class SetGrant(NamedTuple):
    sender: str
    target: str
    granted: bool


class SetWorkspaceGrant(NamedTuple):
    cwd: str
    granted: bool


class ListGrants(NamedTuple):
    target: str


# To the router.


class WithRules(NamedTuple):
    request: Post | Roster | Resolve
    rules: Rulebook


class Roster(NamedTuple):
    who: Who
    limit: int | None
    after: str | None


class Resolve(NamedTuple):
    """The id of the sender that a wait names."""

    who: Who
    address: str


class Status(NamedTuple):
    who: Who
    message: int


class Open(NamedTuple):
    """Create or open a session. The operator, who owns nothing, may create one for an `app`."""

    id: str
    details: Details
    app: str | None = None


class Attach(NamedTuple):
    """Look a session up, to act as it without owning it. One that this creates belongs to no application."""

    id: str
    create: bool


class Release(NamedTuple):
    id: str
    by_itself: bool = False  # its own turn asks, so that turn is neither waited for nor cut off
    tries: int = 0


class Cancel(NamedTuple):
    id: str


class Archive(NamedTuple):
    id: str
    archived: bool


class Delete(NamedTuple):
    id: str


class Unloaded(NamedTuple):
    """A proxy has gone. If it `failed`, its waiting mail should not bring it straight back."""

    who: Who
    failed: bool = False


class Steering(NamedTuple):
    who: Who
    turn: int


# To a session proxy.


class Opened(NamedTuple):
    """Answered with the session's `Profile` once its agent is loaded."""

    request: Open


class Drain(NamedTuple):
    """Answered once nothing is under way: no turn in a proxy, no delivery in a link."""


# To the ask coordinator.


class Ask(NamedTuple):
    question: Post
    timeout: float | None


class Wait(NamedTuple):
    id: int
    who: Who
    wanted: Filter
    timeout: float | None
    by_model: bool


class Abandon(NamedTuple):
    """The caller of an ask or wait was cancelled. Whatever `call` had taken goes back."""

    id: int
    session: int
    call: Reply[Any]


class Expire(NamedTuple):
    """End a wait or ask now, as its timeout would."""

    id: int


class Respond(NamedTuple):
    who: Who
    text: str
    size: int
    ask: int | None
    turn: int | None


class Handed(NamedTuple):
    """Another host has committed an answer as taken by an ask that waits here."""

    taken: Taken


class Poll(NamedTuple):
    """Another process has written, and may not have been able to tell us."""


# To the restart coordinator.


class RequestRestart(NamedTuple):
    """`who` is None for the operator, who gets no continuation."""

    who: Who | None
    continues: bool = False
    continuation: str | None = None


class Review(NamedTuple):
    """Do what the journal's unsettled restarts need."""


# To a peer link.


class HangUp(NamedTuple):
    pass


class Adopt(NamedTuple):
    link: Link
