"""A message's life, as one table. Nothing else decides where a message goes next.

A message has a *state*. While it is `reserved` or `taken`, its *holder* says who has it; once it is `done`, its
*outcome* says how it ended. The three together are its *position*. The store keeps their numbers.
"""

from typing import Final, Literal, NamedTuple

from peerbus.actors.domain.records import Outcome, ReceiptStatus

# States.
SCHEDULED: Final = 0  # waits for its time
QUEUED: Final = 1
RESERVED: Final = 2  # on its way to a holder, which has yet to confirm that it has it
TAKEN: Final = 3
DONE: Final = 4


class Position(NamedTuple):
    state: int
    holder: int = 0
    outcome: int = 0


NOT_DUE: Final = Position(SCHEDULED)
IN_QUEUE: Final = Position(QUEUED)

# Holders that a row of another table points to, so that the message needs no index entry of its own.
LEADS_TURN: Final = Position(TAKEN, 1)  # it started a turn
FOR_WAIT: Final = Position(RESERVED, 2)  # a wait in another host
IN_BLOCK: Final = Position(TAKEN, 3)  # the code that waited for it is still deciding whether to keep it
# Holders that are found through their session.
FIRST_INDEXED_HOLDER: Final = 4
IN_TURN: Final = Position(TAKEN, 4)  # it came with the message that started the turn
STEERING: Final = Position(TAKEN, 5)
BORROWED: Final = Position(TAKEN, 6)  # a turn's wait took it, and gives it back if the turn is cut off
OWED: Final = Position(TAKEN, 7)  # a question that the session has read or deferred, and has yet to answer
FOR_RESTART: Final = Position(TAKEN, 8)  # a question that passes to a restart's continuation
FOR_CLIENT: Final = Position(RESERVED, 9)  # a runner in another program

COMPLETED: Final = Position(DONE, outcome=1)
FAILED: Final = Position(DONE, outcome=2)
CANCELLED: Final = Position(DONE, outcome=3)
RECEIVED: Final = Position(DONE, outcome=4)
DISCARDED: Final = Position(DONE, outcome=5)

Event = Literal[
    "become due",
    "reserve for client",
    "reserve for wait",
    "start turn",
    "join turn",
    "steer",
    "enter block",
    "borrow",
    "owe",
    "receive",
    "pass to restart",
    "complete",
    "fail",
    "cancel",
    "give back",
    "discard",
    "retry",
]
TurnEnd = Literal["complete", "fail", "cancel"]

CLAIMED: Final = (LEADS_TURN, IN_TURN, STEERING, FOR_RESTART)  # these share their turn's outcome
_WANTED = (IN_QUEUE, FOR_WAIT, IN_BLOCK)  # what a wait can make its own
_READ = dict.fromkeys((BORROWED, OWED), RECEIVED)  # a turn's end does not change the fact that these were read

TRANSITIONS: Final[dict[Event, dict[Position, Position]]] = {
    "become due": {NOT_DUE: IN_QUEUE},
    "reserve for client": {IN_QUEUE: FOR_CLIENT},
    "reserve for wait": {IN_QUEUE: FOR_WAIT},
    "start turn": dict.fromkeys((IN_QUEUE, FOR_CLIENT), LEADS_TURN),
    "join turn": dict.fromkeys((IN_QUEUE, FOR_CLIENT), IN_TURN) | {FOR_RESTART: FOR_RESTART},
    "steer": {IN_QUEUE: STEERING},
    "enter block": dict.fromkeys((IN_QUEUE, FOR_WAIT), IN_BLOCK),
    "borrow": dict.fromkeys(_WANTED, BORROWED),
    "owe": dict.fromkeys((*_WANTED, LEADS_TURN, IN_TURN, FOR_RESTART), OWED),
    "receive": dict.fromkeys((*_WANTED, BORROWED, OWED), RECEIVED),
    "pass to restart": dict.fromkeys(CLAIMED, FOR_RESTART),
    "complete": dict.fromkeys(CLAIMED, COMPLETED) | _READ,
    "fail": dict.fromkeys(CLAIMED, FAILED) | _READ,
    "cancel": dict.fromkeys(CLAIMED, CANCELLED) | _READ,
    # From RECEIVED only for a caller that was cancelled between the commit and the return.
    "give back": dict.fromkeys((FOR_CLIENT, FOR_WAIT, IN_BLOCK, *CLAIMED, BORROWED, OWED, RECEIVED), IN_QUEUE),
    "discard": dict.fromkeys((NOT_DUE, IN_QUEUE, FOR_CLIENT, FOR_WAIT), DISCARDED),
    "retry": {FAILED: IN_QUEUE},
}

# What the sender is told. Mail that is only reserved has not arrived.
RECEIPTS: Final[dict[Position, tuple[ReceiptStatus, Outcome | None]]] = {
    NOT_DUE: ("scheduled", None),
    **dict.fromkeys((IN_QUEUE, FOR_WAIT, FOR_CLIENT), ("queued", None)),
    **dict.fromkeys(CLAIMED, ("claimed", "running")),
    **dict.fromkeys((IN_BLOCK, BORROWED, OWED, RECEIVED), ("received", None)),
    COMPLETED: ("claimed", "completed"),
    FAILED: ("claimed", "failed"),
    CANCELLED: ("claimed", "cancelled"),
    DISCARDED: ("discarded", None),
}
