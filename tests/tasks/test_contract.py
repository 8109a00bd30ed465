"""What every family of tasks must do."""

import pickle

import gymnasium
import numpy as np
import pytest
from versions import latest

from probe.tasks.layouts import LayoutSet
from probe.tasks.registry import FAMILIES, find_task
from probe.tasks.shifts import Shifted
from probe.tasks.user_envs import GivenEnv

FACTORY = """
import gymnasium

def make_env(g=10.0):
    return gymnasium.make("Pendulum-v1", g=g)
"""
PACKAGE = """
import gymnasium

gymnasium.register("Swing-v0", "gymnasium.envs.classic_control:PendulumEnv", kwargs={"g": 2})
"""
TABLES = [
    "probe/Maze-v0@3,4",
    "FrozenLake-v1",
    "FrozenLake-v1+is_slippery=False+map_name=8x8",
    latest("CliffWalking"),
    latest("Taxi"),
    "{folder}/chain.npz",
    "MiniGrid-Empty-Random-6x6-v0@2+goal=1,3",
    "MiniGrid-Empty-5x5-v0@0+observation_key=direction,image",
    "MiniGrid-DoorKey-5x5-v0@0-3,7",
    "MiniGrid-DoorKey-5x5-v0@0-2+shift=recolour:2",
    "MiniGrid-Empty-Random-5x5-v0@1+shift=colour:0.2+wrapper=RGBImgObsWrapper",
    "probe/Maze-v0@3,4@0-5+shift=translation:0.1",
    f"{latest('Taxi')}@0-9",
]
LIVE = [
    "CartPole-v1+frame_stack=3",
    "ALE/Freeway-v5@m1+repeat_action_probability=0.1",
    "MinAtar/Breakout-v1+sticky_action_prob=0.5",
    "MiniGrid-FourRooms-v0+frame_stack=2",
    "MiniGrid-Dynamic-Obstacles-5x5-v0@1",
    "{folder}/envs.py:make_env+g=3.5",
    "{given}",
    "{given}@0-99+shift=dropout:0.2",
    "{folder}/envs.py:make_env@5-50+g=2",
    "ALE/Freeway-v5@m1+shift=background:0.5",
    "MinAtar/Breakout-v1+shift=noise:0.1",
    "MiniGrid-Dynamic-Obstacles-5x5-v0@1-2",
    "FrozenLake-v1@0-50+shift=noise:0.2",
    "contract_envs:Swing-v0",
]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    (folder / "envs.py").write_text(FACTORY)
    (folder / "contract_envs.py").write_text(PACKAGE)
    np.savez(
        folder / "chain.npz",
        next_states=[[[0, 0], [1, 0]], [[0, 0], [2, 0]], [[1, 1], [2, 2]]],
        probabilities=[[[1, 0], [0.7, 0.3]]] * 3,
        rewards=[[[0, 0], [0, -1]], [[0, 0], [0, -1]], [[0, 0], [5, 0]]],
        terminated=[[[0, 0], [0, 0]], [[0, 0], [0, 0]], [[0, 0], [1, 0]]],
        starts=[0.5, 0.5, 0],
        time_limit=9,
    )
    given = GivenEnv.of(lambda: gymnasium.make("MountainCar-v0"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda text: find_task(text.format(folder=folder, given=given.id))


def walk(task, seed, steps):
    """(observation, action, reward, next observation, terminated, truncated) of random actions."""
    with task.make_env() as env:
        env.action_space.seed(0)
        observation, _ = env.reset(seed=seed)
        for _ in range(steps):
            assert observation in env.observation_space
            action = env.action_space.sample()
            following, reward, terminated, truncated, _ = env.step(action)
            yield observation, action, reward, following, terminated, truncated
            observation = env.reset()[0] if terminated or truncated else following


def test_every_family_is_here(named):
    assert {type(named(text)) for text in TABLES + LIVE} == {*FAMILIES, LayoutSet, Shifted}


@pytest.mark.parametrize("text", TABLES + LIVE)
def test_a_task_is_a_value_that_its_id_names(named, text):
    task = named(text)
    assert task.id.endswith(text.rpartition("}")[2])
    assert {task} == {find_task(task.id), pickle.loads(pickle.dumps(task))}
    assert (task.table() is not None) == (text in TABLES)


def test_different_tasks_have_different_identities(named):
    assert len({named(text).identity for text in TABLES + LIVE}) == len(TABLES + LIVE)


@pytest.mark.parametrize("text", LIVE + TABLES[:2])
def test_the_seed_decides_what_happens(named, text):
    first, again, other = ([step[3] for step in walk(named(text), seed, 60)] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("text", TABLES)
def test_the_table_explains_every_step_of_the_environment(named, text):
    """Follows the set of states that agree with all that was seen. It must never be empty."""
    task = named(text)
    table = task.table()
    np.testing.assert_allclose(table.probabilities.sum(axis=2), 1)
    views = table.observations.reshape(len(table.starts), -1)
    states, length = np.flatnonzero(table.starts), 0
    for observation, action, reward, following, terminated, truncated in walk(task, 0, 1500):
        states, length = states[(views[states] == np.ravel(observation)).all(axis=1)], length + 1
        reached = table.next_states[states, action]
        paid = table.rewards[states, action] * (1 - table.reward_decay * length / table.time_limit)
        fits = (table.probabilities[states, action] > 0) & np.isclose(paid, reward)
        fits &= table.terminated[states, action] == terminated
        states = np.unique(reached[fits & (views[reached] == np.ravel(following)).all(axis=2)])
        assert len(states)
        assert terminated or truncated == (length == table.time_limit)
        if terminated or truncated:
            states, length = np.flatnonzero(table.starts), 0
