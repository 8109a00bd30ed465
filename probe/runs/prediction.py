"""A measurement beside the reference population. It is never stored, since the population may grow."""

from dataclasses import dataclass

from probe.metrics.normalization import THESIS_MAXIMA, normalized
from probe.runs.measurement import Measurement
from probe.stats.reference import FIT, REFERENCE, out_of_range
from probe.store.records import Document
from probe.tasks.names import MAZE_ID

PREDICTED = "predicted_transfer"
_ELSEWHERE = (
    "is given only for the thesis's maze, on its fixed transitions "
    f"(a table with a row for each of its cells needs --env {MAZE_ID})"
)


@dataclass(frozen=True)
class Prediction:
    """`score` is the predicted score and the ends of its interval. Without one, `why_not` has the reason."""

    percentiles: dict[str, float] | None = None
    score: list[float] | None = None
    why_not: str = ""

    def columns(self) -> dict[str, float | None]:
        names = [PREDICTED, f"{PREDICTED}_low", f"{PREDICTED}_high"]
        return dict(zip(names, self.score, strict=True)) if self.score else dict.fromkeys(names)


def predict(measurement: Measurement) -> Prediction:
    if measurement.data or FIT not in measurement.values:
        return Prediction(why_not=_ELSEWHERE)
    if measurement.values[FIT] is None:
        return Prediction(why_not=measurement.notes[FIT])
    # The measurement's own scores may be relative to other maxima than the population's.
    raw = {name: measurement.values[name] for name in THESIS_MAXIMA}
    values = measurement.values | normalized(raw, THESIS_MAXIMA)
    percentiles = REFERENCE.percentiles(values)
    if unlike := out_of_range(values, measurement.facts["width"], REFERENCE.fitted):
        why_not = f"is not given so far from the reference agents ({'; '.join(unlike)}); use `probe transfer`"
        return Prediction(percentiles, why_not=why_not)
    return Prediction(percentiles, REFERENCE.predict(values))


def document_of(measurement: Measurement) -> Document:
    """What `--json` prints."""
    document, prediction = measurement.document(), predict(measurement)
    return document | {
        "percentiles": prediction.percentiles,
        **prediction.columns(),
        "reference": prediction.percentiles and REFERENCE.summary(),
        "notes": document["notes"] | ({} if prediction.score else {PREDICTED: prediction.why_not}),
    }
