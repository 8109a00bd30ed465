"""The study's figures as they stand in the manual, from the published tables."""

from collections.abc import Callable, Container
from typing import Any

import pandas as pd

from benchmarks.markdown import markdown
from benchmarks.predictors.study_file import FOLDER
from probe.report.wording import UNDEFINED, fixed, number, with_interval
from probe.stats.intervals import Estimate
from probe.stats.track_record import SKILLED
from probe.store.text import listed

SIDE_BY_SIDE = {
    "the_rule": "`compare --offline`",
    "predicted_score": "The maze's predicted score",
    "reward_probe": "The reward probe",
    "width": "The widest encoder first",
    "agents_first": "Agents of the task first",
    "short_runs": "Real runs, a tenth as long",
    "few_runs": "A few real runs",
}
RULE_AND_RUNS = {key: SIDE_BY_SIDE[key] for key in ("the_rule", "short_runs", "few_runs")}


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv")


def estimate_text(row: pd.Series | dict[str, Any], name: str) -> str:
    return with_interval(Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"]), bounded=True)


def population_titles() -> dict[str, str]:
    return {
        title: title[0].upper() + title[1:] + (" (held out)" if held_out else "")
        for title, held_out in _read("populations")[["population", "held_out"]].itertuples(index=False)
    }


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
    return _grid(RULE_AND_RUNS, lambda row: fixed(row["rho_among_agents"]), tested)


def costs() -> str:
    return _grid(RULE_AND_RUNS, lambda row: UNDEFINED if pd.isna(row["cost"]) else f"{row['cost']:.1%}")


def the_rule() -> str:
    titles, rows = population_titles(), []
    for title, row in _rows_of("the_rule").iterrows():
        within = row.filter(like="within ").dropna()
        rows.append(
            [
                titles[title],
                *(estimate_text(row, f"over_{rival}") for rival in ("reward_probe", "effective_rank")),
                f"{row['regret']:.0%}",
                ", ".join(f"{fixed(rho)} for {name.removeprefix('within ')}" for name, rho in within.items()),
            ]
        )
    header = ["Population", "Lead over the reward probe", "Lead over `effective_rank`", "Regret"]
    return markdown([*header, "ρ within an architecture"], rows)


def rules_tried() -> str:
    rules = _read("rules")
    means = listed([f"{fixed(one.mean)} for “{one.rule}”" for one in rules.head(3).itertuples()])
    return f"Of the {len(rules)} rules that were tried, the highest mean ρ was {means}."


def offline_headline() -> str:
    rows = (
        _rows_of("the_rule")
        .dropna(subset="rho_low")
        .join(_read("populations").set_index("population")["held_out"])
    )
    held_out, chosen_on = (
        [f"{estimate_text(row, 'rho')} in {title}" for title, row in part.iterrows()]
        for part in (rows[rows["held_out"]], rows[~rows["held_out"]])
    )
    flattered = (
        f"Its rank correlation with real runs is {listed(chosen_on)}. "
        "The rule was chosen on those, which flatters it."
    )
    if not held_out:
        return f"{flattered} It has not yet had a full test on other encoders."
    return f"{flattered} On encoders that had no part in the choice, it is {listed(held_out)}."


BLOCKS = {
    block.__name__: block
    for block in (populations, side_by_side, among_agents, costs, the_rule, rules_tried, offline_headline)
}
