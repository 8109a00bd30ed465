"""Metrics: pure functions from a representation to numbers. A new one is a file and a line of `METRICS`."""

from collections.abc import Iterable

from probe.metrics import capacity, efficiency, fitted_q, interference, logme, maze, probes, rank
from probe.metrics.sample import Metric, Sample, Undefined
from probe.metrics.threads import one_blas_thread
from probe.tracking import meter

# The thesis's, which are quick enough to log during training.
THESIS_METRICS = [
    capacity.lipschitz,
    capacity.dynamics_awareness,
    capacity.diversity,
    efficiency.orthogonality,
    efficiency.sparsity,
]
METRICS: list[Metric] = [
    *THESIS_METRICS,
    rank.srank,
    rank.effective_rank,
    rank.feature_rank,
    rank.effective_dimension,
    rank.alpha,
    efficiency.dormant_ratio,
    maze.feature_norm,
    maze.value_fit,
    maze.tangent_fit,
    interference.interference,
]
# They fit models to the transitions, which takes longer, and so are computed on request.
OFFLINE_METRICS: list[Metric] = [
    probes.reward_probe,
    probes.action_probe,
    probes.inverse_dynamics,
    probes.return_probe,
    probes.state_probe,
    fitted_q.fitted_q,
    logme.logme,
]
COLLAPSED = "the representation has collapsed: every state has the same features"
Values = dict[str, float | None]


def array_metrics() -> list[Metric]:
    """Those that need nothing but features, their successors and action values."""
    return [one for one in METRICS if set(one.needs) <= {"next_features", "q_values"}]


def thresholds() -> dict[str, str]:
    return {one.name: one.threshold for one in METRICS if one.threshold}


def compute_metrics(sample: Sample, metrics: Iterable[Metric]) -> tuple[Values, dict[str, str]]:
    """Each metric's value, or None; and notes, by metric, that give the reason for each None.

    Outside a maze, the metrics that need one are left out.
    """
    metrics = [one for one in metrics if "maze" not in one.needs or not sample.why_without("maze")]
    values: Values = {one.name: None for one in metrics}
    notes = {}
    if sample.collapsed:  # which says nothing of the network as a whole
        notes = {one.name: COLLAPSED for one in metrics if "network" not in one.needs}
        metrics = [one for one in metrics if one.name not in notes]
    blocks = sample.pairs.block_count * sum(one.passes for one in metrics if not one.why_not(sample))
    what = f"Comparing all pairs of {len(sample.features):,} states"
    with one_blas_thread(), meter(blocks, what) as sample.pairs.after_block:
        for one in metrics:
            try:
                values[one.name] = one(sample)
            except Undefined as reason:
                notes[one.name] = str(reason)
    zero_vectors = int((~sample.features.any(axis=1)).sum())
    if zero_vectors and values.get("orthogonality") is not None:
        notes["orthogonality"] = (
            f"{zero_vectors} of {len(sample.features)} feature vectors are zero, "
            "and count as orthogonal to everything"
        )
    return values, notes
