"""How well the specs transfer, in sentences no stronger than the numbers."""

from collections.abc import Iterator

from probe.report.contents import Contents
from probe.report.wording import counted, listed, number, with_interval
from probe.stats.comparisons import clearly_below
from probe.stats.intervals import ALPHA, Estimate


def scope(contents: Contents) -> str:
    """What the study holds."""
    study = contents.study
    if study.protocol is None:
        return f"{counted(len(study.representations), 'representations')} measured, and none scored."
    head, encoder, steps = study.protocol
    return (
        f"{counted(study.learned['name'].nunique(), 'representations')} from "
        f"{counted(study.learned['spec'].nunique(), 'specs')}, compared on "
        f"{counted(study.shared.shape[1], 'goals')}: {encoder} encoder, {head} head, {steps:,} steps a run. "
        f"{counted(len(study.all_runs), 'transfer runs')} in all."
    )


def transfer_findings(contents: Contents) -> list[str]:
    if contents.learned_specs.empty or contents.study.shared.empty:
        return []
    return [*_best(contents), *_reach(contents), *_scratch(contents), *_step_sizes(contents)]


def _best(contents: Contents) -> Iterator[str]:
    specs = contents.learned_specs
    best, worst = specs.iloc[0], specs.iloc[-1]
    score = with_interval(Estimate(best["mean"], best["mean_low"], best["mean_high"]))
    if len(specs) == 1:
        yield f"The mean transfer score of {best['spec']} is {score}."
        return
    if best["mean"] == worst["mean"]:
        yield f"Every spec has the same mean transfer score, {number(best['mean'])}."
        return
    sentence = (
        f"The highest mean transfer score is {score}, for {best['spec']}; "
        f"the lowest is {number(worst['mean'])}, for {worst['spec']}."
    )
    below = clearly_below(contents.study, best["spec"])
    if best["seeds"] == 1 or (specs["seeds"].iloc[1:] == 1).all():
        yield f"{sentence} With a single seed there is no telling whether another would keep that order."
    elif len(below) == len(specs) - 1:
        yield f"{sentence} The best is clearly ahead of every other spec."
    elif below:
        yield f"{sentence} The best is clearly ahead of {len(below)} of the other {len(specs) - 1} specs."
    else:
        yield f"{sentence} With these seeds, the best is not clearly ahead of any other spec."


def _reach(contents: Contents) -> Iterator[str]:
    means = contents.learned_specs.groupby(contents.panel_key)[["near", "far"]].mean().dropna()
    if len(means):
        near, far = contents.study.reach.values()
        changes = [
            f"from {number(mean.near)} to {number(mean.far)}" + f" for {label}" * (len(means) > 1)
            for label, mean in means.iterrows()
        ]
        yield (
            f"From near goals (ranks up to {near[-1]}) to far ones ({far[0]} and up), the mean score goes "
            f"{listed(changes)}."
        )


def _scratch(contents: Contents) -> Iterator[str]:
    table = contents.scratch
    if table.empty:
        missing = "for these activations and goals" if contents.study.rivals else "to compare with"
        yield (
            f"There is no Scratch baseline {missing}, so these scores do not show whether transfer "
            "beats learning each goal afresh. `probe transfer --goals spread:4 --baselines` adds it."
        )
        return
    fewest, most = table["goals"].min(), table["goals"].max()
    goals = f"{fewest} to " * bool(fewest < most) + counted(most, "goals")
    sentence = (
        f"On the {goals} where Scratch was run, {(table['difference'] > 0).sum()} of "
        f"{counted(len(table), 'specs')} scored above it."
    )
    clear = table[table["p_holm"] < ALPHA]
    sides = {"better": clear[clear["difference"] > 0], "worse": clear[clear["difference"] < 0]}
    verdicts = [f"Clearly {side}: {listed(list(rows['spec']))}." for side, rows in sides.items() if len(rows)]
    if table["p_holm"].isna().all():
        verdicts = ["The seeds are too few or too alike to tell that from chance."]
    verdicts = verdicts or ["No difference is clear with this many seeds."]
    if unmatched := sorted(set(contents.learned_specs["spec"]) - set(table["spec"])):
        verdicts.append(f"No Scratch run shares the activation and a goal of {listed(unmatched)}.")
    yield " ".join([sentence, *verdicts])


def _step_sizes(contents: Contents) -> Iterator[str]:
    table = contents.step_sizes
    if table.empty or (table := table[table["spec"].isin(contents.learned_specs["spec"])]).empty:
        return
    both = table.dropna(subset="chosen_on_other_seeds")
    sentence = "As in the thesis, each goal's step size was chosen on the runs reported, which flatters them."
    if len(both):
        sentence += (
            f" Choosing it on the other seeds takes the mean score from "
            f"{number(both['chosen_on_same_seeds'].mean())} "
            f"to {number(both['chosen_on_other_seeds'].mean())}."
        )
    if at_edge := list(table.loc[table["share_at_grid_edge"] > 0.5, "spec"]):
        sentence += f" For {listed(at_edge)}, most winners lie at the grid's edge: a wider one may do better."
    yield sentence
