"""`play`, `inspect --check`, and Atari's frames beside those of the libraries."""

import cv2
import gymnasium
import numpy as np
import pytest
import torch
from encoders.references import kaixhin, mlp, saved
from gymnasium import wrappers
from stable_baselines3.common import atari_wrappers
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from versions import latest

from probe.encoders.playing import exceeds
from probe.tasks.registry import find_task, make_env

BREAKOUT = "BreakoutNoFrameskip-v4"


def test_episodes_that_are_all_alike_are_called_so(probe, tmp_path):
    table = torch.zeros(4, 48)
    table[1], table[0, 36], table[2, 35] = 1, 2, 2  # up, right along the edge, and down
    path = saved(tmp_path, {"a.weight": torch.eye(48), "b.weight": table})
    played = probe("play", path, "--env", latest("CliffWalking"), "--json").json
    assert (played["mean_return"], played["std_return"]) == (-13, 0)
    assert "all 10 episodes gave the same return" in probe("play", path, "--env", latest("CliffWalking")).out


@pytest.mark.parametrize(
    ("squash", "act"),
    [
        ("none", lambda x: x.clamp(-2, 2)),
        ("tanh", torch.tanh),
        ("scaled", lambda x: 2 * x.clamp(-1, 1)),
        ("tanh-scaled", lambda x: 2 * x.tanh()),
    ],
)
def test_each_squash_plays_its_own_policy(probe, tmp_path, squash, act):
    network, env = mlp(3, 16, 1).requires_grad_(False), gymnasium.make("Pendulum-v1", max_episode_steps=20)
    network[2].weight *= 5
    totals = [0.0, 0.0]
    for episode in (0, 1):
        state, _ = env.reset(seed=None if episode else 0)
        for _ in range(20):
            state, reward, *_ = env.step(act(network(torch.tensor(state))).numpy())
            totals[episode] += reward
    play = ["play", saved(tmp_path, network.state_dict()), "--env", "Pendulum-v1+max_episode_steps=20"]
    played = probe(*play, "--episodes", 2, "--assume", f"squash={squash}", "--json").json
    assert played["returns"] == pytest.approx(totals, 1e-4)
    assert played["std_return"] == pytest.approx(abs(totals[0] - totals[1]) / 2**0.5, 1e-3)
    assert "squash" not in played["notes"]
    assert "it is a guess that its actions take squash=tanh" in probe(*play, "--episodes", 1).err


def check(probe, tmp_path, state):
    arguments = ["inspect", saved(tmp_path, state), "--env", "CartPole-v1+max_episode_steps=100", "--check"]
    return probe(*arguments, "--episodes", 5, "--json").json["check"], probe(*arguments, "--episodes", 5).out


def test_the_returns_support_the_only_activation_that_plays(probe, tmp_path):
    # Under tanh both units say the same, and the first wins. Under the others, the second swamps it.
    lean = torch.tensor([0.1, 0.5, 10, 2])
    hidden = {"0.weight": torch.stack([lean, lean * 0]), "0.bias": torch.tensor([0.0, 50])}
    state = hidden | {"2.weight": torch.tensor([[0.0, 0], [1, 1]]), "2.bias": torch.tensor([0.0, -1])}
    found, text = check(probe, tmp_path, state)
    [guess] = found["guesses"]
    assert (guess["assumed"], guess["supported"], found["assume"]) == ("relu", "tanh", {"activation": "tanh"})
    assert found["agent"]["mean_return"] == 100
    assert "The returns support activation=tanh" in text
    assert "--assume activation=tanh" in text


@pytest.mark.parametrize(("sign", "verdict"), [(1, "cannot tell between relu, tanh"), (-1, "random actions")])
def test_the_returns_cannot_tell_if_all_play_alike(probe, tmp_path, sign, verdict):
    lean = sign * torch.tensor([0.1, 0.5, 10, 2])
    found, _ = check(probe, tmp_path, {"0.weight": torch.stack([-lean, lean]), "2.weight": torch.eye(2)})
    [guess] = found["guesses"]
    assert verdict in guess["verdict"]
    assert (guess["supported"], found["assume"]) == (None, {})


def test_a_check_needs_an_environment(probe, tmp_path):
    assert probe("inspect", saved(tmp_path, mlp(4, 8, 2).state_dict()), "--check").refused("--env ID")


def test_equal_policies_are_seldom_told_apart():
    draws = np.random.default_rng(0).exponential(size=(1000, 2, 10))
    assert np.mean([exceeds(*pair) or exceeds(*pair[::-1]) for pair in draws]) < 0.06
    assert np.mean([exceeds(first + 2, second) for first, second in draws]) > 0.9


def test_sticky_actions_are_named_and_tried(probe, tmp_path):
    path, short = saved(tmp_path, kaixhin()[0].state_dict()), "ALE/Freeway-v5+max_num_frames_per_episode=50"
    note = probe("play", path, "--env", short, "--episodes", 1, "--json").json["notes"]["sticky"]
    advised = note.rpartition("--env ")[2]
    assert make_env(advised).unwrapped.ale.getFloat("repeat_action_probability") == 0
    assert "sticky" not in probe("play", path, "--env", advised, "--episodes", 1, "--json").json["notes"]
    found = probe("inspect", path, "--env", short, "--check", "--episodes", 2, "--json").json["check"]
    assert [trial["value"] for trial in found["guesses"][-1]["trials"]] == ["on", "off"]


def test_a_game_that_is_registered_with_its_ram_keeps_it(monkeypatch):
    find_task(BREAKOUT)
    spec = gymnasium.spec(BREAKOUT)
    ram = gymnasium.envs.registration.EnvSpec(
        "Mine-v0", spec.entry_point, kwargs=spec.kwargs | {"obs_type": "ram"}
    )
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", ram)
    for env_id in ("Mine-v0", f"{BREAKOUT}+obs_type=ram"):
        assert make_env(env_id).reset(seed=0)[0].shape == (128,)


def cleanrls(env):
    """The wrappers of its Atari scripts, in their order."""
    env = atari_wrappers.MaxAndSkipEnv(atari_wrappers.NoopResetEnv(env))
    env = atari_wrappers.FireResetEnv(atari_wrappers.EpisodicLifeEnv(env))
    env = wrappers.TransformObservation(  # Gymnasium 0.29, which it pins, turns them grey with OpenCV
        wrappers.ResizeObservation(env, (84, 84)),
        lambda screen: cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY),
        gymnasium.spaces.Box(0, 255, (84, 84), np.uint8),
    )
    return DummyVecEnv([lambda: wrappers.FrameStackObservation(env, 4)])


def stable_baselines3s(env):
    return VecFrameStack(DummyVecEnv([lambda: atari_wrappers.AtariWrapper(env)]), 4)


@pytest.mark.parametrize(("frames", "wrap"), [("sb3", stable_baselines3s), ("cleanrl", cleanrls)])
def test_frames_are_the_librarys_own_across_lost_lives(frames, wrap):
    ours, theirs = make_env(BREAKOUT, frames), wrap(gymnasium.make(BREAKOUT))
    theirs.seed(0)
    pairs, lives = [(ours.reset(seed=0)[0], theirs.reset()[0])], set()
    for action in np.random.default_rng(0).integers(4, size=70):
        stack, *_, info = ours.step(action)
        pairs.append((stack, theirs.step([action])[0][0]))
        lives.add(info["lives"])
    assert len(lives) > 1
    for stack, expected in pairs:
        assert np.array_equal(stack, expected.transpose(2, 0, 1) if frames == "sb3" else expected)


@pytest.mark.parametrize("game", ["ALE/Pong-v5", BREAKOUT])
def test_an_atari_time_limit_counts_the_agents_steps(game):
    env = make_env(f"{game}+max_episode_steps=12")
    for _ in range(2):
        env.reset(seed=0)
        assert [env.step(0)[3] for _ in range(12)] == 11 * [False] + [True]


@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_a_seed_settles_a_minatar_episode_whatever_came_before(game):
    """A resumed Rainbow run relies on this."""
    episodes = []
    for earlier in (0, 1, 2):
        env = make_env(f"MinAtar/{game}-v0+sticky_action_prob=0.9")
        env.reset(seed=earlier)
        for _ in range(50):
            env.step(earlier)
        env.reset(seed=5)
        episodes.append([env.step(3)[0] for _ in range(10)])
    assert np.array_equal(episodes, [episodes[0]] * 3)
