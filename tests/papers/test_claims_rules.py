"""The planned rules, on made-up studies whose truth is known."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.claims.population import families, family_of
from analysis.claims.rules import LOSSES, STUDY, planned_verdicts, second_verdicts
from analysis.claims.transfer import drawn_goals
from probe.papers.miahi_claims import PROPERTIES
from probe.store.results_reader import TidyTables
from probe.tasks.maze import thesis_maze

SPECS = [
    {"name": family_of(one), "activation": one.spec.activation, "seeds": len(one.seeds)}
    | {"head": "linear-authors" if one.spec.head == "linear" else "nonlinear"}
    for one, *_ in families(STUDY)
]
SIZES = (3e-4, 1e-4, 3e-5)


def ranks_of(name, count):
    return [goal.rank for goal in drawn_goals(thesis_maze(), name, count)]


def as_in_the_thesis(spec, rank):
    levels = {
        **{f"relu-{loss}": 8 - rank / 40 for loss in LOSSES},
        **dict.fromkeys(["relu-vf5", "relu-atc-consecutive"], 9),
        **dict.fromkeys(["fta-cr-o", "relu-l-cr-o", "relu-atc-consecutive-shift_probability0"], 6),
        "relu-laplacian": 5 - rank / 40,
        "scratch-relu": 7.63,
        "scratch-fta": 8.49,
    }
    return 3 if spec.endswith("-linear") else levels.get(spec, 8.5)


def study(level=as_in_the_thesis, unsolved=(), diverged=(), drift=0.0):
    noise, agents, runs, training = np.random.default_rng(0), [], [], []

    def run(name, spec, head, seed, ranks, sizes):
        shift = noise.normal(0, 0.2) if "scratch" not in spec else 0
        for rank in ranks:
            for size in sizes:
                score = level(spec, rank) + shift + noise.normal(0, 0.2) - (size != 1e-4)
                runs.append((name, spec, head, seed, rank, size, score))

    for one in SPECS:
        for seed in range(3, 3 + one["seeds"]):
            name, spec = f"{one['name']}-s{seed}", one["name"]
            if name in diverged:
                continue
            agents.append((name, spec, one["activation"], seed, 50_000, spec not in unsolved))
            values = noise.uniform() + noise.normal(0, 0.05, 5)
            training.append((name, 50_000, *values))
            if spec in ("relu-none", "fta-none"):
                training.append((name, 300_000, *values + drift + noise.normal(0, 0.01)))
            sizes = SIZES if one["head"] != "nonlinear" else [1e-4]
            run(name, spec, one["head"], seed, ranks_of(name, 8 if "relu-l-" in spec else 24), sizes)
    for activation, count in (("relu", 36), ("fta", 24)):
        spec = f"scratch-{activation}"
        for seed in range(3, 8):
            shared, name = ranks_of(spec, count), f"{spec}-s{seed}"
            run(name, spec, "nonlinear", seed, shared, SIZES)
            run(name, spec, "linear-authors", seed, ranks_of(name, 24), SIZES)
            if activation == "relu" and seed < 5:
                run(name, spec, "nonlinear", seed, set(range(173)) - set(shared), [1e-4])
    lost = [{"name": name, "spec": name.rpartition("-")[0], "seed": int(name[-1])} for name in diverged]
    return TidyTables(
        pd.DataFrame(agents, columns=["name", "spec", "activation", "seed", "saved_at", "converged"]),
        pd.DataFrame(runs, columns=["name", "spec", "head", "seed", "rank", "step_size", "score"]).assign(
            steps=100_000
        ),
        pd.DataFrame(training, columns=["name", "step", *PROPERTIES]),
        pd.DataFrame(),
        {"settings": {"study": STUDY, "specs": SPECS, "diverged": lost}},
    )


def numbers(check):
    return [float(one) for one in re.search(r"(\S+) \[(\S+), (\S+)\]", check.evidence).groups()]


def test_a_study_that_agrees_with_the_thesis():
    found = planned_verdicts(study())
    # Nothing was planted for middling values.
    assert [number for number, check in found.items() if not check.holds] == [9]


def test_a_study_that_contradicts_it():
    def level(spec, rank):
        return 3 if "scratch" in spec else 12 - as_in_the_thesis(spec, rank)

    found = planned_verdicts(study(level, drift=0.3))
    assert [number for number, check in found.items() if check.holds is not False] == [9, 10]


def test_an_interval_is_the_one_worked_by_hand():
    tables = study()
    runs = tables.runs[tables.runs["head"] == "nonlinear"]
    scores = runs.groupby(["spec", "name"])["score"].mean()
    relu = [one["name"] for one in SPECS if (one["activation"], one["head"]) == ("relu", "nonlinear")]
    squares = sum(((scores[spec] - scores[spec].mean()) ** 2).sum() for spec in relu)
    pooled = squares / sum(len(scores[spec]) - 1 for spec in relu)
    aug = (4 * scores["relu-aug"].var() + 4 * pooled) / 8 / 5
    plain = (11 * scores["relu-none"].var() + 4 * pooled) / 15 / 12
    lead = scores["relu-aug"].mean() - scores["relu-none"].mean()
    ends = stats.t.interval(
        0.95, (aug + plain) ** 2 / (aug**2 / 8 + plain**2 / 15), lead, (aug + plain) ** 0.5
    )
    assert numbers(planned_verdicts(tables)[4]) == pytest.approx([lead, *ends], abs=0.006)


def test_a_claim_waits_for_every_one_of_its_runs():
    tables = study()
    tables.runs.drop(tables.runs.index[tables.runs["name"] == "relu-aug-s5"][0], inplace=True)
    found = planned_verdicts(tables)
    assert [number for number, check in found.items() if "waits" in check.evidence] == [4, 9, 10, 11]
    assert found[4].holds is None and "relu-aug" in found[4].evidence


def test_runs_of_another_length_decide_nothing():
    tables = study()
    tables.runs.loc[tables.runs["spec"] == "relu-aug", ["steps", "score"]] = 1000, 0
    found = planned_verdicts(tables)[4]
    assert found.holds is None and "waits" in found.evidence


def test_unsolved_specs_decide_nothing_and_a_diverged_training_scores_0():
    found = planned_verdicts(study(unsolved=["relu-l-cr-o"], diverged=["relu-aug-s3"]))
    assert found[17].holds is None and "did not solve" in found[17].evidence
    assert numbers(found[4])[0] == pytest.approx(8.5 * 4 / 5 - (8 - 86 / 40), abs=0.2)
    assert found[4].holds is None and "times the data" in found[4].evidence


def test_the_second_rule_has_its_own_agents_and_leaves_the_first_verdict():
    def level(spec, rank):
        if spec.startswith("fta-cr-o-"):
            return 7.5
        return 9.5 if spec.startswith("relu-l-cr-o-") else as_in_the_thesis(spec, rank)

    tables = study(level, unsolved=["fta-cr-o", "relu-l-cr-o"])
    first, second = planned_verdicts(tables), second_verdicts(tables)
    assert (first[16].holds, first[17].holds) == (None, None)
    assert {number: check.holds for number, check in second.items()} == {16: True, 17: False}
    assert [numbers(check)[0] for check in second.values()] == pytest.approx([-1, 1], abs=0.3)
