"""The network that a child starts from."""

import numpy as np
import torch
from torch import nn

from probe.encoders.formats import LoadOptions, load_agent
from probe.networks.example import Example
from probe.networks.inputs import prepare
from probe.networks.rainbow import build
from probe.training.rainbow import design
from probe.training.rainbow.settings import Settings


def test_a_child_sees_the_blank_frames_of_a_stack_as_its_parent_does(tmp_path):
    network = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 2))
    torch.save(network.state_dict(), tmp_path / "dqn.pt")
    first_step = np.float32([[0, 0, 4, 5]])
    options = LoadOptions({"mean": 3, "stack": 2, "output": "q-values"})
    parent = load_agent(tmp_path / "dqn.pt", options, Example(first_step))
    architecture = design.like(parent, 2, Settings())
    design.transplant(parent, child := build(architecture), 1)
    features = child.run(prepare(first_step, architecture.conventions()), ["linear1"])["linear1"]
    torch.testing.assert_close(features, network[:2](torch.tensor([[0.0, 0, 1, 2]])))
