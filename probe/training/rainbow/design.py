"""The network that a run starts from: a standard one, a head for an encoder, or a parent's child."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from probe.errors import ProbeError
from probe.networks.blocks import NoisyLinear
from probe.networks.chain import Chain, Layer
from probe.networks.conventions import ACTIVATIONS, Q_VALUES, Conventions
from probe.networks.example import Example
from probe.networks.inputs import prepare
from probe.networks.network import JOINED, OUTPUT, Agent
from probe.networks.rainbow import STREAMS, Architecture, Hidden, Stage, layers_of, stages
from probe.networks.roles import ADVANTAGE, POLICY
from probe.training.rainbow.settings import CANONICAL, DATA_EFFICIENT, MLP, Settings

# Channels, kernel and stride.
_CONVOLUTIONS = {DATA_EFFICIENT: [(32, 5, 5), (64, 5, 5)], CANONICAL: [(32, 8, 4), (64, 4, 2), (64, 3, 1)]}
_SMALLEST_IMAGE = {DATA_EFFICIENT: 25, CANONICAL: 36}
_OF_INPUTS = ("scale", "mean", "std", "clip", "stack", "one-hot", "channels", "stored", "layout", "resize")
_MOST_WEIGHTS = 200_000_000
_USE_TRANSFER = "`probe transfer --env ID` puts a new head on any encoder."


def _inputs(example: Example, states: int | None) -> tuple[dict[str, Any], tuple[int, ...]]:
    """The conventions for an environment's observations, and the shape that they give."""
    inputs: dict[str, Any] = {"one-hot": states} if states else {}
    if example.is_image:
        inputs = {"scale": example.white or 1, "layout": "chw"}
    return inputs, tuple(prepare(example.observations[:1], Conventions(inputs)).shape[1:])


def _fits(network: str, shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[1:]) >= _SMALLEST_IMAGE[network]


def usual_network(example: Example) -> str:
    return DATA_EFFICIENT if _fits(DATA_EFFICIENT, _inputs(example, None)[1]) else MLP


def _architecture(
    shape: tuple[int, ...],
    inputs: dict[str, Any],
    parts: Sequence[Sequence[Hidden]],
    actions: int,
    settings: Settings,
) -> Architecture:
    trunk, value, advantage = map(tuple, parts)
    last = advantage[-1].width if advantage else math.prod(shape)
    flat = math.prod(shape) * (trunk or advantage or [Hidden(width=0)])[0].width
    if max(flat * (len(shape) == 1), last * actions * settings.atoms) > _MOST_WEIGHTS:
        raise ProbeError(f"A layer would have over {_MOST_WEIGHTS:,} weights. Lower `hidden` or `atoms`.")
    return Architecture(
        input_shape=shape,
        inputs=inputs | {"output": Q_VALUES, "gamma": settings.gamma},
        trunk=trunk,
        value=value,
        advantage=advantage,
        actions=actions,
        atoms=settings.atoms,
        support=(settings.v_min, settings.v_max),
    )


def standard(network: str, example: Example, states: int | None, settings: Settings) -> Architecture:
    """`states` counts the observations, if they are discrete."""
    (inputs, shape), stream = _inputs(example, states), [Hidden(width=settings.hidden, noisy=True)]
    if network == MLP:
        shape, trunk = (math.prod(shape),), [Hidden(width=settings.hidden)]
    elif _fits(network, shape):
        trunk = [
            Hidden(width=n, kernel=(size, size), stride=step) for n, size, step in _CONVOLUTIONS[network]
        ]
    else:
        raise ProbeError(
            f"The {network} network takes images of at least {_SMALLEST_IMAGE[network]} pixels a side, and "
            f"the observations have shape {example.shape}. Use --network mlp."
        )
    return _architecture(shape, inputs, [trunk, stream, stream], example.action_count or 0, settings)


def head(width: int, linear: bool, actions: int, settings: Settings) -> Architecture:
    stream = [] if linear else [Hidden(width=settings.hidden, noisy=True)]
    return _architecture((width,), {}, [[], stream, stream], actions, settings)


def _chain(parent: Agent) -> Chain:
    chain = parent.network
    if not isinstance(chain, Chain) or not parent.has_q_values or POLICY in chain.streams:
        raise ProbeError(f"A parent must be a DQN or a Rainbow, and this is {parent.format}. {_USE_TRANSFER}")
    if any(isinstance(layer, Layer) and layer.front is not None for layer in chain.modules()):
        raise ProbeError(
            f"The parent encodes or normalises a layer's input, as a child cannot. {_USE_TRANSFER}"
        )
    if len({len(layers_of(stream)) for stream in chain.streams.values()}) > 1:
        raise ProbeError(f"The parent's two streams differ in depth. {_USE_TRANSFER}")
    return chain


def donors(parent: Agent) -> list[Stage]:
    """Its layers, by a child's depth. A single stream's last hidden layer goes to both of the child's."""
    found = stages(_chain(parent))
    if (
        len(found) > 1
        and len(found[-2]) == len(found[-1]) == 1
        and isinstance(found[-2][0].affine, nn.Linear)
    ):
        found[-2] *= 2
    return found


def _hidden(layer: Layer, in_stream: bool) -> Hidden:
    names = [name for name, kind in ACTIVATIONS.items() if type(layer.activation) is kind]
    if not names:
        raise ProbeError(
            f"A child cannot take the layer {layer.name}, which has a norm, pooling, a memory or an "
            f"activation that Rainbow's layers lack. {_USE_TRANSFER}"
        )
    affine, shape = layer.affine, dict[str, Any]()
    if isinstance(affine, nn.Conv2d):
        shape = {"kernel": affine.kernel_size, "stride": affine.stride[0], "padding": affine.padding[0]}
    noisy = in_stream or isinstance(affine, NoisyLinear)
    return Hidden(width=len(affine.weight), noisy=noisy, activation=names[0], **shape)


def like(parent: Agent, actions: int, settings: Settings) -> Architecture:
    """A Rainbow with the parent's hidden layers, which sees observations as the parent does."""
    hidden = donors(parent)[:-1]
    trunk = [_hidden(stage[0], False) for stage in hidden if len(stage) == 1]
    streams = [[_hidden(stage[side], True) for stage in hidden if len(stage) == 2] for side in (0, 1)]
    inputs = {name: parent.conventions[name] for name in _OF_INPUTS if parent.conventions[name] is not None}
    return _architecture(parent.network.input_shape, inputs, [trunk, *streams], actions, settings)


def check_output_layer(parent: Agent, child: Architecture) -> None:
    """Before it is transplanted too."""
    chain, advice = _chain(parent), f"Leave the output layer new, with --layers {child.hidden_layers}."
    if (support := chain.readout.support) is None or ADVANTAGE not in chain.streams:
        raise ProbeError(
            f"The parent's output layer is not dueling and categorical, as a child's is. {advice}"
        )
    theirs = chain.shapes[OUTPUT][0], len(support), float(support[0]), float(support[-1])
    ours = child.actions, child.atoms, *torch.tensor(child.support).tolist()
    if theirs != ours:
        outputs = "{} actions of {} atoms from {:g} to {:g}".format
        raise ProbeError(f"The parent has {outputs(*theirs)}, and the child {outputs(*ours)}. {advice}")


def layer_at(parent: Agent, layers: int) -> str:
    """The name of the last hidden layer among the parent's first `layers`."""
    hidden = donors(parent)[:-1]
    stage = hidden[:layers][-1]
    is_joined = stage is hidden[-1] and len(set(stage)) == len(STREAMS)
    return JOINED if is_joined else stage[-1].name


@torch.no_grad()
def transplant(parent: Agent, child: Chain, layers: int) -> None:
    """μ and σ alike. Where the parent has no σ, the child keeps its own."""
    for given, taking in zip(donors(parent)[:layers], stages(child), strict=False):
        for donor, layer in zip(given, taking, strict=True):
            weights = {"bias": torch.zeros(len(donor.affine.weight))} | dict(donor.affine.named_parameters())
            for name, values in weights.items():
                layer.affine.get_parameter(name).copy_(values)
