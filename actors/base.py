"""What the bus's actors share: dispatch by message type, and one meaning for each kind of failure."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import Post, Stale
from peerbus.actors.store import database
from peerbus.supervision import LoopActor

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus

log = logging.getLogger("peerbus")

_MAX_TRIES = 50  # each lost race costs one; this many in a row is a fault, not bad luck
_FAILED_WRITE_PAUSE = 1.0  # seconds; a full disk is not freed sooner

Handlers = dict[type, Callable[[Any, Any], Any]]


class BusActor(LoopActor):
    """A handler changes its actor's state only after its last write, so it can always be run again."""

    handlers: ClassVar[Handlers]

    def __init__(self, bus: Bus) -> None:
        super().__init__()
        self.bus = bus
        self.db = bus.db

    def on_receive(self, message: Any) -> Any:
        try:
            return self.handlers[type(message)](self, message)
        except database.Busy:
            self.bus.writes.hold(self.ref, message, self.take_call())
        except Stale:
            self.start_over(message.post)
        except BusError as error:
            post = getattr(message, "post", None)
            if post is not None and not post.tries and error.code != "store-busy":
                self.start_over(post)  # a cache may let a message through, but never refuse one
            else:
                self.refuse(error)
        except database.Failure as error:
            if not self.refuse(database.failed(error)):
                self.bus.runtime.later(_FAILED_WRITE_PAUSE, lambda: self.ref.tell(message))
        return None

    def start_over(self, post: Post) -> None:
        if post.tries < _MAX_TRIES:
            self.forward(self.bus.router, post._replace(tries=post.tries + 1))
        else:
            self.refuse(BusError("delivery-failed", "the target kept changing under this message; send it again"))

    def refuse(self, error: BusError) -> bool:
        """Fail the current call. False if there is none, and the error could only be logged."""
        reply = self.take_call()
        if reply is None:
            log.error("%s: %s", self.ref.path, error)
        else:
            reply.fail(error.with_traceback(None))
        return reply is not None
