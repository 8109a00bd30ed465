"""How `probe measure` shows its results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from probe.cli.output import cell, print_table, stderr, stdout
from probe.metrics import thresholds
from probe.networks.conventions import assumptions
from probe.runs.measurement import Measurement
from probe.runs.prediction import PREDICTED, predict
from probe.stats.reference import INPUT, model_summary

_SIDE_BY_SIDE = 4
_COLUMNS_AT_MOST = 16  # with more representations than this, each takes a row instead
_CKA_AT_MOST = 12
_OTHER_NOTES = ("spread", "untrained", "cka", "cka_unbiased", PREDICTED)


def _titles(measurements: Sequence[Measurement]) -> list[str]:
    plain = all(one.default_layer for one in measurements)
    return [one.label.name if plain else f"{one.label.name}:{one.layer}" for one in measurements]


def _with_spread(value: float | None, spread: float | None) -> str:
    return cell(value) if value is None or spread is None else f"{cell(value)} ± {spread:.2g}"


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


def _lines(one: Measurement, names: Sequence[str]) -> Iterator[list[str]]:
    """Its values, then their yardsticks."""
    values = [_with_spread(one.values.get(name), one.spreads.get(name)) for name in names]
    yield [
        one.label.name,
        one.layer,
        str(one.facts["width"]),
        str(one.facts["transitions"]),
        *values,
        one.normalization,
    ]
    if percentiles := predict(one).percentiles:
        yield [
            "percentile",
            "",
            "",
            "",
            *(f"{percentiles[n]:.0f}" if n in percentiles else "" for n in names),
            "",
        ]
    if untrained := one.details.get("untrained"):
        yield ["untrained", one.layer, "", "", *(cell(untrained.get(name)) for name in names), ""]


def print_properties(measurements: Sequence[Measurement]) -> None:
    names = list(dict.fromkeys(name for one in measurements for name in one.values))
    groups = [list(_lines(one, names)) for one in measurements]
    header = ["name", "layer", "width", "transitions", *names, "normalization"]
    if len(groups) > _COLUMNS_AT_MOST:
        print_table(header, chain(*groups))
        stdout.print()
    else:
        together = _SIDE_BY_SIDE // max(map(len, groups), default=1)
        for start in range(0, len(groups), together):
            first, *lines = zip(header, *chain(*groups[start : start + together]), strict=True)
            print_table(first, lines)
            stdout.print()
    stdout.print("± is the standard deviation over resampled transitions.")
    stdout.print("Thresholds: " + "; ".join(f"{name}, {text}" for name, text in thresholds().items()) + ".")
    probes = {name: score for one in measurements for name, score in one.details.get("probes", {}).items()}
    for name, score in probes.items():
        stdout.print(
            f"probe_{name} is the held-out {score['metric']}; without features, {score['baseline']:.3g}."
        )


def print_cka(measurements: Sequence[Measurement]) -> None:
    groups = defaultdict(list)
    for one in measurements:
        if "cka" in one.details:
            groups[tuple(one.details["cka"])].append(one.details["cka"].values())
    for names, rows in groups.items():
        if len(names) <= _CKA_AT_MOST:
            stdout.print()
            numbered = enumerate(zip(names, rows, strict=True), 1)
            print_table(
                ["CKA", *map(str, range(1, len(names) + 1))],
                ([f"{n} {name}", *row] for n, (name, row) in numbered),
            )
        else:
            stdout.print(f"\nCKA between the {len(names)} representations is printed with --json.")


def print_predictions(measurements: Sequence[Measurement]) -> None:
    predictions = [predict(one) for one in measurements]
    if not any(one.percentiles for one in predictions):
        return
    model = model_summary()
    stdout.print(f"\nPercentiles are among up to {model['n_agents']} reference agents.")
    if not any(one.score for one in predictions):
        return
    rows = [
        (title, f"{told[0]:.1f}", f"{told[1]:.1f} to {told[2]:.1f}")
        if (told := one.score)
        else (title, cell(None), cell(None))
        for title, one in zip(_titles(measurements), predictions, strict=True)
    ]
    stdout.print()
    print_table(["name", "predicted transfer (of 10)", f"{model['level']:.0%} interval"], rows)
    stdout.print(
        f"\nIt is a line in {INPUT}, fitted to {model['n_fitted']} agents trained in "
        f"{model['n_fitted_specs']} ways. With each way left out,\n"
        f"the error is {model['rmse']:.2f} (RMS; R² {model['r2']:.2f}), and "
        f"{model['coverage']:.0%} of scores fall in their intervals.\n"
        "It tells poor representations from good ones, but does not rank the good."
    )


def print_notes(measurements: Sequence[Measurement]) -> None:
    """What was assumed, and why values are missing. A note that several share is given once."""
    assumed = {}
    owners: dict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    for title, one in zip(_titles(measurements), measurements, strict=True):
        if guesses := assumptions(one.details.get("conventions", {})):
            assumed[one.label.name] = (
                f"{one.label.name} is read as {one.details['format']}, assuming {guesses}."
            )
        notes = one.notes | ({PREDICTED: why_not} if (why_not := predict(one).why_not) else {})
        for name, note in notes.items():
            if name in (*one.values, *_OTHER_NOTES):  # doubts about a network were given as it was loaded
                owners[note][0][title] = owners[note][1][name] = None
    for line in assumed.values():
        stderr.print(line)
    for note, (titles, names) in owners.items():
        who = "" if len(titles) == len(measurements) else f" of {', '.join(titles)}"
        stderr.print(f"{', '.join(names)}{who}: {note}.")
