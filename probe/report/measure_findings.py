"""What stands out among some measurements. These are descriptions, and none of them is a test."""

import os
import shlex
from collections.abc import Iterator
from math import isfinite

import pandas as pd

from probe.constants import MAZE
from probe.metrics import COLLAPSED
from probe.report.measured import PropertyEvidence
from probe.report.wording import number
from probe.store.results_reader import FEATURES, dataset_names, env_of
from probe.store.text import listed

MOST_NAMED = 3
MANY_DORMANT = 0.25
EXTREME_PERCENTILE = 5
# A difference is named only if it is this many times the noise, and this share of the larger value.
_NOISE_FACTOR, _SMALLEST_SHARE = 3, 0.1


def measure_findings(evidence: PropertyEvidence) -> list[str]:
    kinds = (_faults, _over_training, _between_specs, _against_untrained, _against_reference)
    found = [sentence for kind in kinds for sentence in kind(evidence)]
    if found or not evidence.properties:
        return found
    if len(evidence.table) == 1 and "untrained" not in evidence.table:
        return ["Nothing stands out. `probe measure --vs-random` sets a network beside an untrained one."]
    return ["No property stands out."]


def _dicts(table: pd.DataFrame, column: str) -> dict[object, dict]:
    return {row: cell for row, cell in table.get(column, {}).items() if isinstance(cell, dict)}


def _faults(evidence: PropertyEvidence) -> Iterator[str]:
    table, latest = evidence.table, evidence.latest
    collapsed = [row for row, notes in _dicts(table, "notes").items() if COLLAPSED in notes.values()]
    if collapsed:
        names = listed(list(table.loc[collapsed, "name"]), MOST_NAMED)
        yield f"Every state has the same features in {names}."
    if "dormant_ratio" in evidence.properties:
        dormant = latest[latest["dormant_ratio"] >= MANY_DORMANT]
        if len(dormant):
            worst = dormant.loc[dormant["dormant_ratio"].idxmax()]
            others = (
                f" In {len(dormant) - 1} more, it is {MANY_DORMANT:.0%} or over." if len(dormant) > 1 else ""
            )
            yield (
                f"In {worst['name']}, {worst['dormant_ratio']:.0%} of the units are almost never active on "
                f"these transitions (dormant_ratio).{others}"
            )


def _size(first: float, second: float, noise: float) -> float:
    """How far apart two values are, as a share of the larger. 0 if that is too little to name."""
    gap = abs(first - second)
    if not gap > _NOISE_FACTOR * (noise if isfinite(noise) else 0):
        return 0
    share = gap / max(abs(first), abs(second))
    return share if share >= _SMALLEST_SHARE else 0


def _largest(phrases: dict[str, float]) -> list[str]:
    return sorted((one for one in phrases if phrases[one]), key=lambda one: -phrases[one])[:MOST_NAMED]


def _noise(rows: pd.DataFrame, name: str) -> float:
    """The standard deviation over transitions, where that was measured."""
    return float(pd.to_numeric(rows[f"{name}_sd"]).median()) if f"{name}_sd" in rows else float("nan")


def _over_training(evidence: PropertyEvidence) -> Iterator[str]:
    rows = evidence.over_training
    if rows.empty:
        return
    phrases = {}
    for name in evidence.properties:
        runs = rows.dropna(subset=name).groupby("series")[name]
        first, last = runs.first(), runs.last()
        if len(first) == rows["series"].nunique() and ((last > first).all() or (last < first).all()):
            way = "rises" if last.mean() > first.mean() else "falls"
            phrase = f"{name} {way} from {number(first.mean())} to {number(last.mean())}"
            phrases[phrase] = _size(first.mean(), last.mean(), _noise(rows, name))
    runs_count = rows["series"].nunique()
    if not _largest(phrases):
        yield "From the first checkpoint to the last, no property moves far and the same way in every run."
    else:
        where = (
            f" These are means, and each moves the same way in all {runs_count} runs."
            if runs_count > 1
            else ""
        )
        yield f"From the first checkpoint to the last, {listed(_largest(phrases))}.{where}"


def _between_specs(evidence: PropertyEvidence) -> Iterator[str]:
    rows, phrases = evidence.latest, {}
    for name in evidence.properties:
        specs = rows.dropna(subset=name).groupby("spec")[name]
        means = specs.mean()
        if len(means) < 2:
            continue
        low, high = means.idxmin(), means.idxmax()
        if specs.max()[low] < specs.min()[high]:  # their seeds do not overlap
            phrase = f"{name} (from {number(means[low])} in {low} to {number(means[high])} in {high})"
            phrases[phrase] = _size(means[low], means[high], _noise(rows, name))
    if _largest(phrases):
        unit = "specs" if rows["spec"].duplicated().any() else "representations"
        when = "At the last checkpoint, the" if len(rows) < len(evidence.table) else "The"
        yield f"{when} {unit} differ most in {listed(_largest(phrases))}."


def _against_untrained(evidence: PropertyEvidence) -> Iterator[str]:
    for row, twin in list(_dicts(evidence.latest, "untrained").items())[:MOST_NAMED]:
        own, phrases = evidence.latest.loc[[row]], {}
        for name in evidence.properties:
            value = own[name].iloc[0]
            if twin.get(name) is not None and isfinite(value):
                phrase = f"{name} ({number(value)} against {number(twin[name])})"
                phrases[phrase] = _size(value, twin[name], _noise(own, name))
        name = own["name"].iloc[0]
        if _largest(phrases):
            yield f"{name} differs from an untrained network most in {listed(_largest(phrases))}."
        else:
            yield f"No property sets {name} far apart from an untrained network."


def _against_reference(evidence: PropertyEvidence) -> Iterator[str]:
    percentiles = _dicts(evidence.latest, "percentiles")
    if len(percentiles) > MOST_NAMED:
        return
    for row, known in percentiles.items():
        phrases = {
            f"{'high' if place > 50 else 'low'} {name} (percentile {place:.0f})": abs(place - 50)
            for name, place in known.items()
            if name in evidence.properties and abs(place - 50) >= 50 - EXTREME_PERCENTILE
        }
        if phrases:
            name = evidence.latest.loc[row, "name"]
            yield f"Beside the maze's reference agents, {name} has {listed(_largest(phrases))}."


def next_step(evidence: PropertyEvidence) -> str:
    """How to get from properties to an answer."""
    table = evidence.latest
    dataset = str(table.get("dataset", dataset_names(table)).iloc[0]).partition("@")[0]
    opening = "Properties describe a representation, but are only a rough guide to how well it will transfer."
    if len(evidence.over_training) or dataset == FEATURES:
        return f"{opening} `probe report --scores FILE.csv` sets them against your own returns."
    paths = list(table["path"].dropna().unique()) if "path" in table else []
    given = list(map(_from_here, paths)) if 0 < len(paths) <= MOST_NAMED else ["PATH"]
    where = [] if dataset == MAZE else ["--env", env_of(table.iloc[0])]
    return f"{opening} `{shlex.join(['probe', 'compare', *given, *where])}` finds that out with real runs."


def _from_here(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)
