"""How many directions do the features use? σ are the singular values of the N × d feature matrix."""

import numpy as np

from probe.metrics.sample import Sample, Undefined, metric
from probe.metrics.spectrum import RANK_CUT

SRANK_SHARE = 0.99
FEATURE_RANK_CUT = 0.01
ALPHA_FROM, ALPHA_TO = 11, 100


@metric(
    "It takes many directions to hold nearly all of the features.",
    spread="rank",
    threshold=f"{SRANK_SHARE:.0%} of Σσ",
)
def srank(sample: Sample) -> float:
    """The least k whose top k values hold 99% of Σσ (Kumar et al. 2021)."""
    running = np.cumsum(sample.spectrum.values)
    return int(np.searchsorted(running, SRANK_SHARE * running[-1] * (1 - 1e-12))) + 1


@metric("The features are spread evenly over many directions.", spread="rank")
def effective_rank(sample: Sample) -> float:
    """exp of the entropy of σ / Σσ, uncentred."""
    shares = sample.spectrum.values / sample.spectrum.values.sum()
    return float(np.exp(-np.vdot(shares, np.log(shares))))


@metric(
    "The features are of some size in many directions.", spread="rank", threshold=f"σ/√N > {FEATURE_RANK_CUT}"
)
def feature_rank(sample: Sample) -> float:
    """The count of σ / √N > 0.01 (Lyle et al. 2022)."""
    return int(np.count_nonzero(sample.spectrum.values / np.sqrt(len(sample.features)) > FEATURE_RANK_CUT))


@metric("Some state has features that few others share.", spread="rank", threshold=f"σ ≥ {RANK_CUT}")
def effective_dimension(sample: Sample) -> float:
    """N × the largest leverage of a row, with the rank cut at σ ≥ 1e-5 (Le Lan et al. 2022)."""
    return float(len(sample.features) * min(sample.spectrum.leverages.max(), 1))


@metric(
    "The variance falls off quickly from one direction to the next.",
    spread="rank",
    threshold=f"eigenvalues {ALPHA_FROM} to {ALPHA_TO}",
)
def alpha(sample: Sample) -> float:
    """Minus the slope of log λᵢ on log i, for the centred eigenvalues 11 to 100, weighted 1/i."""
    spectrum = sample.spectrum
    if len(spectrum.values) < ALPHA_TO or len(top := spectrum.centred_eigenvalues(ALPHA_TO)) < ALPHA_TO:
        raise Undefined(f"needs features that vary in {ALPHA_TO} directions or more")
    index = np.arange(ALPHA_FROM, ALPHA_TO + 1)
    return float(-np.polyfit(np.log(index), np.log(top[index - 1]), 1, w=index**-0.5)[0])
