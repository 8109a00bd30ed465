"""A user's files, and a way to run the command line. Only the public interface is used here."""

import io
import json
import runpy
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import nn

MAZE = "...\n.#G\n"
CELLS = 5
TINY_RAINBOW = "--set hidden=4 --set atoms=3 --set batch=4 --set episodes=2 --set transitions=10"

# Between them, the two losses use all that docs/losses.md promised.
LOSSES = """
import torch
from torch.nn import functional

from probe.training.auxiliary import AuxiliaryLoss, Batch, Setup, mlp


class InverseDynamics(AuxiliaryLoss):
    defaults = {"weight": 1e-3, "hidden": 64}

    def __init__(self, setup):
        super().__init__(setup)
        hidden = self.settings["hidden"]
        self.head = torch.nn.Sequential(
            torch.nn.Linear(2 * setup.width, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 4)
        )

    def forward(self, batch):
        both = torch.cat([batch.features(batch.states), batch.features(batch.next_states)], dim=-1)
        return functional.cross_entropy(self.head(both), batch.actions)


class Everything(AuxiliaryLoss):
    defaults = {"weight": {"relu": 0.1, "relu-l": 0.2, "fta": 0.3}, "step_size": 1e-3, "momentum": 0.5}
    stacks = True

    def __init__(self, setup):
        super().__init__(setup)
        assert isinstance(setup, Setup) and setup.settings == self.settings
        assert (setup.width, tuple(setup.conv_shape), self.settings["weight"]) == (32, (16, 1, 2), 0.1)
        assert (setup.maze.shape, setup.maze.n_states, setup.maze.goal) == ((2, 3), 5, 4)
        self.head = mlp(setup.width, 4 * 2)

    def forward(self, batch):
        assert isinstance(batch, Batch)
        rows = batch.states.shape
        assert rows[-1] == 32 and batch.actions.shape == batch.next_states.shape == rows
        assert torch.equal(batch.terminated, batch.next_states == 4)
        assert torch.equal(batch.rewards, batch.terminated.float())
        assert batch.images(batch.states).shape == (*rows, 3, 2, 3)
        assert batch.uniform(7).shape == (*rows[:-1], 7)
        drawn = [batch.sample_states(), batch.shifted(batch.states, probability=0.5)]
        for states in [*drawn, *batch.sample_pairs(offset=2), *batch.sample_discounted_pairs(gamma=0.5)]:
            assert states.shape == rows
        for network in ("online", "target", "momentum"):
            for outputs, width in [(batch.features, 32), (batch.values, 4), (batch.convolved, 32)]:
                found = outputs(batch.states, network=network)
                assert (found.shape, found.requires_grad) == ((*rows, width), network == "online")
        guesses = batch.chosen(self.head(batch.features(drawn[1])))
        return batch.mse(guesses[..., 0], batch.rewards) + batch.mean(guesses[..., 1].square())

    def refresh_targets(self):
        open("refresh_targets.called", "w").close()

    def after_update(self):
        open("after_update.called", "w").close()
"""

FACTORY = """
from torch import nn


def build():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 2))
"""


class Printed(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(command, expect=0):
    """`python -m probe COMMAND`, in this process and its current folder."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with mock.patch.object(sys, "argv", ["probe", *shlex.split(command)]):
        try:
            with redirect_stdout(out), redirect_stderr(err):
                runpy.run_module("probe", run_name="__main__")
        except SystemExit as stop:
            code = stop.code or 0
    assert expect is None or code == expect, f"probe {command}\n{err.getvalue()}"
    return Printed(code, out.getvalue(), err.getvalue())


def _filled(network):
    """NumPy draws the same weights on every processor."""
    random = np.random.default_rng(0)
    for weights in network.parameters():
        weights.data = torch.tensor(random.uniform(-0.3, 0.5, weights.shape), dtype=torch.float32)
    return network


def maze_network():
    return _filled(
        nn.Sequential(nn.Flatten(), nn.Linear(18, 8), nn.ReLU(), nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 4))
    )


def cartpole_network():
    return _filled(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 2)))


def write_files():
    """What the user brings, in the current folder."""
    random = np.random.default_rng(0)
    Path("maze.txt").write_text(MAZE)
    Path("losses.py").write_text(LOSSES)
    Path("factory.py").write_text(FACTORY)
    torch.save(maze_network().state_dict(), "outside.pth")
    torch.save(cartpole_network().state_dict(), "cart.pth")
    np.savez("table.npz", features=random.random((CELLS, 3)))
    np.savez(
        "features.npz",
        features=random.random((60, 5)),
        next_features=random.random((60, 5)),
        q_values=random.random((60, 2)),
        episodes=np.arange(60) // 6,
        room=np.arange(60) % 2,
    )
    np.savez("replay.npz", observations=random.random((60, 4)), dones=np.arange(60) % 6 == 5)
