"""Which kind of property predicts transfer best?"""

from typing import Any

import pandas as pd

from probe.stats.intervals import MIN_GROUPS, count, spread_out
from probe.stats.models import MODELS, MOST_ROWS, complete_cases, predict_held_out, r2_gain
from probe.stats.sample import THESIS_PROPERTIES, Sample

FAMILIES = {
    "the thesis's": THESIS_PROPERTIES,
    "rank measures": ["srank", "effective_rank", "feature_rank", "effective_dimension", "alpha"],
    "value_fit": ["value_fit"],
    "tangent_fit": ["tangent_fit"],
}


def compare_families(sample: Sample) -> pd.DataFrame:
    """Each family's held-out R² under every model, on the same rows. Empty unless there is a `value_fit`."""
    if "value_fit" not in sample.properties:
        return pd.DataFrame()
    complete = complete_cases(sample.properties.dropna(subset="value_fit"))
    y, groups = sample.y[complete.index], sample.groups[complete.index]
    if "value_fit" not in complete or count(groups) < MIN_GROUPS or len(y) > MOST_ROWS:
        return pd.DataFrame()
    rows = []
    for family, members in FAMILIES.items():
        if names := [name for name in members if name in complete]:
            row: dict[str, Any] = {"family": family, "properties": len(names), "rows": len(y)}
            for kind, model in MODELS.items():
                predicted = predict_held_out(model, complete[names].to_numpy(), y, groups)
                row |= spread_out(f"r2_{kind}", r2_gain(y, groups, predicted))
            rows.append(row)
    return pd.DataFrame(rows)
