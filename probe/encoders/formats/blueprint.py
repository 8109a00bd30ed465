"""A format's account of its network."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from probe.encoders.formats.geometry import Geometry, Pool
from probe.networks.conventions import Q_VALUES
from probe.networks.network import Shape, Spread

USE_A_FACTORY = "Describe the network in Python, and pass it with --model FILE.py:FACTORY."


@dataclass
class Blueprint:
    """Layers by name. Norms and PReLUs need no mention, as their names and shapes place them.

    Attributes:
        trunk: The layers that every output passes through.
        streams: Those that follow: `value`, and either `advantage` or `policy`.
        unused: Layers of other networks or heads, which are set aside.
        activation_is_fixed: Whether the library has no other activation for this network.
        activation_is_habit: Whether `activation` is only what such networks usually have, and no library's.
        activation_is_open: Whether such networks have no usual one.
        always_relu: Layers that have ReLU whatever the activation.
        endings: For some layers, what follows the linear map in place of the activation.
        front: What makes the first layer's input from an observation, if conventions cannot.
        norm: Whether the library puts its norms `before` or `after` the activation.
        norms_after: For some norms, the layer that each is known to follow.
        channels_last: Whether its library flattens images with their channels last, and can pad as SAME.
        white: The first layer's value for a white pixel, where the format has one.
        geometry: The strides and padding, where the format fixes them.
        pools: The pooling that `endings` do, for each convolution.
        frames: How the library prepares Atari's frames.
        init: How the library draws new weights, if not as PyTorch does.
        limit: The size that the outputs are clipped to.
        samples, spread: As in an `Agent`.
        doubts: What may be wrong, by topic.
    """

    format: str
    trunk: list[str]
    streams: Mapping[str, list[str]] = field(default_factory=dict)
    output: str = Q_VALUES
    unused: Collection[str] = ()
    activation: str = "relu"
    activation_is_fixed: bool = False
    activation_is_habit: bool = False
    activation_is_open: bool = False
    always_relu: Collection[str] = ()
    endings: Mapping[str, nn.Module] = field(default_factory=dict)
    front: nn.Module | None = None
    norm: str | None = None
    norm_epsilon: float = 1e-5
    norms_after: dict[str, str] = field(default_factory=dict)
    channels_last: bool = False
    white: int | None = 1
    scale_is_read: bool = False
    geometry: Geometry | None = None
    pools: Sequence[Pool] = ()
    input_shape: Shape | None = None
    frames: str = "deepmind"
    init: str | None = None
    atoms: int = 1
    quantiles: bool = False
    atoms_first: bool = False
    support: Tensor | None = None
    limit: float | None = None
    samples: bool = False
    spread: Spread | None = None
    doubts: dict[str, str] = field(default_factory=dict)

    @property
    def paths(self) -> list[list[str]]:
        """Each way from the input to an output."""
        return [self.trunk + stream for stream in self.streams.values()] or [self.trunk]

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(name for path in self.paths for name in path))

    def leave_the_rest(self, layers: Sequence[str]) -> "Blueprint":
        """Set aside all of `layers` that it does not use."""
        self.unused = [name for name in layers if name not in self.layers]
        return self


def follows(before: Shape, after: Shape) -> bool:
    """Whether a layer with weights of shape `after` can take the output of one of shape `before`."""
    if len(before) == len(after):
        return after[1] == before[0]
    return len(before) == 4 and before[0] > 0 and after[1] % before[0] == 0
