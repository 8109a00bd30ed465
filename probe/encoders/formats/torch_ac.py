"""The usual MiniGrid agent: the model of rl-starter-files, which torch-ac trains."""

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.geometry import Geometry
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.conventions import LOGITS, Conventions
from probe.networks.initialising import UNIT_ROWS
from probe.networks.roles import POLICY, VALUE

_CONVOLUTIONS = ["image_conv.0", "image_conv.3", "image_conv.5"]
_SHAPES = [(16, 3, 2, 2), (32, 16, 2, 2), (64, 32, 2, 2)]


def recognise(weights: Weights, conventions: Conventions) -> Blueprint | None:
    if not weights.has(*_CONVOLUTIONS, "actor.0", "actor.2", "critic.0", "critic.2"):
        return None
    if [weights.shape(name) for name in _CONVOLUTIONS] != _SHAPES:
        return None
    if "word_embedding.weight" in weights.tensors:
        raise ProbeError(
            f"This torch-ac agent also reads the mission's text, which is no array. {USE_A_FACTORY}"
        )
    conventions.assume("scale", 1)  # MiniGrid's cells are codes, and go in as they are
    conventions.assume("pooling", [2, 1, 1])
    return Blueprint(
        "torch-ac",
        _CONVOLUTIONS + weights.layers("memory_rnn"),
        {POLICY: ["actor.0", "actor.2"], VALUE: ["critic.0", "critic.2"]},
        LOGITS,
        activation="tanh",
        activation_is_fixed=True,
        always_relu=_CONVOLUTIONS,
        geometry=Geometry([1, 1, 1], [0, 0, 0]),
        init=UNIT_ROWS,
        samples=True,
    )
