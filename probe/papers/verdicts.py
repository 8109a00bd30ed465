"""Setting a paper's claim against intervals."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from probe.report.wording import with_interval
from probe.stats.intervals import Estimate

VERDICTS = {True: "reproduced", False: "not reproduced", None: "undecided"}


class Check(NamedTuple):
    """One part of a claim. `holds` is None where the interval allows both."""

    holds: bool | None
    evidence: str


class Lacking(Exception):
    """The runs that a claim is about are not there."""


def opposite(holds: bool | None) -> bool | None:
    return None if holds is None else not holds


def is_over(label: str, estimate: Estimate, bound: float = 0) -> Check:
    evidence = f"{label} {with_interval(estimate)}"
    if estimate.low > bound:
        return Check(True, evidence)
    return Check(False if estimate.high < bound else None, evidence)


def is_under(label: str, estimate: Estimate, bound: float = 0) -> Check:
    holds, evidence = is_over(label, estimate, bound)
    return Check(opposite(holds), evidence)


def every(outcomes: Sequence[bool | None]) -> bool | None:
    if False in outcomes:
        return False
    return None if None in outcomes else True


def most(outcomes: Sequence[bool | None]) -> bool | None:
    if 2 * outcomes.count(True) > len(outcomes):
        return True
    return False if 2 * outcomes.count(False) >= len(outcomes) else None


def verdict(checks: Iterator[Check]) -> Check:
    """One clear failure refutes a claim, even if runs for its other parts are lacking."""
    made = []
    try:
        for check in checks:
            made.append(check)
    except Lacking as lacking:
        made.append(Check(None, str(lacking).rstrip(".")))
    return Check(every([check.holds for check in made]), "; ".join(check.evidence for check in made))
