"""The compiled head against the plain one, from the same weights and draws, update by update."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from probe.constants import OUTCOME_DRAW, START_DRAW
from probe.kernels.dqn import UPDATES
from probe.kernels.replay import draw
from probe.tasks.table_file import TableEnv
from probe.tasks.task import Task, TaskTable
from probe.training.engines.layout import head_views
from probe.training.heads.compiled import TableRuns, new_head, new_rules
from probe.training.heads.dqn import FrozenDqn
from probe.training.heads.inputs import Scaling, survey
from probe.training.heads.live import Lockstep
from probe.training.heads.plain import PlainHead
from probe.training.heads.settings import HeadSettings

# With a few seeds, rounding flips a ReLU that is nearly at 0, and the two learners then part.
STEPS, SEED, STATES = 260, 6, 30
# The buffer wraps, the target is copied several times, and most late actions are greedy.
SETTINGS = HeadSettings(capacity=200, target_period=20, learning_starts=10, exploration=0.3, step_size=3e-4)


def random_table(actions, width, signed):
    random = np.random.default_rng(actions)
    features = random.normal(size=(STATES, width)).astype(np.float32) / width**0.5
    if not signed:
        features *= 4 * (random.random(features.shape) < 0.1) * np.sign(features)
    shape = STATES, actions, 2
    return TaskTable(
        features,
        random.integers(STATES, size=shape),
        3 * random.normal(size=shape),
        random.random(shape) < 0.08,
        random.dirichlet([1, 1], size=shape[:2]),
        random.dirichlet(np.ones(STATES)),
        time_limit=9,
        reward_decay=0.5,
    )


class KernelChance:
    """Stands in for a generator, so that `TableEnv` meets the chances that the kernel draws."""

    def __init__(self, stream):
        self.stream, self.step = stream, 0

    def choice(self, count, p):
        is_start = count == STATES
        drawn = draw(self.stream, self.step, START_DRAW if is_start else OUTCOME_DRAW)
        self.step += not is_start
        return np.searchsorted(np.cumsum(p), drawn / 2**32)


class ScriptedEnv(TableEnv):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._np_random = KernelChance(new_rules(SETTINGS, STEPS, seed).seed)
        return super().reset()


@dataclass(frozen=True, eq=False)
class Live(Task):
    rules: TaskTable
    id = family = "live"
    parse = None

    def make_env(self):
        return ScriptedEnv(self.rules)


def follow(learner, advance, task, settings, scaling, unit, alive=slice(None)):
    """Steps both learners, and compares every weight after each step."""
    width, actions = task.rules.observations.shape[1], task.rules.next_states.shape[1]
    head = new_head(width, actions, SEED)
    plain = PlainHead(head, lambda x: torch.from_numpy(scaling(x)), actions, learner.rules, settings, unit)
    steps, first = plain.steps(task.make_env(), SEED), head[2].weight.detach().clone()
    for _ in range(STEPS):
        advance()
        next(steps)
        assert learner.counts[UPDATES] == plain.updates
        expected = {f"head.{name}": tensor.numpy() for name, tensor in head.state_dict().items()}
        expected["head.0.weight"] = expected["head.0.weight"][:, alive]
        for name, weights in head_views(learner.head._replace(bias1=learner.bias), width).items():
            assert np.abs(weights - expected[name]).max() < settings.step_size / 10, name
    assert (head[2].weight - first).abs().max() > 20 * settings.step_size


CASES = [(2, 4, True, 1, 1), (7, 147, False, 3, 1), (18, 70, True, 5, 2)]


@pytest.mark.parametrize(("actions", "width", "signed", "n_step", "update_period"), CASES)
def test_from_a_table(actions, width, signed, n_step, update_period):
    settings = SETTINGS.model_copy(update={"n_step": n_step, "update_period": update_period})
    table = random_table(actions, width, signed)
    scaling = Scaling.fit(table.observations, settings)
    runs = TableRuns(table, np.arange(STATES), table.observations, scaling, reward_unit=2)
    learner = runs.start(settings, STEPS, SEED)
    follow(learner, lambda: runs.advance(learner, 1), Live(table), settings, scaling, 2, runs.alive)


@pytest.mark.parametrize(("actions", "width", "signed", "n_step", "update_period"), CASES)
def test_live(actions, width, signed, n_step, update_period):
    settings = SETTINGS.model_copy(update={"n_step": n_step, "update_period": update_period})
    task = Live(random_table(actions, width, signed))
    unit, scaling = survey(task).reward_unit, Scaling.fit(survey(task).observations, settings)
    assert unit != 1 and scaling.mean.any()
    with closing(Lockstep(FrozenDqn(task, lambda x: x, settings, STEPS), settings, [2, SEED])) as runs:
        follow(runs.runs[1].learner, lambda: runs.advance(1), task, settings, scaling, unit)


@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 1 / (1 - 0.8))])
def test_a_time_limit_bootstraps_and_an_ending_does_not(terminates, value):
    """One state that pays 1, in episodes of one step."""
    one, outcome = np.ones((1, 1)), np.ones((1, 1, 1))
    table = TaskTable(one, 0 * outcome, outcome, outcome * terminates, outcome, one[0], time_limit=1)
    runs = TableRuns(table, np.zeros(1), one, Scaling(0 * one[0], 0 * one[0], 1), reward_unit=0)
    learner = runs.start(HeadSettings(gamma=0.8, target_period=100, learning_starts=0), 5000, 0)
    runs.advance(learner, 5000)
    weights = head_views(learner.head, 1)
    hidden = np.maximum(weights["head.0.weight"][:, 0] + weights["head.0.bias"], 0)
    hidden = np.maximum(weights["head.2.weight"] @ hidden + weights["head.2.bias"], 0)
    assert weights["head.4.weight"] @ hidden + weights["head.4.bias"] == pytest.approx(value, abs=0.05)


def test_draws_are_uniform_and_independent():
    draws = np.array([[draw(7, step, column) for column in range(36)] for step in range(2000)]) / 2**32
    assert np.abs(draws.mean(axis=0) - 0.5).max() < 0.03
    assert np.abs(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(72)).max() < 0.1
