"""What a session is told after the restart that it asked for."""

from collections.abc import Sequence

_DEFAULT = "Check that the host is well, then go on with your task."
_MAX_OUTPUT = 4000  # characters: the end of a traceback, without flooding a model's context


def restarted(restart_id: str, continuation: str | None, questions: Sequence[tuple[str, str | None]]) -> str:
    head = f"Restart {restart_id} succeeded: your host is ready. Do not restart again for the same change."
    return "\n\n".join([head, continuation or _DEFAULT, *_open(questions)])


def failed(restart_id: str, reason: str | None, output: str | None, questions: Sequence[tuple[str, str | None]]) -> str:
    printed = [f"The new host printed:\n{output[-_MAX_OUTPUT:]}"] if output else []
    text = "\n\n".join([f"Restart {restart_id} failed: {reason}. It was not retried.", *printed, *_open(questions)])
    return text.encode(errors="replace").decode()


def _open(questions: Sequence[tuple[str, str | None]]) -> list[str]:
    return [
        f"Question {ask_id} from {asker or 'the user'} is still open: your reply in this turn answers it."
        for ask_id, asker in questions
    ]
