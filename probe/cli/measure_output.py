"""How `probe measure` shows its results."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from probe.cli.output import cell, print_meanings, print_table, stderr, stdout
from probe.encoders.labels import Label
from probe.metrics import thresholds
from probe.metrics.normalization import RAW_OF
from probe.metrics.sample import OFFLINE
from probe.networks.conventions import assumptions
from probe.report.glossary import meanings
from probe.report.measure_findings import MOST_NAMED, measure_findings, next_step
from probe.report.measured import PropertyEvidence
from probe.runs.measurement import Measurement
from probe.runs.prediction import PREDICTED, document_of, predict
from probe.stats.reference import INPUTS, REFERENCE, coverage_by
from probe.store.text import listed

_SIDE_BY_SIDE = 4
_COLUMNS_AT_MOST = 12  # more representations than this are summarised
_LONGEST_TITLE = 28
_ROUNDING = 1e-9  # a spread below this share of its value is only rounding error
_OTHER_NOTES = ("spread", "untrained", "cka", "cka_unbiased", PREDICTED)


def _by_facts(label: Label) -> str:
    seed = "" if label.seed is None else f" s{label.seed}"
    return label.spec + seed + ("" if label.step is None else f" at {label.step:,}")


def _titles(measurements: Sequence[Measurement]) -> list[str]:
    """Their names, or where those are long and their specs, seeds and steps tell them apart, these."""
    labels = [one.label for one in measurements]
    names = [label.name for label in labels]
    facts = list(map(_by_facts, labels))
    longest = max(map(len, names))
    if longest > max(_LONGEST_TITLE, *map(len, facts)) and len(set(facts)) == len(set(names)):
        names = facts
    if all(one.default_layer for one in measurements):
        return names
    if len(set(names)) == 1 < len(names):
        return [one.layer for one in measurements]
    return [f"{name}:{one.layer}" for name, one in zip(names, measurements, strict=True)]


def _with_spread(value: float | None, spread: float | None) -> str:
    if value is None or spread is None:
        return cell(value)
    if spread < _ROUNDING * abs(value):
        spread = 0
    return f"{cell(value)} ± {spread:.2g}" if spread < 10 else f"{cell(value)} ± {spread:,.0f}"


def csv_rows(measurements: Sequence[Measurement]) -> pd.DataFrame:
    """An untrained twin follows its network, as a row of its own."""
    rows: list[dict[str, Any]] = []
    for one in measurements:
        rows.append(one.row() | predict(one).columns())
        if "untrained" in one.details:
            rows.append(
                {"name": f"{one.label.name} untrained", "layer": one.layer, **one.details["untrained"]}
            )
    return pd.DataFrame(rows)


def _columns(one: Measurement, title: str, names: Sequence[str]) -> Iterator[list[str]]:
    """Its values, then their yardsticks."""
    values = [_with_spread(one.values.get(name), one.spreads.get(name)) for name in names]
    yield [title, one.layer, str(one.facts["width"]), *values]
    percentiles, untrained = predict(one).percentiles, one.details.get("untrained")
    if percentiles:
        yield ["percentile", "", "", *(f"{percentiles[n]:.0f}" if n in percentiles else "" for n in names)]
    if untrained:
        yield ["untrained", "", "", *(cell(untrained.get(name)) for name in names)]


def _print_each(measurements: Sequence[Measurement]) -> list[str]:
    """Returns the properties that it showed: those that some representation has a value for."""
    every = dict.fromkeys(name for one in measurements for name in one.values)
    names = [name for name in every if any(one.values.get(name) is not None for one in measurements)]
    groups = [list(_columns(*pair, names)) for pair in zip(measurements, _titles(measurements), strict=True)]
    together = _SIDE_BY_SIDE // max(map(len, groups))
    for start in range(0, len(groups), together):
        header = ["name", "layer", "width", *names]
        first, *lines = zip(header, *chain(*groups[start : start + together]), strict=True)
        stdout.print()
        print_table(first, lines)
    sizes = listed([f"{size:,}" for size in sorted({one.facts["transitions"] for one in measurements})])
    has_spreads = any(spread is not None for one in measurements for spread in one.spreads.values())
    stdout.print(f"\nMeasured on {sizes} transitions.", end=" " if has_spreads else "\n")
    if has_spreads:
        stdout.print("± is the standard deviation over resampled transitions.")
    return names


def _print_meanings(measurements: Sequence[Measurement], names: Sequence[str]) -> None:
    remarks = {name: f"Threshold: {text}." for name, text in thresholds().items()}
    maxima = {"thesis": "the thesis's largest", "population": "the largest here"}
    largest = " or ".join(sorted({maxima[one.normalization] for one in measurements}))
    remarks |= {name: f"It is 1 − {raw} / {largest}." for name, raw in RAW_OF.items()}
    for one in measurements:
        for name, offline in one.details.get(OFFLINE, {}).items():
            remarks[name] = f"Chance is {offline['chance']:.3g}, and ± is a standard error over episodes."
        for name, score in one.details.get("probes", {}).items():
            remarks[f"probe_{name}"] = (
                f"Held-out {score['metric']}; without features, {score['baseline']:.3g}."
            )
    print_meanings({name: f"{meaning} {remarks.get(name, '')}" for name, meaning in meanings(names).items()})


def print_results(measurements: Sequence[Measurement], out: Path) -> None:
    """The findings, then the numbers, and then what to do next."""
    evidence = PropertyEvidence.of_documents(list(map(document_of, measurements)))
    stdout.print(f"Findings on {evidence.scope}", style="bold")
    for finding in measure_findings(evidence):
        stdout.print(f"- {finding}")
    if len(evidence.table) == 1 or len(measurements) <= _COLUMNS_AT_MOST:
        names = _print_each(measurements)
        _print_cka(measurements)
    else:
        caption, summary = evidence.summary()
        names = list(summary.index)
        stdout.print(f"\n{caption} --csv or --json prints all {len(measurements):,} rows.")
        print_table(["property", *summary.columns], summary.itertuples())
    _print_predictions(measurements)
    _print_meanings(measurements, names)
    stdout.print(
        f"\nSaved in {out / 'representations.csv'}. `{shlex.join(['probe', 'report', str(out)])}` draws it."
    )
    stdout.print(next_step(evidence))


def _print_cka(measurements: Sequence[Measurement]) -> None:
    groups = defaultdict(list)
    for title, one in zip(_titles(measurements), measurements, strict=True):
        if "cka" in one.details:
            groups[tuple(one.details["cka"])].append([title, *one.details["cka"].values()])
    for rows in groups.values():
        if len(rows) <= _COLUMNS_AT_MOST:
            stdout.print("\nHow alike their features are, from 0 to 1:")
            numbered = [[f"{n} {title}", *values] for n, (title, *values) in enumerate(rows, 1)]
            print_table(["CKA", *map(str, range(1, len(rows) + 1))], numbered)


def _print_predictions(measurements: Sequence[Measurement]) -> None:
    predictions = [predict(one) for one in measurements]
    if not any(one.percentiles for one in predictions):
        return
    model = REFERENCE.summary()
    if len(measurements) <= _COLUMNS_AT_MOST:
        stdout.print(f"\nPercentiles are among up to {model['n_agents']} reference agents.")
    scores = {
        title: one.score for title, one in zip(_titles(measurements), predictions, strict=True) if one.score
    }
    if not scores:
        return
    rows = [
        (title, f"{score:.1f}", f"{low:.1f} to {high:.1f}")
        for title, (score, low, high) in sorted(scores.items(), key=lambda item: -item[1][0])
    ]
    if len(rows) > _COLUMNS_AT_MOST:
        half = _COLUMNS_AT_MOST // 2
        rows = [*rows[:half], (f"{len(rows) - 2 * half} between", "", ""), *rows[-half:]]
    covered = coverage_by("activation", REFERENCE.left_out)
    stdout.print()
    print_table(["name", "predicted transfer (of 10)", f"{model['level']:.0%} interval"], rows)
    stdout.print(
        "\nThe prediction is of the mean score over all goals. "
        f"The middle reference agent scores {REFERENCE.agents['auc'].median():.1f}.\n"
        f"The prediction follows from {listed(INPUTS)}.\n"
        f"It is fitted to {model['n_fitted']} agents of {model['n_fitted_specs']} kinds. "
        "When a kind is left out of the fit,\n"
        f"the error is {model['rmse']:.2f} (RMS; R² {model['r2']:.2f}), and "
        f"{model['coverage']:.0%} of scores fall in their intervals.\n"
        f"That share is lowest for {covered.idxmin()} encoders, at {covered.min():.0%}.\n"
        "Expect larger errors if your encoder was trained in quite another way."
    )


def print_notes(measurements: Sequence[Measurement]) -> None:
    """What was assumed, and why values are missing. A note that several share is given once."""
    assumed: dict[str, dict[str, None]] = defaultdict(dict)
    owners: dict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    for title, one in zip(_titles(measurements), measurements, strict=True):
        guesses = assumptions(one.details.get("conventions", {}))
        if guesses:
            assumed[f"{one.details['format']}, assuming {guesses}"][one.label.name] = None
        notes, why_not = dict(one.notes), predict(one).why_not
        if why_not and not one.data:  # outside the maze, nobody expects a prediction
            notes[PREDICTED] = why_not
        if len(measurements) > _COLUMNS_AT_MOST:
            notes.pop("cka", None)
        for name, note in notes.items():
            if name in (*one.values, *_OTHER_NOTES):  # doubts about a network were given as it was loaded
                owners[note][0][title] = owners[note][1][name] = None
    for reading, readers in assumed.items():
        stderr.print(
            f"{listed(list(readers), MOST_NAMED)} {'is' if len(readers) == 1 else 'are'} read as {reading}."
        )
    # Notes that differ only in their counts, such as of zero vectors, are given by one example.
    alike = defaultdict(list)
    for note, (_, names) in owners.items():
        alike[re.sub(r"\d[\d,.]*", "N", note), *names].append(note)
    for note, *others in alike.values():
        titles, names = owners[note]
        who = "" if len(titles) == len(measurements) else f" of {listed(list(titles), MOST_NAMED)}"
        count = sum(len(owners[other][0]) for other in others)
        more = f" {count} more have such a note, which --json gives." if others else ""
        each = "each " if len(names) > 1 and re.match(r"is |needs ", note) else ""
        stderr.print(f"{', '.join(names)}{who}: {each}{note}.{more}")
