"""results.md of the study of the thesis's claims: its verdicts, and how the earlier prediction fared."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.markdown import markdown
from probe import population
from probe.papers.miahi_claims import CLAIMS
from probe.papers.miahi_planned import planned_verdicts
from probe.papers.verdicts import VERDICTS
from probe.report.wording import fixed
from probe.stats import reference
from probe.stats.prediction import LEVEL, accuracy
from probe.store.results_reader import read_tables
from probe.store.spreadsheet import write_csv

PREDICTIONS = "predictions.csv"
_ENDS = ["predicted", "low", "high"]


def keep_predictions(folder: Path) -> None:
    """Add the agents that are new. Earlier rows stay, and so outlive a new reference population."""
    path = folder / PREDICTIONS
    rows = pd.read_csv(path, dtype={"reference": str}).to_dict("records") if path.exists() else []
    known = {row["name"] for row in rows}
    for agent in read_tables(folder).metrics.to_dict("records"):
        if agent["name"] in known:
            continue
        row = {"name": agent["name"], "reference": reference.model_summary()["id"]} | dict.fromkeys(_ENDS)
        if not reference.out_of_range(agent, agent["width"], reference.fitted_agents()):
            row |= dict(zip(_ENDS, np.round(reference.predict(agent), 4), strict=True))
        rows.append(row)
    write_csv(path, pd.DataFrame(rows))


def _prediction(folder: Path) -> str:
    agents = population(folder).merge(pd.read_csv(folder / PREDICTIONS), on="name")
    rows = []
    for label, own in [("All", agents), *((f"`{name}`", one) for name, one in agents.groupby("activation"))]:
        given = own.dropna(subset="predicted")
        if len(given) > 2:
            found = accuracy(given[_ENDS].to_numpy().T, given["auc"].to_numpy())
            rho = given["predicted"].corr(given["auc"], method="spearman")
            figures = [fixed(found.rmse), fixed(found.r2), fixed(rho), f"{found.coverage:.0%}"]
            rows.append([label, len(own), own["spec"].nunique(), len(own) - len(given), *figures])
    header = ["Agents", "Number", "Specs", "Declined", "RMS error", "R²", "Spearman's ρ"]
    return markdown([*header, f"In the {LEVEL:.0%} interval"], rows)


def write_page(folder: Path, unfinished: list[str]) -> None:
    checks = planned_verdicts(read_tables(folder))
    rows = [
        [number, claim, VERDICTS[check.holds], check.evidence]
        for number, (claim, check) in enumerate(zip(CLAIMS, checks, strict=True), 1)
    ]
    parts = [
        "# Results",
        "`make claims` writes this page from the tables beside it, by [the rules](README.md#the-rules).",
        "## The claims",
        markdown(["", "The thesis (section)", "Verdict", "Evidence"], rows),
        "## The prediction, on agents that it has never seen",
        "The [predicted score](../../docs/prediction.md) was fitted to the smaller study. These agents have "
        "other seeds and goals, but mostly the same specs.",
        _prediction(folder),
    ]
    if unfinished:
        parts.insert(
            2,
            f"**The study is not finished.** {' '.join(unfinished)} Intervals borrow variance from all the "
            "finished specs, so they can still move a little.",
        )
    (folder / "results.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
