"""The study's figures as they stand in the manual, from the published tables."""

from collections.abc import Callable, Container
from typing import Any

import pandas as pd

from analysis.manual.markdown import markdown
from analysis.predictors.study_file import FOLDER
from probe.report.wording import UNDEFINED, fixed, number, with_interval
from probe.stats.intervals import Estimate
from probe.stats.track_record import SKILLED

SIDE_BY_SIDE = {
    **{name: f"`{name}`" for name in ("logme", "fitted_q", "return_probe", "reward_probe")},
    **{name: f"`{name}`" for name in ("effective_rank", "orthogonality", "value_fit")},
    "predicted_score": "The maze's predicted score",
    "width": "The widest encoder first",
    "agents_first": "Agents of the task first",
    "short_runs": "Real runs, a tenth as long",
    "few_runs": "A few real runs",
}
A_FEW = {key: SIDE_BY_SIDE[key] for key in ("logme", "effective_rank", "short_runs", "few_runs")}


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv")


def estimate_text(row: pd.Series | dict[str, Any], name: str) -> str:
    return with_interval(Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"]), bounded=True)


def population_titles() -> dict[str, str]:
    return {title: title[0].upper() + title[1:] for title in _read("populations")["population"]}


def _rows_of(candidate: str) -> pd.DataFrame:
    table = _read("predictors")
    return table[(table["candidate"] == candidate) & (table["data"] != SKILLED)].set_index("population")


def populations() -> str:
    titles = population_titles()
    rows = [
        [
            titles[one.population],
            one.encoders if one.encoders == one.planned else f"{one.encoders} of {one.planned} so far",
            one.specs,
            f"{number(one.lowest)} to {number(one.highest)}",
            fixed(one.reliability),
            UNDEFINED if pd.isna(one.seconds) else f"{one.seconds:.0f}",
        ]
        for one in _read("populations").itertuples()
    ]
    return markdown(
        ["Population", "Encoders", "Specs", "True scores", "Reliability", "CPU seconds each"], rows
    )


def _grid(labels: dict[str, str], cell: Callable[[pd.Series], str], only: Container[str] = ()) -> str:
    shown = only or set(_read("predictors")["population"])
    titles = {key: title for key, title in population_titles().items() if key in shown}
    rows = []
    for candidate, label in labels.items():
        own = _rows_of(candidate)
        rows.append([label, *(cell(own.loc[title]) if title in own.index else UNDEFINED for title in titles)])
    return markdown(["", *titles.values()], rows)


def side_by_side() -> str:
    return _grid(SIDE_BY_SIDE, lambda row: estimate_text(row, "rho"))


def among_agents() -> str:
    tested = set(_read("predictors").dropna(subset="rho_among_agents")["population"])
    return _grid(A_FEW, lambda row: fixed(row["rho_among_agents"]), tested)


def costs() -> str:
    return _grid(A_FEW, lambda row: UNDEFINED if pd.isna(row["cost"]) else f"{row['cost']:.1%}")


def regrets() -> str:
    return _grid(A_FEW, lambda row: UNDEFINED if pd.isna(row["regret"]) else f"{row['regret']:.0%}")


BLOCKS = {block.__name__: block for block in (populations, side_by_side, among_agents, costs, regrets)}
