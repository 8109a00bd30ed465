"""results.md of the study of the thesis's claims: its verdicts, and how the predictions fared."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.claims.accuracy import ENDS, accuracy, coverage_by
from analysis.claims.rules import SEEDS, planned_verdicts, second_verdicts, verdict_tables
from analysis.manual.markdown import markdown
from analysis.thesis.candidates import STUDY, fit_line
from probe import population
from probe.papers.miahi_claims import verdict_rows
from probe.papers.verdicts import Check
from probe.report.wording import fixed, with_interval
from probe.stats.correlation import correlation
from probe.stats.intervals import MIN_GROUPS, Estimate
from probe.stats.models import predict_held_out, r2_gain
from probe.stats.reference import FIT, LEVEL, Reference, Values, conformal_reach, out_of_range, with_bounds
from probe.store.results_reader import read_tables
from probe.store.spreadsheet import write_csv
from probe.store.summary import write_summary

PREDICTIONS = "predictions.csv"
PROCESS, LINE = "process", "line"  # the models
SMALLER = Reference(STUDY / "representations.csv")  # it has none of the agents that are predicted


@cache
def _line() -> Callable[[Values], list[float]]:
    """A straight line in `tangent_fit`, with an interval of one width."""
    agents = SMALLER.fitted
    x, y, specs = (
        agents[[FIT]].to_numpy(),
        agents["auc"].to_numpy(),
        pd.factorize(agents["spec"])[0],
    )
    line, reach = fit_line(x, y, specs), conformal_reach(predict_held_out(fit_line, x, y, specs) - y)
    return lambda values: with_bounds(line(np.array([[values[FIT]]])), reach)[:, 0].tolist()


def keep_predictions(folder: Path) -> None:
    """Add the agents that are new, as the smaller study predicts them."""
    path = folder / PREDICTIONS
    rows = pd.read_csv(path, dtype={"reference": str}).to_dict("records") if path.exists() else []
    known = {(row["name"], row["model"]) for row in rows}
    agents = read_tables(folder).metrics.to_dict("records")
    for model, predict in {PROCESS: SMALLER.predict, LINE: _line()}.items():
        for agent in (one for one in agents if (one["name"], model) not in known):
            row = {"name": agent["name"], "model": model, "reference": SMALLER.id}
            row |= dict.fromkeys(ENDS)
            if not out_of_range(agent, agent["width"], SMALLER.fitted):
                row |= dict(zip(ENDS, np.round(predict(agent), 4), strict=True))
            rows.append(row)
    write_csv(path, pd.DataFrame(rows))


def prediction_table(agents: pd.DataFrame, others: dict[str, pd.DataFrame]) -> str:
    """A row for all the agents, each activation and each of `others`. A declined agent has no `ENDS`."""
    parts = {"All": agents} | {f"`{name}`": own for name, own in agents.groupby("activation")}
    rows = []
    for label, own in (parts | others).items():
        given = own.dropna(subset="predicted")
        if len(given) > 2:
            predicted, scores = given["predicted"].to_numpy(), given["auc"].to_numpy()
            found, specs = accuracy(given[ENDS].to_numpy().T, scores), given["spec"].to_numpy(str)
            r2 = Estimate(found.r2)
            if len(set(specs)) >= MIN_GROUPS:
                r2 = r2_gain(scores, pd.factorize(specs)[0], predicted)
            rho = correlation("spearman", predicted, scores, specs)
            errors = [fixed((predicted - scores).mean()), fixed(found.rmse)]
            figures = [*errors, *(with_interval(one, bounded=True) for one in (r2, rho))]
            covered = coverage_by("spec", given)
            counts = [len(own), own["spec"].nunique(), len(own) - len(given)]
            rows.append([label, *counts, *figures, f"{found.coverage:.0%}", f"{covered.mean():.0%}"])
    header = ["Agents", "Number", "Specs", "Declined", "Mean error", "RMS error", "R²", "Spearman's ρ"]
    return markdown([*header, f"In the {LEVEL:.0%} interval", "The same, by spec"], rows)


def predictions_of(folder: Path, model: str) -> pd.DataFrame:
    predictions = pd.read_csv(folder / PREDICTIONS)
    return predictions[predictions["model"] == model]


def on_fresh_agents(folder: Path, model: str) -> str:
    agents = population(folder, collapsed=True).merge(predictions_of(folder, model), on="name")
    others = {
        "Seeds 3 to 7": agents[agents["seed"].isin(SEEDS)],
        "New specs": agents[~agents["spec"].isin(SMALLER.fitted["spec"])],
    }
    return prediction_table(agents, others)


def _verdict_table(checks: dict[int, Check]) -> str:
    rows = [[number, *row] for number, row in zip(checks, verdict_rows(checks).to_numpy(), strict=True)]
    return markdown(["", "The thesis (section)", "Verdict", "Evidence"], rows)


def write_page(folder: Path, unfinished: list[str]) -> None:
    """Write results.md, and keep the verdicts in the summary, from where `probe report` takes them."""
    tables = read_tables(folder)
    verdicts = [
        {"slug": one.slug, "title": one.title, "caption": one.caption, "data": one.data.to_dict("records")}
        for one in verdict_tables(tables)
    ]
    write_summary(folder, tables.summary | {"verdicts": verdicts})
    parts = [
        "# Results",
        "`make claims` writes this page from the tables beside it, by [the rules](README.md#the-rules).",
        "## The claims",
        _verdict_table(planned_verdicts(tables)),
        "Two of them have [a second rule](README.md#a-second-rule-for-claims-16-and-17), with new agents.",
        _verdict_table(second_verdicts(tables)),
        "## The prediction, on agents that it has never seen",
        "Here the model of the [predicted score](../../docs/prediction.md) is fitted to the smaller study "
        "alone. It then predicts these agents, which have other seeds and goals, but mostly the same specs. "
        "The test is [not wholly blind](../../docs/prediction.md#how-good-it-is).",
        "An error is the prediction less the score. Agents that the model declined to predict are left out "
        "of the errors. A few specs have many more seeds than the rest, and seeds 3 to 7 weigh them alike.",
        on_fresh_agents(folder, PROCESS),
        "A straight line in `tangent_fit`, fitted to the same agents, is the simpler alternative.",
        on_fresh_agents(folder, LINE),
    ]
    if unfinished:
        parts.insert(
            2,
            f"**The study is not finished.** {' '.join(unfinished)} Intervals borrow variance from all the "
            "finished specs, so they can still move a little.",
        )
    (folder / "results.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
