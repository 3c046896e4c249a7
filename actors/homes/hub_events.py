"""What the hub's client tells the courier. Apart from it, so that a home with no link never imports asyncio."""

from typing import Literal, NamedTuple

Topic = Literal["mail", "direct", "hello"]  # a bundle for the stream, one that goes past it, and a hello


class Connection(NamedTuple):
    """It is up, or else down for that reason."""

    trouble: str | None


class Heard(NamedTuple):
    home: str
    topic: Topic
    payload: bytes
    ack: str  # for `HubClient.ack`


class Stored(NamedTuple):
    """The hub has taken what was published with this token, or else has not for that reason."""

    token: object
    trouble: str | None


class Ended(NamedTuple):
    """The client has closed."""


HubEvent = Connection | Heard | Stored | Ended
