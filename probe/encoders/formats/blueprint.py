"""A format's account of its network."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from probe.encoders.formats.geometry import Geometry
from probe.networks.conventions import Q_VALUES
from probe.networks.network import Shape

USE_A_FACTORY = "Describe the network in Python, and pass it with --model FILE.py:FACTORY."


@dataclass
class Blueprint:
    """Layers by name. `white` is the first layer's value for a white pixel, where the format fixes it."""

    format: str
    trunk: list[str]
    streams: Mapping[str, list[str]] = field(default_factory=dict)
    output: str = Q_VALUES
    activation: str = "relu"
    always_relu: Collection[str] = ()
    white: int | None = 1
    scale_is_read: bool = False
    geometry: Geometry | None = None
    input_shape: Shape | None = None
    atoms: int = 1
    quantiles: bool = False
    atoms_first: bool = False
    support: Tensor | None = None
    doubts: dict[str, str] = field(default_factory=dict)

    @property
    def paths(self) -> list[list[str]]:
        """Each way from the input to an output."""
        return [self.trunk + stream for stream in self.streams.values()] or [self.trunk]


def follows(before: Shape, after: Shape) -> bool:
    """Whether a layer with weights of shape `after` can take the output of one of shape `before`."""
    if len(before) == len(after):
        return after[1] == before[0]
    return len(before) == 4 and before[0] > 0 and after[1] % before[0] == 0
