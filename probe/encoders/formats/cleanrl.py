"""CleanRL's DQN, C51, Rainbow and PPO, for Atari and for vectors, and its IMPALA network."""

from torch import nn

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.geometry import Geometry, Pool
from probe.encoders.formats.layers import affine
from probe.encoders.formats.normalisation import are_declined
from probe.encoders.formats.weights import Weights
from probe.networks.blocks import Residual
from probe.networks.conventions import ACTIONS, LOGITS, Q_VALUES, UNSQUASHED, Conventions
from probe.networks.initialising import ORTHOGONAL
from probe.networks.network import Spread
from probe.networks.roles import ADVANTAGE, POLICY, VALUE

_TRUNK = r"network\.\d+"
_NATURE_WIDTHS, _CLASSIC_WIDTHS = [32, 64, 64, 512], [120, 84]
_IMPALA_POOL = Pool(3, 2, 1)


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


def _blueprint(weights: Weights, conventions: Conventions) -> Blueprint | None:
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


def recognise(weights: Weights, conventions: Conventions) -> Blueprint | None:
    blueprint = _blueprint(weights, conventions)
    if blueprint:
        blueprint.frames, blueprint.samples = "cleanrl", blueprint.output != Q_VALUES
    return blueprint
