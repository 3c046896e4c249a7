"""What becomes of mail for a session's proxy that has gone."""

from __future__ import annotations

from typing import Any

from peerbus.actors import access
from peerbus.actors import protocol as m
from peerbus.actors.domain import failures
from peerbus.actors.domain.identity import USER
from peerbus.actors.domain.post import Post
from peerbus.actors.live_sessions import DeadLetters
from peerbus.actors.writer import Postponed, Writer
from peerbus.supervision import ActorRef, Reply


def redirect(writer: Writer, session_manager: ActorRef, message: object, reply: Reply[Any] | None) -> None:
    if isinstance(message, Postponed):
        writer.submit(message.actor, message.message, reply)
    elif isinstance(message, m.Opened):
        session_manager.tell(message.request, reply)
    elif isinstance(message, m.Release):
        session_manager.tell(message, reply)
    elif reply is not None and isinstance(message, m.ClientReport):
        reply.fail(access.not_reported("that"))
    elif reply is not None:
        reply.set()


def after_failed_load(otherwise: DeadLetters, id: str, reason: str, message: object, reply: Reply[Any] | None) -> None:
    """Those who waited for the load hear why it failed."""
    post = message.message if isinstance(message, Postponed) else None
    if reply is not None and (isinstance(post, Post) or isinstance(message, m.Opened)):
        reply.fail(failures.not_loaded(id, reason, post.sender if isinstance(post, Post) else USER))
    else:
        otherwise(message, reply)
