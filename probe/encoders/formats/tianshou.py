"""Tianshou's DQN, C51, QR-DQN and Rainbow, before and after release 2.0."""

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import Conventions
from probe.networks.roles import ADVANTAGE, VALUE

_SIGNATURES = (
    ("model.net.0.0", "model.net.0.2", "model.net.0.4", "model.net.1", "model.net.3"),
    ("model.net.0", "model.Q.0"),
    ("model.model.model.0",),
)


def recognise(weights: Weights, conventions: Conventions) -> Blueprint | None:
    if not any(weights.has(*signature) for signature in _SIGNATURES):
        return None
    trunk = weights.layers(r"model\.(net|model\.model)(\.\d+)+")
    advantage, value = (weights.layers(rf"model\.{stream}(\.model)?\.\d+") for stream in "QV")
    streams = {ADVANTAGE: advantage, VALUE: value} if value else {}
    support, levels = weights.take_optional("support"), weights.take_optional("tau_hat")
    distributional = "Rainbow" if advantage else "C51"
    algorithm = "QR-DQN" if levels is not None else "DQN" if support is None else distributional
    return Blueprint(
        f"Tianshou {algorithm}",
        trunk if value else trunk + advantage,
        streams,
        activation_is_fixed=bool(trunk) and len(weights.shape(trunk[0])) == 4,
        frames="tianshou",
        white=255,  # its Atari examples do not scale
        atoms=1 if levels is None else levels.numel(),
        quantiles=levels is not None,
        support=support,
    )
