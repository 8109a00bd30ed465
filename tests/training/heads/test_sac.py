"""The compiled SAC against the plain one, update by update, and what both must do."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats
from torch import distributions, nn

from probe.encoders.formats import LoadOptions, load_agent
from probe.errors import ProbeError
from probe.kernels.sac import NEXT_NOISE, NOISE, fill_normal
from probe.networks.example import Example
from probe.tasks.registry import find_task
from probe.tasks.user_envs import GivenEnv
from probe.training.heads.baselines import UnfrozenSac
from probe.training.heads.inputs import survey
from probe.training.heads.live import Lockstep
from probe.training.heads.plain_sac import PlainSac
from probe.training.heads.policies import within_bounds
from probe.training.heads.sac import FrozenSac, weight_views
from probe.training.heads.settings import SacSettings, sac_settings

SEED = 1
PENDULUM = "Pendulum-v1+max_episode_steps=20"


class Drift(gymnasium.Env):
    """Random observations, and a reward for matching the first. Episodes end by chance, in both ways."""

    def __init__(self, width, shape):
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,))
        self.action_space = spaces.Box(-1, 3, shape)

    def _observe(self):
        self.seen = self.np_random.normal(2, 1, self.observation_space.shape).astype(np.float32)
        return self.seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -np.square(action - self.seen[0]).sum()
        return self._observe(), float(reward), *(self.np_random.random(2) < 0.1).tolist(), {}


def sac(task, encode=lambda x: x, steps=200, **changes):
    return FrozenSac(task, encode, sac_settings(steps, {"batch_size": 16} | changes), steps)


def outcome(runs, seed=0):
    return dict(runs.learn([seed]))[seed]


def unfrozen(task, steps=60, **changes):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 8), nn.ReLU())
    agent = load_agent(network, LoadOptions(), Example(survey(task).observations[:16]))
    return UnfrozenSac(task, agent, "output", sac_settings(steps, {"batch_size": 16} | changes), steps)


@pytest.mark.parametrize(
    ("width", "shape", "changes"),
    [
        (3, (1,), {"batch_size": 64, "n_step": 1, "train_freq": 1}),
        (70, (3, 2), {"batch_size": 13, "n_step": 3, "train_freq": 3, "gradient_steps": 2}),
        (300, (3,), {"batch_size": 33, "n_step": 2, "train_freq": 2, "gamma": 0.9, "tau": 0.1}),
    ],
)
def test_every_weight_follows_the_plain_learners(width, shape, changes):
    """The buffer wraps. Of several actions, the last starts with a deviation that is past its limit."""
    task = GivenEnv.of(lambda: Drift(width, shape))
    runs = sac(task, buffer_size=100, learning_starts=20, learning_rate=3e-4, **changes)
    known, settings = survey(task), runs.settings
    plain = PlainSac(nn.Identity(), width, runs.inputs, known.action_space, settings, known.reward_unit, SEED)
    steps, first = plain.steps(task.make_env(), SEED), plain.head.actor[2].weight.detach().clone()
    with closing(Lockstep(runs, settings, [2, SEED])) as wave:
        learner = wave.runs[1].learner
        online = weight_views(learner.networks, width)
        targets = weight_views(learner.networks._replace(critics=learner.targets), width)
        if shape != (1,):
            online["actor.4.bias"][-1] = plain.head.actor[4].bias.data[-1] = 2.05
        for _ in range(130):
            wave.advance(1)
            next(steps)
            assert learner.updates[0] == plain.updates
            for name, expected in plain.head.state_dict().items():
                assert np.abs(online[name] - expected.numpy()).max() < settings.learning_rate / 10, name
            for name, expected in plain.target[1:].state_dict().items():
                assert (
                    np.abs(targets[f"critics.{name}"] - expected.numpy()).max() < settings.learning_rate / 10
                )
        observations = known.observations[:9]
        np.testing.assert_allclose(
            runs.policy(learner, SEED)(observations), plain.policy()(observations), atol=1e-3
        )
    assert (plain.head.actor[2].weight - first).abs().max() > 20 * settings.learning_rate


def test_the_density_of_an_action_is_that_of_pytorchs_squashed_normal():
    plain = PlainSac(nn.Identity(), 5, None, spaces.Box(-1, 1, (3,)), SacSettings(), 1, SEED)
    features = torch.linspace(-2, 2, 100).view(20, 5)
    actions, log_densities = plain.sample(features, 0, NOISE)
    mean, log_std = plain.head.actor(features).chunk(2, dim=1)
    normal = distributions.Normal(mean, log_std.exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    torch.testing.assert_close(log_densities, squashed.log_prob(actions).sum(dim=1), atol=1e-3, rtol=0)


def test_noise_is_normal_and_independent():
    noise = np.zeros((3000, 2, 3, 3), np.float32)
    for number, (now, following) in enumerate(noise):
        fill_normal(now, 7, number, NOISE)
        fill_normal(following, 7, number, NEXT_NOISE)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    rows = noise.reshape(len(noise), -1)
    assert np.abs(np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T) - np.eye(36)).max() < 0.08


def test_the_temperature_brings_the_entropy_to_minus_one_for_each_action():
    runs = sac(GivenEnv.of(lambda: Drift(2, (2,))), steps=4000, gamma=0, learning_rate=3e-3)
    with closing(Lockstep(runs, runs.settings, [0])) as wave:
        wave.advance(3500)
        entropies = []
        for _ in range(500):
            wave.advance(1)
            entropies.append(-wave.runs[0].learner.batch.sample.log_densities.mean())
    assert np.mean(entropies) == pytest.approx(-2, abs=0.2)


def test_a_run_does_not_depend_on_its_company():
    runs = sac(find_task(PENDULUM), lanes=4)
    together = dict(runs.learn([1, 2, 6]))
    assert together[6] == outcome(runs, 6) != together[2]


def test_the_features_offset_and_size_and_the_rewards_units_do_not_matter():
    def paying(factor):
        make_env = find_task(PENDULUM).make_env
        return GivenEnv.of(lambda: gymnasium.wrappers.TransformReward(make_env(), lambda paid: paid * factor))

    usual = outcome(sac(paying(1), steps=100)).curve
    changed = outcome(sac(paying(1000), lambda x: 300 * x + 2000, steps=100)).curve
    np.testing.assert_allclose(np.divide(changed, 1000), usual, rtol=1e-3)
    assert not np.allclose(outcome(sac(paying(1), steps=100, centre=False)).curve, usual, rtol=1e-3)


def test_actions_stay_within_any_bounds():
    ends, largest = np.array([[-1, 1], [0.1, 0]], np.float32), np.finfo(np.float32).max
    stretch = within_bounds(spaces.Box(np.float32([0.1, -largest]), np.float32([0.7, largest])))
    assert np.array_equal(stretch(ends)[0], np.float32([0.1, largest]))
    assert within_bounds(spaces.Box(-3, 0, (2,), int))(ends).tolist() == [[-3, 0], [-1, -2]]


@pytest.mark.parametrize(
    ("space", "advice"),
    [
        (spaces.Box(0, np.inf, (1,)), "needs bounded actions"),
        (spaces.Discrete(2), "Use --learner dqn"),
        (spaces.MultiBinary(2), "Use --learner ppo"),
    ],
)
def test_other_actions_are_refused(space, advice):
    def make_env():
        return gymnasium.wrappers.TransformAction(Drift(3, (1,)), lambda _: np.ones(1, np.float32), space)

    for new_runs in (sac, unfrozen):
        with pytest.raises(ProbeError, match=advice):
            new_runs(GivenEnv.of(make_env))


class BadReward(Drift):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.nan if self.np_random.random() < 0.1 else reward, *rest


@pytest.mark.parametrize("new_runs", [sac, unfrozen])
def test_a_reward_that_is_nan_is_named_and_no_action_becomes_nan(new_runs):
    failed = outcome(new_runs(GivenEnv.of(lambda: BadReward(3, (1,)))))
    assert "paid a reward that is NaN" in failed.error
    assert failed.policy is None


def test_the_critics_alone_train_an_encoder_and_its_target_trails_it():
    task = find_task(PENDULUM)
    runs = unfrozen(task, tau=0.25, learning_starts=5, train_freq=1)
    assert outcome(runs) == outcome(runs) != outcome(runs, 1)
    for critics_see_features in (True, False):
        learner = runs.new_learner(0, runs.settings)
        for critic in learner.head.critics:
            critic[0].weight.data[:, :-1] *= critics_see_features
        first = next(learner.encoder.parameters()).detach().clone()
        list(zip(range(5), learner.steps(task.make_env(), 0), strict=False))
        change, trailing = (next(one.parameters()) - first for one in (learner.encoder, learner.target[0]))
        assert (learner.updates, bool(change.any())) == (1, critics_see_features)
        torch.testing.assert_close(trailing, change / 4, atol=1e-6, rtol=0)
