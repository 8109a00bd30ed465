"""What the libraries for robots and games share: a policy that is a chain, with a critic beside it."""

from itertools import pairwise

from probe.encoders.formats.blueprint import Blueprint, follows
from probe.encoders.formats.weights import Weights
from probe.networks.conventions import ACTIONS, LOGITS, UNSQUASHED, Conventions
from probe.networks.inputs import Example
from probe.networks.network import Spread
from probe.networks.roles import POLICY, VALUE


def actor_critic(name: str, weights: Weights, policy: list[str], critic: list[str]) -> Blueprint:
    """Each list leads from the input to a head. A critic of other inputs, or of several values, is unused."""
    shapes = [weights.shape(layer) for layer in critic]
    is_usable = (
        bool(critic)
        and shapes[0][1:] == weights.shape(policy[0])[1:]
        and shapes[-1][0] == 1
        and all(follows(*pair) for pair in pairwise(shapes))
    )
    trunk = [layer for layer in policy if layer in critic] if is_usable else policy
    streams = {POLICY: policy[len(trunk) :], VALUE: critic[len(trunk) :]} if is_usable else {}
    blueprint = Blueprint(name, trunk, streams, LOGITS, white=None)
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
