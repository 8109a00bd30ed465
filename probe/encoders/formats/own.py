"""Our own agents, in the form that others' are measured in."""

from pathlib import Path

from torch import nn

from probe.constants import GAMMA
from probe.encoders.maze_checkpoint import Checkpoint, read_checkpoint
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint, read_rainbow
from probe.networks.agent import MazeTrunk
from probe.networks.chain import Chain, Layer, Readout
from probe.networks.conventions import Q_VALUES, Conventions
from probe.networks.example import Example
from probe.networks.inputs import prepare, shape_mismatch, takes
from probe.networks.network import Agent

REPRESENTATION = "representation"


def read_own(path: Path) -> Checkpoint | RainbowCheckpoint | None:
    """The agent in a `.pt` or `.h5` of ours, or None if the file is something else."""
    return read_checkpoint(path) or read_rainbow(path)


def own_agent(checkpoint: Checkpoint | RainbowCheckpoint, example: Example | None) -> Agent:
    if isinstance(checkpoint, RainbowCheckpoint):
        return own_rainbow(checkpoint, example)
    network = checkpoint.network()
    encoder = network.encoder
    assert isinstance(encoder, MazeTrunk)
    conventions = Conventions()
    activation = "fta" if checkpoint.spec.activation == "fta" else "relu"
    read = {"scale": 127.5, "mean": [1], "std": [1], "layout": "chw", "strides": [1, 2], "padding": [1, 2]}
    for name, value in (read | {"activation": activation, "output": Q_VALUES, "gamma": GAMMA}).items():
        conventions.read(name, value)
    input_shape = (3, *checkpoint.maze.shape)
    if example and prepare(example.observations[:1], conventions).shape[1:] != input_shape:
        raise shape_mismatch(example, f"takes its maze's images, {checkpoint.maze.images.shape[1:]}")
    *hidden, last = (module for module in network.head if isinstance(module, nn.Linear))
    layers = [
        Layer("conv1", encoder.conv1, nn.ReLU()),
        Layer("conv2", encoder.conv2, nn.ReLU()),
        Layer(REPRESENTATION, encoder.linear, encoder.activation),
        *(Layer(f"head{number}", module, nn.ReLU()) for number, module in enumerate(hidden, 1)),
        Layer("values", last, None),
    ]
    chain = Chain(input_shape, layers, {}, Readout(), REPRESENTATION)
    return Agent(f"probe {checkpoint.spec.name}", chain, conventions, checkpoint.fingerprint)


def own_rainbow(checkpoint: RainbowCheckpoint, example: Example | None) -> Agent:
    conventions, shape = checkpoint.architecture.conventions(), checkpoint.architecture.input_shape
    if example and not takes(shape, example, conventions):
        raise shape_mismatch(example, f"takes those of {checkpoint.record['env']}")
    return Agent("probe Rainbow", checkpoint.network(), conventions, checkpoint.fingerprint)
