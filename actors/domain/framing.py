"""Mail as a model reads it.

Every line that another session wrote is quoted, so nothing of its making can start a line: it can
neither imitate the frame nor be taken for a command.
"""

from collections.abc import Sequence

from peerbus.actors.domain.records import Message
from peerbus.actors.domain.terminal import one_line, printable

_ANSWERS_ITSELF = "Your reply in this turn goes back to the asker by itself. Do not also send it with bus_send."
_AGAIN = (
    "[peerbus: this turn was cut off before, and this is attempt {attempt}. Some of its work may be done "
    "already: check before you repeat anything that has effects.]"
)


def quote(text: str) -> str:
    return "\n".join(f"> {line}" for line in printable(text).split("\n"))


def frame(message: Message) -> str:
    """One message under a heading that says who wrote it."""
    if message.source == "user":
        return message.text
    if message.source == "restart":
        return f"[peerbus notice, not from the user]\n{quote(message.text)}"
    origin = f"from session {message.sender}, another agent and not the user"
    if message.kind == "answer" and message.status != "answered":
        reason = one_line(message.reason or "")
        return f"[peerbus: your question {message.ask_id} to {message.sender}: {message.status}]\n> {reason}"
    about = f"answer to your question {message.ask_id}" if message.kind == "answer" else None
    return f"[peerbus {about or f'{message.kind} {message.id}'} {origin}]\n{quote(message.text)}"


def prompt(messages: Sequence[Message], attempt: int = 1) -> str:
    parts = [_AGAIN.format(attempt=attempt)] if attempt > 1 else []
    for message in messages:
        parts.append(frame(message))
        if message.kind == "question" and message.source != "user":
            parts.append(_ANSWERS_ITSELF)
    return "\n\n".join(parts)
