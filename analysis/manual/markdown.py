"""Tables and tallies for the manual."""

from collections.abc import Iterable, Mapping, Sequence

from probe.store.text import listed


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    first, *rest = (f"| {' | '.join(map(str, row))} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def tally(counts: Mapping[str, int]) -> str:
    """As in "2 are reproduced and 1 is undecided". A verdict with no count is left out."""
    return listed([f"{n} {'is' if n == 1 else 'are'} {verdict}" for verdict, n in counts.items() if n])
