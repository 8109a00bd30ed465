"""What `probe.load` gives."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

import probe
from probe.errors import ProbeError

MAZE_AGENT = Path(__file__).parents[2] / "checkpoints" / "example-fta.pt"


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU())


@pytest.mark.parametrize(
    ("encoder", "assume", "right", "wrong", "wanted"),
    [
        (small, {}, (2, 4), (2, 5), "(N, 4)"),
        (small, {}, (2, 4), (4,), "(N, 4)"),
        (small, {}, (2, 4), (2, 3, 4), "(N, 4)"),
        (small, {"mean": "1,2,3,4"}, (2, 4), (2, 5), "(N, 4)"),
        (MAZE_AGENT, {}, (2, 15, 15, 3), (2, 7, 7, 3), "(N, 3, 15, 15) or (N, 15, 15, 3)"),
        (MAZE_AGENT, {}, (2, 3, 15, 15), (15, 15, 3), "(N, 3, 15, 15) or (N, 15, 15, 3)"),
    ],
)
def test_observations_of_another_shape_are_told_the_right_one(encoder, assume, right, wrong, wanted):
    module = probe.load(encoder() if callable(encoder) else encoder, assume=assume)
    assert module(torch.ones(right)).shape == (2, module.features_dim)
    with pytest.raises(ProbeError, match=re.escape(f"of shape {wanted}, and not {wrong}.")):
        module(torch.ones(wrong))
