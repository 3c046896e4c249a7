"""Setting right the process that a command starts in: its standard streams, its encoding and its arguments."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

from peerbus.actors.domain.errors import BusError
from peerbus.supervision.restart import startup


def leave_ascii() -> None:
    """If the locale is ASCII, start again in Python's UTF-8 mode, as Python itself does unless it is told not to.

    In ASCII no other character could be read from an argument, or be used in a path.
    """
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:  # so that it happens only once
        marker = {startup.VARIABLE: startup.marker} if startup.marker else {}  # `startup` took it out
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], {**os.environ, **marker})


def prepare_streams() -> None:
    """Put the null device in place of a closed stream, and have output escape what it cannot encode.

    Otherwise the next file to be opened would get the stream's descriptor, and whatever is printed.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):  # by descriptor, since the lowest is given
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, encoding="utf-8")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def refuse_undecodable(words: Sequence[str]) -> None:
    """Python turns the bytes that it cannot decode into lone surrogates, which no text or name may hold."""
    for word in words:
        try:
            word.encode()
        except UnicodeEncodeError:
            encoding = sys.getfilesystemencoding().upper()
            raise BusError("invalid-text", f"{_excerpt(word)} is not {encoding}; convert it") from None


def _excerpt(word: str) -> str:
    return repr(os.fsencode(word)[:60]).removeprefix("b")
