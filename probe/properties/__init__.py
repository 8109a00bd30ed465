"""Properties of a representation: pure functions from arrays to numbers."""

from collections.abc import Callable

from probe.properties.capacity import diversity, dynamics_awareness, lipschitz
from probe.properties.efficiency import orthogonality, sparsity
from probe.properties.sample import Sample, Undefined

PROPERTIES: dict[str, Callable[[Sample], float]] = {
    "lipschitz": lipschitz,
    "dynamics_awareness": dynamics_awareness,
    "diversity": diversity,
    "orthogonality": orthogonality,
    "sparsity": sparsity,
}


def compute_properties(sample: Sample) -> tuple[dict[str, float | None], dict[str, str]]:
    """Every property's value, or None; and notes, by property, that give the reason for each None."""
    if sample.collapsed:
        reason = "the representation has collapsed: every state has the same features"
        return dict.fromkeys(PROPERTIES), dict.fromkeys(PROPERTIES, reason)
    values: dict[str, float | None] = {}
    notes = {}
    for name, compute in PROPERTIES.items():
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
