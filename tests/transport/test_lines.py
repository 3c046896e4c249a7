import pytest

from peerbus.transport.lines import LineDecoder

DATA = b"one\n\nfour\ntoo long\nend"


@pytest.mark.parametrize("size", [1, 3, len(DATA)])
def test_lines_are_the_same_however_the_bytes_are_cut(size):
    decoder = LineDecoder(limit=4)
    lines = [line for start in range(0, len(DATA), size) for line in decoder.feed(DATA[start : start + size])]
    assert [*lines, decoder.take_rest()] == [b"one", b"", b"four", None, b"end"]
