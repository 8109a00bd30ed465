"""rsl_rl's policies, as Isaac Lab and legged_gym train them: one module up to release 3, and two from 4."""

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint, give_actions
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.conventions import TANH_SCALED, Conventions
from probe.networks.example import Example
from probe.networks.network import Spread

_ENTRIES = {"iter", "infos"}
_MEMORY = r"(\.l\d+)?"
# The keys of the memory and of the layers after it, for an actor and for a distilled student.
_POLICIES = (
    (r"actor_state_dict\.rnn\.rnn", r"actor_state_dict\.mlp"),
    (r"student_state_dict\.rnn\.rnn", r"student_state_dict\.mlp"),
    (r"(model_state_dict\.)?memory_a\.rnn", r"(model_state_dict\.)?actor"),
    (r"(model_state_dict\.)?memory_s\.rnn", r"(model_state_dict\.)?student"),
)


def describe(weights: Weights, conventions: Conventions, example: Example | None) -> Blueprint | None:
    if not weights.entries >= _ENTRIES:
        return None
    for memory, head in _POLICIES:
        if weights.layers(rf"{head}\.0"):
            trunk = weights.layers(memory + _MEMORY, rf"{head}\.\d+")
            break
    else:
        return None
    others = [name for name in weights.layers() if name not in trunk]
    if any("actor" in name or "student" in name for name in others):
        raise ProbeError(f"Its rsl_rl policy is more than a memory and linear layers. {USE_A_FACTORY}")
    loose = [name for name in weights.tensors if not weights.owner(name)]
    spreads = [name for name in loose if name.endswith(("std", "std_param"))]
    squashes = any(name.endswith("range_scale") for name in loose)
    logs = [
        weights.take(name) if "log" in name.rpartition(".")[2] else weights.take(name).abs().log()
        for name in spreads
        if "critic" not in name and "teacher" not in name
    ]
    weights.discard([name for name in loose if name in spreads or ".distribution." in name])
    blueprint = Blueprint("rsl_rl", trunk, unused=others, activation="elu")
    width = weights.shape(trunk[-1])[0]
    if not spreads and width % 2 == 0 and not (example and example.action_width == width):
        weights.keep_first_half(trunk[-1])
        if not squashes:
            blueprint.doubts["output"] = (
                f"its {width} outputs are taken for the means of its actions and then their spreads. "
                "That is wrong for a Beta distribution, which needs --model"
            )
    if squashes:
        conventions.assume("squash", TANH_SCALED)
    give_actions(blueprint, Spread(logs[0]) if len(logs) == 1 else None, conventions)
    return blueprint
