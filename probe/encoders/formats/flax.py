"""What Flax's names say beyond the shapes: its defaults, and the networks of Brax, PureJaxRL and PQN."""

import re

from probe.encoders.formats import plain
from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.conventions import ACTIONS, Q_VALUES, TANH_SCALED, Conventions
from probe.networks.example import Example
from probe.networks.initialising import LECUN, ORTHOGONAL
from probe.networks.roles import ACTION_VALUE, VALUE, container, roles

_RECURRENT_GATE = r"(.+\.)?(h[ifgorzn]|dense_h)"


def prepare(weights: Weights) -> None:
    """Name statistics as others do, and set aside ensembles of critics, whose kernels have one more axis."""
    weights.loose = {
        re.sub(r"(mean|std)\.(\w+)$", r"\2.\1", name): array for name, array in weights.loose.items()
    }
    stacked = [name for name, one in weights.tensors.items() if name.endswith(".kernel") and one.ndim == 3]
    weights.discard_modules([container(name) for name in stacked if {VALUE, ACTION_VALUE} & set(roles(name))])
    if gates := weights.layers(_RECURRENT_GATE):
        raise ProbeError(f"It has a recurrent cell of Flax's, {container(gates[0])}. {USE_A_FACTORY}")


def _brax(weights: Weights, conventions: Conventions, example: Example | None) -> Blueprint | None:
    """The policy comes before the critic, and gives the means of its actions and then their spreads."""
    layers = weights.layers(r"(.+\.)?hidden_\d+")
    if not layers or len(layers) < len(weights.layers()):
        return None
    trunk = [name for name in layers if container(name) == container(layers[0])]
    width = weights.shape(trunk[-1])[0]
    if width % 2 or (example and (example.action_count or example.action_width == width)):
        return None
    weights.keep_first_half(trunk[-1])
    conventions.assume("squash", TANH_SCALED)
    blueprint = Blueprint("Brax", trunk, output=ACTIONS, activation="silu", activation_is_habit=True)
    return blueprint.leave_the_rest(layers)


def _is_purejaxrl(weights: Weights) -> bool:
    """An actor and then a critic, of three layers each, that are numbered as one series."""
    names = [f"Dense_{number}" for number in range(6)]
    if weights.layers() != names:
        return False
    shapes = [weights.shape(name) for name in names]
    return shapes[:2] == shapes[3:5] and shapes[5][0] == 1


def _is_pqn(weights: Weights, conventions: Conventions) -> bool:
    """PQN makes a norm for its input even where it does not apply it, so that one stays as it began."""
    scale, bias = (weights.tensors.get(f"BatchNorm_0.{leaf}") for leaf in ("scale", "bias"))
    if scale is None or bias is None or (scale != 1).any() or bias.any():
        return False
    weights.discard(["BatchNorm_0.scale", "BatchNorm_0.bias"])
    conventions.assume("output", Q_VALUES)
    return True


def describe(weights: Weights, conventions: Conventions, example: Example | None) -> Blueprint:
    is_pqn, is_purejaxrl = _is_pqn(weights, conventions), _is_purejaxrl(weights)
    blueprint = _brax(weights, conventions, example) or plain.describe(weights, conventions, example)
    if is_purejaxrl:
        blueprint.format, blueprint.activation, blueprint.activation_is_open = "PureJaxRL", "tanh", False
    if is_pqn:
        blueprint.format, blueprint.norm, blueprint.activation_is_fixed = "PQN", "before", True
        if len(weights.shape(blueprint.layers[0])) == 4:
            conventions.assume("scale", 255)  # even MinAtar's zeros and ones
    if not any(name.endswith("running_var") for name in weights.tensors):
        blueprint.norm_epsilon = 1e-6
    blueprint.init, blueprint.channels_last = ORTHOGONAL if is_purejaxrl else LECUN, True
    return blueprint
