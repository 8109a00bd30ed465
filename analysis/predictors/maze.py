"""The maze's two populations: the agents of analysis/thesis, and those of analysis/claims."""

from collections import Counter
from collections.abc import Iterator
from math import isfinite, nan
from numbers import Real
from pathlib import Path

import pandas as pd
from torch import Tensor

from analysis.claims.page import PROCESS, predictions_of
from analysis.claims.population import families
from analysis.claims.rules import STUDY
from analysis.claims.transfer import opened
from analysis.manual.package_tables import CLAIMS
from analysis.predictors.ledger import NO_DATA, REAL_RUNS, Entries, Ledger, Score
from analysis.predictors.scoring import FEW_RUNS, RIVALS_SEED, metric_scores, timed_runs
from analysis.predictors.study_file import AGENT
from analysis.thesis.candidates import STUDY as FIRST_STUDY
from probe import population
from probe.encoders.encoder import Representation
from probe.encoders.stored_agents import read_agents
from probe.errors import ProbeError
from probe.metrics import METRICS, Metric, Sample, compute_metrics
from probe.metrics.probes import inverse_dynamics, state_probe
from probe.stats.reference import INPUTS
from probe.stats.track_record import RANDOM
from probe.store.results_reader import read_tables

MAZE = "maze"
FIRST_TITLE, SECOND_TITLE = "the first maze study", "the second maze study"
CANDIDATES = [*METRICS, inverse_dynamics, state_probe]  # its fixed transitions have no rewards
PREDICTED = "predicted_score"
FEW_GOALS = ["rank:43", "rank:129"]  # the middle of each half
BESIDE = ["tangent_fit", "value_fit", "effective_rank"]  # what a new metric is shown with


def first_study() -> Entries:
    """Its agents that did not collapse, on the goals that all of them ran. Nothing of it was timed."""
    agents = pd.read_csv(FIRST_STUDY / "representations.csv").dropna(subset="sparsity")
    runs = read_tables(FIRST_STUDY).runs
    runs = runs[runs["name"].isin(agents["name"]) & (runs["head"] == "nonlinear")]
    runs = runs[runs.groupby("rank")["name"].transform("nunique") == len(agents)]
    scores = agents.melt("name", [one.name for one in METRICS if one.name in agents], "candidate")
    return Entries(
        agents[["name", "spec", "width"]].assign(kind=AGENT, architecture=agents["activation"]),
        runs[["name", "seed", "score"]].assign(task=runs["rank"]),
        scores.assign(data=RANDOM, seconds=nan),
    )


def planned_agents() -> int:
    return sum(len(first.seeds) for first, *_ in families(STUDY) if first.spec.head == "nonlinear")


def representations(ledger: Entries) -> Iterator[tuple[str, Representation]]:
    stored = read_agents(CLAIMS)
    for name in ledger.encoders["name"]:
        yield name, opened(stored[name])[1]


def values_of(metric: Metric, ledger: Entries) -> tuple[pd.Series, Counter[str]]:
    """A user's metric for each agent, by name; and the reasons for the values that are missing."""
    values, reasons = {}, Counter[str]()
    for name, representation in representations(ledger):
        found, notes = compute_metrics(Sample.of(representation), [metric])
        value = found[metric.name]
        if isinstance(value, Tensor) and not value.ndim:
            value = value.item()
        if value is not None and not isinstance(value, Real):
            raise ProbeError(f"{metric.name} must return one number, and it returned {type(value).__name__}.")
        if value is None or not isfinite(value):
            reasons[notes.get(metric.name, f"it returned {value}")] += 1
        else:
            values[name] = float(value)
    return pd.Series(values, dtype=float), reasons


def _enter_predictions(ledger: Ledger) -> None:
    """Those of `probe measure`, when its model is fitted to the first study alone."""
    predicted = predictions_of(CLAIMS, PROCESS).set_index("name")["predicted"].replace({nan: None})
    seconds = ledger.scores[ledger.scores["candidate"].isin(INPUTS)].groupby("name")["seconds"].sum()
    for name in ledger.encoders["name"]:
        if not ledger.has_score(name, PREDICTED, RANDOM):
            ledger.set_scores(name, [Score(PREDICTED, RANDOM, predicted[name], seconds[name])])


def run_maze(folder: Path) -> None:
    ledger, runs, stored = Ledger(folder), read_tables(CLAIMS).runs, read_agents(CLAIMS)
    for agent in population(CLAIMS, collapsed=True).itertuples():
        name, width = agent.name, agent.features.shape[1]
        labels = {"name": name, "spec": agent.spec, "kind": AGENT, "architecture": agent.activation}
        ledger.enter(labels | {"width": width, "weights": stored[name].record["fingerprint"]})
        if not ledger.has_score(name, REAL_RUNS, NO_DATA):
            own = runs[(runs["name"] == name) & (runs["head"] == "nonlinear")].sort_values("rank")
            ledger.add_runs(name, own.assign(task=own["rank"], score=own["score"].fillna(0)))
            few, seconds = timed_runs(agent.features, goals=FEW_GOALS, seed=RIVALS_SEED)
            rival = Score(FEW_RUNS, NO_DATA, few["auc"].astype(float).fillna(0).mean(), seconds)
            ledger.set_scores(
                name, [rival, Score(REAL_RUNS, NO_DATA, agent.auc, seconds * len(own) / len(few))]
            )
    for name, representation in representations(ledger):
        left = [one for one in CANDIDATES if not ledger.has_score(name, one.name, RANDOM)]
        if left:
            ledger.set_scores(name, metric_scores(representation, left, RANDOM, 0))
    _enter_predictions(ledger)
