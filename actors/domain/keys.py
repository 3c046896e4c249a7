"""Idempotency keys. One names a single message from its sender to its target."""

from peerbus.actors.domain import ids
from peerbus.actors.domain.errors import BusError, shown
from peerbus.actors.domain.post import Post


def check_repeat(post: Post, first: int, kind: str, body: str) -> None:
    """Refuse a post that has the key of the message `first` and is not the same: its result would be a false one."""
    if (post.kind, post.body) != (kind, body):
        difference = "has other text" if post.kind == kind else f"is not a {post.kind}"
        raise BusError(
            "key-conflict",
            f"the key {shown(post.key)} belongs to the {kind} {ids.show(first)}, which {difference}; "
            "to send this as well, give it a new key",
        )
