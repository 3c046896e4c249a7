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
            if type(message) is Post and self.db.is_lost:  # refuse it before it is forwarded, and so left in doubt
                self.db.verify()
            return self.handlers[type(message)](self, message)
        except database.Busy:
            self.bus.writes.hold(self.ref, message, self.take_call())
        except (BusError, Stale) as error:
            post = getattr(message, "post", None)
            if post is not None:
                self.bus.turn_back(post, error, self.take_call())
            elif isinstance(error, BusError):
                self.refuse(error)
            else:
                raise
        except (*database.Failure, OSError) as error:  # such as a moment without descriptors
            if not self.refuse(database.failed(error)):
                self.bus.runtime.later(_FAILED_WRITE_PAUSE, lambda: self.ref.tell(message))
        return None

    def refuse(self, error: BusError) -> bool:
        """Fail the current call. False if there is none, and the error could only be logged."""
        reply = self.take_call()
        if reply is None:
            log.error("%s: %s", self.ref.path, error)
        else:
            reply.fail(error.with_traceback(None))
        return reply is not None
