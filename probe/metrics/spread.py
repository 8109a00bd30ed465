"""How much would each metric change on another draw of as many transitions?"""

from collections.abc import Sequence

import numpy as np

from probe.metrics import METRICS, compute_metrics
from probe.metrics.sample import Metric, Sample
from probe.tracking import track

RESAMPLES = 20
RANK_RESAMPLES = 6
FEWEST_ROWS = 8
_QUICK_ROWS = 150
# Of the matrix whose eigenvalues each resample needs: what fits in a fraction of a second, and in a few.
QUICK_SIDE, PATIENT_SIDE = 300, 1000


def _deviations(
    sample: Sample, metrics: Sequence[Metric], size: int, resamples: int, random: np.random.Generator
) -> dict[str, float | None]:
    """Over subsets of `size` rows, rescaled to the whole sample.

    A mean over m of N rows, drawn without replacement, varies (N − m) / m times as much as the mean of N new
    rows would. Unlike a bootstrap, subsets add no repeated states, which would lie at distance 0.
    """
    n = len(sample.features)
    subsets = (sample.subset(random.choice(n, size, replace=False)) for _ in range(resamples))
    draws = [compute_metrics(subset, metrics)[0] for subset in track(subsets, resamples, "Resampling")]
    deviations: dict[str, float | None] = {}
    for name in (one.name for one in metrics):
        if len(values := [value for draw in draws if (value := draw[name]) is not None]) > 1:
            deviations[name] = float(np.std(values, ddof=1) * np.sqrt(size / (n - size)))
    return deviations


def spreads(
    sample: Sample, resamples: int | None = None, seed: int = 0, largest_side: int = QUICK_SIDE
) -> tuple[dict[str, float | None], dict[str, str]]:
    """Each metric's standard deviation, and notes on those left out.

    With `resamples`, all come from that many halves. By default the means over pairs use smaller subsets,
    which are quicker; the rank measures are no means, and always need halves.
    """
    n, width = sample.features.shape
    metrics = [one for one in METRICS if one.spread]
    result: dict[str, float | None] = {one.name: None for one in metrics}
    if resamples == 0 or sample.collapsed:
        return result, {}
    if n < FEWEST_ROWS:
        return result, {"spread": f"needs {FEWEST_ROWS} transitions or more"}
    random, half = np.random.default_rng(seed), n // 2
    if resamples or half <= _QUICK_ROWS:
        return result | _deviations(sample, metrics, half, resamples or RESAMPLES, random), {}
    means, ranks = ([one for one in metrics if one.spread == kind] for kind in ("mean", "rank"))
    result |= _deviations(sample, means, max(_QUICK_ROWS, n // 20), RESAMPLES, random)
    if min(half, width, len(sample.pairs.distinct)) > largest_side:
        return result, {"spread": f"that of the ranks is slow at this size; ask with --resamples {RESAMPLES}"}
    return result | _deviations(sample, ranks, half, RANK_RESAMPLES, random), {}
