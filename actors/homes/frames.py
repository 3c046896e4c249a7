"""What goes through the hub; see docs/wire.md. Another home is not trusted, so each field is checked here."""

import itertools
import math
import typing
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import msgpack

from peerbus.actors.domain import checks, cycles, ids, nesting, parcels
from peerbus.actors.domain.parcels import Depth, Offer, Parcel, Postmark, Probe
from peerbus.actors.domain.post import FOLLOWUP, LANES
from peerbus.transport import codec
from peerbus.transport.errors import ProtocolError

T = TypeVar("T", bound=tuple[Any, ...])

VERSION = 1
MAX_PARCELS = 1000  # in a bundle
MAX_DIRECT = 64  # direct bundles that a home sends before one of them is confirmed
MAX_OFFERS = 1000
MAX_PROBES = 1000
MAX_DEPTHS = 1000
MAX_SENDERS = 10  # patterns in an offer

_MAX_COUNT = 2**53  # so that adding to another home's number stays within the store's integers
# Of the lists in a frame or a parcel: the fullest hello has less than half as many. A short one cannot have more.
_MAX_LISTS = 10_000
_SAFE_TO_UNPACK = 16 << 10  # bytes of data, which make about 1 MiB of objects; more is checked without building it


class Bundle(NamedTuple):
    """Parcels in a row. It goes to the receiver directly, or into its stream."""

    sent_at: float
    received: Postmark  # the last of the receiver's parcels that the sender has committed
    follows: Postmark  # the parcel before the first of these
    parcels: list[Any]  # each as its number, its epoch and its bytes


class Hello(NamedTuple):
    """Says that a home is there. It is not stored, so it is never old."""

    sent_at: float
    received: Postmark
    confirmed: Postmark  # how far the sender believes that the receiver has come
    echo: Postmark | None  # the `confirmed` of the receiver's latest hello
    has_gap: bool  # a bundle did not follow `received`
    offers: list[Any] | None  # None leaves them as they were
    probes: list[Any]
    depths: list[Any] | None  # those above 0; None leaves them as they were


class Arrival(NamedTuple):
    mark: Postmark
    parcel: Parcel | None  # None if it is malformed. It still uses up its number.


def pack(frame: Bundle | Hello) -> bytes:
    packed: bytes = msgpack.packb((VERSION, *frame))
    return packed


_Check = Callable[[Any], bool]

_CHECKS_BY_HINT: dict[Any, _Check] = {
    int: range(2**63).__contains__,
    float: math.isfinite,
    Postmark: lambda value: len(value) == 2 and _is_postmark(*value),
}


def _forms(hint: Any) -> list[tuple[type, _Check | None]]:
    """For a field's annotation: each type that msgpack may unpack it as, and what is then left to check."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return [(str, members.__contains__)]
    if members and origin is not list:
        return [form for member in members for form in _forms(member)]
    return [(list if origin is list or hint is Postmark else hint, _CHECKS_BY_HINT.get(hint))]


def _shapes(kind: type) -> dict[tuple[type, ...], list[tuple[int, _Check]]]:
    """Every row of types that its fields may have, with the checks that are then left, by the field's index."""
    return {
        tuple(each for each, _ in forms): [(index, check) for index, (_, check) in enumerate(forms) if check]
        for forms in itertools.product(*map(_forms, typing.get_type_hints(kind).values()))
    }


def _is_postmark(number: Any, epoch: Any) -> bool:
    return type(number) is int and type(epoch) is int and 0 <= number < _MAX_COUNT and 0 <= epoch < 2**63


_SHAPES: dict[type, Any] = {kind: _shapes(kind) for kind in (Bundle, Hello, Offer, Probe, Depth, *parcels.NAMES)}
_KINDS = {name: kind for kind, name in parcels.NAMES.items()}


def _build(kind: type[T], fields: Any) -> T:
    """A later version may add fields at the end."""
    known = fields[: len(kind._fields)] if type(fields) is list else ()  # type: ignore[attr-defined]  # a NamedTuple
    checks_left = _SHAPES[kind].get(tuple(map(type, known)))
    if checks_left is None:
        raise ProtocolError(f"a {kind.__name__} lacks a field, or has one of the wrong type")
    for index, is_valid in checks_left:
        if not is_valid(known[index]):
            raise ProtocolError(f"a {kind.__name__} has a field that is out of range")
    return kind(*known)


def _decode(packed: bytes) -> list[Any]:
    if len(packed) > _MAX_LISTS:
        try:
            nesting.check(packed, max_nests=_MAX_LISTS, max_array_len=MAX_PARCELS, max_map_len=MAX_PARCELS)
        except Exception:  # msgpack's errors share no base class
            raise ProtocolError("a frame is not plain msgpack, or has too much in it") from None
    return codec.decode(packed)


def _open(kind: type[T], payload: bytes) -> T:
    version, *fields = _decode(payload)
    if version != VERSION:
        raise ProtocolError("the other home has a peerbus that speaks another version; upgrade the older one")
    return _build(kind, fields)


def to_hello(payload: bytes) -> Hello:
    """With its offers, probes and depths as `Offer`s, `Probe`s and `Depth`s."""
    hello = _open(Hello, payload)
    if len(hello.offers or ()) > MAX_OFFERS or len(hello.probes) > MAX_PROBES or len(hello.depths or ()) > MAX_DEPTHS:
        raise ProtocolError("a hello is too long")
    return hello._replace(
        received=Postmark(*hello.received),
        confirmed=Postmark(*hello.confirmed),
        echo=hello.echo and Postmark(*hello.echo),
        offers=hello.offers and [_to_offer(fields) for fields in hello.offers],
        probes=[_to_probe(fields) for fields in hello.probes],
        depths=hello.depths and [_to_depth(fields) for fields in hello.depths],
    )


def _to_probe(fields: Any) -> Probe:
    probe = _build(Probe, fields)
    if len(probe.proof) != parcels.PROOF_BYTES:  # it is passed on, in this home's name
        raise ProtocolError("a probe's proof has the wrong length")
    return probe


def _to_depth(fields: Any) -> Depth:
    depth = _build(Depth, fields)
    if type(depth.subject) is str and not ids.is_session_id(depth.subject):
        raise ProtocolError("a depth of no pool that a home can have")
    if not 1 <= depth.depth <= cycles.ENDLESS:
        raise ProtocolError("a depth is out of range")
    return depth


def _to_offer(fields: Any) -> Offer:
    offer = _build(Offer, fields)
    has_patterns = len(offer.senders) <= MAX_SENDERS and all(map(_is_pattern, offer.senders))
    if not (ids.is_session_id(offer.id) and len(offer.title or "") <= checks.MAX_LABEL and has_patterns):
        raise ProtocolError("an offer of no session that a home can have")
    return offer


def _is_pattern(value: Any) -> bool:
    return value == "*" or (type(value) is str and ids.is_session_id(value.removesuffix("*")))


def to_bundle(payload: bytes) -> Bundle:
    """With its parcels as `Arrival`s."""
    bundle = _open(Bundle, payload)
    if not 0 < len(bundle.parcels) <= MAX_PARCELS:
        raise ProtocolError("a bundle is empty or too long")
    arrivals = []
    for entry in bundle.parcels:
        if not (type(entry) is list and len(entry) == 3 and _is_postmark(*entry[:2]) and type(entry[2]) is bytes):
            raise ProtocolError("a parcel has no postmark")
        arrivals.append(Arrival(Postmark(entry[0], entry[1]), _to_parcel(entry[2])))
    return Bundle(bundle.sent_at, Postmark(*bundle.received), Postmark(*bundle.follows), arrivals)


def _to_parcel(packed: bytes) -> Parcel | None:
    try:
        name, *fields = _decode(packed)
        parcel: Parcel = _build(_KINDS[name], fields)
    except (ProtocolError, KeyError, TypeError):
        return None
    return parcel


def is_plain_data(packed: bytes | None) -> bool:
    if packed is None:
        return True
    try:
        if len(packed) <= _SAFE_TO_UNPACK:
            nesting.check_depth(packed)
            codec.decode(b"\x91" + packed)  # as a list of one, which is what a frame is
        else:
            nesting.check(packed, max_ext_len=0, ext_hook=codec.refuse_extension)
    except Exception:  # msgpack's errors share no base class
        return False
    return True


def is_sendable(mail: parcels.Mail) -> bool:
    """Whether a session's handle could have made it."""
    has_lane = mail.lane in LANES.values() if mail.kind == "message" else mail.lane == FOLLOWUP
    has_content = bool(mail.body.strip()) or mail.data is not None
    has_parties = ids.is_session_id(mail.sender) and ids.is_session_id(mail.target)
    return has_lane and has_content and has_parties and mail.chain < _MAX_COUNT and is_plain_data(mail.data)
