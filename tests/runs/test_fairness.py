"""A score follows from what an encoder tells apart, and from no accident of units."""

import gymnasium
import numpy as np
import pytest
import torch
from brief import q_network
from gymnasium.spaces import Box, Discrete
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from stable_baselines3 import PPO

from probe import ProbeError, compare, transfer
from probe.tasks.registry import find_task
from probe.training.heads.inputs import survey

LAMPS = np.eye(4, dtype=np.float32)
MIXING = np.random.default_rng(0).normal(size=(4, 12)).astype(np.float32)


class Lamps(gymnasium.Env):
    """One of four lamps is lit. An action is right if it tells whether that one is odd, and pays `unit`."""

    observation_space = Box(0, 1, (4,))

    def __init__(self, continuous=False, unit=1.0, unpaid_steps=0):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self.unit, self.unpaid_steps = unit, unpaid_steps

    def _light(self):
        self.lit = self.np_random.integers(4)
        return LAMPS[self.lit].copy()

    def _is_right(self, action):
        return bool(np.ravel(action)[0] > 0) == self.lit % 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._light(), {}

    def step(self, action):
        self.steps, self.unpaid_steps = self.steps + 1, self.unpaid_steps - 1
        reward = self.unit * self._is_right(action) * (self.unpaid_steps < 0)
        return self._light(), reward, self.steps == 10, False, {}


def lamps_table(path, unit=1.0):
    """The same choice as a table, where an episode is one step."""
    rewards = unit * np.eye(2)[[0, 1, 0, 1]]
    ends = {"next_states": np.zeros((4, 2), int), "terminated": np.ones((4, 2), bool)}
    np.savez(path, observations=LAMPS, rewards=rewards, starts=np.full(4, 0.25), **ends)
    return str(path)


LEARNING = {
    "dqn on a table": ("dqn", 1500, {"learning_starts": 100}),
    "dqn": ("dqn", 1500, {"learning_starts": 100, "gamma": 0}),
    "sac": ("sac", 1500, {"gamma": 0, "batch_size": 16}),
    "ppo": (
        "ppo",
        1200,
        {"gamma": 0, "n_steps": 200, "batch_size": 100, "n_epochs": 4, "learning_rate": 3e-3},
    ),
}


def share_right(case, folder, size=1.0, offset=0.0, unit=1.0):
    """The score of a head on size · x + offset, as a share of the highest one."""
    learner, steps, chosen = LEARNING[case]
    on_table = case.endswith("table")
    env = lamps_table(folder / f"{unit}.npz", unit) if on_table else Lamps(learner == "sac", unit)

    def encoder(lamps):
        return np.float32(size) * np.maximum(lamps.numpy() @ MIXING, 0) + np.float32(offset)

    (run,) = transfer(encoder, env=env, learner=learner, steps=steps, settings=chosen)
    return run["score"] / unit / (1 if on_table else 10)


@pytest.fixture(scope="module", params=LEARNING)
def plain(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamps")
    share = share_right(request.param, folder)
    assert share > 0.7  # chance gives 0.5
    return request.param, folder, share


@settings(max_examples=3, phases=[Phase.generate])
@given(power=st.floats(-4, 4), seed=st.integers(0, 99))
def test_the_features_offset_and_size_change_no_score(plain, power, seed):
    case, folder, share = plain
    offset = 10**power * np.random.default_rng(seed).normal(0, 300, 12)
    assert share_right(case, folder, 10**power, offset) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("unit", [1e-4, 3000])
def test_the_rewards_units_change_no_score(plain, unit):
    case, folder, share = plain
    assert share_right(case, folder, unit=unit) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("learner", ["dqn", "sac", "ppo"])
def test_nor_do_they_where_rewards_come_too_late_to_be_surveyed(learner):
    _, steps, chosen = LEARNING[learner]
    curves = []
    for unit in (2**-12, 2**12):
        runs = transfer(
            lambda lamps: lamps,
            env=lambda unit=unit: Lamps(learner == "sac", unit, unpaid_steps=1100),
            learner=learner,
            steps=1100 + steps,
            settings=chosen,
        )
        assert survey(find_task(runs[0]["task"])).reward_unit == 0
        curves.append(np.array(runs[0]["curve"]) / unit)
    assert curves[0] == pytest.approx(curves[1], abs=0.2)
    assert curves[0][-1] > 6.5  # chance gives 5


@pytest.mark.parametrize("learner", ["sac", "ppo"])
def test_the_actions_units_change_no_score(learner):
    class Far(gymnasium.ActionWrapper):
        action_space = Box(100, 300, (1,))

        def action(self, action):
            return (action - 200) / 100

    _, steps, chosen = LEARNING[learner]
    near, far = (
        transfer(lambda lamps: lamps, env=make, learner=learner, steps=steps, settings=chosen)[0]["score"]
        for make in (lambda: Lamps(continuous=True), lambda: Far(Lamps(continuous=True)))
    )
    assert far == pytest.approx(near, rel=0.05)


class Endless(Lamps):
    """Only a fourth wrong action in a row ends an episode."""

    def step(self, action):
        self.steps = 0 if self._is_right(action) else self.steps + 1
        return self._light(), float(self.steps == 0), self.steps == 4, False, {}


def test_an_agent_that_learns_never_to_die_beats_one_that_dies():
    encoders = {"sees": lambda lamps: lamps, "half": lambda lamps: lamps[:, :1]}
    chosen = {"epsilon": 0, "gamma": 0, "learning_starts": 50, "exploration": 0.05}
    sees, half = transfer(encoders, env=Endless(), steps=2000, settings=chosen)
    assert sees["episodes"] < half["episodes"]
    assert sees["score"] > 2 * half["score"]


def test_a_reward_that_is_nan_is_not_taken_for_no_reward():
    class Faulty(Lamps):
        def step(self, action):
            lamps, reward, *rest = super().step(action)
            return lamps, np.nan if self.steps == 9 else reward, *rest

    with pytest.raises(ProbeError, match="NaN"):
        compare(q_network(0), Faulty(), steps=300)


def test_the_untrained_baseline_is_drawn_afresh_for_each_seed():
    def sizes(seeds):
        runs = transfer(q_network(0), env="CartPole-v1", steps=300, seed=seeds, baselines="untrained")
        return [
            [run["feature_scale"] for run in runs if run["kind"] == kind]
            for kind in ("representation", "untrained")
        ]

    given, untrained = sizes("0-2")
    assert (len(set(given)), len({*given, *untrained})) == (1, 4)
    assert sizes(2)[1] == untrained[2:]


def test_ppos_scratch_starts_with_features_of_the_usual_length(monkeypatch):
    lengths, observations = [], survey(find_task("CartPole-v1")).observations

    def measure(model, *arguments, **options):
        with torch.no_grad():
            features = model.policy.extract_features(torch.tensor(observations))
        lengths.append(features.norm(dim=1).mean().item())
        return learn(model, *arguments, **options)

    learn = PPO.learn
    monkeypatch.setattr(PPO, "learn", measure)
    transfer(q_network(0), env="CartPole-v1", learner="ppo", steps=128, fine_tune=True, baselines="scratch")
    assert lengths == pytest.approx([4, 4], rel=1e-3)


def test_ppo_fine_tunes_an_encoder_of_images():
    encoder = torch.nn.Sequential(torch.nn.Conv2d(4, 2, 3), torch.nn.ReLU(), torch.nn.Flatten())
    (run,) = transfer(encoder, env="MinAtar/Breakout-v1", learner="ppo", steps=128, fine_tune=True)
    assert run["error"] is None
    assert run["score"] >= 0
