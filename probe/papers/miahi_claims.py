"""What Miahi (2022) claims, each with its section and the rule that tests it.

A rule yields the parts of its claim, all of which must hold. Goals are fixed, and seeds or specs are the
sample. A study that has estimates of its own, as analysis/claims does, gives them in a subclass of `Agents`.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from probe.papers.verdicts import Check, Lacking, every, is_over, most
from probe.report.wording import with_interval
from probe.stats.correlation import correlation
from probe.stats.intervals import Estimate, jackknife_interval, mean_interval, welch_interval
from probe.stats.scoreboard import Scoreboard, by_task
from probe.store.text import listed

VERDICTS = {True: "reproduced", False: "not reproduced", None: "undecided"}
LOSSES = ["none", "ir", "nas", "sf", "reward", "xy", "vf1", "vf5", "atc", "laplacian"]  # chapter 5's
# The thesis draws no conclusion about the sixth, non-interference.
PROPERTIES = ["complexity_reduction", "dynamics_awareness", "diversity", "orthogonality", "sparsity"]
SAME_SCORE, STRONG_CORRELATION, SETTLED, SMALL_GAMMA = 0.5, 0.5, 0.1, 0.25
REACHES = ("near", "far")


class Agents:
    """A folder's agents, with their scores and the properties that were logged in `training`."""

    losses = LOSSES

    def __init__(self, board: Scoreboard, training: pd.DataFrame) -> None:
        self.board, self.training, self.specs = board, training, sorted(board.learned["spec"].unique())

    def named(self, prefix: str) -> list[str]:
        """The spec of that name, then those that differ from it in their settings."""
        found = [spec for spec in self.specs if spec == prefix or spec.startswith(f"{prefix}-")]
        if not found:
            raise Lacking(f"{prefix} was not run")
        return found

    def scores(self, spec: str, reach: str = "all") -> pd.DataFrame:
        """Seeds by goals, for those goals within `reach` that all the agents share."""
        own = self.board.shared_scores[self.board.shared_scores["spec"] == spec]
        if own.empty:
            raise Lacking(f"{spec} was not run")
        table = by_task(own, "replicate")
        return table.loc[:, table.columns.isin(self.board.reach.get(reach, table.columns))]

    def lead(self, first: str, second: str, reach: str = "all") -> Estimate:
        """How far one spec's scores are above another's, on the goals that both have."""
        tables = self.scores(first, reach).align(self.scores(second, reach), "inner", axis="columns")
        one, other = (table.mean(axis=1) for table in tables)
        parts = [(seeds.var() / len(seeds), len(seeds) - 1.0) for seeds in (one, other)]
        return welch_interval(float(one.mean() - other.mean()), parts)

    def population(self, *names: str) -> pd.DataFrame:
        """The agents that have these properties, each with its score as `auc`."""
        table = self.board.representations
        missing = [name for name in names if name not in table or table[name].isna().all()]
        if missing:
            raise Lacking(f"{listed(missing)} is not in the tables")
        return table.dropna(subset=list(names))

    def saved(self) -> pd.DataFrame:
        """The agents whose properties are followed after their save."""
        return self.population("saved_at", *PROPERTIES)

    def is_over(self, label: str, estimate: Estimate, bound: float = 0, specs: Sequence[str] = ()) -> Check:
        """Whether an estimate that rests on `specs` is clearly over `bound`."""
        return is_over(label, estimate, bound)


def leads(first: str, second: str, agents: Agents, by: float = 0) -> Iterator[Check]:
    yield agents.is_over(f"{first} leads {second} by", agents.lead(first, second), by, [first, second])


def trails(first: str, second: str, agents: Agents) -> Iterator[Check]:
    return (check.negated for check in leads(first, second, agents))


def _relu_is_good_only_nearby(agents: Agents) -> Iterator[Check]:
    """The specs are fixed. That their chances differ only makes the binomial interval cautious."""

    def margins(reach: str) -> pd.Series:
        usual = agents.scores("scratch-relu", reach).mean()
        return pd.concat((agents.scores(f"relu-{loss}", reach) - usual).mean(axis=1) for loss in LOSSES)

    near, far = map(margins, REACHES)
    outcomes = ((near > 0) & (far < 0))[near.notna() & far.notna()]
    if outcomes.empty:
        raise Lacking("no near goal, or no far one, was run by all")
    test = binomtest(outcomes.sum(), len(outcomes))
    share = Estimate(test.statistic, *test.proportion_ci())
    yield is_over("the share above Scratch on near goals and below it on far ones is", share, 0.5)


def _only_two_are_good_everywhere(agents: Agents) -> Iterator[Check]:
    for spec in (f"relu-{loss}" for loss in agents.losses):
        found = {f"{spec} leads Scratch {end} by": agents.lead(spec, "scratch-relu", end) for end in REACHES}
        both = every(agents.is_over(label, lead, specs=[spec]) for label, lead in found.items())
        yield both if spec.startswith(("relu-atc", "relu-vf5")) else both.negated


def _fta_is_better(agents: Agents) -> Iterator[Check]:
    found = [agents.lead(agents.named(f"fta-{loss}")[0], f"relu-{loss}").value for loss in LOSSES]
    yield is_over(f"over {len(LOSSES)} losses, fta leads relu by", mean_interval(np.array(found)))


def _linear_heads_fail(agents: Agents) -> Iterator[Check]:
    yield Check(None, "it takes the authors' experiment, whose encoders were trained with a linear head too")


def _scratch_scores(activation: str, published: float, agents: Agents) -> Iterator[Check]:
    ours = mean_interval(agents.scores(f"scratch-{activation}").mean(axis=1).to_numpy())
    bounds = is_over("", ours, published - SAME_SCORE), is_over("", ours, published + SAME_SCORE).negated
    yield Check(every(bounds).holds, f"it scores {with_interval(ours)}")


def _middle_third_leads(name: str, agents: Agents) -> Check:
    """Whether the middle third by a property scores more than its lowest and its highest third.

    Thirds and scores are taken within each activation, which would otherwise decide both.
    """
    table = agents.population(name).dropna(subset="auc")
    by_activation = table.groupby("activation")
    place = (by_activation[name].rank() - 0.5) / by_activation[name].transform("size")
    third = (3 * place).astype(int).to_numpy()
    scores = (table["auc"] - by_activation["auc"].transform("mean")).to_numpy()

    def gap(outer: int, keep: np.ndarray) -> float:
        means = pd.Series(scores[keep]).groupby(third[keep]).mean().reindex([1, outer])
        return float(means.iloc[0] - means.iloc[1])

    specs, label = table["spec"].to_numpy(), f"in {name}, the middle third leads the"
    return every(
        agents.is_over(f"{label} {end} by", jackknife_interval(partial(gap, outer), specs))
        for outer, end in ((0, "lowest"), (2, "highest"))
    )


def _middling_is_best(agents: Agents) -> Iterator[Check]:
    yield most([_middle_third_leads(name, agents) for name in PROPERTIES])


def _diversity_tracks_complexity(agents: Agents) -> Iterator[Check]:
    table = agents.population("diversity", "complexity_reduction")
    columns = [table[name].to_numpy() for name in ("diversity", "complexity_reduction", "spec")]
    holds, told = agents.is_over("Pearson's r is", correlation("pearson", *columns), STRONG_CORRELATION)
    yield Check(holds, f"{told}; Spearman's ρ is {with_interval(correlation('spearman', *columns))}")


def _properties_settle(agents: Agents) -> Iterator[Check]:
    """Only agents that trained on after their save, for at least as long again, count.

    A property's spread runs from the 10th to the 90th percentile, as one outlier would dwarf any change.
    """
    population, saved, parts = agents.population(*PROPERTIES), agents.saved().set_index("name"), []
    last = agents.training.sort_values("step").groupby("name").last().reindex(saved.index)
    moves = (last.filter(PROPERTIES) - saved[PROPERTIES]).abs()[last["step"] >= 2 * saved["saved_at"]]
    if moves.isna().all(axis=None):
        raise Lacking("no agent trained on after its save")
    for name in PROPERTIES:
        spread = population[name].quantile(0.9) - population[name].quantile(0.1)
        drift = mean_interval(moves[name].dropna().to_numpy() / spread)
        drift = drift._replace(low=float(np.maximum(drift.low, 0)))
        parts.append(agents.is_over(f"{name} later moves by this share of its spread:", drift, SETTLED))
    yield most([part.negated for part in parts])


def _laplacian_is_worst(agents: Agents) -> Iterator[Check]:
    for other in (loss for loss in agents.losses if loss != "laplacian"):
        yield from trails("relu-laplacian", f"relu-{other}", agents)


def _small_gamma_helps(agents: Agents) -> Iterator[Check]:
    gammas = {spec: re.fullmatch(r"relu-laplacian-gamma([\d.]+)", spec) for spec in agents.specs}
    small = [spec for spec, found in gammas.items() if found and float(found[1]) <= SMALL_GAMMA]
    if not small:
        raise Lacking(f"relu-laplacian was not run with a gamma of {SMALL_GAMMA} or less")
    for spec in small:
        yield from leads(spec, "relu-laplacian", agents)


def _cr_o_harms(activation: str, agents: Agents) -> Iterator[Check]:
    """Only the published settings decide."""
    spec = agents.named(published := f"{activation}-cr-o")[0]
    if spec != published:
        yield Check(None, "the published settings were not run")
    for holds, told in trails(spec, f"{activation}-none", agents):
        yield Check(holds if spec == published else None, told)


CLAIMS: dict[str, Callable[[Agents], Iterator[Check]]] = {
    "Most ReLU representations transfer well only to similar goals (7).": _relu_is_good_only_nearby,
    "On ReLU, only ATC and VF5 transfer well to near and far goals (7).": _only_two_are_good_everywhere,
    "ATC does much worse without augmentation (7).": partial(
        leads, "relu-atc", "relu-atc-no-aug", by=SAME_SCORE
    ),
    "Augmentation alone improves transfer (7).": partial(leads, "relu-aug", "relu-none"),
    "FTA improves transfer (7).": _fta_is_better,
    "With a linear head, no representation beats Scratch (7).": _linear_heads_fail,
    "Scratch scores 7.63 on ReLU (Figure 5.1).": partial(_scratch_scores, "relu", 7.63),
    "Scratch scores 8.49 on FTA (Figure 5.1).": partial(_scratch_scores, "fta", 8.49),
    "Middling values of a property do best (5.2, 7).": _middling_is_best,
    "Diversity and complexity reduction correlate strongly (B.2.4).": _diversity_tracks_complexity,
    "Properties have settled by the early save (5.2.1).": _properties_settle,
    "The Laplacian is the worst loss on ReLU (5.1.2).": _laplacian_is_worst,
    "A small γ improves it (5.1.2).": _small_gamma_helps,
    "DA+O lifts ReLU (6.1).": partial(leads, "relu-da-o", "relu-none"),
    "CR+O helps ReLU (6.2).": partial(leads, "relu-cr-o", "relu-none"),
    "CR+O harms FTA (6.2).": partial(_cr_o_harms, "fta"),
    "CR+O harms the wide ReLU (6.2).": partial(_cr_o_harms, "relu-l"),
}


def verdict_rows(checks: Mapping[int, Check]) -> pd.DataFrame:
    """A row for each check, which is given under its claim's number."""
    rows = [(list(CLAIMS)[number - 1], VERDICTS[holds], told) for number, (holds, told) in checks.items()]
    return pd.DataFrame(rows, columns=["claim", "verdict", "evidence"])
