"""Tianshou's DQN, C51, QR-DQN and Rainbow, before and after release 2.0."""

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.weights import Weights
from probe.networks.chain import ADVANTAGE, VALUE
from probe.networks.conventions import Conventions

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
        white=255,  # its Atari examples do not scale
        atoms=1 if levels is None else levels.numel(),
        quantiles=levels is not None,
        support=support,
    )
