"""A results folder's tables, joined: which goals count, and what each representation scored on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from probe.errors import ProbeError, unknown
from probe.stats.intervals import MIN_GROUPS
from probe.stats.sample import NO_STRATUM, Sample, choose_sample, one_layer_each, property_columns, strata_of
from probe.stats.scores import GOAL, Protocol, at_best_step_size, main_protocol, under

TARGETS = ["auc", "near", "far", "relative_to_scratch"]
_HOW_TO_GET = {
    "near": "probe transfer --goals spread:12",
    "far": "probe transfer --goals spread:12",
    "relative_to_scratch": "probe transfer --goals spread:4 --baselines",
}


def replicate_scores(runs: pd.DataFrame) -> pd.DataFrame:
    """One row per replicate and goal, at the best step size, for one protocol's runs."""
    keys = ["kind", "spec", "activation", "name", "replicate", *GOAL, "rank"]
    return at_best_step_size(runs).groupby(keys, as_index=False)["auc"].mean()


def by_goal(scores: pd.DataFrame, unit: str) -> pd.DataFrame:
    """Units by ranks, for the goals that every unit has."""
    return scores.groupby([unit, "rank"])["auc"].mean().unstack().dropna(axis="columns")


@dataclass(frozen=True)
class Study:
    measured: pd.DataFrame  # representations.csv
    all_runs: pd.DataFrame  # transfer.csv
    tasks: pd.DataFrame

    @cached_property
    def protocol(self) -> Protocol | None:
        return main_protocol(self.all_runs)

    @cached_property
    def labelled_runs(self) -> pd.DataFrame:
        """The runs, each with an activation and a `replicate`: the independent unit within its spec.

        That is the representation, or the run's seed if the spec is a single set of weights.
        """
        runs = self.all_runs
        alone = runs.groupby("spec")["name"].transform("nunique") == 1
        units = runs.assign(seed=runs["seed"].where(alone)).groupby(["name", "seed"], dropna=False)
        return runs.assign(activation=strata_of(runs), replicate=units.ngroup())

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The main protocol's runs, with its baselines."""
        return under(self.labelled_runs, self.protocol) if self.protocol else self.labelled_runs.iloc[:0]

    @cached_property
    def scores(self) -> pd.DataFrame:
        return replicate_scores(self.runs)

    @cached_property
    def learned(self) -> pd.DataFrame:
        """`scores` without the baselines."""
        return self.scores[self.scores["kind"] == "representation"]

    @cached_property
    def rivals(self) -> dict[str, str]:
        """The Scratch spec that each activation is judged against. Someone else's encoder meets `relu`'s."""
        own = self.scores[self.scores["kind"] == "scratch"].groupby("activation")["spec"].first().to_dict()
        return own | ({NO_STRATUM: own["relu"]} if "relu" in own else {})

    @cached_property
    def shared(self) -> pd.DataFrame:
        """Names by ranks, for the goals that every representation has."""
        return by_goal(self.learned, "name")

    @property
    def gaps(self) -> list[str]:
        n_goals, n_shared = self.learned["rank"].nunique(), self.shared.shape[1]
        gap = f"Some representation has no score on {n_goals - n_shared} of the {n_goals} goals"
        return [f"{gap}, so the means that compare them use the other {n_shared}."] * (n_shared < n_goals)

    @cached_property
    def reach(self) -> dict[str, range]:
        """The ranks that count as near and as far: the first and the last third of the maze's."""
        n_goals = int(max([0, *self.tasks["rank"].dropna(), *self.all_runs["rank"].dropna().unique()])) + 1
        third = max(n_goals // 3, 1)
        return {"near": range(third), "far": range(max(n_goals - third, third), n_goals)}

    @cached_property
    def representations(self) -> pd.DataFrame:
        """One row per measured representation, with a column for each target."""
        table = one_layer_each(self.measured).reset_index(drop=True)
        table = table.assign(activation=strata_of(table), spec=table["spec"].fillna(table["name"]))
        if self.all_runs.empty and "auc" in table:
            return table.assign(**dict.fromkeys(TARGETS[1:], np.nan))
        return table.assign(
            **{name: table["name"].map(score).astype(float) for name, score in self.targets.items()}
        )

    @cached_property
    def properties(self) -> list[str]:
        return property_columns(self.representations.drop(columns=TARGETS))

    @cached_property
    def targets(self) -> pd.DataFrame:
        """Names by `TARGETS`."""
        columns = {"auc": self.shared.mean(axis="columns")}
        for name, ranks in self.reach.items():
            columns[name] = self.shared.loc[:, self.shared.columns.isin(ranks)].mean(axis="columns")
        return pd.DataFrame({**columns, "relative_to_scratch": self._ratio_to_scratch()}, dtype=float)

    def _ratio_to_scratch(self) -> pd.Series:
        """A ratio of means: a mean of ratios would be ruled by the goals on which Scratch barely learns."""
        scratch = self.scores[self.scores["kind"] == "scratch"].groupby(["spec", "rank"])["auc"].mean()
        paired = self.learned.assign(spec=self.learned["activation"].map(self.rivals).astype(object))
        matched = paired.merge(scratch.rename("scratch").reset_index(), on=["spec", "rank"])
        own = by_goal(matched, "name").mean(axis="columns")
        reference = by_goal(matched.assign(auc=matched["scratch"]), "name").mean(axis="columns")
        return own / reference.where(reference > 0)

    def sample(
        self,
        target: str | None = None,
        group: str | None = None,
        within: str | None = None,
        properties: Sequence[str] = (),
    ) -> Sample:
        table = self.representations
        target = "auc" if not target or target == "all" else target
        if not self.properties:
            raise ProbeError("No representation has been measured. Run `probe measure` first.")
        if target not in table:
            raise unknown("target", target, [*TARGETS, *self.properties])
        if target in TARGETS and table[target].isna().all():
            raise ProbeError(self._why_unscored(target))
        unused = [name for name in TARGETS if name != target]
        sample = choose_sample(table.drop(columns=unused), target, group, within, properties)
        notes = [*self.gaps, *sample.notes]
        if self.protocol and (others := len(self.all_runs) - len(self.runs)):
            head, encoder, steps = self.protocol
            notes.append(
                f"The scores are of {steps:,}-step runs with a {encoder} encoder and a {head} head. "
                f"{others:,} other run(s) are left out; to relate those, give them their own folder."
            )
        if unmeasured := sorted(set(self.learned["name"]) - set(table["name"])):
            some = ", ".join(unmeasured[:3]) + (f" and {len(unmeasured) - 3} more" * (len(unmeasured) > 3))
            notes.append(f"Transferred but not measured, so left out: {some}. Run `probe measure`.")
        if sample.group_column == "spec" and (n := (table["spec"] == table["name"]).sum()) >= MIN_GROUPS:
            notes.append(
                f"{n} outside encoders count as independent. If some are seeds of one method, the intervals "
                "are too narrow: give them one spec in a copy of representations.csv, and correlate that."
            )
        return replace(sample, ignored=[], notes=notes)  # the other columns are probe's own bookkeeping

    def _why_unscored(self, target: str) -> str:
        scratch = self.scores[
            (self.scores["kind"] == "scratch") & self.scores["rank"].isin(self.shared.columns)
        ]
        if target == "relative_to_scratch" and len(scratch) and (scratch["auc"] == 0).all():
            return "Scratch scored 0, so there is no ratio to it. Use --target auc, or run for more --steps."
        if self.representations["auc"].notna().any():
            return (
                f"No goal that all the representations share gives {target!r}. Run `{_HOW_TO_GET[target]}`."
            )
        if len(self.learned) and self.shared.empty:
            return "The representations share no finished goal. Run `probe transfer` on all with one --goals."
        return f"No measured representation has a transfer score. {self._how_to_score()}"

    @property
    def on_maze(self) -> bool:
        return len(self.all_runs) > 0 or "source" not in self.measured or self.measured["source"].isna().any()

    def _how_to_score(self) -> str:
        if self.on_maze:
            return "Run `probe transfer --goals all`."
        env = self.measured["source"].str.extract(r"^(\S+-v\d+\S*?),")[0].fillna("ID").iloc[0]
        return f"Run `probe transfer PATH --env {env}`."
