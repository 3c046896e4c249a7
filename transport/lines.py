"""Bytes to lines, without I/O, for the programs that speak JSON lines on a pipe."""

import math


class LineDecoder:
    """Lines come without their line feed. One of over `limit` bytes is not kept, and comes as None."""

    def __init__(self, limit: float = math.inf) -> None:
        self._limit = limit
        self._begun = bytearray()
        self._size = 0

    def feed(self, data: bytes | bytearray) -> list[bytes | None]:
        lines = []
        for at, piece in enumerate(bytes(data).split(b"\n")):
            if at:
                lines.append(self.take_rest())
            self._size += len(piece)
            if self._size <= self._limit:
                self._begun += piece
        return lines

    def take_rest(self) -> bytes | None:
        """What has come since the last line feed. At the end of the input, that is its last line."""
        line = bytes(self._begun) if self._size <= self._limit else None
        self._begun, self._size = bytearray(), 0
        return line
