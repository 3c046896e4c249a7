"""The bus's frames between hosts. Each is a list that starts with its name; see docs/wire.md."""

from typing import Any

from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import LANES, Committed, Post, Taken, Who
from peerbus.actors.store import answers
from peerbus.actors.store.database import Answered, Look, Notice
from peerbus.transport.errors import ProtocolError

Frame = list[Any]

_NONE = type(None)
_TEXT, _NUMBER = (str, _NONE), (int, float)
_SHAPES: dict[str, tuple[Any, ...]] = {
    "post": (int, int, str, str, str, int, str, int, _TEXT, bool, bool, _TEXT, _NUMBER, float),
    "release": (int, str),
    "committed": (int, int, str, str, int, (int, _NONE), _TEXT, bool),
    "released": (int,),
    "refused": (int, str, str, (*_NUMBER, _NONE), list),
    "look": (str,),
    "offer": (int,),
    "answer": (int, str, str, str, _TEXT, (int, _NONE), float),
}


def check(frame: Frame) -> str:
    """The name of a well-formed frame."""
    name, *fields = frame
    shape = _SHAPES.get(name) if isinstance(name, str) else None
    if shape is None or len(fields) != len(shape) or not all(map(isinstance, fields, shape)):
        raise ProtocolError("a frame that is not one of the bus's")
    if name == "post" and (frame[7] not in ("message", "question") or frame[8] not in LANES.values()):
        raise ProtocolError("a post of no kind or mode that a session can send")
    return str(name)


def from_post(post: Post, deadline: float) -> Frame:
    return ["post", post.id, *post.sender, *post[2:12], deadline]


def to_post(frame: Frame) -> Post:
    return Post(frame[1], Who(frame[2], frame[3]), *frame[4:])


def from_notice(notice: Notice) -> Frame:
    if isinstance(notice, Answered):
        taken = notice.taken
        return [
            "answer",
            notice.wait,
            taken.sender,
            taken.status,
            taken.text,
            taken.reason,
            taken.answered_in,
            taken.at,
        ]
    return ["look", notice.id] if isinstance(notice, Look) else ["offer", notice.wait]


def to_taken(frame: Frame) -> Taken:
    return answers.as_taken(*frame[1:])


def from_result(id: int, result: Committed | None) -> Frame:
    return ["released", id] if result is None else ["committed", id, *result]


def from_error(id: int, error: BusError) -> Frame:
    return ["refused", id, error.code, error.message, error.retry_after, list(error.sessions)]
