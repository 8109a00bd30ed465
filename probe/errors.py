"""The error for anything a user can put right."""

import difflib
from collections.abc import Iterable

_FLAGS = {"settings": "--set", "count": "--transitions", "baselines": "--baseline"}


class ProbeError(Exception):
    """Bad input. The message names the cause and the way out."""


def unknown(kind: str, given: object, valid: Iterable[str]) -> ProbeError:
    """The error for a name that is not among `valid`, with the nearest ones."""
    names = list(valid)
    nearest = difflib.get_close_matches(str(given).lower(), names, n=3, cutoff=0.5)
    hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    return ProbeError(f"Unknown {kind} {given!r}.{hint} Valid: {', '.join(names) or 'none'}.")


def flag_of(keyword: str) -> str:
    """The option that a keyword of the Python API stands for."""
    return _FLAGS.get(keyword, "--" + keyword.replace("_", "-"))
