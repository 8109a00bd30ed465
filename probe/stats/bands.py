"""Encoders that each ran their own even draw of goals share no goal, but they do share bands of ranks."""

import math

import numpy as np
import pandas as pd

_FEWEST_BANDS = 4  # with fewer, goals that were picked by hand could pass for a draw


def is_even_draw(ranks: np.ndarray, n_ranks: int) -> bool:
    """Whether some u in [0, 1) makes these G sorted ranks ⌊n_ranks (i + u) / G⌋, for i from 0 to G − 1."""
    offsets = ranks * len(ranks) - np.arange(len(ranks)) * n_ranks  # the least u for each, times n_ranks
    return bool(max(offsets.max(), 0) < min(offsets.min() + len(ranks), n_ranks))


def band_count(runs: pd.DataFrame, n_ranks: int) -> int:
    """The most bands that divide every draw evenly, or 0 unless most encoders ran draws, and unlike ones."""
    if not n_ranks:
        return 0
    ranks = [np.unique(own) for _, own in runs.groupby("name")["rank"]]
    draws = [tuple(own) for own in ranks if len(own) < n_ranks and is_even_draw(own, n_ranks)]
    bands = math.gcd(*map(len, draws))
    if 2 * len(draws) <= len(ranks) or len(set(draws)) < 2 or bands < _FEWEST_BANDS:
        return 0
    return bands


def in_bands(runs: pd.DataFrame, n_ranks: int, bands: int) -> pd.DataFrame:
    """With each run's band as its task, and the band's middle as its rank.

    Runs that are no even draw, such as an interrupted one's, keep their goals and so meet no others.
    """
    runs = runs.copy()
    for _, own in runs.groupby(["name", "step_size"])["rank"]:
        ranks, places = np.unique(own, return_inverse=True)
        if len(ranks) >= bands and is_even_draw(ranks, n_ranks):
            band = places * bands // len(ranks)
            runs.loc[own.index, "task"] = [f"band:{one:05}" for one in band]
            runs.loc[own.index, "rank"] = np.floor((band + 0.5) * n_ranks / bands)
    return runs
