"""A caller that waits for mail or for an answer."""

from dataclasses import dataclass
from typing import Final

ANY_SENDER: Final = ""
ANY_MESSAGE: Final = 0
RUNNING_TURN: Final = 0  # in place of a turn's number


@dataclass(slots=True)
class WaitRow:
    """A wait as the store keeps it. The first four fields are its key."""

    session: int
    question: int  # the id of the question whose answer it wants, or ANY_MESSAGE
    sender_id: str  # the session whose mail it wants, or ANY_SENDER
    id: int  # an ask's is that of its question
    host: str
    turn: int | None = None  # the turn that waits, which gives back what it took if it is cut off
    target: int | None = None  # whom an ask waits on: an edge of the wait-for graph
    message: int | None = None  # the seq of what it has been given and has yet to confirm

    @property
    def key(self) -> tuple[int, int, str, int]:
        return self.session, self.question, self.sender_id, self.id
