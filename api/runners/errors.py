"""What an agent may raise, and how an error of its code is worded and logged."""

import logging
import traceback

from peerbus.actors.domain import failures, retry, times
from peerbus.actors.domain.times import Span


class CutOff(Exception):
    """Raise this from an agent whose backend died under it: the turn runs again, up to `max_attempts` times."""

    __module__ = "peerbus"  # as tracebacks should name it


class Failed(Exception):
    """Raise this from an agent to fail its turn and tell the asker why.

    Of any other exception, an asking session learns only the type.
    """

    __module__ = "peerbus"

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Retry(Exception):
    """Raise this from an agent to run its turn again, `after` so many seconds or else after the usual back-off."""

    __module__ = "peerbus"

    def __init__(self, reason: str = "", *, after: Span | None = None) -> None:
        super().__init__(*filter(None, [reason]))
        self.after = None if after is None else times.seconds(after, "after", retry.LONGEST_ASKED_PAUSE)


class _LastResort(logging.Handler):
    """Does what Python does for a program with no logging set up, which the library's `NullHandler` prevents."""

    def emit(self, record: logging.LogRecord) -> None:
        handlers = [*_log.handlers, *logging.getLogger("peerbus").handlers, *logging.root.handlers]
        if logging.lastResort and all(isinstance(each, _LastResort | logging.NullHandler) for each in handlers):
            logging.lastResort.handle(record)


_log = logging.getLogger("peerbus.turns")
_log.addHandler(_LastResort(logging.ERROR))


def unwrapped(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    """The end of its traceback."""
    return failures.storable("".join(traceback.format_exception_only(unwrapped(error))).strip())


def reason(lead: str, error: BaseException) -> str:
    """`lead` says what raised, in words by which `failures.for_peer` knows that an exception follows."""
    error = unwrapped(error)
    if isinstance(error, Failed):
        return failures.storable(str(error).strip() or "the agent gave no reason")
    # Python puts a syntax error's source line ahead of its type.
    text = f"{type(error).__name__}: {error}" if isinstance(error, SyntaxError) else describe(error)
    return failures.storable(f"{lead} {text}")


def log(what: str, error: BaseException) -> None:
    _log.log(logging.INFO if isinstance(unwrapped(error), Failed) else logging.ERROR, "%s", what, exc_info=error)


def log_retry(what: str, error: BaseException) -> None:
    _log.log(logging.INFO if isinstance(unwrapped(error), Retry) else logging.WARNING, "%s", what, exc_info=error)
