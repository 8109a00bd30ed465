"""The architecture that every encoder of a population has, and how `probe` is to read its weights."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from probe.networks.agent import seeded
from probe.tasks.atari import AtariGame
from probe.tasks.registry import find_task

ATARI_SHAPE, BRIGHTEST = (4, 84, 84), 255
ATARI_KERNEL = 5  # and the stride, so patches do not overlap


def is_atari(env_id: str) -> bool:
    return isinstance(find_task(env_id), AtariGame)


def conventions(env_id: str) -> dict[str, Any]:
    """The `assume` of `probe.transfer`."""
    shared = {"activation": "relu", "output": "features", "layout": "chw"}
    if is_atari(env_id):
        return shared | {"scale": BRIGHTEST, "strides": [ATARI_KERNEL] * 2, "padding": [0, 0]}
    return shared | {"scale": 1, "stored": "hwc", "strides": 1, "padding": 0}


def _convolutions(shape: tuple[int, ...]) -> dict[str, nn.Module]:
    """Those of data-efficient Rainbow (van Hasselt et al. 2019), or MinAtar's (Young and Tian 2019)."""
    if shape == ATARI_SHAPE:
        return {
            "conv": nn.Conv2d(shape[0], 32, ATARI_KERNEL, stride=ATARI_KERNEL),
            "conv_relu": nn.ReLU(),
            "conv2": nn.Conv2d(32, 64, ATARI_KERNEL, stride=ATARI_KERNEL),
            "conv2_relu": nn.ReLU(),
        }
    return {"conv": nn.Conv2d(shape[0], 16, kernel_size=3), "conv_relu": nn.ReLU()}


def new_trunk(shape: tuple[int, ...], width: int, seed: int) -> nn.Sequential:
    """From images of `shape` (C, H, W) to `width` features."""
    with seeded(seed):
        trunk = nn.Sequential(OrderedDict(_convolutions(tuple(shape)), flatten=nn.Flatten()))
        trunk.add_module("fc", nn.Linear(trunk(torch.zeros(1, *shape)).shape[1], width))
        trunk.add_module("fc_relu", nn.ReLU())
    return trunk
