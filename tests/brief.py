"""Encoders and settings with which a run takes a moment."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from probe.runs.learner import Options
from probe.runs.learners.rainbow.learner import Rainbow
from probe.tasks.registry import find_task

CARTPOLE, SMALL_MAZE = "CartPole-v1", "....\n.#.G\n...."
BRIEF = {"episodes": 2, "longest_game": 30, "transitions": 20, "n_step": 3, "batch": 8, "evaluate_every": 30}
BRIEFLY = ["--steps", 60, "--jobs", 1, *(f"--set={name}={value}" for name, value in BRIEF.items())]


def save_table(path, seed, states=173):
    """Features of a maze's every state, which are sparser with a higher seed."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    features = np.maximum(np.random.default_rng(seed).normal(size=(states, 32)) - 0.3 * seed, 0)
    with open(path, "wb") as file:
        np.savez(file, features=features.astype(np.float32))
    return path


def q_network(seed, activation=nn.ReLU, inputs=4, actions=2):
    torch.manual_seed(seed)
    layers = nn.Linear(inputs, 16), activation(), nn.Linear(16, 16), activation(), nn.Linear(16, actions)
    return nn.Sequential(*layers)


def scratch_run(env, seed, steps=None, network=None, changes=None):
    """Of Rainbow, evaluated in full."""
    options = Options(steps, changes or {}, network=network, in_full=True)
    return Rainbow.plan(None, find_task(env), seed, options)[0]


_POLES = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
# Demonstrations for CartPole, which push the cart the way that the pole leans.
BALANCING = {"observations": _POLES, "actions": (_POLES[:, 2] > 0) * 1, "episodes": np.arange(50) // 10}
