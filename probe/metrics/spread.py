"""How much would each property change on another draw of as many transitions?"""

from collections.abc import Mapping

import numpy as np

from probe.metrics import ALL_PROPERTIES, RANK_PROPERTIES, Property, compute_properties
from probe.metrics.sample import Sample

RESAMPLES = 20
RANK_RESAMPLES = 6
FEWEST_ROWS = 8
_QUICK_ROWS = 150
# Of the matrix whose eigenvalues each resample needs: what fits in a fraction of a second, and in a few.
QUICK_SIDE, PATIENT_SIDE = 300, 1000


def _deviations(
    sample: Sample, properties: Mapping[str, Property], size: int, resamples: int, random: np.random.Generator
) -> dict[str, float | None]:
    """Over subsets of `size` rows, rescaled to the whole sample.

    A mean over m of N rows, drawn without replacement, varies (N − m) / m times as much as the mean of N new
    rows would. Unlike a bootstrap, subsets add no repeated states, which would lie at distance 0.
    """
    n = len(sample.features)
    subsets = (sample.subset(random.choice(n, size, replace=False)) for _ in range(resamples))
    draws = [compute_properties(subset, properties)[0] for subset in subsets]
    deviations: dict[str, float | None] = {}
    for name in properties:
        if len(values := [value for draw in draws if (value := draw[name]) is not None]) > 1:
            deviations[name] = float(np.std(values, ddof=1) * np.sqrt(size / (n - size)))
    return deviations


def spreads(
    sample: Sample, resamples: int | None = None, seed: int = 0, largest_side: int = QUICK_SIDE
) -> tuple[dict[str, float | None], dict[str, str]]:
    """Each property's standard deviation, and notes on those left out.

    With `resamples`, all come from that many halves. By default the means over pairs use smaller subsets,
    which are quicker; the rank measures are no means, and always need halves.
    """
    n, width = sample.features.shape
    result: dict[str, float | None] = dict.fromkeys(ALL_PROPERTIES)
    if resamples == 0 or sample.collapsed:
        return result, {}
    if n < FEWEST_ROWS:
        return result, {"spread": f"needs {FEWEST_ROWS} transitions or more"}
    random, half = np.random.default_rng(seed), n // 2
    if resamples or half <= _QUICK_ROWS:
        return result | _deviations(sample, ALL_PROPERTIES, half, resamples or RESAMPLES, random), {}
    others = {name: compute for name, compute in ALL_PROPERTIES.items() if name not in RANK_PROPERTIES}
    result |= _deviations(sample, others, max(_QUICK_ROWS, n // 20), RESAMPLES, random)
    if min(half, width, len(sample.pairs.distinct)) > largest_side:
        return result, {"spread": f"that of the ranks is slow at this size; ask with --resamples {RESAMPLES}"}
    return result | _deviations(sample, RANK_PROPERTIES, half, RANK_RESAMPLES, random), {}
