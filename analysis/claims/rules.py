"""The rules that were fixed for `thesis-claims` before it ran, as README.md states them.

The others are those of `probe.papers.miahi_claims`, with this study's estimates.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from math import ceil, isfinite
from typing import NamedTuple

import pandas as pd

from probe.constants import AUTHORS_LINEAR
from probe.papers.miahi_claims import CLAIMS, PROPERTIES, SAME_SCORE, Agents, leads, trails, verdict_rows
from probe.papers.verdicts import Check, Lacking, every, is_over, most
from probe.report.tables import Table
from probe.report.wording import number, with_interval
from probe.stats.intervals import Estimate, mean_interval, satterthwaite, welch_interval
from probe.store.results_reader import TidyTables
from probe.store.text import listed

STUDY = "thesis-claims"
LOSSES = ["none", "ir", "nas", "sf", "reward", "xy", "vf1", "vf5", "atc-consecutive", "laplacian"]
GOALS = {"relu": 24, "fta": 24, "relu-l": 8}  # in an agent's own draw
SCRATCH_GOALS = {"relu": 36, "fta": 24}  # in the draw that the seeds of Scratch share
SEEDS, SEEDS_ON_EVERY_GOAL = range(3, 8), (3, 4)
SCRATCH_STEP_SIZE = 1e-4
NEIGHBOURS = {1e-3: (3e-3, 1e-3, 3e-4), 1e-4: (3e-4, 1e-4, 3e-5)}  # of each usual step size
_REACH = {"near": range(58), "far": range(115, 173)}
_BORROWED = 4  # degrees of freedom, from the pooled variance
_POWER = (2.8 / 1.96) ** 2  # an 80% chance takes this many times the data that would just reach the bound
_MOST_TIMES = 100
_SECOND_RULE = {16: "fta", 17: "relu-l"}  # the claims that have one, and their activations


class Mean(NamedTuple):
    """A mean, the variance of that mean, and the variance's degrees of freedom."""

    value: float
    variance: float
    freedom: float


def weighted_sum(terms: Sequence[tuple[float, Mean]]) -> Estimate:
    """The sum of independent means, each with its weight."""
    parts = [(weight**2 * mean.variance, mean.freedom) for weight, mean in terms]
    return welch_interval(sum(weight * mean.value for weight, mean in terms), parts)


def _at_step_sizes_of_others(scores: pd.DataFrame) -> pd.Series:
    """`scores` is seeds by step sizes. Each seed takes the step size that is best for the other seeds."""
    return pd.Series({seed: scores.loc[seed, scores.drop(seed).mean().idxmax()] for seed in scores.index})


class _Study(Agents):
    """Its agents and scores. Whatever is asked for before all of its runs exist raises `Lacking`."""

    losses = LOSSES

    def __init__(self, tables: TidyTables) -> None:
        settings = tables.summary["settings"]
        self.planned = pd.DataFrame(settings["specs"]).set_index("name")
        self.specs = sorted(self.planned.index)
        self.diverged = pd.DataFrame(settings["diverged"], columns=["name", "spec", "seed"])
        self.measured, self.training = tables.metrics, tables.training
        runs = tables.runs[tables.runs["steps"] == tables.runs["steps"].mode().max()]  # the study's own
        self.runs = runs.assign(score=runs["score"].fillna(0))  # a run that diverged scores 0

    def _scores(self, spec: str, activation: str, seeds: int, head: str) -> pd.DataFrame:
        """A row for each agent, with its `all`, and its `near` and `far` thirds."""
        runs = self.runs[(self.runs["spec"] == spec) & (self.runs["head"] == head)].sort_values("rank")
        failed, goals = self.diverged.loc[self.diverged["spec"] == spec, "name"], GOALS[activation]
        step_sizes = 3 if head == AUTHORS_LINEAR else 1
        if len(runs) != (seeds - len(failed)) * goals * step_sizes:
            raise Lacking(f"the runs of {spec} are not all there")
        if runs.empty:
            return pd.DataFrame(0.0, failed, ["all", "near", "far", "drop"])
        if head == AUTHORS_LINEAR:
            by_step_size = runs.pivot_table("score", "name", "step_size")
            scores = pd.DataFrame({"all": _at_step_sizes_of_others(by_step_size)})
        else:
            own, third = runs.groupby("name")["score"], goals // 3
            ends = {"near": slice(third), "far": slice(-third, None), "all": slice(None)}
            scores = pd.DataFrame(
                {end: {name: one.iloc[part].mean() for name, one in own} for end, part in ends.items()}
            )
            scores["drop"] = scores["near"] - scores["far"]
        return scores.reindex([*scores.index, *failed], fill_value=0.0)

    @cached_property
    def _finished(self) -> dict[str, pd.DataFrame]:
        finished = {}
        for spec, one in self.planned.iterrows():
            try:
                finished[str(spec)] = self._scores(str(spec), one["activation"], one["seeds"], one["head"])
            except Lacking:
                continue
        return finished

    def require(self, specs: Sequence[str]) -> None:
        missing = [spec for spec in dict.fromkeys(specs) if spec not in self._finished]
        if missing:
            raise Lacking(f"it waits for the agents or runs of {listed(missing)}")

    def solved_share(self, spec: str) -> float:
        own = self.measured.loc[self.measured["spec"] == spec, "converged"]
        return float((own.astype(str) == "True").sum() / self.planned.loc[spec, "seeds"])

    def _shrunk(self, scores: pd.Series, like: str, quantity: str) -> Mean:
        """The variance borrows from the specs with the activation and head of `like` that always solved."""
        kinds = self.planned[["activation", "head"]]
        alike = [spec for spec in self._finished if kinds.loc[spec].equals(kinds.loc[like].rename(spec))]
        pool = [self._finished[spec][quantity] for spec in alike if self.solved_share(spec) == 1]
        if not pool:
            return Mean(scores.mean(), scores.var() / len(scores), len(scores) - 1)
        pooled = sum(one.var() * (len(one) - 1) for one in pool) / sum(len(one) - 1 for one in pool)
        freedom = len(scores) - 1 + _BORROWED
        variance = ((len(scores) - 1) * scores.var() + _BORROWED * pooled) / freedom
        return Mean(scores.mean(), variance / len(scores), freedom)

    def mean(self, spec: str, quantity: str = "all") -> Mean:
        self.require([spec])
        return self._shrunk(self._finished[spec][quantity], spec, quantity)

    def scratch_runs(self, activation: str, ranks: Sequence[int], seeds: Sequence[int]) -> pd.DataFrame:
        runs = self.runs[(self.runs["spec"] == f"scratch-{activation}") & (self.runs["head"] == "nonlinear")]
        return runs[runs["rank"].isin(ranks) & runs["seed"].isin(seeds)]

    def scratch(self, reach: str) -> Mean:
        runs = self.scratch_runs("relu", _REACH[reach], SEEDS_ON_EVERY_GOAL)
        runs = runs[runs["step_size"] == SCRATCH_STEP_SIZE]
        if len(runs) != len(_REACH[reach]) * len(SEEDS_ON_EVERY_GOAL):
            raise Lacking("it waits for Scratch on every goal")
        # The runs are independent, so each goal adds its own degree of freedom.
        goals = runs.groupby("rank")["score"]
        parts = goals.var() / len(SEEDS_ON_EVERY_GOAL) / goals.ngroups**2
        freedom = satterthwaite(*((part, len(SEEDS_ON_EVERY_GOAL) - 1) for part in parts))
        return Mean(runs["score"].mean(), parts.sum(), freedom)

    def linear_scratch(self, like: str) -> Mean:
        activation = self.planned.loc[like, "activation"]
        scores = self._scores(f"scratch-{activation}", activation, len(SEEDS), AUTHORS_LINEAR)
        return self._shrunk(scores["all"], like, "all")

    def lead(self, first: str, second: str, reach: str = "all") -> Estimate:
        if second == "scratch-relu":
            return weighted_sum([(1, self.mean(first, reach)), (-1, self.scratch(reach))])
        self.require([first, second])
        return weighted_sum([(1, self.mean(first, reach)), (-1, self.mean(second, reach))])

    def saved(self) -> pd.DataFrame:
        """Each agent with its properties as they were logged, unless they are undefined."""
        agents = self.measured[["name", "spec", "activation", "seed", "saved_at"]]
        logged = self.training[["name", "step", *PROPERTIES]].rename(columns={"step": "saved_at"})
        return agents.merge(logged, on=["name", "saved_at"]).dropna(subset=PROPERTIES)

    def population(self, *names: str) -> pd.DataFrame:
        specs = list(self.planned.index[self.planned["head"] == "nonlinear"])
        self.require(specs)
        agents = self.saved()
        agents = agents[agents["spec"].isin(specs) & agents["seed"].isin(SEEDS)]
        return agents.assign(auc=agents["name"].map(pd.concat(self._finished[spec]["all"] for spec in specs)))

    def is_over(self, label: str, estimate: Estimate, bound: float = 0, specs: Sequence[str] = ()) -> Check:
        """The thesis compares agents that solved their task, so other specs decide nothing."""
        holds, told = is_over(label, estimate, bound)
        told += _cost(estimate, bound) if holds is None else ""
        if unsolved := [spec for spec in specs if self.solved_share(spec) < 0.5]:
            return Check(None, f"{told}, but most agents of {listed(unsolved)} did not solve the task")
        return Check(holds, told)


def _cost(estimate: Estimate, bound: float) -> str:
    """Roughly, and only if the estimate is right."""
    distance, reach = abs(estimate.value - bound), (estimate.high - estimate.low) / 2
    if not isfinite(reach):
        return ""
    if _POWER * reach**2 > _MOST_TIMES * distance**2:
        return " (too near the bound to decide)"
    return f" (deciding it takes about {ceil(_POWER * (reach / distance) ** 2)} times the data)"


def _relu_is_good_only_nearby(study: _Study) -> Iterator[Check]:
    study.require(specs := [f"relu-{loss}" for loss in LOSSES])
    drops = {spec: weighted_sum([(1, study.mean(spec, "drop"))]) for spec in specs}
    yield most(
        [study.is_over(f"from near to far, {one} drops by", drops[one], SAME_SCORE, [one]) for one in specs]
    )


def _fta_is_better(study: _Study) -> Iterator[Check]:
    signs = {
        f"{activation}-{loss}": sign for activation, sign in (("fta", 1), ("relu", -1)) for loss in LOSSES
    }
    study.require(list(signs))
    lead = weighted_sum([(sign / len(LOSSES), study.mean(spec)) for spec, sign in signs.items()])
    yield study.is_over(f"over {len(LOSSES)} losses, fta leads relu by", lead, specs=list(signs))


def _linear_heads_fail(study: _Study) -> Iterator[Check]:
    study.require(specs := [f"{spec}-linear" for spec in ("relu-none", "relu-vf5", "fta-none", "fta-sf")])
    for spec in specs:
        lead = weighted_sum([(1, study.mean(spec)), (-1, study.linear_scratch(spec))])
        yield study.is_over(f"{spec} leads linear Scratch by", lead, specs=[spec]).negated


def _scratch_scores(activation: str, published: float, study: _Study) -> Iterator[Check]:
    runs = study.scratch_runs(activation, range(173), SEEDS)
    sizes = runs.groupby("rank")["score"].transform("size")
    runs = runs[sizes == len(SEEDS) * len(NEIGHBOURS[SCRATCH_STEP_SIZE])]
    if runs["rank"].nunique() != SCRATCH_GOALS[activation]:
        raise Lacking(f"it waits for Scratch on {activation} at three step sizes")
    by_goal = [own.pivot_table("score", "seed", "step_size") for _, own in runs.groupby("rank")]
    best = mean_interval(pd.Series([one.mean().max() for one in by_goal]).to_numpy())
    held_out = pd.Series([_at_step_sizes_of_others(one).mean() for one in by_goal]).mean()
    above, below = is_over("", best, published - SAME_SCORE), is_over("", best, published + SAME_SCORE)
    holds = every([above, below.negated]).holds
    nearer_bound = published + (SAME_SCORE if best.value > published else -SAME_SCORE)
    told = f"it scores {with_interval(best)}{_cost(best, nearer_bound) if holds is None else ''}"
    yield Check(holds, f"{told}; with step sizes chosen on the other seeds, {number(held_out)}")


# By claim number.
_RULES: dict[int, Callable[[_Study], Iterator[Check]]] = {
    **dict(enumerate(CLAIMS.values(), 1)),
    1: _relu_is_good_only_nearby,
    3: partial(leads, "relu-atc-consecutive", "relu-atc-consecutive-shift_probability0", by=SAME_SCORE),
    5: _fta_is_better,
    6: _linear_heads_fail,
    7: partial(_scratch_scores, "relu", 7.63),
    8: partial(_scratch_scores, "fta", 8.49),
}


def planned_verdicts(tables: TidyTables) -> dict[int, Check]:
    """By claim number."""
    study = _Study(tables)
    return {number: every(rule(study)) for number, rule in _RULES.items()}


def second_verdicts(tables: TidyTables) -> dict[int, Check]:
    """By claim number: those on CR+O again, at the settings that pilots chose in place of the published."""
    study, checks = _Study(tables), {}
    for claim, activation in _SECOND_RULE.items():
        for spec in study.planned.index:
            if spec.startswith(f"{activation}-cr-o-"):
                checks[claim] = every(trails(spec, f"{activation}-none", study))
    return checks


def verdict_tables(tables: TidyTables) -> list[Table]:
    """The verdicts by the first rule and by the second, as the report shows them."""
    return [
        Table(
            "claims",
            "The claims of the thesis",
            "These follow the rules in this study's README.md, which were fixed before it ran. "
            "Nothing is corrected for the number of checks.",
            verdict_rows(planned_verdicts(tables)),
        ),
        Table(
            "second-rule",
            "The claims on CR+O, by a second rule",
            "At the published weight, no agent solved its task, so the first rule could not decide these. "
            "The second was fixed after that was known, and uses new agents with a weaker loss.",
            verdict_rows(second_verdicts(tables)),
        ),
    ]
