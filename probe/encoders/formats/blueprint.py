"""A format's account of its network, and the steps that several formats take to give one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from torch import Tensor, nn

from probe.encoders.formats.geometry import Geometry, Pool
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import ACTIONS, LOGITS, Q_VALUES, UNSQUASHED, Conventions
from probe.networks.example import Example
from probe.networks.network import Shape, Spread
from probe.networks.roles import POLICY, VALUE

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


def forked(acting: list[str], value: list[str], stream: str) -> tuple[list[str], dict[str, list[str]]]:
    """The trunk that two paths share, and the streams that follow. With no `value`, there is only a trunk."""
    trunk = [name for name in acting if name in value]
    return (trunk, {stream: acting[len(trunk) :], VALUE: value[len(trunk) :]}) if value else (acting, {})


def actor_critic(name: str, weights: Weights, policy: list[str], critic: list[str]) -> Blueprint:
    """Each list leads from the input to a head. A critic of other inputs, or of several values, is unused."""
    shapes = [weights.shape(layer) for layer in critic]
    is_usable = (
        bool(critic)
        and shapes[0][1:] == weights.shape(policy[0])[1:]
        and shapes[-1][0] == 1
        and all(follows(*pair) for pair in pairwise(shapes))
    )
    blueprint = Blueprint(name, *forked(policy, critic if is_usable else [], POLICY), LOGITS, white=None)
    blueprint.unused = [layer for layer in critic if layer not in blueprint.layers]
    return blueprint


def give_actions(blueprint: Blueprint, spread: Spread | None, conventions: Conventions) -> None:
    """Its outputs are the means of a Gaussian."""
    blueprint.output, blueprint.spread = ACTIONS, spread
    conventions.read("output", ACTIONS)
    conventions.read("squash", UNSQUASHED)


def split_gaussian_head(
    blueprint: Blueprint, weights: Weights, conventions: Conventions, example: Example | None
) -> None:
    """For continuous actions, the head gives their means and then their log standard deviations."""
    *hidden, head = blueprint.paths[0]
    width = weights.shape(head)[0]
    if (example and example.action_width == width / 2) or conventions["output"] == ACTIONS:
        logs = {role: tensor.chunk(2)[1] for role, tensor in weights.take_layer(head).items()}
        weights.keep_first_half(head)
        give_actions(
            blueprint, Spread(logs["bias"], logs["weight"], hidden[-1]) if hidden else None, conventions
        )
