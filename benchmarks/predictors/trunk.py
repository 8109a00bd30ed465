"""The architecture that every encoder of a population has, and how `probe` is to read its weights."""

from collections import OrderedDict

from torch import nn

from probe.networks.agent import seeded

FILTERS, KERNEL = 16, 3
ASSUME = {
    "activation": "relu",
    "output": "features",
    "scale": 1,
    "stored": "hwc",
    "layout": "chw",
    "strides": 1,
    "padding": 0,
}


def new_trunk(shape: tuple[int, ...], width: int, seed: int) -> nn.Sequential:
    """MinAtar's usual network (Young and Tian 2019), from images of `shape` (C, H, W) to `width` features."""
    channels, rows, columns = shape
    with seeded(seed):
        return nn.Sequential(
            OrderedDict(
                conv=nn.Conv2d(channels, FILTERS, KERNEL),
                conv_relu=nn.ReLU(),
                flatten=nn.Flatten(),
                fc=nn.Linear(FILTERS * (rows - KERNEL + 1) * (columns - KERNEL + 1), width),
                fc_relu=nn.ReLU(),
            )
        )
