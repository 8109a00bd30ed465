"""A paragraph for a paper, on how a ranking was made."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from probe import constants
from probe.constants import (
    BASELINES,
    CLONE,
    FINE_TUNED,
    FROZEN,
    MAZE_LEARNER,
    PLAYED_EPISODES,
    RAINBOW,
    RANDOM_POLICY,
    RAW,
    SCRATCH,
    UNTRAINED,
)
from probe.report.wording import place_of
from probe.stats.ranking import Ranking
from probe.store.text import counted, listed
from probe.tasks.names import split_shift

_BASELINES = {
    UNTRAINED: "the same network with its weights drawn anew and frozen",
    RAW: "the observations in place of features",
    RANDOM_POLICY: "random actions",
    SCRATCH: "the same network learning from new weights",
}
_MOST_NAMED = 12

Settings = Mapping[str, Any]


def length_of(run: pd.Series) -> str:
    return f"up to {run['steps']:,.0f} updates" if run["learner"] == CLONE else f"{run['steps']:,.0f} steps"


def _span(values: pd.Series, unit: str) -> str:
    low, high = int(values.min()), int(values.max())
    return counted(low, unit) if low == high else f"{low:,} to {high:,} {unit}"


def _seeds(runs: pd.DataFrame) -> str:
    seeds = sorted(map(int, runs["seed"].dropna().unique()))
    if len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1:
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return f"seed{'s' * (len(seeds) > 1)} {listed(list(map(str, seeds)), _MOST_NAMED)}"


def _layers(rows: pd.DataFrame) -> Iterator[str]:
    by_layer = rows.dropna(subset="layer").groupby("layer", sort=False)["name"]
    if by_layer.ngroups == 1:
        yield f"Features were taken from the layer named {next(iter(by_layer.groups))}."
    elif by_layer.ngroups:
        layers = [f"{layer} ({listed(list(names), 3)})" for layer, names in by_layer]
        yield f"Features were taken from the layers {listed(layers, _MOST_NAMED)}."


def _learner(runs: pd.DataFrame, settings: Settings) -> str:
    """How the heads of one environment learned."""
    run = runs.iloc[0]
    if run["learner"] == MAZE_LEARNER:
        sizes = [f"{size:g}" for size in sorted(runs["step_size"].unique())]
        is_swept = (runs.groupby("unit")["step_size"].nunique() > 1).any()
        return (
            f"The learner was DQN under the protocol of Miahi (2022), with the {run['setup']} head, "
            f"a discount of {constants.GAMMA}, batches of {constants.BATCH} "
            f"and a step size of {listed(sizes, _MOST_NAMED, 'or')}."
            + " Each goal counts at the step size that did best on it."
            * int(is_swept)
        )
    told = ", ".join(f"{name}={value}" for name, value in settings.items() if value != "")
    name = {CLONE: "behaviour cloning", RAINBOW: "Rainbow"}.get(run["learner"], run["learner"].upper())
    sentence = f"In {place_of([run['env']])} the learner was {name}" + (f", with {told}." if told else ".")
    if run["learner"] in ("dqn", "sac"):
        sentence += f" Its networks had two hidden layers of {constants.HIDDEN} units, and learned by Adam"
        sentence += (
            f" with a Huber loss and batches of {constants.BATCH}." if run["learner"] == "dqn" else "."
        )
    if run["learner"] == CLONE and len(demos := runs["demos"].dropna()):
        counts = [f"{float(count):.0f}" for count in str(demos.iloc[0]).split()]
        sentence += (
            f" A head learned from four fifths of {listed(counts, _MOST_NAMED, 'or')} demonstrations, "
            "and a fifth of all demonstrations were held out to decide when it stopped."
        )
    return sentence


def _tests(tests: Sequence[str], trained: Sequence[str], left_out: Mapping[str, int]) -> Iterator[str]:
    yield f"Each head was then tested on {place_of(tests)}."
    if any(left_out.values()):
        most = "up to " * (len(trained) > 1)
        counts = [f"{most}{count} of {place_of([test])}" for test, count in left_out.items() if count]
        yield f"Test layouts that equal a training layout were left out: {listed(counts, _MOST_NAMED)}."
    elif not left_out and any("@" in test and split_shift(test)[0] not in trained for test in tests):
        yield "Any test layout that equals a training layout was left out."


def methods_paragraph(
    document: Mapping[str, Any],
    ranking: Ranking,
    versions: Mapping[str, str],
    settings: Mapping[str, Settings],
) -> str:
    """The learner, layers, seeds, statistics, versions and command. `settings` are by setup."""
    rows, runs = pd.DataFrame(document["ranking"]), pd.concat(row.runs for row in ranking.rows.values())
    encoders, own = rows[~rows["kind"].isin(BASELINES)], runs[~runs["kind"].isin(BASELINES)]
    what = counted(encoders["encoders"].map(len).sum(), "encoders")
    if document["unit"] == "spec":
        what += f" from {counted(len(encoders), 'training recipes')}"
    tasks = own.drop_duplicates(["name", *(["row", "col"] if ranking.in_maze else ["task"])])[
        "name"
    ].value_counts()
    asked, trained = document.get("asked") or document.get("transfer", {}), list(own["task"].unique())
    where = place_of(trained)
    if ranking.in_maze or tasks.max() > len(ranking.envs):
        where = "a maze" if ranking.in_maze else place_of(ranking.envs)
        where = f"{_span(tasks, 'goals' if ranking.in_maze else 'tasks')} of {where}"
    states = [word for word in (FROZEN, FINE_TUNED) if own["adapter"].str.contains(word).any()] or [FROZEN]
    sentences = [
        f"We evaluated {what} on {where}.",
        f"In each run, a new head learned for {length_of(own.iloc[0])} on the "
        f"{listed(states, last='or')} encoder.",
        *_layers(encoders),
        *(
            _learner(some, settings.get(some["setup"].iloc[0], {}))
            for _, some in own.groupby("env", sort=False)
        ),
        f"Each {'recipe' if document['unit'] == 'spec' else 'encoder'} had "
        f"{_span(encoders['runs'], 'runs')}, with {_seeds(own)}.",
    ]
    if baselines := [f"{text} ({kind})" for kind, text in _BASELINES.items() if kind in set(rows["kind"])]:
        sentences.append(
            f"The {'baselines were' if len(baselines) > 1 else 'baseline was'} {listed(baselines)}."
        )
    if tests := list(document["ranking"][0].get("tests", ())):
        sentences += _tests(tests, trained, asked.get("left_out", {}))
    if re.search(r"@\d", " ".join([where, *tests])):
        sentences.append("The numbers after @ are the seeds of the layouts.")
    # A paper's readers do not know "the thesis".
    sentences.append(document["meaning"].replace("in the thesis", "in Miahi (2022)"))
    if tests or "return" in set(own.get("scored_by", ())):
        sentences.append(
            f"A return after learning is the mean of {PLAYED_EPISODES} episodes, "
            "or the exact expectation where a task's states can be listed."
        )
    if rows["score_interval"].notna().any():
        over = "runs and training seeds" if document["unit"] == "spec" else "runs"
        sentences.append(
            f"Intervals are {document['level']:.0%} t intervals over {over}, with each variance raised "
            "toward the common one, and widened to allow for looking at the results as they come in."
        )
    if failed := rows["failed"].sum():
        sentences.append(f"{counted(failed, 'runs')} failed, and counted as the lowest score.")
    if versions := {**versions, **asked.get("versions", {})}:
        sentences.append(f"We used {listed([' '.join(pair) for pair in versions.items()], _MOST_NAMED)}.")
    if document.get("command"):
        sentences.append(f"The command `{document['command']}` repeats the result.")
    return " ".join(sentences)
