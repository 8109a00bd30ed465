"""A measurement beside the reference population. It is never stored, since the population may grow."""

from dataclasses import dataclass

from probe.properties.normalization import THESIS_MAXIMA, normalized
from probe.protocols.measure import Measurement
from probe.stats import reference
from probe.store.records import Document

PREDICTED = "predicted_transfer"


@dataclass(frozen=True)
class Outlook:
    """`prediction` is the score and the ends of its interval. Without one, `why_not` has the reason."""

    percentiles: dict[str, float] | None = None
    prediction: list[float] | None = None
    why_not: str = ""


def outlook_of(measurement: Measurement) -> Outlook:
    if measurement.data or "value_fit" not in measurement.values:
        return Outlook(why_not="is given only for the thesis's maze, on its fixed transitions")
    if measurement.values["value_fit"] is None:
        return Outlook(why_not=measurement.notes["value_fit"])
    # The measurement's own scores may be relative to other maxima than the population's.
    raw = {name: measurement.values[name] for name in THESIS_MAXIMA}
    values = measurement.values | normalized(raw, THESIS_MAXIMA)
    percentiles = reference.percentiles(values)
    if unlike := reference.out_of_range(values):
        why_not = f"is not given outside the reference population's range ({'; '.join(unlike)})"
        return Outlook(percentiles, why_not=why_not)
    return Outlook(percentiles, reference.predict(values))


def document_of(measurement: Measurement) -> Document:
    """What `--json` prints."""
    document, outlook = measurement.document(), outlook_of(measurement)
    prediction = outlook.prediction
    return document | {
        "percentiles": outlook.percentiles,
        PREDICTED: prediction and prediction[0],
        f"{PREDICTED}_interval": prediction and prediction[1:],
        "prediction_model": prediction and dict(reference.model_summary()),
        "notes": document["notes"] | ({} if prediction else {PREDICTED: outlook.why_not}),
    }
