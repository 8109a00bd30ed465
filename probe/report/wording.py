"""Numbers and names as they stand in a sentence."""

import re
from collections.abc import Sequence
from math import isfinite

import pandas as pd

from probe.constants import CLONE, MAZE, RAINBOW
from probe.stats.intervals import ALPHA, Estimate
from probe.store.text import listed

UNDEFINED = "–"
SCORE = "transfer score"
ONLY_ALONE = "clear only if tested alone"
OTHER_METHOD = "unsure, as the p-value tests the slope instead"
TARGET_NAMES = {
    "auc": "transfer",
    "auc_ratio": "the AUC ratio",
    "gap": "the gap from training to test",
    "near": "transfer to near goals",
    "far": "transfer to far goals",
    "relative_to_scratch": "transfer relative to Scratch",
}
_HELD_OUT = {"likelihood": "held-out log-likelihood", "error": "−held-out squared error"}


def _settled(value: float) -> float:
    """Without its last bits, which depend on the order of a sum, and would decide a tie such as 1.535."""
    return float(f"{value:.12g}")


def number(value: float) -> str:
    """Three significant digits, without an exponent where that is no longer."""
    if not isfinite(value):
        return UNDEFINED if value != value else str(value)
    value = _settled(value)
    if 99.95 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def signed(value: float) -> str:
    return "+" * bool(value > 0) + number(value)


def fixed(value: float) -> str:
    """For a correlation or an R², whose scale is known."""
    return f"{round(_settled(value), 2) + 0.0:.2f}" if isfinite(value) else UNDEFINED


def p_value(p: float) -> str:
    if p != p:
        return UNDEFINED
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def with_interval(estimate: Estimate, bounded: bool = False) -> str:
    show = fixed if bounded else number
    interval = f" [{show(estimate.low)}, {show(estimate.high)}]" if isfinite(estimate.low) else ""
    return show(estimate.value) + interval


def score_label(runs: pd.DataFrame, is_tested: bool = False) -> str:
    """What the score of these runs is, in few enough words for an axis."""
    if runs["experiment"].iloc[0] in (MAZE, RAINBOW):
        return SCORE
    label = "return while learning"
    if runs["learner"].iloc[0] == CLONE:
        label = _HELD_OUT.get(next(iter(runs["scored_by"].dropna()), ""), "return of the clone")
    return "scaled " * (runs["env"].nunique() > 1) + ("test return" if is_tested else label)


def why_apart(shown: Estimate, p_raw: float, p_corrected: float) -> str | None:
    """Why an interval and the p-values beside it point different ways. None where they agree."""
    if not (isfinite(shown.low) and isfinite(p_raw)):
        return None
    excludes_zero = shown.low > 0 or shown.high < 0
    if excludes_zero != (p_raw < ALPHA):
        return OTHER_METHOD
    return ONLY_ALONE if excludes_zero and not p_corrected < ALPHA else None


def without_folders(text: str) -> str:
    """A protocol or a sentence, in which each environment's file goes without its absolute folder."""
    return re.sub(r"(\b[A-Z]:)?[/\\]([^:]*[/\\])?(?=[^/\\:]+\.py:)", "", text)


def place_of(envs: Sequence[str]) -> str:
    """Environments as a sentence names them. One from a file goes without its folder."""
    return listed([re.sub(r"^.*[/\\](?=[^/\\]+\.py:)", "", env) for env in envs])
