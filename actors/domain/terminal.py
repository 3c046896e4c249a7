"""Other people's text, made safe to print."""

import re

# Control codes but tab and line feed, then the characters that draw nothing or reorder the text around them.
# A model reads those, while the person who watches it does not see them.
_HIDDEN = (
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180e\u200b\u200e\u200f\u2028-\u202e"
    r"\u2060-\u206f\u3164\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# Variation selectors and joiners draw nothing either, but emoji and several scripts are spelt with them.
_SELECTORS, _JOINERS = r"\u180b-\u180d\u180f\ufe00-\ufe0f", r"\u200c\u200d"
_SPELLING = (
    rf"(?<=[^\x00-\x7f{_SELECTORS}{_JOINERS}])(?:[{_SELECTORS}][{_JOINERS}]?|[{_JOINERS}])"  # after what they shape
    r"|\ufe0f(?=\u20e3)"  # in a keycap, which begins with a plain digit
)
_UNSAFE = rf"{_HIDDEN}|(?P<spelling>{_SPELLING})|[{_SELECTORS}{_JOINERS}]"
_ASCII_CONTROLS = {code: ascii(chr(code))[1:-1] for code in (*range(0x20), 0x7F) if chr(code) not in "\n\t"}


def _escaped(text: str) -> str:
    if text.isascii():  # most text is, and a command then starts without compiling the pattern
        return text.translate(_ASCII_CONTROLS)
    return re.sub(_UNSAFE, lambda found: found["spelling"] or ascii(found[0])[1:-1], text)


def printable(text: str) -> str:
    """Control codes and invisible characters become visible escapes. Line feeds and tabs stay."""
    return _escaped(text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return _escaped(text).replace("\n", r"\n").replace("\t", r"\t")
