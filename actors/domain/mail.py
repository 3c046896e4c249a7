"""What the actors and the store say to each other about sessions and mail."""

from typing import Final, NamedTuple

from peerbus.actors.domain.records import AskStatus, Kind, Message, Source, TargetState

# Lanes, in the order in which they start turns. A note never starts one.
FIRST: Final = 0
STEER: Final = 1
FOLLOWUP: Final = 2
NOTE: Final = 3
LANES: Final = {"followup": FOLLOWUP, "steer": STEER, "note": NOTE}


class Who(NamedTuple):
    """One life of a session. Keys are never reused, so a deleted id passes nothing on."""

    key: int
    id: str


USER: Final = Who(0, "")  # the application itself, writing to its own sessions


class Profile(NamedTuple):
    """What a session's handle shows of it. `settings` is packed."""

    who: Who
    agent: str | None
    title: str | None
    cwd: str | None
    subagent: bool
    settings: bytes | None
    binding: bytes | None = None  # packed too: what an adapter needs to find the session's other half


class Peer(NamedTuple):
    """A session as routing and permission see it. `version` rises when a decision may have changed."""

    key: int
    id: str
    app: str | None
    agent: str | None
    cwd: str | None
    subagent: bool
    archived: bool
    version: int
    owner: str | None
    held: bool = False  # for a restart that it asked for
    external: bool = False  # its turns run in a client


class Post(NamedTuple):
    """A message on its way to the commit."""

    id: int
    sender: Who
    address: str
    body: str
    size: int
    kind: Kind
    lane: int
    key: str | None = None
    supersede: bool = False
    by_model: bool = False  # a model made this call, through the tools or its shell
    waiter: str | None = None  # the host that waits for this question's answer,
    patience: float = 0  # and for how many seconds at most
    deadline: float = 0  # set when forwarded: on the monotonic clock, no commit after it
    tries: int = 0  # 0 allows cached decisions
    stranded: str | None = None  # why it must not be forwarded again

    @property
    def post(self) -> "Post":
        return self

    def awaited(self, host: str, seconds: float) -> "Post":
        return Post(*self[:10], host, seconds)

    @property
    def source(self) -> Source:
        return "peer-bus-message" if self.sender.key else "restart" if self.kind == "notice" else "user"


class Committed(NamedTuple):
    id: int
    target: str
    state: TargetState
    pending: int = 0
    replaced: int | None = None
    note: str | None = None
    busy: bool = False  # the target was in mid-turn


class Claim(NamedTuple):
    """One attempt at a turn. Settings and state are packed, since many turns never read them."""

    turn: int
    attempt: int
    messages: tuple[Message, ...]
    settings: bytes | None
    state: bytes | None


class Ending(NamedTuple):
    """How a turn ended: with a `failure`, or else with its `text`, if any. `state` is None if unsaved.

    `failure` is the whole reason. `failures.for_peer` gives the part that a peer may see.
    """

    text: str | None = None
    failure: str | None = None
    state: bytes | None = None
    returned: str | None = None  # the type of a result that is not text


class Filter(NamedTuple):
    """What a wait will take."""

    sender: str | None = None
    ask: int | None = None
    turn: int | None = None  # the turn that waits, 0 for whichever runs: it gives back what it took if cut off


class Taken(NamedTuple):
    """A message in a waiter's hands. `at` is when it was taken: None for an outcome that is only read again."""

    number: int
    sender: str | None
    kind: Kind
    source: Source
    text: str
    status: AskStatus | None
    reason: str | None
    sent_at: float
    answered_in: int | None
    at: float | None


class Inbox(NamedTuple):
    """An external session's state, without any text."""

    turn: int | None  # the one that is running
    waking: int  # queued messages that would start a turn, counted up to 100,
    steers: int  # and the steers among them
    notes: int
    newest: int  # rises with every arrival
    owed: tuple[str, ...]  # ask ids of the questions that the running turn took with a wait and has not answered
    handed: tuple[str, ...]  # ids of the messages that the client has been given and has not confirmed
    owner: str | None


class Stale(Exception):
    """A decision rested on something that has changed since. Nothing was written; decide again."""
