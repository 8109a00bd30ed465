"""File names as text."""

import re

# Python keeps each byte of a file name that is not UTF-8 as one of these, which no file can then hold.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def escaped(text: str, backslash: str = "\\") -> str:
    r"""`text`, with each such byte written as in `caf\xe9`. Inside JSON, the `backslash` is doubled."""
    return _STRAY_BYTE.sub(lambda byte: f"{backslash}x{ord(byte[0]) - 0xDC00:02x}", text)
