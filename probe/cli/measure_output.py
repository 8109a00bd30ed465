"""How `probe measure` shows its results."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from probe.cli.output import cell, print_meanings, print_next, print_table, stderr, stdout
from probe.encoders.labels import Label
from probe.metrics import METRICS, thresholds
from probe.metrics.movement import PREFIX as MOVEMENT
from probe.metrics.normalization import RAW_OF
from probe.metrics.sample import OFFLINE
from probe.networks.conventions import assumptions
from probe.report.glossary import meanings
from probe.report.measure_findings import MOST_NAMED, measure_findings, next_step
from probe.report.measured import PropertyEvidence
from probe.runs.measurement import Measurement
from probe.runs.prediction import PREDICTED, PREDICTED_COLUMNS
from probe.stats.reference import INPUTS, LEVEL, REFERENCE
from probe.store.text import listed

_SIDE_BY_SIDE = 4
_MOST_ROWS = 30  # more representations than this are summarised
_MOST_IN_CKA = 12
_LONGEST_TITLE = 28
_ROUNDING = 1e-9  # a spread below this share of its value is only rounding error
_UNASKED = {*(one.name for one in METRICS), *RAW_OF}
# A row for each representation has room for these, and for what the user asked for.
_MAIN = ("dynamics_awareness", "orthogonality", "sparsity", "effective_rank", "dormant_ratio")
_FINE_PRINT = ("spread", "cka", "cka_unbiased")
_NO_CHANGE = ("mean=0", "std=1")


def _by_facts(label: Label) -> str:
    seed = "" if label.seed is None else f" s{label.seed}"
    return label.spec + seed + ("" if label.step is None else f" at {label.step:,}")


def _has_layers(measurements: Sequence[Measurement]) -> bool:
    return len({one.label for one in measurements}) < len(measurements)


def _titled(measurements: Sequence[Measurement], with_layers: bool = False) -> list[tuple[str, Measurement]]:
    """Each after its name, or where names are long, after the spec, seed and step that tell it apart."""
    names, facts = [one.label.name for one in measurements], [_by_facts(one.label) for one in measurements]
    if max(map(len, names)) > max(_LONGEST_TITLE, *map(len, facts)) and len(set(facts)) == len(set(names)):
        names = facts
    if with_layers and _has_layers(measurements):
        names = [f"{name}:{one.layer}" for name, one in zip(names, measurements, strict=True)]
    return list(zip(names, measurements, strict=True))


def _with_spread(value: float | None, spread: float | None) -> str:
    if value is None or spread is None:
        return cell(value)
    if spread < _ROUNDING * abs(value):
        spread = 0
    return f"{cell(value)} ± {spread:.2g}" if spread < 10 else f"{cell(value)} ± {spread:,.0f}"


def _predicted_columns(one: Measurement) -> dict[str, Any]:
    return {name: one.details[name] for name in PREDICTED_COLUMNS}


def csv_rows(measurements: Sequence[Measurement]) -> pd.DataFrame:
    """An untrained twin follows its network, as a row of its own."""
    rows: list[dict[str, Any]] = []
    for one in measurements:
        rows.append(one.row() | _predicted_columns(one))
        if "untrained" in one.details:
            rows.append(
                {"name": f"{one.label.name} untrained", "layer": one.layer, **one.details["untrained"]}
            )
    return pd.DataFrame(rows)


def _is_side_by_side(measurements: Sequence[Measurement]) -> bool:
    return len(measurements) <= _SIDE_BY_SIDE and not _has_layers(measurements)


def _shown(measurements: Sequence[Measurement], details: bool) -> list[str]:
    """The properties for the table. Without `details`, a score stands for its raw form too."""
    values = pd.DataFrame([one.values for one in measurements]).dropna(axis="columns", how="all")
    if details:
        return list(values)
    if not _is_side_by_side(measurements):
        return [name for name in values if name in _MAIN or name not in _UNASKED]
    doubled = [raw for score, raw in RAW_OF.items() if score in values and values[score].notna().all()]
    return [name for name in values if name not in doubled]


def _predicted(one: Measurement) -> str | None:
    score, low, high = _predicted_columns(one).values()
    return None if score is None else f"{score:.1f} ({low:.1f} to {high:.1f})"


def _columns(one: Measurement, title: str, names: Sequence[str]) -> Iterator[list[str]]:
    """Its values, then their yardsticks."""
    yield [title, *(_with_spread(one.values.get(name), one.spreads.get(name)) for name in names)]
    percentiles, untrained = one.details["percentiles"], one.details.get("untrained")
    if percentiles:
        yield ["percentile", *(f"{percentiles[n]:.0f}" if n in percentiles else "" for n in names)]
    if untrained:
        yield ["untrained", *(cell(untrained.get(name)) for name in names)]


def _print_side_by_side(measurements: Sequence[Measurement], names: Sequence[str]) -> None:
    columns = [["property", *names, "predicted transfer"]]
    for title, one in _titled(measurements):
        own, *yardsticks = _columns(one, title, names)
        columns += [[*own, cell(_predicted(one))], *([*column, ""] for column in yardsticks)]
    header, *rows, predicted = zip(*columns, strict=True)
    is_compared = len(measurements) > 1 and any(map(_predicted, measurements))
    print_table(header, rows + [predicted] * is_compared)


def _print_rows(measurements: Sequence[Measurement], names: Sequence[str]) -> None:
    """A row for each encoder and layer. They were measured in order of depth."""
    rows = []
    for title, one in _titled(measurements):
        place = {"layer": one.layer, "width": one.facts["width"]}
        rows.append({"name": title, **place, **one.values, "predicted transfer": _predicted(one)})
        if "untrained" in one.details:
            rows.append({"name": f"{title} untrained", **place, **one.details["untrained"]})
    table = pd.DataFrame(rows)[["name", "layer", "width", *names, "predicted transfer"]]
    table = table.dropna(axis="columns", how="all")
    print_table(list(table), table.itertuples(index=False))


def _print_table(measurements: Sequence[Measurement], evidence: PropertyEvidence, names: list[str]) -> str:
    """Returns its caption."""
    sizes = listed([f"{size:,}" for size in sorted({one.facts["transitions"] for one in measurements})])
    if _is_side_by_side(measurements):
        _print_side_by_side(measurements, names)
        layers = dict.fromkeys(f"{one.layer} ({one.facts['width']:,} wide)" for one in measurements)
        has_spreads = any(spread is not None for one in measurements for spread in one.spreads.values())
        spreads = " ± is a standard deviation." if has_spreads else ""
        return f"Measured at layer {' or '.join(layers)} on {sizes} transitions.{spreads}"
    if len(measurements) <= _MOST_ROWS or len(evidence.table) == 1:
        _print_rows(measurements, names)
        return f"Measured on {sizes} transitions."
    latest = evidence.layers[evidence.layers["name"].isin(evidence.latest["name"])]
    if latest["spec"].nunique() > _MOST_ROWS:
        caption, table = evidence.summary()
        print_table(["property", *table.columns], table.itertuples())
    else:
        caption = "Each row is a mean over a spec's runs, at their last checkpoints."
        table = latest.groupby(["spec", "layer"], sort=False)[names].mean().reset_index()
        print_table(list(table), table.itertuples(index=False))
    return f"{caption} --csv prints all {len(measurements):,} rows."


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


def _prediction(measurements: Sequence[Measurement]) -> Iterator[str]:
    pairs = _titled(measurements, with_layers=True)
    scores = {title: list(_predicted_columns(one).values()) for title, one in pairs if _predicted(one)}
    if scores:
        title = max(scores, key=scores.__getitem__)
        mean, low, high = scores[title]
        highest = ", the most of these" if len(scores) > 1 else ""
        yield (
            f"{title} is predicted to score {mean:.1f} of 10 on new goals{highest} "
            f"({LEVEL:.0%} interval: {low:.1f} to {high:.1f}). "
            f"The middle reference agent scores {REFERENCE.agents['auc'].median():.1f}."
        )


def _movement(measurements: Sequence[Measurement]) -> Iterator[str]:
    moves = [
        (value, title, name.removeprefix(MOVEMENT))
        for title, one in _titled(measurements, with_layers=True)
        for name, value in one.values.items()
        if name.startswith(MOVEMENT) and value is not None
    ]
    if moves:
        value, title, shift = max(moves)
        farthest = ", which is the farthest here" if len(moves) > 1 else ""
        yield f"Under {shift}, the features of {title} move by {value:.2g} times their spread{farthest}."


def print_results(measurements: Sequence[Measurement], out: Path, details: bool) -> None:
    """The findings, then the numbers, and then what to do next."""
    evidence = PropertyEvidence.of_documents([one.document() for one in measurements])
    names = _shown(measurements, details)
    shown = replace(evidence, properties=[name for name in evidence.properties if name in names])
    for finding in [*_movement(measurements), *_prediction(measurements), *measure_findings(shown)]:
        stdout.print(finding)
    stdout.print()
    caption = _print_table(measurements, evidence, names)
    stdout.print(f"\n{caption}" + ("" if details else " --details says more."))
    if details:
        _print_cka(measurements)
        _print_reference(measurements)
        _print_meanings(measurements, names)
        print_next(f"\nSaved in {out / 'representations.csv'}. {{}} draws it.", "report", out)
    stdout.print(next_step(evidence))


def _print_cka(measurements: Sequence[Measurement]) -> None:
    groups = defaultdict(list)
    for title, one in _titled(measurements, with_layers=True):
        if "cka" in one.details:
            groups[tuple(one.details["cka"])].append([title, *one.details["cka"].values()])
    for rows in groups.values():
        if len(rows) <= _MOST_IN_CKA:
            stdout.print("\nHow alike their features are, from 0 to 1:")
            numbered = [[f"{n} {title}", *values] for n, (title, *values) in enumerate(rows, 1)]
            print_table(["CKA", *map(str, range(1, len(rows) + 1))], numbered)


def _print_reference(measurements: Sequence[Measurement]) -> None:
    if not any(one.details["percentiles"] for one in measurements):
        return
    model, covered = REFERENCE.summary(), REFERENCE.accuracy["coverage"].drop("all")
    stdout.print(
        f"\nPercentiles are among up to {model['n_agents']} reference agents.\n"
        f"A prediction is of the mean score over all goals, and follows from {listed(INPUTS)}.\n"
        f"It is fitted to {model['n_fitted']} agents of {model['n_fitted_specs']} kinds. "
        "When a kind is left out of the fit,\n"
        f"the error is {model['rmse']:.2f} (RMS; R² {model['r2']:.2f}), and "
        f"{model['coverage']:.0%} of scores fall in their intervals.\n"
        f"That share is lowest for {covered.idxmin()} encoders, at {covered.min():.0%}.\n"
        "Expect larger errors if your encoder was trained in quite another way."
    )


def print_notes(measurements: Sequence[Measurement], details: bool) -> None:
    """What was assumed, and the notes on what is shown or was asked for. Each comes once."""
    assumed: dict[str, dict[str, None]] = defaultdict(dict)
    owners: dict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    shown, titled = _shown(measurements, details), _titled(measurements)
    for title, one in titled:
        guesses = assumptions(one.details.get("conventions", {}))
        if set(guesses.split()).difference(() if details else _NO_CHANGE):
            assumed[f"{one.details['format']}, assuming {guesses}"][one.label.name] = None
        # Doubts about a network were given as it was loaded.
        topics = {*one.values, "untrained", *_FINE_PRINT}
        if not details:
            topics -= {*_FINE_PRINT, *_UNASKED.difference(shown)}
        # Nobody expects a prediction outside the maze, or for every layer.
        if (details or (one.in_maze and one.default_layer)) and not one.data:
            topics.add(PREDICTED)
        for name, note in one.notes.items():
            if name in topics:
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
        own, names = owners[note]
        who = "" if own.keys() == dict(titled).keys() else f" of {listed(list(own), MOST_NAMED)}"
        more = " --json gives more such notes." if others else ""
        each = "each " if len(names) > 1 and re.match(r"is |needs ", note) else ""
        stderr.print(f"{', '.join(names)}{who}: {each}{note}.{more}")
