"""Tables for the manual."""

from collections.abc import Iterable, Sequence


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    first, *rest = (f"| {' | '.join(map(str, row))} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])
