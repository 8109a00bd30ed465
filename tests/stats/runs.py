"""Small transfer tables, written out by hand."""

import pandas as pd
from report.simulated import in_maze

from probe.stats.cases import Columns
from probe.stats.joining import cases_of_selection
from probe.stats.selection import Choices
from probe.store.results_reader import tidy_tables
from probe.store.run_tables import tidy_runs


def runs(name, scores, **columns):
    """One run per score, on the goals of rank 0, 1, ...; None is a failed run. `name` is like relu-xy-s0."""
    spec, _, seed = name.rpartition("-s")
    kind = "scratch" if spec.startswith("scratch") else "representation"
    ranks = columns.pop("ranks", range(len(scores)))
    defaults = {
        "name": name,
        "spec": spec,
        "activation": spec.removeprefix("scratch-").split("-")[0],
        "kind": kind,
        "head": "nonlinear",
        "adapter": "trained" if kind == "scratch" else "frozen",
        "steps": 100_000,
        "seed": int(seed),
        "row": 0,
        "col": ranks,
        "rank": ranks,
        "step_size": 1e-3,
        "score": pd.Series(scores, dtype=float),
        "error": None,
        "curve": None,
    }
    return pd.DataFrame(defaults | columns)


def table(*parts):
    return tidy_runs(in_maze(pd.concat(parts, ignore_index=True)))


def tables(*parts, n_goals=3):
    """Every representation is measured, with a sparsity that counts up from 0."""
    all_runs = table(*parts)
    measured = all_runs[all_runs["kind"] == "representation"].drop_duplicates("name")
    measured = measured[["name", "spec", "activation"]].assign(sparsity=range(len(measured)))
    return tidy_tables(measured, all_runs, goals=pd.DataFrame({"rank": range(n_goals)}))


def selected(found):
    return Choices(found).everything(None, None)[0]


def board(*parts, **options):
    return selected(tables(*parts, **options)).board


def cases(*parts, target=None):
    return cases_of_selection(Choices(tables(*parts)).choose(None, None, Columns(target)), Columns(target))
