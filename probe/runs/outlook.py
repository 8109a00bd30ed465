"""A measurement beside the reference population. It is never stored, since the population may grow."""

from dataclasses import dataclass

from probe.metrics.normalization import THESIS_MAXIMA, normalized
from probe.runs.measure import Measurement
from probe.stats import reference
from probe.store.records import Document
from probe.tasks.names import MAZE_ID

PREDICTED = "predicted_transfer"
_ELSEWHERE = (
    "is given only for the thesis's maze, on its fixed transitions "
    f"(a table with a row for each of its cells needs --env {MAZE_ID})"
)


@dataclass(frozen=True)
class Outlook:
    """`prediction` is the score and the ends of its interval. Without one, `why_not` has the reason."""

    percentiles: dict[str, float] | None = None
    prediction: list[float] | None = None
    why_not: str = ""

    def columns(self) -> dict[str, float | None]:
        names = [PREDICTED, f"{PREDICTED}_low", f"{PREDICTED}_high"]
        return dict(zip(names, self.prediction, strict=True)) if self.prediction else dict.fromkeys(names)


def outlook_of(measurement: Measurement) -> Outlook:
    if measurement.data or reference.INPUT not in measurement.values:
        return Outlook(why_not=_ELSEWHERE)
    if measurement.values[reference.INPUT] is None:
        return Outlook(why_not=measurement.notes[reference.INPUT])
    # The measurement's own scores may be relative to other maxima than the population's.
    raw = {name: measurement.values[name] for name in THESIS_MAXIMA}
    values = measurement.values | normalized(raw, THESIS_MAXIMA)
    percentiles = reference.percentiles(values)
    if unlike := reference.out_of_range(values, measurement.facts["width"], reference.fitted_agents()):
        why_not = f"is not given so far from the reference agents ({'; '.join(unlike)}); use `probe transfer`"
        return Outlook(percentiles, why_not=why_not)
    return Outlook(percentiles, reference.predict(values))


def document_of(measurement: Measurement) -> Document:
    """What `--json` prints."""
    document, outlook = measurement.document(), outlook_of(measurement)
    return document | {
        "percentiles": outlook.percentiles,
        **outlook.columns(),
        "reference": outlook.percentiles and dict(reference.model_summary()),
        "notes": document["notes"] | ({} if outlook.prediction else {PREDICTED: outlook.why_not}),
    }
