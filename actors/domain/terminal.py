"""Other people's text, made safe to print."""

# C0 and C1 controls, and the marks that reorder or break the text around them.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_IN_LINE = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}
_IN_TEXT = {code: escape for code, escape in _IN_LINE.items() if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    """Control codes become visible escapes. Line feeds and tabs stay."""
    return text.replace("\r\n", "\n").translate(_IN_TEXT)


def one_line(text: str) -> str:
    return text.translate(_IN_LINE)
