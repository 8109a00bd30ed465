"""Setting a paper's claim against intervals."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from probe.report.wording import with_interval
from probe.stats.intervals import Estimate


class Check(NamedTuple):
    """A claim, or a part of one, set against the runs. `holds` is None where the interval allows both."""

    holds: bool | None
    evidence: str

    @property
    def negated(self) -> "Check":
        return Check(None if self.holds is None else not self.holds, self.evidence)


class Lacking(Exception):
    """The runs that a claim is about are not there."""


def is_over(label: str, estimate: Estimate, bound: float = 0) -> Check:
    holds = True if estimate.low > bound else False if estimate.high < bound else None
    return Check(holds, f"{label} {with_interval(estimate)}")


def every(parts: Iterable[Check]) -> Check:
    """Whether all of them hold. One clear failure refutes them, even if runs for later ones are `Lacking`."""
    made = []
    try:
        for part in parts:
            made.append(part)
    except Lacking as lacking:
        made.append(Check(None, str(lacking)))
    holds, told = zip(*made, strict=True)
    return Check(False if False in holds else None if None in holds else True, "; ".join(told))


def most(parts: Sequence[Check]) -> Check:
    """Whether over half of them hold."""
    holds, told = zip(*parts, strict=True)
    half = len(parts) / 2
    verdict = True if holds.count(True) > half else False if holds.count(False) >= half else None
    return Check(verdict, "; ".join(told))
