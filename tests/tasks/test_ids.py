import sys

import gymnasium
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from probe.errors import ProbeError
from probe.tasks.names import check_recorded_id, short_name, split_options, with_options
from probe.tasks.registry import find_task, make_env
from probe.tasks.user_envs import GivenEnv

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text("ab1 ,.+/'", max_size=6)
)


@given(st.dictionaries(st.sampled_from("abc"), SCALARS | st.lists(SCALARS) | st.tuples(SCALARS, SCALARS)))
def test_options_survive_in_an_id(options):
    assert repr(split_options(with_options("A-v0@3", options))) == repr(
        ("A-v0@3", dict(sorted(options.items())))
    )


@pytest.mark.parametrize(
    ("text", "env_id", "name"),
    [
        (" CartPole-v1+frame_stack=1", "CartPole-v1", "cartpole"),
        ("ALE/Breakout-v5@m0d1", "ALE/Breakout-v5@d1", "breakout-d1"),
        ("MinAtar/Breakout-v1", "MinAtar/Breakout-v1", "minatar-breakout"),
        ("minigrid:MiniGrid-Unlock-v0@03+observation_key=image", "MiniGrid-Unlock-v0@3", "minigrid-unlock-3"),
        ("Pendulum-v1+g=2+frame_stack=2", "Pendulum-v1+frame_stack=2+g=2", "pendulum-frame_stack-2-g-2"),
    ],
)
def test_a_task_has_one_id_and_a_short_name(text, env_id, name):
    assert (find_task(text).id, short_name(env_id)) == (env_id, name)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MiniGrid-FourRooms-v0"])
def test_frames_are_stacked_as_stable_baselines_stacks_them(env_id):
    ours, theirs = (
        make_env(f"{env_id}+frame_stack=3"),
        VecFrameStack(DummyVecEnv([lambda: make_env(env_id)]), 3),
    )
    theirs.seed(4)
    assert np.array_equal(ours.reset(seed=4)[0], theirs.reset()[0])
    for action in (0, 1, 1, 0):
        assert np.array_equal(ours.step(action)[0], theirs.step([action])[0][0])


def test_the_flags_build_the_id_that_is_stored(probe):
    flags = ["--frame-stack", 2, "--env-arg", "agent_view_size=5"]
    assert probe("collect", "--env", "MiniGrid-Unlock-v0@1", *flags, "--steps", 9, "--out", "a.h5").code == 0
    with h5py.File("a.h5") as file:
        assert file["observations"].shape[1:] == (5, 5, 6)
        assert "MiniGrid-Unlock-v0@1+agent_view_size=5+frame_stack=2" in file.attrs["settings"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["MiniGrid-Unlock-v0", "--observation-key", "mission"], "--observation-key: direction, image"),
        (["CartPole-v1", "--observation-key", "state"], "are not dicts"),
        (["CartPole-v1", "--env-arg", "gravity=3"], "unexpected keyword argument 'gravity'"),
        (["CartPole-v1", "--env-arg", "gravity"], "NAME=VALUE"),
        (["CartPole-v1", "--frame-stack", 1000], "from 1 to 64"),
        (["CartPole-v1@x"], "Layouts are written as in CartPole-v1@0-15"),
        (["ALE/Pong-v5", "--frame-stack", 2], "stacked in fours"),
        (["ALE/Pong-v5", "--env-arg", "frameskip=2"], "cannot be changed"),
        (["MinAtar/Brakeout-v1"], "Did you mean MinAtar/Breakout-v1"),
        (["mine.py:broken"], "ZeroDivisionError"),
        (["mine.py:number"], "returned a int"),
        (["mine.py:number", "--env-arg", "size=3"], "unexpected keyword argument 'size'"),
        (["gone.py:make_env"], "no file gone.py"),
        (["gone.npz"], "Cannot read the task's table"),
    ],
)
def test_refusals(probe, tmp_path, arguments, cause):
    (tmp_path / "mine.py").write_text("def broken():\n    1 / 0\n\ndef number():\n    return 3\n")
    assert probe("collect", "--out", "a.h5", "--env", *arguments).refused(cause)


@pytest.mark.parametrize(
    ("env_id", "extra"), [("MiniGrid-Unlock-v0", "minigrid"), ("MinAtar/Asterix-v1", "minatar")]
)
def test_a_missing_extra_gives_its_install_command(probe, monkeypatch, env_id, extra):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    monkeypatch.setitem(sys.modules, "minatar.gym", None)
    monkeypatch.delitem(gymnasium.registry, "MinAtar/Breakout-v1", raising=False)
    assert probe("collect", "--out", "a.h5", "--env", env_id).refused(f'pip install ".[{extra}]"')


@pytest.mark.parametrize(
    "env_id", ["mine.py:make_env", "mine:A-v0+frame_stack=2", "MinAtar/Asterix-v1+game=x"]
)
def test_a_stored_id_runs_no_code_unless_it_is_trusted(env_id):
    with pytest.raises(ProbeError, match="--trust"):
        check_recorded_id(env_id, trust=False)
    assert check_recorded_id(env_id, trust=True) == env_id
    assert check_recorded_id("MiniGrid-FourRooms-v0@3+frame_stack=2+goal=1,2", trust=False)


def test_editing_a_file_makes_another_task_and_moving_it_does_not(tmp_path):
    for name, steps in (("a", 5), ("b", 5), ("c", 6)):
        (tmp_path / f"{name}.py").write_text(
            f"import gymnasium\nmake_env = lambda: gymnasium.make('Acrobot-v1', {steps}00)"
        )
    first, moved, edited = (find_task(f"{tmp_path}/{name}.py:make_env").identity for name in "abc")
    assert first == moved != edited


def test_an_environment_given_in_python_is_copied():
    env = gymnasium.make("Pendulum-v1", g=3)
    task = GivenEnv.of(env)
    with task.make_env() as copy:
        copy.reset(seed=0)
        assert copy.unwrapped.g == 3
    assert not hasattr(env.unwrapped, "state")
    assert task.id != GivenEnv.of(gymnasium.make("Pendulum-v1", g=4)).id


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"next_states": [[0, 2], [1, 1]]}, "from 0 to 1"),
        ({"rewards": [0, 1]}, r"shape \(2,\), and not \(2, 2\)"),
        ({"rewards": [[0, np.nan], [0, 0]]}, "finite"),
        ({"starts": [1, 1]}, "sum to 1"),
        ({"time_limit": 0}, "time_limit"),
        ({"reward": [1]}, "But .* has .*reward"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, change, cause):
    good = {"next_states": [[0, 1], [1, 1]], "rewards": np.eye(2), "terminated": np.eye(2), "starts": [1, 0]}
    np.savez(tmp_path / "table.npz", **good | change)
    with pytest.raises(ProbeError, match=cause):
        find_task(str(tmp_path / "table.npz"))
