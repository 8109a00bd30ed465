"""Kaixhin/Rainbow."""

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.geometry import Geometry, published
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import Conventions
from probe.networks.roles import ADVANTAGE, VALUE


def recognise(weights: Weights, conventions: Conventions) -> Blueprint | None:
    if not weights.has("fc_h_v", "fc_h_a", "fc_z_v", "fc_z_a"):
        return None
    trunk = weights.layers(r"convs\.\d+|conv\d+")
    variant, geometry = "", published([weights.shape(name)[2:] or (0,) for name in trunk])
    if geometry and trunk == ["conv1", "conv2", "conv3"]:
        # Releases up to 1.3 padded the first convolution. The shapes are the same either way.
        variant, geometry = " (old keys)", Geometry(geometry.strides, [1, 0, 0])
    elif geometry:
        variant = " (canonical)" if len(trunk) == 3 else " (data-efficient)"
    conventions.assume("atari", "kaixhin")
    streams = {ADVANTAGE: ["fc_h_a", "fc_z_a"], VALUE: ["fc_h_v", "fc_z_v"]}
    return Blueprint(f"Kaixhin/Rainbow{variant}", trunk, streams, geometry=geometry, activation_is_fixed=True)
