"""`--learner dqn` over whole runs, against Stable-Baselines3's DQN, and against Atari's bare emulator."""

import tempfile
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from torch import nn

from benchmarks.timing import cpu_seconds
from probe.cli.output import print_table
from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.playing import env_example
from probe.networks.agent import seeded
from probe.networks.network import Agent
from probe.tasks.registry import find_task
from probe.tasks.task import Task
from probe.training.heads.baselines import UnfrozenDqn
from probe.training.heads.dqn import FrozenDqn
from probe.training.heads.networks import frozen_features
from probe.training.heads.settings import HeadSettings, head_settings

SEEDS, ROUNDS = list(range(8)), 3
STEPS, ATARI_STEPS, SB3_STEPS, TRAINING_STEPS = 40_000, 2_000, 4_000, 6_000


def _imported(network: nn.Sequential, task: Task) -> Agent:
    """As a user's file of weights is read."""
    with tempfile.TemporaryDirectory() as folder, closing(task.make_env()) as env:
        torch.save(network.state_dict(), Path(folder, "weights.pt"))
        return load_agent(Path(folder, "weights.pt"), LoadOptions(), env_example(env))


def trained_agent(task: Task, steps: int) -> Agent:
    """MinAtar's own network, with 128 features, after DQN has trained it for `steps`."""
    with closing(task.make_env()) as env, seeded(0):
        side, _, channels = env.observation_space.shape
        layers = nn.Conv2d(channels, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * (side - 2) ** 2, 128)
        agent = _imported(nn.Sequential(*layers, nn.ReLU(), nn.Linear(128, env.action_space.n)), task)
        settings = head_settings(task.family, steps, {"step_size": 2.5e-4})
        scratch = UnfrozenDqn(task, agent, agent.network.default_layer, settings, steps)
        learner = scratch.new_learner(0, settings)
        cpu_seconds(lambda: list(islice(learner.steps(env, 0), steps)))
    return Agent(agent.format, learner.network[0].network, agent.conventions, agent.fingerprint)


def _sb3_microseconds(task: Task, agent: Agent, settings: HeadSettings) -> float:
    """At its best: the bare encoder is an observation wrapper, so that its buffer holds features too."""
    convolution, linear = (layer.affine for layer in agent.network.trunk[:2])
    encoder = nn.Sequential(convolution, nn.ReLU(), nn.Flatten(0), linear, nn.ReLU())

    @torch.inference_mode()
    def encode(observation: np.ndarray) -> np.ndarray:
        return encoder(torch.from_numpy(observation).float().permute(2, 0, 1)).numpy()

    features = gymnasium.spaces.Box(-np.inf, np.inf, (128,))
    model = DQN(
        "MlpPolicy",
        gymnasium.wrappers.TransformObservation(task.make_env(), encode, features),
        buffer_size=STEPS,
        learning_starts=32,
        batch_size=32,
        train_freq=settings.update_period,
        target_update_interval=settings.target_period * settings.update_period,
        exploration_fraction=settings.exploration,
        policy_kwargs={"net_arch": [64, 64]},
        device="cpu",
        seed=0,
    )
    model.set_logger(Logger(None, []))
    cpu_seconds(lambda: model.learn(100))
    return cpu_seconds(lambda: model.learn(SB3_STEPS)) / SB3_STEPS * 1e6


def _our_microseconds(task: Task, agent: Agent, steps: int) -> float:
    """With the encoding of a table, and the making of environments and buffers."""
    settings = head_settings(task.family, steps, {"learning_starts": 32})
    new_runs = partial(FrozenDqn, task, frozen_features(agent, agent.network.default_layer), settings, steps)
    new_runs().seconds(SEEDS)  # loads the kernels
    outcomes = []
    seconds = cpu_seconds(lambda: outcomes.extend(new_runs().learn(SEEDS)))
    assert all(learned.error is None for _, learned in outcomes)
    return seconds / (len(SEEDS) * steps) * 1e6


def _bare_microseconds(task: Task, agent: Agent) -> float:
    """Eight emulators with random actions, and one forward pass for each step of them all."""
    envs = [task.make_env() for _ in SEEDS]
    observations = np.stack([env.reset(seed=seed)[0] for seed, env in zip(SEEDS, envs, strict=True)])
    actions = np.random.default_rng(0).integers(envs[0].action_space.n, size=(ATARI_STEPS // 4, len(envs)))

    @torch.inference_mode()
    def play() -> None:
        for chosen in actions:
            for lane, env in enumerate(envs):
                observations[lane], _, terminated, truncated, _ = env.step(chosen[lane])
                if terminated or truncated:
                    env.reset()
            agent.network(torch.from_numpy(observations).float() / 255)

    return cpu_seconds(play) / actions.size * 1e6


def _nature_agent(task: Task) -> Agent:
    with seeded(0):
        layers = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3), nn.Linear(3136, 512)
        return _imported(nn.Sequential(*layers, nn.Linear(512, 6)), task)


def _medians(*timings: partial[float]) -> list[float]:
    """They take turns, so that a drift in the machine's speed falls on all alike."""
    return [
        median(one) for one in zip(*([timing() for timing in timings] for _ in range(ROUNDS)), strict=True)
    ]


def run() -> None:
    rows = []
    for env_id in ("MinAtar/Breakout-v1", "MiniGrid-FourRooms-v0@3"):
        task = find_task(env_id)
        agent, settings = trained_agent(task, TRAINING_STEPS), head_settings(task.family, STEPS, {})
        theirs, ours = _medians(
            partial(_sb3_microseconds, task, agent, settings), partial(_our_microseconds, task, agent, STEPS)
        )
        rows.append([env_id, "SB3's DQN", round(theirs), round(ours, 1), f"{theirs / ours:.1f}× as fast"])
    task = find_task("ALE/Pong-v5")
    agent = _nature_agent(task)
    bare, ours = _medians(
        partial(_bare_microseconds, task, agent), partial(_our_microseconds, task, agent, ATARI_STEPS)
    )
    rows.append([task.id, "emulator and encoder", round(bare), round(ours), f"{ours / bare:.2f}× as long"])
    print_table(["µs per step", "baseline", "it takes", "we take", "ratio"], rows)
