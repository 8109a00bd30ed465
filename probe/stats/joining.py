"""Joining scores and measurements as the cases of an analysis, or saying why that cannot be done."""

import shlex
from dataclasses import replace

import pandas as pd

from probe.constants import RAINBOW
from probe.errors import ProbeError, unknown
from probe.metrics import array_metrics
from probe.stats.cases import Cases, Columns, Origin, choose_cases, one_layer_each, property_columns
from probe.stats.outcomes import OUTCOMES, outcomes_of
from probe.stats.scoreboard import TARGETS
from probe.stats.selection import CUT, Selection, describe_dataset, is_maze, measurements_of
from probe.store.results_reader import FEATURES, dataset_names, default_layers, env_of
from probe.store.text import listed

_MOST_PATHS_NAMED = 8
STORED_SCORES = (
    "Each stored auc is from that representation's own goals and protocol, which may differ among them. "
    "With runs.csv in the folder, they are compared on the goals that they share."
)


def cases_of_selection(chosen: Selection, columns: Columns) -> Cases:
    """From a results folder."""
    cases = _children(chosen, columns) if chosen.experiment == RAINBOW else _encoders(chosen, columns)
    # The columns that are not used are probe's own bookkeeping.
    return replace(cases, ignored=[], origin=chosen.origin)


def _encoders(chosen: Selection, columns: Columns) -> Cases:
    board, table = chosen.board, chosen.board.representations
    target = "auc" if columns.target in (None, "all") else str(columns.target)
    if not board.properties:
        raise ProbeError("No representation has been measured. Run `probe measure` first.")
    if target not in table:
        raise unknown("target", target, [*TARGETS, *board.properties])
    scored = [name for name in chosen.choices.protocols if chosen.choices.coverage(name, chosen.dataset)]
    if target in TARGETS and scored and not chosen.protocol:
        options = shlex.join(["--data", str(chosen.dataset), "--protocol", scored[0]])
        raise ProbeError(f"To relate these measurements to transfer, run `probe correlate {options}`.")
    if target in TARGETS and table[target].isna().all():
        raise ProbeError(_why_unscored(chosen, target))
    unused = [name for name in TARGETS if name != target]
    cases = choose_cases(table.drop(columns=unused), columns._replace(target=target))
    notes = [
        *board.gaps,
        *cases.notes,
        *_unmeasured(chosen, set(board.learned["name"]) - set(table["name"])),
    ]
    if target == "auc" and board.protocol is None:
        notes.append(STORED_SCORES)
    return replace(cases, notes=notes)


def _children(chosen: Selection, columns: Columns) -> Cases:
    """A row for each child, with its parent's metrics. Siblings are one group."""
    rainbow_runs, target = chosen.rainbow_runs, columns.target or "auc_ratio"
    table = rainbow_runs.distinct.assign(**outcomes_of(rainbow_runs.table).loc[rainbow_runs.distinct.index])
    if table.empty:
        raise ProbeError("No Rainbow child has finished. `probe transplant` trains one from a parent.")
    if target in OUTCOMES and not rainbow_runs.comparisons:
        raise ProbeError(
            "No child has a Scratch run to be compared with. Run `probe transplant --baselines`."
        )
    if target in OUTCOMES and table[target].isna().all():
        raise ProbeError(
            f"No child has a value for {target}: {OUTCOMES[target]}. "
            "Use --target final_gain, or run for more --steps."
        )
    table = table.drop(columns=["curve", "curve_sd", "score"]).dropna(axis="columns", how="all")
    table = table.assign(task=table["env"] + ", " + table["adapter"])
    names, notes = [one.name for one in array_metrics() if one.name in table], []
    if chosen.dataset != CUT:
        found = measurements_of(table, chosen.metrics)
        if found.isna().all():
            raise ProbeError(f"No parent has been measured on {chosen.dataset}. Choose other --data.")
        notes = _unmeasured(chosen, set(table.loc[found.isna(), "parent"]))
        table = table[found.notna()].drop(columns=names)
        measured = chosen.metrics.loc[found.dropna()].set_axis(table.index)
        if (measured["layer"] != table["layer"]).any():
            notes.append(
                "Where a parent was not measured at the layer of the cut, its default layer stands in."
            )
        table = table.join(measured[[name for name in measured if name not in table]])
        names = property_columns(measured)
    names = [name for name in names if name != target]
    cases = choose_cases(
        table,
        Columns(target, columns.group or "parent", columns.within or "task", columns.properties or names),
    )
    return replace(cases, notes=[*cases.notes, *notes])


def _unmeasured(chosen: Selection, names: set[str]) -> list[str]:
    if not names:
        return []
    some = listed(sorted(names), 4)
    return [f"Transferred but not measured on {chosen.dataset}, so left out: {some}. Run `probe measure`."]


def _why_unscored(chosen: Selection, target: str) -> str:
    board = chosen.board
    if board.representations["auc"].isna().all():
        if len(board.learned) and board.shared.empty:
            return "The representations share no finished task. Run `probe transfer` on all at once."
        return f"No representation measured on {chosen.dataset} has a transfer score. {_how_to_score(chosen)}"
    if target == "gap":
        return "The encoders share no test task, so they have no gap. Run them all with one `--test ID`."
    if target == "relative_to_scratch":
        if board.shared_scores["scratch"].notna().any():
            return "Scratch scored 0 or less, so there is no ratio to it. Use --target auc."
        return "Scratch ran on no task that all share. Repeat `probe transfer` with --baseline scratch."
    if board.protocol and not board.ranks:
        return f"These tasks have no ranks, so none is {target}. Use --target auc."
    return f"No goal that all share is {target}. Repeat `probe transfer` with --goals spread:12."


def _how_to_score(chosen: Selection) -> str:
    if str(chosen.dataset).partition("@")[0] == FEATURES:
        return (
            "Of features files, only a table with a row for each cell of a maze can be transferred. "
            "For others, give your own scores with --scores FILE.csv."
        )
    paths = list(chosen.metrics["path"].dropna().unique())
    if len(paths) > _MOST_PATHS_NAMED:
        paths = ["PATH"]
    if is_maze(str(chosen.dataset)):
        arguments = ["transfer", *paths, "--goals", "all"]
    else:
        arguments = ["compare", *(paths or ["PATH"]), "--env", env_of(chosen.metrics.iloc[0])]
    return (
        f"Run `probe {shlex.join(arguments)}`, with this folder as --out, "
        "or give your own scores with --scores FILE.csv."
    )


def cases_of_table(
    table: pd.DataFrame, data: str | None, columns: Columns, unreadable: dict[str, str] | None = None
) -> Cases:
    """From a user's table. If its rows are probe's own measurements, they too count one dataset at a time.

    The exception is a table in which each row has its own, as when each agent is measured on its own play.
    """
    if not {"name", "default_layer", "transitions"} <= set(table):
        if data:
            raise ProbeError("--data chooses among probe's measurements, and this table has none.")
        return choose_cases(table, columns, unreadable)
    names = dataset_names(table)
    if "layer" in table:
        table = table.assign(default_layer=default_layers(table))
    sizes = names[one_layer_each(table.assign(dataset=names)).index].value_counts()
    datasets = list(sizes.index)
    if data is not None and data not in datasets:
        raise unknown("--data", data, datasets)
    if table.empty or (data is None and len(sizes) > 1 and sizes.max() == 1):
        cases = choose_cases(table, columns, unreadable)
        return replace(cases, notes=["Each row was measured on other transitions.", *cases.notes])
    rows = table[names == (data or datasets[0])]
    origin = Origin(None, data or datasets[0], [], datasets, describe_dataset(data or datasets[0], rows))
    cases = choose_cases(rows, columns, unreadable)
    notes = (
        [*cases.notes, STORED_SCORES] if cases.target == "auc" and "normalization" in table else cases.notes
    )
    return replace(cases, origin=origin, notes=notes)
