"""The frames between hosts. Each is a list that starts with its name; see docs/wire.md."""

from typing import Any, get_args

from peerbus.actors.domain import data, ids
from peerbus.actors.domain.envelope import Envelope
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.identity import Who
from peerbus.actors.domain.post import FOLLOWUP, LANES, Committed, Post
from peerbus.actors.domain.records import Answer, AskStatus
from peerbus.transport.errors import ProtocolError

Frame = list[Any]

_NONE = type(None)
_TEXT_OR_NONE, _INT_OR_NONE, _BYTES_OR_NONE = (str, _NONE), (int, _NONE), (bytes, _NONE)
# The fields that follow each name, with their types.
FIELDS: dict[str, dict[str, Any]] = {
    "post": {
        "id": int,
        "sender serial": int,
        "sender id": str,
        "address": str,
        "body": str,
        "size": int,
        "kind": str,
        "lane": int,
        "key": _TEXT_OR_NONE,
        "supersede": bool,
        "by model": bool,
        "durable": bool,
        "waiter": _TEXT_OR_NONE,
        "data": _BYTES_OR_NONE,
        "expires at": (float, _NONE),
        "turn": _INT_OR_NONE,
        "replayable": bool,
        "deadline": float,
        "may load": bool,
        "trace": _TEXT_OR_NONE,
    },
    "committed": {
        "id": int,
        "message id": int,
        "target": str,
        "state": str,
        "pending": int,
        "replaced": _INT_OR_NONE,
        "note": _TEXT_OR_NONE,
        "busy": bool,
    },
    "answer": {
        "id": int,
        "seq": int,
        "status": str,
        "sender": str,
        "text": _TEXT_OR_NONE,
        "turn": _INT_OR_NONE,
        "reason": _TEXT_OR_NONE,
        "data": _BYTES_OR_NONE,
        "synced": bool,
    },
    "release": {"id": int, "session": str},
    "released": {"id": int},
    "refused": {"id": int, "code": str, "message": str, "retry after": (int, float, _NONE), "sessions": list},
    "collect": {"id": int},
    "changed": {},
}
_SHAPES = {name: (str, *fields.values()) for name, fields in FIELDS.items()}
_SENDABLE = {("question", FOLLOWUP), *(("message", lane) for lane in LANES.values())}


def check(frame: Frame) -> str:
    """The name of a well-formed frame."""
    name = frame[0]
    shape = _SHAPES.get(name) if isinstance(name, str) else None
    if shape is None or len(frame) != len(shape) or not all(map(isinstance, frame, shape)):
        raise ProtocolError("a frame that is not one of the bus's")
    return str(name)


def from_post(post: Post, deadline: float) -> Frame:
    # fmt: off
    return [
        "post", post.id, post.sender.serial, post.sender.id, post.address, post.body, post.size, post.kind, post.lane,
        post.key, post.supersede, post.by_model, post.durable, post.waiter, post.data, post.expires_at, post.turn,
        post.is_replayable, deadline, post.may_load, post.trace,
    ]
    # fmt: on


def to_post(frame: Frame) -> Post:
    """The fields that follow the sender are in `Post`'s own order."""
    _, id, serial, sender, *rest = frame
    post = Post(id, Who(serial, sender), *rest)
    if (post.kind, post.lane) not in _SENDABLE or not (0 < id < 2**63 and 0 <= serial < 2**63) or ids.is_answer(id):
        raise ProtocolError("a post that no session can send")
    return post


def from_answer(ask: int, envelope: Envelope, *, is_synced: bool) -> Frame:
    e, text = envelope, envelope.body if envelope.status == "answered" else None
    return ["answer", ask, e.seq, e.status, e.sender_id, text, e.answered_in, e.reason_for_asker(), e.data, is_synced]


def to_answer(frame: Frame) -> tuple[int, int, Answer, bool]:
    """The ask's id, the answer's seq, what the ask returns, and whether the answer's commit is synced."""
    _, ask, seq, status, sender, text, turn, reason, packed, is_synced = frame
    if status not in _STATUSES or not 0 < seq < 2**63:
        raise ProtocolError("an answer that no host can give")
    id = ids.show(ask)
    try:
        answer = Answer(status, id, id, sender, text, turn, reason, None, packed and data.unpack(packed))
    except BusError:
        raise ProtocolError("an answer whose data is not msgpack") from None
    return ask, seq, answer, is_synced


_STATUSES = get_args(AskStatus)


def from_result(id: int, result: Committed | None) -> Frame:
    return ["released", id] if result is None else ["committed", id, *result]


def from_error(id: int, error: BusError) -> Frame:
    return ["refused", id, error.code, error.message, error.retry_after, list(error.sessions)]
