"""The rows and columns that an analysis runs on, chosen from a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.errors import ProbeError, unknown
from probe.stats.intervals import MIN_GROUPS

MOST_ROWS = 100_000
MOST_PROPERTIES = 100
MOST_STRATA = 200
NO_STRATUM = "other"

# Each normalised score is a linear function of a raw one, so only one of a pair is used.
NORMALISED = {"lipschitz": "complexity_reduction", "interference": "non_interference"}
THESIS_PROPERTIES = [
    *["complexity_reduction", "lipschitz", "dynamics_awareness", "diversity"],
    *["orthogonality", "sparsity", "non_interference", "interference"],
]
_IDENTIFIER = re.compile(
    r"(.*_)?(seed|id|idx|index|lr|step_?size|learning_?rate|sd|std|sem|stderr)|(seed|lr)_.*|unnamed.*"
    r"|(run|trial|rep|replicate|fold)(_(no|num|number))?|(n_|num_|total_)?(time_?)?steps?|epoch|iteration"
    r"|name|spec|aux|layer|default_layer|fingerprint|saved_at|converged|transitions|row|col|timestamp|series"
)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|mean|average|avg|overall):?", re.IGNORECASE)
_NUMBER_THEN_MORE = re.compile(r"[<>~≈$€]?\s*[-+−]?[\d.,]*\d(\s|±|\+/?-|\(|\[|$)")
# Columns of probe's own tables that, in someone else's, could well be properties.
_OURS = {"width", "rank", "auc", "return", "relative_to_scratch", "depth"}


class Columns(NamedTuple):
    """The columns that a user asked for. What is not given has a default."""

    target: str | None = None
    group: str | None = None
    within: str | None = None
    properties: Sequence[str] = ()


class Origin(NamedTuple):
    """The protocol of the scores and the dataset of the metrics, with all the choices that there were.

    Attributes:
        like_published: Which of `data` and `runs` are as they were for the published agents of the maze.
    """

    protocol: str | None = None
    data: str | None = None
    protocols: Sequence[str] = ()
    datasets: Sequence[str] = ()
    sentence: str = ""
    unmatched_scores: Sequence[str] = ()
    like_published: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        notes = []
        for flag, used, valid in (
            ("--protocol", self.protocol, self.protocols),
            ("--data", self.data, self.datasets),
        ):
            others = [name for name in valid if name != used]
            if used and others:
                notes.append(f"This uses {used} alone. {flag} chooses another: {_listed(others)}.")
        return notes


@dataclass(frozen=True)
class Cases:
    """One row per representation. Rows of one group are not independent; rows of different groups are."""

    names: list[str]
    target: str
    y: np.ndarray
    properties: pd.DataFrame
    groups: np.ndarray  # integer codes
    group_labels: np.ndarray
    strata: np.ndarray  # labels, such as the activation
    group_column: str | None
    stratum_column: str | None
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)  # as they stand in the table
    series: np.ndarray | None = None  # codes that the checkpoints of one training run share

    @property
    def unit(self) -> str:
        """What to call the independent units, in the plural."""
        return {"spec": "specs", "series": "training runs", None: "rows"}.get(self.group_column, "groups")


def property_columns(table: pd.DataFrame) -> list[str]:
    """The numeric columns that hold something and identify nothing, the thesis's first."""
    ours = _OURS if {"name", "spec"} <= set(table) else set()
    names = [
        name
        for name in table.select_dtypes("number")
        if table[name].notna().any() and name not in ours and not is_identifier(name)
    ]
    for raw, normalised in NORMALISED.items():
        if raw in names and normalised in names:
            names.remove(raw if table[normalised].count() >= table[raw].count() else normalised)
    first = [name for name in THESIS_PROPERTIES if name in names]
    return first + [name for name in names if name not in first]


def is_identifier(column: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(re.sub(r"[\W_]+", "_", column).strip("_") or "unnamed"))


def one_layer_each(table: pd.DataFrame) -> pd.DataFrame:
    """Of an encoder's rows for several layers, the one that was transferred, or else its default."""
    if "default_layer" not in table or "name" not in table:
        return table
    merit = table["default_layer"].astype(str).str.lower().isin(["true", "1", "1.0"]).astype(int)
    if "auc" in table:
        merit += 2 * table["auc"].notna()
    best_first = table.loc[merit.sort_values(ascending=False, kind="stable").index]
    keys = [best_first[name].astype(str) for name in ("name", "fingerprint", "dataset") if name in table]
    layers = (
        best_first["layer"].astype(object).fillna("") if "layer" in table else best_first.index.to_series()
    )
    return best_first[layers == layers.groupby(keys, dropna=False).transform("first")].sort_index()


def series_of(table: pd.DataFrame, group: str | None = "spec") -> np.ndarray:
    """For each row, a code that it shares with the other checkpoints of its training run.

    probe's own tables say so. In another, a run is the rows of one group and seed, at different steps.
    """
    alone = pd.Series(np.arange(len(table)), table.index)
    if {"series", "fingerprint"} <= set(table):
        return pd.factorize(table["series"].astype(object).fillna(alone))[0]
    keys = [name for name in (group, "seed") if name in table and table[name].notna().all()]
    if not keys or "step" not in table or table.duplicated([*keys, "step"]).any():
        return alone.to_numpy()
    if "seed" not in keys and not table["step"].duplicated().any():  # seeds that stopped at different steps
        return alone.to_numpy()
    return table.groupby(keys).ngroup().to_numpy()


def _for_checkpoints(
    table: pd.DataFrame, asked: Columns, chosen: Columns
) -> tuple[pd.DataFrame, Columns, list[str]]:
    """The defaults for probe's measurements of several checkpoints from each run.

    Nearly everything drifts in training, so the step is held fixed. With too few specs, the runs are the
    groups.
    """
    if not {"series", "fingerprint", "step", "spec"} <= set(table):
        return table, chosen, []
    series = series_of(table)
    runs = len(set(series))
    if runs == len(table):
        return table, chosen, []
    notes = []
    if chosen.group == "spec":  # a run's final model may have a spec of its own
        table = table.assign(spec=table["spec"].groupby(series).transform("first"))
    if asked.group is None and table["spec"].nunique() < MIN_GROUPS <= runs:
        place = pd.Series(series, table.index).groupby(table["spec"]).rank(method="dense").astype(int)
        table = table.assign(series=table["spec"].astype(str) + " run " + place.astype(str))
        chosen = chosen._replace(group="series")
        notes.append(
            f"The {runs} training runs are the independent units, not their {len(table)} checkpoints. "
            "The findings are about these specs, and may not hold for others."
        )
    is_shared = table["step"].notna().all() and table["step"].duplicated(keep=False).mean() > 0.5
    is_free = asked.within is None and len(set(strata_of(table, chosen.within))) == 1
    if is_free and is_shared and table["step"].nunique() <= MOST_STRATA and chosen.target != "step":
        table, chosen = table.astype({"step": int}), chosen._replace(within="step")
    else:
        notes.append("A property that drifts in training goes with any score that does, whatever the cause.")
    return table, chosen, notes


def _told_apart(table: pd.DataFrame) -> pd.DataFrame:
    """Modules of one class all have its name, as their spec too. They need not be seeds of one recipe."""
    if not {"name", "spec", "fingerprint"} <= set(table):
        return table
    shared = table.groupby("name")["fingerprint"].transform("nunique") > 1
    if not shared.any():
        return table
    names = table["name"].where(
        ~shared, table["name"].astype(str) + "@" + table["fingerprint"].astype(str).str[:8]
    )
    return table.assign(name=names, spec=table["spec"].where(table["spec"] != table["name"], names))


def _why_not_numbers(column: pd.Series) -> str:
    arrays = [cell for cell in column if hasattr(cell, "shape")]
    if arrays:
        kind = type(arrays[0]).__name__
        return f"Column {column.name!r} holds objects of type {kind}. Make each one a number with float()."
    return f"Column {column.name!r} holds text, not numbers. Choose another."


def choose_cases(table: pd.DataFrame, columns: Columns, unreadable: Mapping[str, str] | None = None) -> Cases:
    """`unreadable` says why a column that looks numeric could not be read. That matters if it is needed."""
    unreadable = unreadable or {}
    target, group, within, properties = columns
    table = _told_apart(one_layer_each(table))
    if table.empty:
        raise ProbeError("The table has no rows. It needs one for each representation.")
    if len(table) > MOST_ROWS:
        raise ProbeError(
            f"The table has {len(table):,} rows, and the limit is {MOST_ROWS:,}. "
            "Average over tasks first, to one row per representation."
        )
    numeric = list(table.select_dtypes("number"))
    if target is None and "auc" not in table:
        raise ProbeError(f"Name the column of scores with --target. Numeric columns: {_listed(numeric)}.")
    target = _column(table, target or "auc", "--target")
    if group or "spec" in table:
        group = _column(table, group or "spec", "--group")
    within = _column(table, within, "--within") if within else _default_stratum(table, target)
    if target in (group, within):
        raise ProbeError(f"{target!r} cannot be the target and a grouping. Change --group or --within.")

    roles = {target, group, within}
    if properties:
        names = list(dict.fromkeys(_column(table, name, "--properties") for name in properties))
        if target in names:
            raise ProbeError(f"{target!r} is the target. Leave it out of --properties.")
    else:
        candidates = [*property_columns(table), *(name for name in unreadable if not is_identifier(name))]
        names = [name for name in candidates if name not in roles]
    for name in [target, *names]:
        if name not in numeric:
            raise ProbeError(unreadable.get(name) or _why_not_numbers(table[name]))
    if not 0 < len(names) <= MOST_PROPERTIES:
        raise ProbeError(
            f"Found {len(names)} properties, and from 1 to {MOST_PROPERTIES} are needed. "
            f"Name them with --properties. Numeric columns: {_listed(numeric)}."
        )

    table, totals = _drop_total(table, target)
    table, gaps = _drop_incomplete(table, [target, *([group] if group else [])])
    series = series_of(table, group)
    table, (_, group, within, _), checkpoints = _for_checkpoints(
        table, columns, Columns(target, group, within)
    )
    groups = pd.factorize(table[group], sort=True)[0] if group else np.arange(len(table))
    strata = strata_of(table, within)
    if len(set(strata)) > MOST_STRATA:
        raise ProbeError(f"{within!r} has over {MOST_STRATA} values. Give --within a column of categories.")
    ignored = [name for name in table if name not in {*names, *roles, "name"} and table[name].notna().any()]
    notes = [*totals, *gaps, *checkpoints, *_grouping_doubts(table, group)]
    if not properties:
        notes += _numbers_in_text(table[ignored])
    values = table[names].astype(float).reset_index(drop=True)
    y = table[target].to_numpy(float)
    labels = table[group].astype(str).to_numpy(object) if group else groups
    cases = Cases(
        _row_names(table, group), target, y, values, groups, labels, strata, group, within, ignored, notes
    )
    return replace(cases, rows=table.reset_index(drop=True), series=series)


def _numbers_in_text(unused: pd.DataFrame) -> list[str]:
    """Columns such as 0.25 ± 0.01 or 12 ms were probably meant as properties."""
    notes = []
    for name in unused.select_dtypes(exclude=["number", "bool"]):
        cell = unused[name].dropna().iloc[0]
        if isinstance(cell, str) and _NUMBER_THEN_MORE.match(cell) and not is_identifier(name):
            notes.append(f"{name} is not used: {cell!r} is not a plain number. Keep one number in each cell.")
    return notes


def _row_names(table: pd.DataFrame, group: str | None) -> list[str]:
    column = "name" if "name" in table else group
    return list(map(str, table[column])) if column else [f"row {n + 1}" for n in range(len(table))]


def strata_of(table: pd.DataFrame, column: str | None = "activation") -> np.ndarray:
    if column not in table:
        return np.full(len(table), NO_STRATUM, dtype=object)
    return table[column].astype(object).fillna(NO_STRATUM).astype(str).to_numpy(object)


def _default_stratum(table: pd.DataFrame, target: str) -> str | None:
    holds_labels = "activation" in table and "activation" not in table.select_dtypes("number")
    return "activation" if holds_labels and target != "activation" else None


def _column(table: pd.DataFrame, name: str, flag: str) -> str:
    if name not in table:
        raise unknown(f"{flag} column", name, table.columns)
    return name


def _listed(names: Sequence[str]) -> str:
    shown = [*names[:40], "..."] if len(names) > 40 else names
    return ", ".join(shown) or "none"


def _drop_total(table: pd.DataFrame, target: str) -> tuple[pd.DataFrame, list[str]]:
    """A spreadsheet's last row may sum up the others. A method can be named `mean`, so the sum must fit."""
    labels = [cell for cell in table.iloc[-1] if isinstance(cell, str) and _TOTAL.fullmatch(cell)]
    if not labels:
        return table, []
    scores = table[target].astype(float)
    if np.isclose(scores.iloc[-1], scores.iloc[:-1].agg(["sum", "mean"]), rtol=0.01).any():
        return table.iloc[:-1], [f"Dropped the last row, {labels[0]!r}, which sums up the others."]
    return table, [f"The last row, {labels[0]!r}, counts like any other. If it is a summary, delete it."]


def _drop_incomplete(table: pd.DataFrame, needed: list[str]) -> tuple[pd.DataFrame, list[str]]:
    notes = []
    for column in needed:
        missing = int(table[column].isna().sum())
        if missing == len(table):
            raise ProbeError(f"No row has a value for {column!r}. Fill it in, or choose another column.")
        if missing:
            notes.append(f"Dropped {missing} of {len(table)} rows for a missing {column}.")
        table = table.dropna(subset=column)
    return table, notes


def _grouping_doubts(table: pd.DataFrame, group: str | None) -> list[str]:
    if group is None:
        repeats = [name for name in table.select_dtypes(exclude="number") if table[name].duplicated().any()]
        example = f" (such as --group {repeats[0]})" if repeats else ""
        return [
            "Every row counts as independent. If several are seeds or checkpoints of one method, the "
            f"intervals are too narrow: name the column that tells methods apart with --group{example}."
        ]
    doubts = []
    labels = pd.Series(table[group].unique()).astype(str)
    plain = labels.str.normalize("NFKC").str.casefold().str.replace(r"\s+|\.$", "", regex=True)
    twins = labels[plain[plain.duplicated(keep=False)].sort_values(kind="stable").index]
    if len(twins):
        doubts.append(f"{twins.iloc[0]!r} and {twins.iloc[1]!r} count as different values of {group}.")
    if "name" in table and table["name"].dropna().duplicated().any():
        doubts.append("Some names have several rows. Each row counts as one representation.")
    outside = int((table["spec"] == table["name"]).sum()) if group == "spec" and "name" in table else 0
    if outside >= MIN_GROUPS:
        doubts.append(
            f"{outside} outside encoders count as independent. If some are seeds of one method, the "
            "intervals are too narrow: give them one spec, as `probe measure --pattern` does."
        )
    return doubts
