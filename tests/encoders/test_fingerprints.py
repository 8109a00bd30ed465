"""Stored results are found by fingerprint, so those of the first release must stay."""

import math

import numpy as np
import pytest
import torch
from encoders.references import saved

from probe.encoders.formats import LoadOptions, load_agent
from probe.networks.example import Example


def three_layers(name, outputs):
    return {f"{name}.0": (8, 4), f"{name}.2": (8, 8), f"{name}.4": (outputs, 8)}


LAYOUTS = {
    "chain": ({"inner": (8, 4), "middle": (8, 8), "outer": (2, 8)}, (4,)),
    "encoder": ({"conv1": (32, 3, 4, 4), "conv2": (16, 32, 4, 4), "fc": (32, 1024)}, (15, 15, 3)),
    "actor and critic": (three_layers("actor", 2) | three_layers("critic", 1), (4,)),
    "cleanrl": ({"network.0": (120, 4), "network.2": (84, 120), "network.4": (2, 84)}, (4,)),
}


def counting(shapes):
    """Weights that no random generator is needed for."""
    return {
        f"{name}.weight": torch.arange(math.prod(shape)).view(shape) % 7 / 8 for name, shape in shapes.items()
    }


RELEASED = {
    "chain": "ad940156cfc41504",
    "encoder": "0e9572162fd1d9c2",
    "actor and critic": "6ea700290e68da0c",
    "cleanrl": "beac3ba48428fbc3",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_fingerprint_is_the_one_that_was_released(tmp_path, name):
    shapes, observation = LAYOUTS[name]
    example = Example(np.full((2, *observation), 200, np.uint8), 2)
    assert load_agent(saved(tmp_path, counting(shapes)), LoadOptions(), example).fingerprint == RELEASED[name]
