"""What commands print, and how they end. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import argparse
import errno
import json
import os
import signal
import sys
from typing import NoReturn, TextIO

from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.terminal import printable

DONE, REFUSED, USAGE, TIMED_OUT = range(4)


def write(text: str, stream: TextIO | None = None, *, encoding: str | None = None) -> bool:
    """Write text that is safe already. False if the reader has gone, which changes no exit code."""
    stream = stream or sys.stdout
    data = memoryview(text.encode(encoding or stream.encoding, "backslashreplace"))
    try:
        if sys.platform == "win32" and stream.isatty():  # past the stream, a console reads bytes in its code page
            stream.buffer.write(data)
            stream.buffer.flush()
            return True
        while data:  # unbuffered, so that nothing is left to fail at the interpreter's exit
            data = data[os.write(stream.fileno(), data) :]
    except OSError as error:
        if error.errno == errno.EPIPE or (sys.platform == "win32" and error.errno == errno.EINVAL):
            return False
        raise
    return True


def say(text: str) -> bool:
    return write(f"{printable(text)}\n")


def note(text: str) -> None:
    write(f"{printable(text)}\n", sys.stderr)


def body(text: str) -> bool:
    """A message's text, ending in a line feed: made safe for a terminal, and byte for byte anywhere else."""
    text = text.removesuffix("\n")
    return say(text) if sys.stdout.isatty() else write(f"{text}\n", encoding="utf-8")


def data(value: object) -> bool:
    return write(f"{json.dumps(value)}\n")


def report(args: argparse.Namespace, value: object, text: str) -> int:
    """A result, for programs or for people."""
    data(value) if args.json else say(text)
    return DONE


def refusal(args: argparse.Namespace, error: BusError) -> None:
    from peerbus.tools import rejection

    result = rejection(args.parser.prog, error)
    note(result.text)
    if args.json:
        data(result.data)


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def die_of(number: int) -> NoReturn:
    """End as the signal itself would have. After a mere exit code, a shell's loop would carry on."""
    if sys.platform != "win32":  # there it exits with 3, which means "timed out"
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    sys.exit(128 + number)  # pid 1 is immune
