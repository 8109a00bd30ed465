"""`--learner dqn` over whole runs, against Stable-Baselines3's DQN, and against Atari's bare emulator."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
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
from probe.networks.blocks import Residual
from probe.networks.network import OUTPUT, Agent
from probe.tasks.registry import find_task
from probe.tasks.task import Task
from probe.training.heads.baselines import UnfrozenDqn
from probe.training.heads.dqn import FrozenDqn
from probe.training.heads.networks import frozen_features
from probe.training.heads.settings import HeadSettings, head_settings

MINATAR, MINIGRID = "MinAtar/Breakout-v1", "MiniGrid-FourRooms-v0@3"
SEEDS, ROUNDS, FEATURES = list(range(8)), 3, 128
STEPS, ATARI_STEPS, SB3_STEPS, TRAINING_STEPS = 40_000, 2_000, 4_000, 6_000


def _imported(network: nn.Sequential, task: Task) -> Agent:
    """As a user's file of weights is read."""
    with tempfile.TemporaryDirectory() as folder, closing(task.make_env()) as env:
        torch.save(network.state_dict(), Path(folder, "weights.pt"))
        return load_agent(Path(folder, "weights.pt"), LoadOptions(), env_example(env))


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def tuned(channels: int, side: int) -> nn.Sequential:
    """MinAtar's own network."""
    linear = nn.Linear(16 * (side - 2) ** 2, FEATURES)
    return nn.Sequential(nn.Conv2d(channels, 16, 3), nn.ReLU(), nn.Flatten(), linear, nn.ReLU())


def residual(channels: int, side: int) -> nn.Sequential:
    block = Residual(_convolution(16, 16), _convolution(16, 16))
    stem = _convolution(channels, 16), nn.MaxPool2d(2), block, nn.ReLU(), nn.Flatten()
    return nn.Sequential(*stem, nn.Linear(16 * (side // 2) ** 2, FEATURES), nn.LayerNorm(FEATURES), nn.Tanh())


def group_norm(channels: int, side: int) -> nn.Sequential:
    first = _convolution(channels, 16), nn.GroupNorm(4, 16), nn.ELU()
    second = _convolution(16, 32, stride=2), nn.ELU(), nn.AvgPool2d(2), nn.Flatten()
    return nn.Sequential(*first, *second, nn.Linear(32 * (side // 4) ** 2, FEATURES), nn.ELU())


def perceptron(channels: int, side: int) -> nn.Sequential:
    first = nn.Flatten(), nn.Linear(channels * side**2, 256), nn.LayerNorm(256), nn.GELU()
    return nn.Sequential(*first, nn.Linear(256, FEATURES), nn.Tanh())


CASES = [(MINATAR, design) for design in (tuned, residual, group_norm, perceptron)] + [(MINIGRID, tuned)]


def trained_encoder(task: Task, design: Callable[[int, int], nn.Module], steps: int) -> Agent:
    """A module of that design, after DQN has trained it for `steps`."""
    with closing(task.make_env()) as env, seeded(0):
        side, _, channels = env.observation_space.shape
        options = LoadOptions(assume={"layout": "chw", "scale": 1})
        agent = load_agent(design(channels, side), options, env_example(env))
        settings = head_settings(task.family, steps, {"step_size": 2.5e-4})
        learner = UnfrozenDqn(task, agent, OUTPUT, settings, steps).new_learner(0, settings)
        cpu_seconds(lambda: list(islice(learner.steps(env, 0), steps)))
    return replace(agent, network=learner.network[0].network)


def _sb3_microseconds(task: Task, agent: Agent, settings: HeadSettings) -> float:
    """At its best: the bare encoder is an observation wrapper, so that its buffer holds features too."""
    encoder = agent.network.function

    @torch.inference_mode()
    def encode(observation: np.ndarray) -> np.ndarray:
        return encoder(torch.from_numpy(observation).float().permute(2, 0, 1)[None]).numpy()[0]

    features = gymnasium.spaces.Box(-np.inf, np.inf, (FEATURES,))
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


def _our_microseconds(task: Task, agent: Agent, layer: str, steps: int) -> float:
    """With the encoding of a table, and the making of environments and buffers."""
    settings = head_settings(task.family, steps, {"learning_starts": 32})
    new_runs = partial(FrozenDqn, task, frozen_features(agent, layer), settings, steps)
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


def design_row(env_id: str, design: Callable[[int, int], nn.Module]) -> list[object]:
    task = find_task(env_id)
    agent, settings = trained_encoder(task, design, TRAINING_STEPS), head_settings(task.family, STEPS, {})
    theirs, ours = _medians(
        partial(_sb3_microseconds, task, agent, settings),
        partial(_our_microseconds, task, agent, OUTPUT, STEPS),
    )
    name = f"{env_id}, {design.__name__}"
    return [name, "SB3's DQN", round(theirs), round(ours, 1), f"{theirs / ours:.1f}× as fast"]


def atari_row() -> list[object]:
    task = find_task("ALE/Pong-v5")
    agent = _nature_agent(task)
    bare, ours = _medians(
        partial(_bare_microseconds, task, agent),
        partial(_our_microseconds, task, agent, agent.network.default_layer, ATARI_STEPS),
    )
    return [task.id, "emulator and encoder", round(bare), round(ours), f"{ours / bare:.2f}× as long"]


def run() -> None:
    rows = [*(design_row(*case) for case in CASES), atari_row()]
    print_table(["µs per step", "baseline", "it takes", "we take", "ratio"], rows)
