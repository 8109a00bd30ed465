"""What measuring needs of a network, whatever runs it."""

import copy
import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from probe.errors import ProbeError, unknown
from probe.networks.conventions import Q_VALUES, Conventions, assumptions
from probe.networks.initialising import PYTORCH
from probe.networks.inputs import prepare
from probe.store.provenance import digest

log = logging.getLogger(__name__)
OUTPUT = "output"
CRITIC = "critic's value"
JOINED = "joined"
EXTRACTOR = "features_extractor"  # as Stable-Baselines3 names its encoder
ALL_LAYERS = "all"
Shape = tuple[int, ...]


class Network(ABC):
    """`shapes` has every layer that can be asked for; `profile` names the hidden ones, by depth."""

    input_shape: Shape
    shapes: dict[str, Shape]
    profile: list[str]
    default_layer: str
    has_critic = False  # `run` then takes `CRITIC` too, and gives one value per input
    is_recurrent = False  # `run` then starts from an empty memory for each input
    init = PYTORCH  # how its library draws new weights
    cloning_layer: str | None = None  # the default in cloning, if that is another
    shortcuts = ""  # what `for_runs` gave up for speed, in words

    def choose_default(self, layer: str) -> None:
        self.default_layer = layer
        self.profile = [name for name in self.profile if name not in (OUTPUT, layer)] + [layer]

    @abstractmethod
    def run(self, inputs: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        """Each of `layers` after its activation, with one row per input."""

    def features(self, inputs: Tensor, layer: str) -> Tensor:
        """`layer`, as one flat float32 row per input."""
        return self.run(inputs, [layer])[layer].reshape(len(inputs), -1).float()

    @abstractmethod
    def untrained(self, seed: int) -> "Network":
        """The same architecture with new random weights, drawn as its library would draw them."""

    def module(self) -> nn.Module | None:
        """The PyTorch module that holds its weights. An ONNX graph and a plain function have none."""
        return None

    def weights(self) -> list[nn.Parameter]:
        module = self.module()
        return [] if module is None else list(module.parameters())

    def up_to(self, layer: str) -> nn.Module | None:
        """The part of `module` that `layer` depends on, or all of it where that is not known."""
        return self.module()

    def copy(self) -> Self:
        """One with a `module` of its own, which can be trained or moved."""
        try:
            return copy.deepcopy(self)
        except Exception as error:  # the user's own module may hold anything
            raise ProbeError(f"The network cannot be copied ({error}).") from error

    def for_runs(self, layer: str, frozen: bool) -> "Network":
        """The network that heads learn from. It may be a faster one that gives `layer` less exactly."""
        return self

    def remembering(self) -> "Network":
        """For one episode: a network that takes one input at a time, and keeps its memory between them."""
        return self

    def first_input(self, inputs: Tensor) -> Tensor | None:
        """What the first layer gets, after any scaling that the network does itself; None if unknown."""
        return inputs


def in_fixed_batches(
    run: Callable[[Tensor], dict[str, Tensor]], inputs: Tensor, size: int
) -> dict[str, Tensor]:
    """For a network that takes exactly `size` rows at a time."""
    padded = torch.cat([inputs, inputs[-1:].expand(-len(inputs) % size, *inputs.shape[1:])])
    parts = [run(batch) for batch in padded.split(size)]
    return {name: torch.cat([part[name] for part in parts])[: len(inputs)] for name in parts[0]}


class Spread(NamedTuple):
    """The log standard deviations of a Gaussian policy: `bias`, plus any `weight` times its `layer`."""

    bias: Tensor
    weight: Tensor | None = None
    layer: str = OUTPUT


@dataclass(frozen=True)
class Agent:
    """A network with the conventions that make it a function of stored observations.

    `set_aside` names what the file holds beside it, and `doubts` says, by topic, what may be wrong.
    """

    format: str
    network: Network
    conventions: Conventions
    fingerprint: str
    set_aside: list[str] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)
    white: int = 1  # the pixel value that the first layer is thought to expect for white
    readable: bool = True  # if its operations are not, the fingerprint goes by its outputs on a few inputs
    samples: bool = False  # whether its library draws its actions when it evaluates it
    spread: Spread | None = None
    activation_is_habit: bool = False  # it is guessed from what such networks usually have
    activation_is_open: bool = False  # and they have no usual one

    @property
    def has_q_values(self) -> bool:
        return bool(self.conventions["output"] == Q_VALUES)

    @property
    def values_layer(self) -> str | None:
        """Where the value-based properties come from: its action values, or else its critic."""
        if self.has_q_values:
            return OUTPUT
        return CRITIC if self.network.has_critic else None

    def warn(self, name: str) -> None:
        for doubt in self.doubts.values():
            log.warning(f"{name}: {doubt}.", extra={"doubt": doubt})

    def announce(self, name: str) -> None:
        """Its doubts, and what else was assumed."""
        self.warn(name)
        guesses = assumptions(self.conventions.document())
        if guesses:
            reading = f"read as {self.format}, assuming {guesses}"
            log.info(f"{name} is {reading}.", extra={"doubt": f"they are {reading}"})

    def select(self, layer: str | None) -> list[str]:
        """The layers that a user's choice stands for."""
        if layer == ALL_LAYERS:
            return self.network.profile
        if layer is not None and layer not in self.network.shapes:
            raise unknown("layer", layer, [ALL_LAYERS, *self.network.shapes])
        return [layer or self.network.default_layer]

    def run(self, observations: np.ndarray, layers: Collection[str] = (OUTPUT,)) -> dict[str, np.ndarray]:
        """Each of `layers`, as one flat row per observation."""
        with torch.no_grad():
            inputs = prepare(observations, self.conventions)
            with failing_as("The network failed:"):
                results = self.network.run(inputs, layers)
            return {name: results[name].reshape(len(inputs), -1).float().cpu().numpy() for name in layers}


def fingerprint_of(kind: object, tensors: Iterable[Tensor], conventions: Conventions) -> str:
    """Stands for the function, whatever the file's container and key names."""
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(tensor.detach().cpu().float().contiguous().flatten().numpy().data)
    return digest([kind, hashed.hexdigest(), conventions.identity()])


def last_line(error: Exception) -> str:
    """TorchScript and ONNX errors start with a traceback of their own."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1].removeprefix(f'{type(error).__name__}: ')[:300]}"


@contextmanager
def failing_as(message: str) -> Iterator[None]:
    """Run the user's own code, which may raise anything. That becomes `message` and the error's last line."""
    try:
        yield
    except ProbeError:
        raise
    except Exception as error:
        raise ProbeError(f"{message} {last_line(error)}") from error
