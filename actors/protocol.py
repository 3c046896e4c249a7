"""What the actors are asked. A message that an actor sends only to itself is in its own file.

A message takes this path in one pass: `Post` -> router -> `Delivery` -> allowlist -> rate limiter -> ask
coordinator -> the target's proxy, or the session manager if it has none here.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from peerbus.actors.domain.attempt import Ending, StepName, TurnRow, Verdict
    from peerbus.actors.domain.identity import Details, Joining, Place, SessionRow, Who
    from peerbus.actors.domain.post import Post
    from peerbus.actors.domain.wait import WaitRow
    from peerbus.actors.store.host_store import Handed
    from peerbus.transport.link import Link

# To the router.


class Unanswered(NamedTuple):
    """`host` has not said what became of a post that it may commit until `deadline`."""

    post: Post
    host: str
    deadline: float


class Status(NamedTuple):
    """Answered with the `Receipt` of the message that has this id."""

    who: Who
    message: int


class Broadcast(NamedTuple):
    """Answered with a `Committed` or a `BusError` for each post."""

    posts: Sequence[Post]


class Withdraw(NamedTuple):
    """Answered with whether the message could still be withdrawn."""

    who: Who
    message: int


class RetryFailed(NamedTuple):
    message: int


# To the reporter.


class Emit(NamedTuple):
    """Store a turn's progress for those who watch its mail."""

    turn: TurnRow
    text: str
    data: bytes | None
    size: int
    partial: bool


class KeepStep(NamedTuple):
    turn: TurnRow
    name: StepName
    result: bytes | None
    taken: Sequence[int]  # the seqs of what its waits took, which no later attempt will wait for


class Watch(NamedTuple):
    """Answered with the next events once there are some, or with none if the end has been seen."""

    who: Who
    message: int
    after: int


# To the scheduler.


class Schedule(NamedTuple):
    name: str
    prompt: Post
    cron: str
    tz: str
    due_at: float


class Unschedule(NamedTuple):
    name: str


# To the allowlist.


class MayWrite(NamedTuple):
    """Answered with whether a rule or a grant allows this pair, which is given by serials."""

    sender: int
    target: int


class MayMeet(NamedTuple):
    """`MayWrite` for a pair with one side abroad. Either side may have no row yet."""

    sender: SessionRow
    target: SessionRow


class Roster(NamedTuple):
    who: Who
    limit: int | None
    after: str | None


class FindTarget(NamedTuple):
    """The id of the session that a post's address stands for, which is no id itself."""

    post: Post
    sender: SessionRow


class FindSender(NamedTuple):
    """The id of the sender that a wait names."""

    who: Who
    address: str


class Recheck(NamedTuple):
    """Check the mail that others committed for a session of this host."""

    target: SessionRow


class SetGrant(NamedTuple):
    sender: str
    target: str
    granted: bool


class SetPlaceGrant(NamedTuple):
    place: Place
    granted: bool


class ListGrants(NamedTuple):
    target: str


# To the ask coordinator. An ask or wait itself is a `Waiter`.


class Respond(NamedTuple):
    """A session's `reply`: to the `question` with that id, or else to the only one that it has."""

    who: Who
    answer: Verdict
    size: int
    question: int | None
    turn: int | None


class ListQuestions(NamedTuple):
    who: Who
    limit: int


class Expire(NamedTuple):
    """End a wait or ask now, as its timeout would."""

    id: int


class Collect(NamedTuple):
    """Another host has given one of this host's waits something."""

    id: int


class Poll(NamedTuple):
    """Another process has written, and may not have been able to tell us."""


class Forget(NamedTuple):
    """Remove a wait whose caller has gone, and give back the message with the seq `taken`, which it never saw."""

    wait: WaitRow
    taken: int | None = None


class ConfirmAnswers(NamedTuple):
    """Tell the store what the log of taken answers has."""


# To the session manager.


class Open(NamedTuple):
    """Create or open a session. The operator, who owns nothing, may create one for an `app`."""

    id: str
    details: Details
    app: str | None = None
    joining: Joining | None = None  # with this, `id` is the conversation's, and the session may have another


class Attach(NamedTuple):
    """Look a session up, to act as it without owning it. One that this creates belongs to no application."""

    id: str  # or a name
    create: bool
    of_shell: bool = False  # `id` is from a shell's variable: a conversation's or a session's, and never a name


class Rename(NamedTuple):
    id: str
    name: str


class Release(NamedTuple):
    """Unload a session, in whichever host has it. Its mail and state stay in the store."""

    id: str
    by_itself: bool = False  # its own turn asks, so that turn is neither waited for nor cut off
    deadline: float = 0  # for reaching another host that has it, by `time.monotonic`; set at the first try


class ReleaseAgain(NamedTuple):
    """The link to the session's host ended before that host had answered."""

    release: Release


class Cancel(NamedTuple):
    id: str


class Archive(NamedTuple):
    id: str
    archived: bool


class Delete(NamedTuple):
    id: str


class Entry(NamedTuple):
    id: str
    details: Details
    archived: bool | None = None


class Catalogue(NamedTuple):
    """Record a client's sessions without loading any. Answered with the ids that are another application's."""

    entries: Sequence[Entry]


class Bind(NamedTuple):
    """Store a session's binding; see `Profile`."""

    who: Who
    packed: bytes


class ReadInbox(NamedTuple):
    who: Who


class Attend(NamedTuple):
    """A session with no proxy here has something new, so load it if this host can.

    With `tells`, this host caused that, and so must also notify the host that owns the session or could load it.
    """

    session: int
    tells: bool = False


class AlertPool(NamedTuple):
    """Tell the other hosts that work for a pool to look at it."""

    session: int


class FindWork(NamedTuple):
    """Load the stored sessions whose mail waits for this host."""


class Unloaded(NamedTuple):
    """A proxy has gone. If it `failed`, its waiting mail should not bring it straight back."""

    who: Who
    failed: bool = False


# To a session proxy.


class Wake(NamedTuple):
    """Catch up with what has happened to the session, and start what can start."""


WAKE = Wake()


class Opened(NamedTuple):
    """Answered with the session's `Profile` once its agent is loaded."""

    request: Open
    session: int


class TakeSteering(NamedTuple):
    turn: int


class Drain(NamedTuple):
    """Answered once nothing is under way: no turn in a proxy, no delivery in a link."""


# To the autoresumer.


class Consider(NamedTuple):
    """Something is new about a closed session, so its resumer may have to be started."""

    session: int


class TurnOn(NamedTuple):
    """From now on, mail for this session starts `command` whenever the session is closed."""

    who: Who
    command: Sequence[str]
    environment: Mapping[str, str]


class TurnOff(NamedTuple):
    who: Who


class BeginRun(NamedTuple):
    """A resumer has started. Answered with whether it is to run the session's client."""

    who: Who


class EndRun(NamedTuple):
    who: Who
    failure: str | None


# To the courier.


class Lend(NamedTuple):
    """A pool may have jobs for its workers in linked homes."""

    pool: int


class LookAtOutbox(NamedTuple):
    """It has new parcels. A host that `tells` passes that on to the link's holder."""

    tells: bool = False


class ForgetHome(NamedTuple):
    """Give up on a linked home, or with None on all. Answered with the number of messages that this has ended."""

    home: str | None
    why: str


# To the proxy of an external session, from its adapter.


class Reserve(NamedTuple):
    """Answered with the mail that the client should get now."""


class BeginTurn(NamedTuple):
    number: int | None


class Confirm(NamedTuple):
    """The client's turn of that number really has these messages now."""

    messages: Collection[int]
    turn: int


class EndTurn(NamedTuple):
    ending: Ending
    cancelled: bool


class GiveBack(NamedTuple):
    """The client did not take these messages (None: all that are reserved). They go back, unless `discard` says why."""

    messages: Collection[int] | None
    discard: str | None


class DiscardQueued(NamedTuple):
    reason: str


ClientReport = Reserve | BeginTurn | Confirm | EndTurn | GiveBack | DiscardQueued


# To the sweeper.


class CatchUp(NamedTuple):
    """Run a pass, which begins by reading what other hosts have changed."""


class Purge(NamedTuple):
    """Go on with removing old mail. Answered after one step."""


class LastPurge(NamedTuple):
    """The host is closing. Look through at least as much old mail as has come since it started."""


# To the restart coordinator.


class RequestRestart(NamedTuple):
    """`who` is None for the operator, who gets no continuation."""

    who: Who | None
    continues: bool = False
    continuation: str | None = None
    trace: str | None = None


class Review(NamedTuple):
    """Do what the journal's unsettled restarts need."""


# To a peer link.


class Forward(NamedTuple):
    """Have that host commit this."""

    post: Post


class Notify(NamedTuple):
    """Tell that host of what its wait was handed, or else that the table of changes has something for it."""

    handed: Handed | None = None


class HangUp(NamedTuple):
    pass


class Adopt(NamedTuple):
    link: Link
