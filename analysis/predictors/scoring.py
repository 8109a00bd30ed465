"""Scoring one encoder with the candidates, and what that costs."""

import time
from collections.abc import Iterable, Iterator

import pandas as pd

from analysis.predictors.ledger import Score
from probe import transfer
from probe.encoders.encoder import Representation
from probe.metrics import Metric, Sample, compute_metrics
from probe.networks.threads import one_thread

SHORT_RUNS, FEW_RUNS = "short_runs", "few_runs"
RIVALS_SEED = 1000  # so that they share no run with the true score
WARM_UP_STEPS = 100
_warmed_up: set[object] = set()  # environments, with None for the maze


def metric_scores(
    representation: Representation, metrics: Iterable[Metric], data: str, seconds_before: float
) -> Iterator[Score]:
    """Each is timed as if it were the only one. `seconds_before` is what the features cost."""
    for metric in metrics:
        with one_thread():
            start = time.process_time()
            values, _ = compute_metrics(Sample.of(representation), [metric])
        yield Score(metric.name, data, values.get(metric.name), seconds_before + time.process_time() - start)


def timed_runs(encoder: object, **request: object) -> tuple[pd.DataFrame, float]:
    """What `probe.transfer` gives, and its CPU seconds. Compiling the kernels is not counted."""
    if request.get("env") not in _warmed_up:
        transfer(encoder, **request | {"steps": WARM_UP_STEPS})  # type: ignore[arg-type]
        _warmed_up.add(request.get("env"))
    start = time.process_time()
    runs = transfer(encoder, **request)  # type: ignore[arg-type]
    return pd.DataFrame(runs), time.process_time() - start
