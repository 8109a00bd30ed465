"""Numbers and lists as they stand in a sentence."""

from collections.abc import Sequence
from math import isfinite

from probe.stats.intervals import Estimate

UNDEFINED = "–"
TARGET_NAMES = {
    "auc": "transfer",
    "auc_ratio": "the AUC ratio",
    "near": "transfer to near goals",
    "far": "transfer to far goals",
    "relative_to_scratch": "transfer relative to Scratch",
}


def number(value: float) -> str:
    """Three significant digits, without an exponent where that is no longer."""
    if not isfinite(value):
        return UNDEFINED if value != value else str(value)
    if 99.95 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def fixed(value: float) -> str:
    """For a correlation or an R², whose scale is known."""
    return f"{round(value, 2) + 0.0:.2f}" if isfinite(value) else UNDEFINED


def p_value(p: float) -> str:
    if p != p:
        return UNDEFINED
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def with_interval(estimate: Estimate, bounded: bool = False) -> str:
    show = fixed if bounded else number
    interval = f" [{show(estimate.low)}, {show(estimate.high)}]" if isfinite(estimate.low) else ""
    return show(estimate.value) + interval


def counted(n: int, plural: str) -> str:
    return f"{n:,} {plural.removesuffix('s') if n == 1 else plural}"


def listed(names: Sequence[str], most: int = 6) -> str:
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else list(names)
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)
