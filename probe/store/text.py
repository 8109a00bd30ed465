"""File names as text."""

import re
from collections.abc import Sequence

# Python keeps each byte of a file name that is not UTF-8 as one of these, which no file can then hold.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def escaped(text: str, backslash: str = "\\") -> str:
    r"""`text`, with each such byte written as in `caf\xe9`. Inside JSON, the `backslash` is doubled."""
    return _STRAY_BYTE.sub(lambda byte: f"{backslash}x{ord(byte[0]) - 0xDC00:02x}", text)


def counted(n: int, plural: str) -> str:
    return f"{n:,} {plural.removesuffix('s') if n == 1 else plural}"


def listed(names: Sequence[str], most: int = 6, last: str = "and") -> str:
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else list(names)
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if len(shown) > 1 else "".join(shown)
