"""`--test`: the gap between a head's return on its training task and on others."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import probe as api
from probe.errors import ProbeError
from probe.stats.race import LEVEL
from probe.stats.ranking import Ranking, by_test_return
from probe.store.run_tables import tidy_runs

STEPS = 1500
SHAPES, COLOURS = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])


def cue_task(name, agreement):
    """One step, which pays 1 for naming the shape. The colour equals the shape by chance `agreement`."""
    np.savez(
        name,
        observations=np.c_[SHAPES, COLOURS].astype(np.float32),
        next_states=np.zeros((4, 2), int),
        rewards=np.eye(2)[SHAPES],
        terminated=np.ones((4, 2), bool),
        starts=np.where(SHAPES == COLOURS, agreement, 1 - agreement) / 2,
    )
    return name


def seeing(shape, colour):
    """An encoder that keeps so much of each."""
    return lambda observations: observations * torch.tensor([shape, colour])


ENCODERS = {"shape": seeing(1.0, 0.0), "colour": seeing(0.0, 1.0)}


@pytest.fixture
def cue(probe):
    """The colour gives the answer away in training, and is right a quarter of the time in the test."""
    return {"env": cue_task("train.npz", 1), "test": cue_task("test.npz", 0.25), "steps": STEPS}


def by_name(found):
    return {row["name"]: row for row in found["ranking"]}


def test_a_spurious_cue_tells_apart_two_encoders_that_learn_alike(cue):
    found = api.compare(ENCODERS, **cue, baselines=[])
    rows = by_name(found)
    by_hand = {"shape": (1, 1), "colour": (1, 0.25), "random-policy": (0.5, 0.5)}
    for name, (trained, tested) in by_hand.items():
        row, gap = rows[name], trained - tested
        assert [row["train_score"], row["score"], row["gap"]] == pytest.approx([trained, tested, gap])
        assert row["gap_interval"] == pytest.approx([gap, gap], abs=1e-6)
        assert row["tests"] == pytest.approx({"test.npz": tested})
    assert (found["best"], list(rows)) == ("shape", ["shape", "random-policy", "colour"])
    assert "unlearned" not in found["notes"]
    assert found.to_frame()["gap_high"].tolist() == pytest.approx([0, 0, 0.75], abs=1e-6)


class Cue(gymnasium.Env):
    """Five such steps, played live. `salt` gives other episodes of the same kind."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self, agreement, salt=0):
        self.agreement, self.salt = agreement, salt

    def show(self):
        self.shape = self.np_random.integers(2)
        agrees = self.np_random.random() < self.agreement
        return np.float32([self.shape, self.shape if agrees else 1 - self.shape])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed and seed + self.salt)
        self.left = 5
        return self.show(), {}

    def step(self, action):
        reward, self.left = float(action == self.shape), self.left - 1
        return self.show(), reward, not self.left, False, {}


def test_a_reversed_cue_costs_the_whole_return_in_live_play():
    runs = api.transfer(ENCODERS, env=Cue(1), test=Cue(0), steps=STEPS)
    assert [(run["train_score"], *run["tests"].values()) for run in runs] == [(5, 5), (5, 0)]


def test_with_no_shift_real_gaps_vary_around_0():
    options = {"env": Cue(0.8), "test": Cue(0.8, salt=1), "steps": STEPS, "seed": "0-7"}
    runs = api.transfer({"colour": ENCODERS["colour"]}, **options)
    (row,) = runs.ranking()["ranking"]
    low, high = row["gap_interval"]
    assert -0.6 < low < 0 < high < 0.6
    assert row["train_score"] == pytest.approx(4, abs=0.3)


def made_up_runs(random, gaps, trials):
    """Heads differ in skill and in noise, and all of a trial's heads meet its easy or hard episodes."""
    luck = random.normal(size=(2, trials))
    return pd.DataFrame(
        {"name": f"e{place}", "spec": f"e{place}", "kind": "representation", "adapter": "frozen"}
        | {"learner": "dqn", "env": "a", "task": "a", "setup": "usual", "steps": 1, "seed": seed, "score": 0}
        | {"train_score": skill + gap + noise[0], "tests": {"b": skill + noise[1]}}
        for place, gap in enumerate(gaps)
        for seed in range(trials)
        for skill, noise in [(random.normal(place, 3), luck[:, seed] + random.normal(0, 0.5 + place / 2, 2))]
    )


@pytest.mark.slow
@pytest.mark.parametrize("trials", [4, 12])
def test_with_no_shift_the_interval_covers_0_as_often_as_stated(trials):
    random, ends = np.random.default_rng(0), []
    for _ in range(100):
        runs = tidy_runs(made_up_runs(random, [0, 0, 0, 0, 8], trials))
        gaps = Ranking(by_test_return(runs)).gaps
        ends.append([gaps.score_interval(f"e{place}") for place in range(5)])
    low, high = np.moveaxis(ends, -1, 0)
    covers = (low < 0) & (high > 0)
    assert LEVEL <= covers[:, :4].mean() < 1
    assert covers[:, 4].mean() < 0.5


def test_adding_a_test_to_finished_runs_loses_nothing(cue):
    def table_after(*tests):
        runs = api.transfer(ENCODERS, **cue | {"test": list(tests)}, seed="0-1", out="analysis")
        assert all(list(run["tests"]) == list(tests) for run in runs)
        return pd.read_csv("analysis/runs.csv")

    plain, first = table_after(), table_after("test.npz")
    second = table_after(cue_task("reversed.npz", 0))
    pd.testing.assert_frame_equal(first[plain.columns], plain)
    pd.testing.assert_frame_equal(second[first.columns].drop(columns="gap"), first.drop(columns="gap"))
    colour = second[second["name"] == "colour"]
    assert colour.filter(regex="^test:|^gap").to_numpy().tolist() == [[0, 0.25, 0.875]] * 2

    both = cue | {"test": ["test.npz", "reversed.npz"], "seed": "0-1", "out": "analysis"}
    assert api.transfer(ENCODERS, **both, dry_run=True)["transfer_runs"] == 0
    pd.testing.assert_frame_equal(table_after(), second)
    rows = by_name(api.compare(ENCODERS, **cue, baselines=[], out="analysis"))
    assert rows["colour"]["gap"] == pytest.approx(0.75)  # of the test that was asked for


def test_a_merge_keeps_the_tests_of_both_folders(probe, cue):
    tests = [cue["test"], cue_task("reversed.npz", 0)]
    for folder, test in zip("ab", tests, strict=True):
        api.transfer(ENCODERS, **cue | {"test": test}, out=folder)
    assert probe("merge", "a", "b", "--out", "both").code == 0
    assert api.transfer(ENCODERS, **cue | {"test": tests}, out="both", dry_run=True)["transfer_runs"] == 0


def test_a_test_file_that_changed_is_played_again(cue):
    for agreement in (0.25, 0.5):
        cue_task("test.npz", agreement)
        (run,) = api.transfer({"colour": ENCODERS["colour"]}, **cue, out="analysis")
        assert run["tests"] == pytest.approx({"test.npz": agreement})


@pytest.mark.parametrize("command", ["compare", "transfer", "play"])
@pytest.mark.parametrize(
    ("env", "test", "cause"),
    [
        ("CartPole-v1", "Acrobot-v1", "observations (6,)"),
        ("MountainCar-v0", "MountainCarContinuous-v0", "actions Box"),
    ],
)
def test_other_spaces_are_refused_before_any_run(probe, command, env, test, cause):
    torch.save(nn.Linear(4, 2).state_dict(), "agent.pt")
    assert probe(command, "agent.pt", "--env", env, "--test", test).refused(test, cause)
    assert not Path("analysis").exists()


def test_a_head_that_never_learned_is_named(cue):
    found = api.compare(ENCODERS | {"blind": seeing(0.0, 0.0)}, **cue, baselines=[])
    assert by_name(found)["blind"]["gap"] == pytest.approx(0)
    assert found["notes"]["unlearned"].startswith("On blind, the head did not clearly learn")


def test_the_gap_is_a_target_of_correlate(cue):
    encoders = ENCODERS | {"more shape": seeing(2.0, 0.0), "more colour": seeing(0.0, 2.0)}
    api.measure(encoders, env=cue["test"], count=200, out="analysis")
    api.transfer(encoders, **cue | {"test": None, "steps": STEPS + 1}, out="analysis")
    with pytest.raises(ProbeError, match="--test"):
        api.correlate(target="gap")
    api.transfer(encoders, **cue, out="analysis")
    # A test that only some have must not count.
    api.transfer(ENCODERS, **cue | {"test": cue_task("reversed.npz", 0)}, out="analysis")
    cases = api.correlate(target="gap").cases
    gaps = {name: 0.75 * ("colour" in name) for name in encoders}
    assert dict(zip(cases.names, cases.y, strict=True)) == pytest.approx(gaps)


@pytest.mark.slow
def test_by_default_heads_learn_a_set_of_layouts():
    room = "MiniGrid-DoorKey-6x6-v0"
    runs = api.transfer(nn.Flatten(), env=f"{room}@0-15", test=f"{room}@100-107", seed="4-7")
    assert min(run["train_score"] for run in runs) > 0.7
    assert runs.ranking()["ranking"][0]["gap"] > 0
