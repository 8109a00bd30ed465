"""Properties of a representation: pure functions from arrays to numbers."""

from collections.abc import Callable, Mapping

from probe.metrics import rank
from probe.metrics.capacity import diversity, dynamics_awareness, lipschitz
from probe.metrics.efficiency import DORMANT_SHARE, dormant_ratio, orthogonality, sparsity
from probe.metrics.sample import Sample, Undefined
from probe.metrics.spectrum import RANK_CUT
from probe.metrics.threads import one_blas_thread

Property = Callable[[Sample], float]

# The thesis's, which are quick enough to log during training.
PROPERTIES: dict[str, Property] = {
    "lipschitz": lipschitz,
    "dynamics_awareness": dynamics_awareness,
    "diversity": diversity,
    "orthogonality": orthogonality,
    "sparsity": sparsity,
}
RANK_PROPERTIES: dict[str, Property] = {
    "srank": rank.srank,
    "effective_rank": rank.effective_rank,
    "feature_rank": rank.feature_rank,
    "effective_dimension": rank.effective_dimension,
    "alpha": rank.alpha,
}
ALL_PROPERTIES = PROPERTIES | RANK_PROPERTIES | {"dormant_ratio": dormant_ratio}
COLLAPSED = "the representation has collapsed: every state has the same features"
THRESHOLDS = {
    "srank": f"{rank.SRANK_SHARE:.0%} of Σσ",
    "feature_rank": f"σ/√N > {rank.FEATURE_RANK_CUT}",
    "effective_dimension": f"σ ≥ {RANK_CUT}",
    "alpha": f"eigenvalues {rank.ALPHA_FROM} to {rank.ALPHA_TO}",
    "dormant_ratio": f"≤ {DORMANT_SHARE} of the mean",
}


def compute_properties(
    sample: Sample, properties: Mapping[str, Property] = PROPERTIES
) -> tuple[dict[str, float | None], dict[str, str]]:
    """Every property's value, or None; and notes, by property, that give the reason for each None."""
    if sample.collapsed:
        return dict.fromkeys(properties), dict.fromkeys(properties, COLLAPSED)
    values: dict[str, float | None] = {}
    notes = {}
    with one_blas_thread():
        for name, compute in properties.items():
            try:
                values[name] = compute(sample)
            except Undefined as reason:
                values[name], notes[name] = None, str(reason)
    if zero_vectors := int((~sample.features.any(axis=1)).sum()):
        notes["orthogonality"] = (
            f"{zero_vectors} of {len(sample.features)} feature vectors are zero, "
            "and count as orthogonal to everything"
        )
    return values, notes
