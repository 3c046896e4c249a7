"""What a restart raises. No message holds an argument or a value of the environment."""

from typing import Literal

Code = Literal["unsupported", "precheck-failed", "in-progress", "cooldown", "limit"]


class RestartRefused(Exception):
    """No restart will happen, and the host carries on. ``retry_after`` is set for ``cooldown``."""

    def __init__(self, code: Code, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after


class JournalError(Exception):
    """A record is damaged or from a newer version, or the journal cannot be written."""
