"""What the head of an unknown network gives, by its name, its width and the tensors beside it."""

from typing import NamedTuple

from probe.encoders.formats.blueprint import Blueprint, forked
from probe.encoders.formats.layers import FRONT, find_accessories
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import (
    ACTIONS,
    EMBEDDING,
    FEATURES,
    LOGITS,
    OTHER_HEAD,
    Q_VALUES,
    STATE_VALUE,
    TANH,
    TANH_SCALED,
    UNSQUASHED,
    Conventions,
)
from probe.networks.example import Example
from probe.networks.network import Spread
from probe.networks.roles import (
    ACTION_VALUE,
    ADVANTAGE,
    POLICY,
    SPREAD,
    VALUE,
    container,
    distinguishing,
    role,
    words,
)

C51_ATOMS = 51
MOST_ACTIONS = 18  # Atari's
_USUAL_CODES = (8, 16)  # commoner as an encoder's width than as a number of actions
# What each guess means, and the likeliest alternative.
_READINGS = {
    Q_VALUES: ("action values", f"If they are a policy's, use --assume output={LOGITS}"),
    LOGITS: ("a policy's logits", f"If they are action values, use --assume output={Q_VALUES}"),
    ACTIONS: ("actions", f"If they are an encoder's, use --assume output={EMBEDDING}"),
    STATE_VALUE: ("a state's value", f"If it is an action, use --assume output={ACTIONS}"),
    OTHER_HEAD: (
        "a head's, so the layer before is measured",
        f"If they are an encoder's, use --assume output={EMBEDDING}",
    ),
    EMBEDDING: (
        "an autoencoder's code, and measured",
        f"To measure the layer before, use --assume output={OTHER_HEAD}",
    ),
    FEATURES: (
        "an encoder's features, and measured",
        f"If they are a head's, use --assume output={OTHER_HEAD} to measure the layer before",
    ),
}
_SUPPORTS = {"support", "supports", "atoms", "z"}
_BOUNDS = {"action_scale", "action_bias", "max_action", "action_high", "action_low", "act_limit"}
_HEAD_WORDS = {"q", "qf", "action", "actions", "actor", "policy", "pi", "logits"}
_BOOKKEEPING = {"alpha", "temp", "temperature", "step", "steps", "count", "epoch"}


def action_sizes(example: Example | None) -> tuple[int, int]:
    """The number of discrete actions, and the width of a continuous one. Each is 0 if it is not known."""
    return (example.action_count or 0, example.action_width or 0) if example else (0, 0)


def likely_output(width: int, example: Example | None, policy: bool = False) -> str:
    """One number per action is a head, even for another task's actions, and anything wider is features.

    `policy` says that it ends in tanh or softmax, or returns something beside.
    """
    count, continuous = action_sizes(example)
    if width == continuous:
        return ACTIONS
    if width == 1:
        return STATE_VALUE
    if width == count or (not count and not continuous and width <= MOST_ACTIONS):
        return (LOGITS if count else ACTIONS) if policy else Q_VALUES
    has_atoms = width % C51_ATOMS == 0 and width // C51_ATOMS <= MOST_ACTIONS
    return OTHER_HEAD if has_atoms or (width <= MOST_ACTIONS and width not in _USUAL_CODES) else FEATURES


def output_doubt(output: str, width: int, halved: bool = False) -> str:
    reading, advice = _READINGS[output]
    if halved:
        reading = "the means of its actions and then their spreads"
    return f"its {width:,} output(s) are taken for {reading}, which is a guess. {advice}"


class Head(NamedTuple):
    """A last layer, with the `path` of layers from the input up to it."""

    path: list[str]
    role: str | None
    width: int

    @property
    def name(self) -> str:
        return self.path[-1]

    def shares_trunk(self, other: "Head") -> bool:
        return self.path[0] == other.path[0]


class _Signs(NamedTuple):
    """What shows a policy of continuous actions."""

    spread_vector: bool  # a spread that is the same in every state, as PPO has
    spread_head: bool
    spread_in_head: bool  # the head has two outputs for each action: the means, and then the spreads
    bounds: bool

    @property
    def squash(self) -> str:
        if self.bounds or self.spread_head or self.spread_in_head:
            return TANH_SCALED
        return UNSQUASHED if self.spread_vector else TANH


def _take_signs(
    chosen: Head, heads: list[Head], weights: Weights, action_width: int
) -> tuple[_Signs, Spread | None]:
    """Tensors that are no layer's are set aside: the spread of the actions, their bounds, and counters."""
    layers = set(weights.layers())
    leaves = {name: name.rpartition(".")[2] for name in weights.tensors if container(name) not in layers}
    leaves = {name: leaf for name, leaf in leaves.items() if not leaf.startswith(("running_", "num_batches"))}
    spreads = [name for name in leaves if role(name) == SPREAD and not weights.owner(name)]
    bounds = [name for name, leaf in leaves.items() if leaf in _BOUNDS]
    counters = [name for name, leaf in leaves.items() if set(words(leaf)) & _BOOKKEEPING]
    counters = [name for name in counters if weights.tensors[name].numel() == 1]
    logs = [name for name in spreads if "log" in name.rpartition(".")[2].lower()]
    spread = Spread(weights.tensors[logs[0]].detach().float().flatten()) if len(logs) == 1 else None
    weights.discard(list(dict.fromkeys([*spreads, *bounds, *counters])))
    spread_head = any(head.role == SPREAD for head in heads)
    spread_in_head = chosen.width == 2 * action_width and not (spreads or spread_head)
    return _Signs(bool(spreads), spread_head, spread_in_head, bool(bounds)), spread


def _value_head(chosen: Head, heads: list[Head]) -> Head | None:
    """The state's value in the same network: one number, or for a dueling network one per atom."""
    for head in heads:
        together = head.shares_trunk(chosen) or chosen.role == ADVANTAGE
        per_atom = chosen.role != POLICY and head.width < chosen.width and chosen.width % head.width == 0
        if head is not chosen and together:
            if head.role == VALUE and (head.width == 1 or per_atom):
                return head
            if head.role is None and head.width == 1 < chosen.width:
                return head
    return None


def _has_own_critic(chosen: Head, heads: list[Head], weights: Weights) -> bool:
    """Whether another network gives one value for the same input, as a policy's critic does."""
    inputs = weights.shape(chosen.path[0])[1:]
    alike = [head for head in heads if weights.shape(head.path[0])[1:] == inputs]
    return chosen.width > 1 and any(head.width == 1 and not head.shares_trunk(chosen) for head in alike)


def _is_encoder(chosen: Head, weights: Weights) -> bool:
    """No head is a convolution, or has a norm or a PReLU after it."""
    ends_in_more = any(one.layer == chosen.name and one.place != FRONT for one in find_accessories(weights))
    return len(weights.shape(chosen.name)) == 4 or ends_in_more


def _duels(chosen: Head, value: Head | None, continuous: bool, conventions: Conventions) -> bool:
    """Whether it gives action values, so that any value head is added to it and is no critic."""
    if conventions["output"]:
        return bool(conventions["output"] == Q_VALUES)
    has_atoms = value is not None and value.width > 1
    return not continuous and (chosen.role in (ADVANTAGE, ACTION_VALUE) or has_atoms)


def describe_head(
    chosen: Head, heads: list[Head], weights: Weights, conventions: Conventions, example: Example | None
) -> Blueprint:
    """The network that ends in `chosen`, with the value head among `heads` if it has one."""
    count, width = action_sizes(example)
    (signs, spread), value = _take_signs(chosen, heads, weights, width), _value_head(chosen, heads)
    supports = [name for name in weights.tensors if name.rpartition(".")[2] in _SUPPORTS]
    support = weights.take(supports[0]).flatten() if supports else None
    continuous = not count and (width > 0 or any(signs))
    duels = _duels(chosen, value, continuous, conventions)
    if chosen.width == count * C51_ATOMS and support is None and value is None:
        conventions.assume("atoms", C51_ATOMS)
    if conventions["atoms"] or support is not None or duels:
        guess = Q_VALUES
    elif _is_encoder(chosen, weights):
        guess = FEATURES
    elif chosen.role == POLICY or value or any(signs) or _has_own_critic(chosen, heads, weights):
        guess = ACTIONS if continuous else LOGITS
    else:
        guess = likely_output(chosen.width, example)
        own_name = distinguishing(chosen.path)[-1]
        if guess == FEATURES and len(chosen.path) > 1 and set(words(own_name)) & _HEAD_WORDS:
            guess = OTHER_HEAD
    output = conventions.assume("output", guess)
    if output == ACTIONS:
        conventions.assume("squash", signs.squash)
        if signs.spread_in_head:
            weights.keep_first_half(chosen.name)
    trunk, streams = forked(chosen.path, value.path if value else [], ADVANTAGE if duels else POLICY)
    kind = "a plain chain"
    if any(head.shares_trunk(chosen) for head in heads if head is not chosen):
        kind = "a dueling network" if ADVANTAGE in streams else "a network with several heads"
    activation = "tanh" if signs.spread_vector and continuous else "relu"  # PPO's, if not ELU or ReLU
    is_tianshou = any(name.endswith(".sigma_param") for name in weights.set_aside)  # its examples have tanh
    blueprint = Blueprint(
        kind,
        trunk,
        streams,
        output,
        activation=activation,
        activation_is_habit=True,
        activation_is_open=activation == "tanh" and not is_tianshou,
        white=None,
        atoms=conventions["atoms"] or 1,
        support=support,
        spread=spread,
    )
    is_named = chosen.role == POLICY or "adv" in chosen.name.lower() or signs.spread_head or bool(supports)
    if conventions.is_guess("output") and (signs.spread_in_head or output == EMBEDDING or not is_named):
        blueprint.doubts["output"] = output_doubt(output, chosen.width, halved=signs.spread_in_head)
    blueprint.samples = output == LOGITS and "output" not in blueprint.doubts
    return blueprint
