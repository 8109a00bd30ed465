"""A measurement beside the reference population. It is never stored, since the population may grow."""

from dataclasses import replace

from probe.metrics.normalization import THESIS_MAXIMA, normalized
from probe.runs.measurement import Measurement
from probe.stats.reference import FIT, REFERENCE, out_of_range
from probe.tasks.names import MAZE_ID

PREDICTED = "predicted_transfer"
PREDICTED_COLUMNS = [PREDICTED, f"{PREDICTED}_low", f"{PREDICTED}_high"]
_ELSEWHERE = (
    "is given only for the thesis's maze, on its fixed transitions "
    f"(a table with a row for each of its cells needs --env {MAZE_ID})"
)


def with_prediction(measurement: Measurement) -> Measurement:
    """With its `percentiles` and predicted score among its details, or a note on why it has none."""
    details, why_not = dict.fromkeys(["percentiles", *PREDICTED_COLUMNS, "reference"]), None
    if measurement.data or FIT not in measurement.values:
        why_not = _ELSEWHERE
    elif measurement.values[FIT] is None:
        why_not = measurement.notes[FIT]
    else:
        # The measurement's own scores may be relative to other maxima than the population's.
        raw = {name: measurement.values[name] for name in THESIS_MAXIMA}
        values = measurement.values | normalized(raw, THESIS_MAXIMA)
        details |= {"percentiles": REFERENCE.percentiles(values), "reference": REFERENCE.summary()}
        if unlike := "; ".join(out_of_range(values, measurement.facts["width"], REFERENCE.fitted)):
            why_not = f"is not given so far from the reference agents ({unlike}); use `probe transfer`"
        else:
            details |= zip(PREDICTED_COLUMNS, REFERENCE.predict(values), strict=True)
    notes = measurement.notes | ({PREDICTED: why_not} if why_not else {})
    return replace(measurement, details=measurement.details | details, notes=notes)
