"""Fills in the docs' figures on the thesis study and on the predictors, from their published tables.

Each stands between `<!-- NAME -->` and `<!-- end -->`. Run `probe report analysis/thesis` first.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from benchmarks.candidates import NESTED, STUDY
from benchmarks.claims_page import PROCESS, on_fresh_agents, prediction_table
from benchmarks.markdown import markdown
from benchmarks.predictors import page as predictors
from benchmarks.predictors.maze import CLAIMS
from probe import correlate
from probe.papers.miahi_planned import planned_verdicts
from probe.papers.verdicts import VERDICTS
from probe.report.tables import Table
from probe.report.wording import fixed, with_interval
from probe.stats.intervals import Estimate
from probe.stats.reference import ENDS, fitted_agents, left_out
from probe.store.results_reader import read_tables
from probe.store.text import listed

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), predictors.FOLDER / "README.md"]
ACTIVATIONS = ["relu", "fta", "relu-l"]
COMPARED = ["lipschitz", "diversity", "dynamics_awareness", "orthogonality", "sparsity"]
NAMED_CANDIDATES = {
    "tangent_tight_value": ", which is `tangent_fit`",
    "laplace_heldout_value": ", which is `value_fit`",
    "linear_heldout_value": ", plain ridge regression",
}
# From the logs in github.com/erfanMhi/LTA-Representation-Properties: the save, then COMPARED.
AUTHORS = {
    "relu-none": "40–80k .20–.32 .28–.36 .54–.72 .004–.008 .61–.76",
    "fta-none": "40–60k .009–.011 .60–.67 .58–.63 .33–.48 .85–.87",
    "relu-l-none": "30k .105 .51 .50 .013 .65",
    "relu-vf5": "30k .070 .47 .83 .074 .47",
    "relu-xy": "50k .153 .35 .82 .027 .78",
    "relu-atc-attach_conv": "50k .228 .49 .45 .50 .69",
    "fta-vf5": "40k .008 .68 .54 .65 .87",
    "fta-sf": "50k .015 .53 .62 .19 .85",
}


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(STUDY / f"{name}.csv")


def _as_reported(slug: str, header: Sequence[str]) -> str:
    return markdown(header, Table(slug, "", "", _read(f"tables/{slug}")).cells)


def _planned() -> list[dict[str, str]]:
    return json.loads((STUDY / "summary.json").read_text(encoding="utf-8"))["settings"]["specs"]


def _by_recipe(cells: pd.Series) -> str:
    """`cells`, by spec, as a grid with a column for each activation."""
    grid: dict[str, dict[str, str]] = {}
    for spec in _planned():
        recipe = spec["name"].removeprefix(f"{spec['activation']}-")
        recipe = re.sub(r"-beta.*|-weight.*", "", recipe)  # the docs give these settings once
        grid.setdefault(f"`{recipe}`", {})[spec["activation"]] = cells.get(spec["name"], "not run")
    for kind in ("scratch", "random"):
        if found := {one: cells[f"{kind}-{one}"] for one in ACTIVATIONS if f"{kind}-{one}" in cells}:
            grid[kind.title()] = found
    if "input" in cells:
        grid["Input"] = {"relu": cells["input"]}
    rows = ([recipe, *(row.get(one, "") for one in ACTIVATIONS)] for recipe, row in grid.items())
    return markdown(["", *(f"`{one}`" for one in ACTIVATIONS)], rows)


def progress() -> str:
    agents, planned = _read("representations"), _planned()
    runs = f"{len(agents)} agents and {len(_read('transfer')):,} transfer runs"
    if (done := agents["spec"].nunique()) == len(planned):
        return f"All {done} specs have been run: {runs}."
    return f"**The study is incomplete.** {done} of its {len(planned)} specs have been run: {runs}."


@cache
def _fresh_verdicts() -> list[str]:
    return [VERDICTS[check.holds] for check in planned_verdicts(read_tables(CLAIMS))]


def _counted(found: list[str]) -> str:
    return listed([f"{found.count(one)} {one}" for one in VERDICTS.values()])


def verdicts() -> str:
    first = _read("tables/claims")["verdict"].tolist()
    return (
        f"With three seeds, the verdicts on {len(first)} of the thesis's claims are {_counted(first)}. "
        f"In a [larger study](analysis/claims/results.md), they are so far {_counted(_fresh_verdicts())}."
    )


def claims() -> str:
    rows = zip(Table("", "", "", _read("tables/claims")).cells, _fresh_verdicts(), strict=True)
    header = ["The thesis (section)", "Verdict", "Our evidence", "In the larger study, so far"]
    return markdown(header, ([*row, fresh] for row, fresh in rows))


def scores() -> str:
    specs = _read("tables/specs").set_index("spec")
    means = specs[["mean", "mean_low", "mean_high"]].apply(lambda row: with_interval(Estimate(*row)), axis=1)
    return _by_recipe(means.where(specs["goals"] == specs["goals"].max(), means + " ¹"))


def saves() -> str:
    agents = _read("representations").sort_values("seed")
    steps = (agents["saved_at"] // 1000).astype(str).where(agents["converged"], "unsolved")
    steps = steps.where(agents["sparsity"].notna(), "collapsed")
    return _by_recipe(steps.groupby(agents["spec"]).agg(", ".join))


def beside_the_authors() -> str:
    def span(values: pd.Series, digits: int) -> str:
        ends = (f"{end:.{digits}f}".removeprefix("0") for end in (values.min(), values.max()))
        return "–".join(dict.fromkeys(ends))

    rows, agents = [], _read("representations")
    for spec, published in AUTHORS.items():
        if len(own := agents[agents["spec"] == spec]):
            ours = [span(own[name], 3 if own[name].min() < 0.1 else 2) for name in COMPARED]
            rows.append([f"`{spec}`", "ours", span(own["saved_at"] / 1000, 0) + "k", *ours])
            rows.append(["", "authors'", *published.split()])
    return markdown(["", "", "Saved at", *(f"`{name}`" for name in COMPARED)], rows)


def accuracy() -> str:
    return prediction_table(fitted_agents().join(left_out()[ENDS]))


def fresh_accuracy() -> str:
    return on_fresh_agents(CLAIMS, PROCESS)


def links() -> str:
    analysis = correlate(STUDY)
    scores, activations = pd.Series(analysis.cases.y), analysis.cases.strata
    rows = []
    for name, relation in analysis.relations.items():
        values = analysis.cases.properties[name].reset_index(drop=True)
        within = [_rank_correlation(values[activations == one], scores) for one in ACTIVATIONS]
        pooled = with_interval(relation.correlations["spearman"], bounded=True)
        rows.append([f"`{name}`", pooled, *within])
    return markdown(["Property", "All agents", *(f"`{one}`" for one in ACTIVATIONS)], rows)


def _rank_correlation(values: pd.Series, scores: pd.Series) -> str:
    return fixed(values.corr(scores, method="spearman")) if values.nunique() > 1 else "–"


def candidates() -> str:
    fits = _read("candidate_fits")
    names = fits["candidate"]
    shown = (fits.index < 3) | names.isin([*NAMED_CANDIDATES, NESTED]) | (fits.index == len(fits) - 1)
    labels = names.map(lambda name: name if name == NESTED else f"`{name}`{NAMED_CANDIDATES.get(name, '')}")
    cells = Table("", "", "", fits.assign(candidate=labels)[shown]).cells
    return markdown(["Candidate", "Held-out R² of a line"], cells)


BLOCKS: dict[str, Callable[[], str]] = {
    **{block.__name__: block for block in (progress, verdicts, claims, scores, saves, beside_the_authors)},
    **{block.__name__: block for block in (accuracy, fresh_accuracy, links, candidates)},
    **predictors.BLOCKS,
    "goals": lambda: _as_reported(
        "goals", ["Agent", "All goals", "Their mean", "Shared goals", "Their mean", "SD of a random draw"]
    ),
    "families": lambda: _as_reported(
        "families", ["Predictors", "Properties", "Agents", "Linear", "Additive", "Forest"]
    ),
}


def filled(page: Path) -> str:
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{BLOCKS[found[1]]()}\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path), encoding="utf-8")
