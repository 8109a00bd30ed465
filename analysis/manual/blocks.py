"""Fills in the docs' figures on the maze, on Atari and on the predictors, from their published tables.

Each stands between `<!-- NAME -->` and `<!-- end -->`. Run `probe report analysis/claims` first.
"""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from analysis.atari import page as atari_page
from analysis.claims.accuracy import ENDS, left_out
from analysis.claims.page import prediction_table
from analysis.claims.rules import SEEDS
from analysis.manual.markdown import markdown
from analysis.manual.package_tables import CLAIMS
from analysis.predictors import page as predictors
from analysis.thesis.candidates import NESTED
from analysis.thesis.candidates import STUDY as SMALLER_STUDY
from probe import correlate
from probe.report.tables import Table
from probe.report.wording import fixed, with_interval
from probe.stats import published_specs
from probe.stats.intervals import Estimate, with_ties
from probe.stats.reference import REFERENCE
from probe.store.summary import read_summary

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("analysis/*/*.md"))]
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
    "relu-atc-consecutive": "50k .228 .49 .45 .50 .69",
    "fta-vf5": "40k .008 .68 .54 .65 .87",
    "fta-sf": "50k .015 .53 .62 .19 .85",
}


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(CLAIMS / f"{name}.csv")


def _by_recipe(agents: pd.DataFrame, cells: pd.Series) -> str:
    """`cells`, by spec, as a grid with a column for each activation."""
    grid: dict[str, dict[str, str]] = {}
    for spec, activation in agents.groupby("spec")["activation"].first().items():
        recipe = str(spec).removeprefix(f"{activation}-")
        loss = re.sub(r"-beta.*|-weight.*", "", recipe)  # the docs give these settings once
        label = f"`{loss}`" if loss == recipe else f"`{loss}`, lower weight"
        if spec in cells:
            grid.setdefault(label, {})[activation] = cells[spec]
    recipes = sorted(grid, key=lambda recipe: (recipe != "`none`", -len(grid[recipe]), recipe))
    rows = ([recipe, *(grid[recipe].get(one, "") for one in ACTIVATIONS)] for recipe in recipes)
    return markdown(["", *(f"`{one}`" for one in ACTIVATIONS)], rows)


def progress() -> str:
    agents, runs = _read("representations"), _read("runs")
    size = f"{len(agents)} agents of {agents['spec'].nunique()} specs, and {len(runs):,} transfer runs"
    return " ".join([f"The study has {size}.", *read_summary(CLAIMS)["unfinished"]])


def claims() -> str:
    second, rows = _read("tables/second-rule").set_index("claim")["verdict"], []
    for number, (claim, verdict) in enumerate(_read("tables/claims")[["claim", "verdict"]].to_numpy(), 1):
        rows.append([number, claim, verdict, second.get(claim, "")])
    return markdown(["", "The thesis (section)", "Verdict", "By a second rule"], rows)


def scores() -> str:
    ends = _read("tables/specs").set_index("spec")[["mean", "mean_low", "mean_high"]]
    return _by_recipe(_read("representations"), ends.apply(lambda row: with_interval(Estimate(*row)), axis=1))


def smaller_scores() -> str:
    agents = published_specs.agents()
    return _by_recipe(agents, agents.groupby("spec")["auc"].mean().map(fixed))


def saves() -> str:
    def cell(own: pd.DataFrame) -> str:
        solved = own.loc[own["converged"], "saved_at"]
        steps = f", {solved.median() / 1000:.0f}k" if len(solved) else ""
        return f"{len(solved)} of {len(own)}{steps}"

    agents = _read("representations")
    return _by_recipe(agents, pd.Series({spec: cell(own) for spec, own in agents.groupby("spec")}))


def beside_the_authors() -> str:
    def span(values: pd.Series, digits: int) -> str:
        ends = (f"{end:.{digits}f}".removeprefix("0") for end in (values.min(), values.max()))
        return "–".join(dict.fromkeys(ends))

    rows, agents = [], _read("representations")
    for spec, published in AUTHORS.items():
        if len(own := agents[(agents["spec"] == spec) & agents["seed"].isin(SEEDS)]):
            ours = [span(own[name], 3 if own[name].min() < 0.1 else 2) for name in COMPARED]
            rows.append([f"`{spec}`", "ours", span(own["saved_at"] / 1000, 0) + "k", *ours])
            rows.append(["", "authors'", *published.split()])
    return markdown(["", "", "Saved at", *(f"`{name}`" for name in COMPARED)], rows)


def accuracy() -> str:
    return prediction_table(REFERENCE.fitted.join(left_out(REFERENCE)[ENDS]), {})


def families() -> str:
    header = ["Predictors", "Properties", "Agents", "Linear", "Additive", "Forest"]
    return markdown(header, Table("", "", "", _read("tables/families")).cells)


def links() -> str:
    analysis = correlate(REFERENCE.agents)
    scores, activations = pd.Series(analysis.cases.y), analysis.cases.strata
    rows = []
    for name, relation in analysis.relations.items():
        values = analysis.cases.properties[name].reset_index(drop=True)
        within = [_rank_correlation(values[activations == one], scores) for one in ACTIVATIONS]
        pooled = with_interval(relation.correlations["spearman"], bounded=True)
        rows.append([f"`{name}`", pooled, *within])
    return markdown(["Property", "All agents", *(f"`{one}`" for one in ACTIVATIONS)], rows)


def _rank_correlation(values: pd.Series, scores: pd.Series) -> str:
    tied = pd.Series(with_ties(values.to_numpy()), values.index)
    return fixed(tied.corr(scores, method="spearman")) if values.nunique() > 1 else "–"


def candidates() -> str:
    fits = pd.read_csv(SMALLER_STUDY / "candidate_fits.csv")
    names = fits["candidate"]
    shown = (fits.index < 3) | names.isin([*NAMED_CANDIDATES, NESTED]) | (fits.index == len(fits) - 1)
    labels = names.map(lambda name: name if name == NESTED else f"`{name}`{NAMED_CANDIDATES.get(name, '')}")
    cells = Table("", "", "", fits.assign(candidate=labels)[shown]).cells
    return markdown(["Candidate", "Held-out R² of a line"], cells)


BLOCKS: dict[str, Callable[[], str]] = {
    **{block.__name__: block for block in (progress, claims, scores, saves, beside_the_authors)},
    **{block.__name__: block for block in (smaller_scores, accuracy, families, links, candidates)},
    **atari_page.BLOCKS,
    **predictors.BLOCKS,
}


def filled(page: Path) -> str:
    return re.sub(
        rf"<!-- ({'|'.join(BLOCKS)}) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{BLOCKS[found[1]]()}\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path), encoding="utf-8")
