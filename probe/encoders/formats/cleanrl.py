"""CleanRL's DQN, C51, Rainbow and PPO, for Atari and for vectors."""

from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.weights import Weights
from probe.networks.chain import ADVANTAGE, POLICY, VALUE
from probe.networks.conventions import ACTIONS, LOGITS, Conventions

_TRUNK = r"network\.\d+"


def recognise(weights: Weights, conventions: Conventions) -> Blueprint | None:
    if weights.has("network.0", "value_head.0", "advantage_head.0"):
        streams = {
            ADVANTAGE: weights.layers(r"advantage_head\.\d+"),
            VALUE: weights.layers(r"value_head\.\d+"),
        }
        return Blueprint(
            "CleanRL Rainbow", weights.layers(_TRUNK), streams, support=weights.take_optional("support")
        )
    if weights.has("network.0", "actor", "critic"):
        return Blueprint(
            "CleanRL PPO", weights.layers(_TRUNK), {POLICY: ["actor"], VALUE: ["critic"]}, LOGITS
        )
    for actor, output in (("actor", LOGITS), ("actor_mean", ACTIONS)):
        if weights.has("critic.0", "critic.2", "critic.4", f"{actor}.0", f"{actor}.2", f"{actor}.4"):
            weights.discard([name for name in weights.tensors if name == "actor_logstd"])
            streams = {POLICY: weights.layers(rf"{actor}\.\d+"), VALUE: weights.layers(r"critic\.\d+")}
            return Blueprint("CleanRL PPO", [], streams, output, activation="tanh")
    if not weights.has("network.0", "network.2", "network.4"):
        return None
    trunk, atoms = weights.layers(_TRUNK), weights.take_optional("atoms")
    widths = [weights.shape(name)[0] for name in trunk[:-1]]
    if atoms is None and widths not in ([32, 64, 64, 512], [120, 84]):
        return None  # `network` is a common name
    return Blueprint("CleanRL DQN" if atoms is None else "CleanRL C51", trunk, support=atoms)
