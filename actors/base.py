"""What the bus's actors share: two kinds of handler, chosen by the type of the message."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, ClassVar

from peerbus.actors.domain.errors import BusError
from peerbus.actors.host_state import HostState
from peerbus.actors.store import database
from peerbus.actors.writer import Postponed, Writer
from peerbus.supervision import LoopActor

log = logging.getLogger("peerbus")

Handlers = dict[type, Callable[[Any, Any], Any]]


class BusActor(LoopActor):
    """A message for `handlers` is handled at once, and may read the store. Any other waits for the writer's next pass.

    One of the `writes` may be run again after a rollback. So outside the store it acts only through `then`.
    """

    handlers: ClassVar[Handlers] = {}
    writes: ClassVar[Handlers] = {}

    def __init__(self, host: HostState, writer: Writer) -> None:
        super().__init__()
        self.host = host
        self.writer = writer
        self.db = writer.db

    def on_receive(self, message: Any) -> Any:
        handler = self.handlers.get(type(message))
        if handler is None:
            self.submit(message)
            return None
        try:
            return handler(self, message)
        except BusError as error:
            self._refuse(error)
        except (*database.Failure, OSError) as error:
            self._refuse(database.failed(error))
        return None

    def submit(self, message: object) -> None:
        """Have the next pass handle a message, and answer the current call."""
        reply = self.pass_on_call()
        if type(message) is Postponed:
            self.writer.submit(message.actor, message.message, reply)
        else:
            self.writer.submit(self.ref, message, reply)

    def then(self, method: Callable[..., object], *args: Any) -> None:
        """Call one of this actor's methods after the commit, unless this incarnation has ended by then."""
        self.writer.after(self._unless_ended, method, args)

    def _unless_ended(self, method: Callable[..., object], args: tuple[Any, ...]) -> None:
        if not self.actor_stopped.is_set():
            method(*args)

    def _refuse(self, error: BusError) -> None:
        reply = self.pass_on_call()
        if reply is None:
            log.error("%s: %s", self.ref.path, error)
        else:
            reply.fail(error.with_traceback(None))
