import subprocess
import sys
from itertools import islice
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch
from encoders.references import SAMPLES, kaixhin, needs_samples, saved
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import AtariPreprocessing

from probe.encoders.playing import walk
from probe.tasks.registry import make_env

STORED = Path(__file__).parents[1] / "stored"


def balancing(folder, sign=1):
    """Pushes the cart toward the side that the pole is falling to."""
    lean = sign * torch.tensor([0.1, 0.5, 10, 2])
    state = {"hidden.weight": torch.stack([-lean, lean]), "q.weight": torch.eye(2)}
    return saved(folder, state, f"balancing{sign}.pt")


def test_the_registered_maze():
    env = gymnasium.make("probe.gym:probe/Maze-v0", goal=(9, 10))
    check_env(env.unwrapped, skip_render_check=True)
    starts = {tuple(env.reset(seed=seed)[1].values()): seed for seed in range(1500)}
    assert len(starts) == 172
    assert (9, 10) not in starts
    image, _ = env.reset(seed=starts[9, 9])
    assert np.argwhere(image[..., 2]).tolist() == [[9, 9]]
    assert env.step(1)[1:] == (0, False, False, {"row": 9, "col": 9})  # a wall is on the left
    assert env.step(0)[1:4] == (1, True, False)
    env.reset(seed=starts[0, 0])
    assert [env.step(3)[3] for _ in range(100)] == [False] * 99 + [True]


def test_play_tells_a_good_agent_from_a_bad_one(probe, tmp_path):
    good, bad = (
        probe("play", balancing(tmp_path, sign), "--env", "CartPole-v1", "--episodes", 2, "--json").json
        for sign in (1, -1)
    )
    assert (good["returns"], good["mean_return"]) == ([500, 500], 500)
    assert bad["mean_return"] < 15


@needs_samples
@pytest.mark.parametrize(
    "name",
    [
        "sb3/dqn_CartPole-v1.zip",
        "sb3/ppo_CartPole-v1.zip",
        "sb3/qrdqn_CartPole-v1.zip",
        "tianshou/dqn_cartpole.pth",
        "tianshou/rainbow_cartpole.pth",
    ],
)
def test_the_sample_agents_play_well(probe, name):
    assert (
        probe("play", SAMPLES / name, "--env", "CartPole-v1", "--episodes", 2, "--json").json["mean_return"]
        > 200
    )


def test_collect_replays_in_the_real_environment(probe):
    counts = probe(
        "collect", "--env", "CartPole-v1", "--steps", 600, "--seed", 3, "--out", "data/cart.h5", "--json"
    ).json
    with h5py.File("data/cart.h5") as file:
        observations, actions, lengths = (
            iter(file["observations"][:]),
            iter(file["actions"][:]),
            file["episode_steps"][:],
        )
    assert (counts["episodes"], counts["steps"]) == (len(lengths), 600)
    env = gymnasium.make("CartPole-v1")
    for episode, length in enumerate(lengths):
        assert np.array_equal(env.reset(seed=None if episode else 3)[0], next(observations))
        for _ in range(length):
            assert np.array_equal(env.step(next(actions))[0], next(observations))
    assert probe("collect", "--env", "CartPole-v1", "--out", "data/cart.h5").refused("already exists")


def test_env_is_short_for_collect_then_measure(probe, tmp_path):
    path = balancing(tmp_path)
    source = ["--env", "CartPole-v1", "--policy", path]
    assert probe("collect", *source, "--steps", 600, "--out", "cart.h5", "--json").json["episodes"] == 2
    long, short = (
        probe("measure", path, *data, "--transitions", 60, "--json").json[0]
        for data in (["--data", "cart.h5"], source)
    )
    assert long | {"source": ""} == short | {"source": ""}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--env", "Cartpole-v1"], "Did you mean CartPole-v1"),
        (["--env", "MountainCar-v0"], "shape (2,), but the network takes 4"),
        (["--env", "Blackjack-v1"], "Tuple observations"),
        (["--env", "CartPole-v1", "--assume", "output=features"], "--assume output=q-values"),
        (["--env", "CartPole-v1", "--assume", "scael=2"], "Did you mean 'scale'"),
        (["--env", "CartPole-v1", "--assume", "scale=0"], "positive number"),
    ],
)
def test_play_refusals(probe, tmp_path, arguments, cause):
    assert probe("play", balancing(tmp_path), *arguments).refused(cause)


def test_atari_frames_match_gymnasiums_own_preprocessing():
    ours = make_env("BreakoutNoFrameskip-v4")
    theirs = AtariPreprocessing(gymnasium.make("BreakoutNoFrameskip-v4"), noop_max=0)
    stack, _ = ours.reset(seed=0)
    theirs.reset(seed=0)
    theirs.unwrapped.restore_state(ours.unwrapped.clone_state())
    for action in [2, 2, 3, 0, 3, 3]:
        following = ours.step(action)[0]
        assert np.array_equal(following[-1], theirs.step(action)[0])
        assert np.array_equal(following[:-1], stack[1:])
        assert not np.array_equal(following[-1], stack[-1])
        stack = following


def test_a_game_goes_on_after_a_lost_life_without_the_agent_firing():
    steps = islice(walk(make_env("BreakoutNoFrameskip-v4"), lambda _: 0, 0, 0), 400)
    assert any(step.terminated for step in steps)


def test_a_rainbow_gets_the_frames_that_it_was_trained_on(probe, tmp_path):
    path = saved(tmp_path, kaixhin()[0].state_dict())
    assert (
        probe("collect", "--env", "ALE/Freeway-v5", "--policy", path, "--steps", 5, "--out", "frames.h5").code
        == 0
    )
    with h5py.File("frames.h5") as file:
        assert file["observations"][0].any(axis=(1, 2)).tolist() == [False, False, False, True]
        assert len(file["infos/lives"]) == 5
    [result] = probe("measure", path, "--env", "ALE/Freeway-v5", "--transitions", 8, "--json").json
    assert "kaixhin frames" in result["source"]
    assert probe("play", path, "--env", "ALE/Pong-v5").refused("3 outputs", "Discrete(6)")


def test_without_the_atari_extra_the_message_says_how_to_get_it():
    code = "import sys; sys.modules['ale_py'] = None; import probe.tasks.registry as envs;"
    code += "envs.make_env('ALE/Pong-v5')"
    assert (
        'pip install ".[atari]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize(
    ("pattern", "env"),
    [
        ("checkpoints/*/*.pt", ["--env", "probe/Maze-v0", "--maze", STORED / "maze.txt"]),
        ("rainbow/checkpoints/*/*.pt", ["--env", "CartPole-v1"]),
    ],
)
def test_our_own_agents_play_where_they_were_trained(probe, pattern, env):
    [agent] = (STORED / "version-1").glob(pattern)
    play = ["play", agent, "--epsilon", 0.5, "--json"]
    assert probe(*play).json["returns"] == probe(*play, *env).json["returns"]


def test_another_agent_needs_its_environment_named(probe, tmp_path):
    assert probe("play", balancing(tmp_path)).refused("--env")
