"""Seeds as people type them."""

import re
from collections.abc import Iterable
from typing import Any

from probe.errors import ProbeError

MAX_SEEDS = 1000


def parse_seeds(given: Any) -> tuple[int, ...]:
    """`3`, `0-4`, `0,2,5-7`, or a list of those."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    text = ",".join(map(str, given)) if is_list else str(given)
    seeds: set[int] = set()
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split() or [""]:
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise ProbeError(
                f"Cannot read the seeds {text!r}. Use numbers and rising ranges, as in 0-4 or 0,2,5."
            )
        seeds.update(span[: MAX_SEEDS + 1])
        if len(seeds) > MAX_SEEDS:
            raise ProbeError(f"The seeds {text!r} are more than the limit of {MAX_SEEDS:,}.")
    return tuple(sorted(seeds))
