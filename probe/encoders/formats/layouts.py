"""The libraries whose networks are known from their layers' names alone."""

from functools import partial

from torch import nn

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.geometry import Geometry, Pool, published
from probe.encoders.formats.layers import affine
from probe.encoders.formats.normalisation import are_declined
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.blocks import Residual
from probe.networks.conventions import ACTIONS, LOGITS, Q_VALUES, UNSQUASHED, Conventions
from probe.networks.initialising import LECUN, ORTHOGONAL, UNIT_ROWS
from probe.networks.network import Spread
from probe.networks.roles import ADVANTAGE, POLICY, VALUE

_TIANSHOU_LAYERS = (
    ("model.net.0.0", "model.net.0.2", "model.net.0.4", "model.net.1", "model.net.3"),
    ("model.net.0", "model.Q.0"),
    ("model.model.model.0",),
)
_TORCH_AC_LAYERS = ["image_conv.0", "image_conv.3", "image_conv.5"]
_TORCH_AC_SHAPES = [(16, 3, 2, 2), (32, 16, 2, 2), (64, 32, 2, 2)]
_TRUNK = r"network\.\d+"
_NATURE_WIDTHS, _CLASSIC_WIDTHS = [32, 64, 64, 512], [120, 84]
_IMPALA_POOL = Pool(3, 2, 1)


def kaixhin(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """Kaixhin/Rainbow."""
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


def tianshou(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """Tianshou's DQN, C51, QR-DQN and Rainbow, before and after release 2.0."""
    if not any(weights.has(*signature) for signature in _TIANSHOU_LAYERS):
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


def pfrl(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """PFRL's DQN, dueling DQN and Rainbow."""
    blueprint = partial(Blueprint, activation_is_fixed=True, frames="pfrl", init=LECUN)
    if weights.has("0.layers.0", "0.output", "1"):
        if "2.bias" in weights.tensors and "1.bias" not in weights.tensors:  # Double DQN's one shared bias
            weights.tensors["1.bias"] = weights.tensors.pop("2.bias").expand(weights.shape("1")[0])
        return blueprint("PFRL DQN", weights.layers(r"0\.layers\.\d+", r"0\.output", "1"))
    if weights.has("conv_layers.0", "main_stream", "a_stream", "v_stream"):
        weights.split("main_stream", ("main_stream.advantage", "main_stream.value"))
        streams = {ADVANTAGE: ["main_stream.advantage", "a_stream"], VALUE: ["main_stream.value", "v_stream"]}
        return blueprint("PFRL Rainbow", weights.layers(r"conv_layers\.\d+"), streams)
    if weights.has("conv_layers.0", "a_stream.output", "v_stream.output"):
        streams = {ADVANTAGE: weights.layers(r"a_stream\..+"), VALUE: weights.layers(r"v_stream\..+")}
        return blueprint("PFRL dueling DQN", weights.layers(r"conv_layers\.\d+"), streams)
    return None


def torch_ac(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """The usual MiniGrid agent: the model of rl-starter-files, which torch-ac trains."""
    if not weights.has(*_TORCH_AC_LAYERS, "actor.0", "actor.2", "critic.0", "critic.2"):
        return None
    if [weights.shape(name) for name in _TORCH_AC_LAYERS] != _TORCH_AC_SHAPES:
        return None
    if "word_embedding.weight" in weights.tensors:
        raise ProbeError(
            f"This torch-ac agent also reads the mission's text, which is no array. {USE_A_FACTORY}"
        )
    conventions.assume("scale", 1)  # MiniGrid's cells are codes, and go in as they are
    conventions.assume("pooling", [2, 1, 1])
    return Blueprint(
        "torch-ac",
        _TORCH_AC_LAYERS + weights.layers("memory_rnn"),
        {POLICY: ["actor.0", "actor.2"], VALUE: ["critic.0", "critic.2"]},
        LOGITS,
        activation="tanh",
        activation_is_fixed=True,
        always_relu=_TORCH_AC_LAYERS,
        geometry=Geometry([1, 1, 1], [0, 0, 0]),
        init=UNIT_ROWS,
        samples=True,
    )


def _widths(weights: Weights, layers: list[str]) -> list[int]:
    return [weights.shape(name)[0] for name in layers]


def _impala(weights: Weights) -> Blueprint:
    """Each stage is one layer: a convolution, then pooling and two residual blocks."""
    stages, endings = weights.layers(r"network\.\d+\.conv"), dict[str, nn.Module]()
    for stage in stages:
        blocks: list[nn.Module] = []
        for block in (0, 1):
            names = [f"{stage.removesuffix('conv')}res_block{block}.conv{index}" for index in (0, 1)]
            blocks.append(Residual(*(affine(name, weights.take_layer(name), 1, 1) for name in names)))
        if stage == stages[-1]:
            blocks.append(nn.ReLU())
        endings[stage] = nn.Sequential(nn.MaxPool2d(*_IMPALA_POOL), *blocks)
    acts = {"actor", "critic"} <= set(weights.layers())
    return Blueprint(
        "CleanRL IMPALA",
        stages + weights.layers(_TRUNK),
        {POLICY: ["actor"], VALUE: ["critic"]} if acts else {},
        LOGITS if acts else Q_VALUES,
        unused=weights.layers("aux_critic"),
        activation_is_fixed=True,
        endings=endings,
        geometry=Geometry([1] * len(stages), [1] * len(stages)),
        pools=[_IMPALA_POOL] * len(stages),
    )


def _separate_networks(weights: Weights, actor: str, conventions: Conventions) -> Blueprint | None:
    """PPO for vectors. Many others name an actor and a critic of three layers alike."""
    streams = {POLICY: weights.layers(rf"{actor}\.\d+"), VALUE: weights.layers(r"critic\.\d+")}
    others = {
        name for name in weights.tensors if name.rpartition(".")[0] not in streams[POLICY] + streams[VALUE]
    }
    if others - {"actor_logstd"} or weights.shape("critic.0")[1] != weights.shape(f"{actor}.0")[1]:
        return None
    spread = Spread(weights.take("actor_logstd").flatten()) if others else None
    weights.discard(list(others))
    blueprint = Blueprint("an actor and a critic", [], streams, LOGITS, activation="tanh", white=None)
    blueprint.spread = spread
    has_its_widths = _widths(weights, streams[POLICY][:-1]) == [64, 64]
    if has_its_widths or actor == "actor_mean":
        blueprint.init = ORTHOGONAL
    if actor == "actor_mean":
        blueprint.format, blueprint.output = "CleanRL PPO", ACTIONS
        blueprint.activation_is_fixed = has_its_widths
        conventions.read("squash", UNSQUASHED)
        if not (are_declined(conventions) or conventions["mean"]):
            blueprint.doubts["mean"] = (
                "CleanRL's continuous PPO trains on standardised, clipped observations, and does not save "
                "their statistics, so the network gets inputs unlike those that it learned on. Give them "
                "with --assume mean=... --assume std=... --assume clip=10"
            )
    return blueprint


def _cleanrl_network(weights: Weights, conventions: Conventions) -> Blueprint | None:
    if weights.has("network.0.conv", "network.0.res_block0.conv0", "network.0.res_block1.conv1"):
        return _impala(weights)
    if weights.has("network.0", "value_head.0", "advantage_head.0"):
        streams = {
            ADVANTAGE: weights.layers(r"advantage_head\.\d+"),
            VALUE: weights.layers(r"value_head\.\d+"),
        }
        trunk, support = weights.layers(_TRUNK), weights.take_optional("support")
        fixed = _widths(weights, trunk) == _NATURE_WIDTHS[:3]
        return Blueprint("CleanRL Rainbow", trunk, streams, support=support, activation_is_fixed=fixed)
    if weights.has("network.0", "actor", "critic"):
        trunk, streams = weights.layers(_TRUNK), {POLICY: ["actor"], VALUE: ["critic"]}
        if _widths(weights, trunk) == _NATURE_WIDTHS:
            return Blueprint("CleanRL PPO", trunk, streams, LOGITS, activation_is_fixed=True, init=ORTHOGONAL)
    for actor in ("actor", "actor_mean"):
        if weights.has("critic.0", "critic.2", "critic.4", f"{actor}.0", f"{actor}.2", f"{actor}.4"):
            return _separate_networks(weights, actor, conventions)
    if not weights.has("network.0", "network.2", "network.4"):
        return None
    trunk, atoms = weights.layers(_TRUNK), weights.take_optional("atoms")
    fixed = _widths(weights, trunk[:-1]) in (_NATURE_WIDTHS, _CLASSIC_WIDTHS)
    if atoms is None and not fixed:
        return None  # `network` is a common name
    name = "CleanRL DQN" if atoms is None else "CleanRL C51"
    return Blueprint(name, trunk, support=atoms, activation_is_fixed=fixed)


def cleanrl(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """CleanRL's DQN, C51, Rainbow and PPO, for Atari and for vectors, and its IMPALA network."""
    blueprint = _cleanrl_network(weights, conventions)
    if blueprint:
        blueprint.frames, blueprint.samples = "cleanrl", blueprint.output != Q_VALUES
    return blueprint
