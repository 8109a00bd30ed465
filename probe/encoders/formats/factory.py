"""`--model FILE.py:FACTORY`: the user's own code builds the network, and perhaps a checkpoint fills it."""

import sys
from contextlib import redirect_stdout

from torch import nn

from probe.encoders.formats.normalisation import use_stored
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.agent import seeded
from probe.networks.conventions import Conventions
from probe.networks.example import Example
from probe.networks.network import failing_as
from probe.networks.roles import shared_depth, unwrapped
from probe.networks.traced import Function, module_of
from probe.store.text import listed
from probe.user_code import Program, split_reference


def call_factory(reference: str) -> Function:
    """The file may import its neighbours. Whatever it leaves at random is the same on every call."""
    path, name = split_reference(reference)
    program = Program(path)
    with failing_as(f"{reference} failed:"), seeded(0), redirect_stdout(sys.stderr), program:
        network = program.load(name)()
    program.leave_imported()
    if not callable(network):
        raise ProbeError(f"{reference} returned {type(network).__name__}, and not a module or a function.")
    return network


def _prefixes(name: str) -> list[str]:
    return ["", *(name[: index + 1] for index, character in enumerate(name) if character == ".")]


def fill(
    function: Function, weights: Weights, conventions: Conventions, example: Example | None
) -> dict[str, str]:
    """Load strictly, and return the doubts. Either side's names may have a prefix that the other's lack."""
    module: nn.Module = module_of(function)
    slots = {unwrapped(name): name for name in module.state_dict()}
    if not slots:
        raise ProbeError("The factory returned nothing with weights to fill. Return a torch.nn.Module.")

    def matching(prefixes: tuple[str, str]) -> dict[str, str]:
        ours, theirs = prefixes
        names = {name: theirs + name.removeprefix(ours) for name in slots if name.startswith(ours)}
        return {name: key for name, key in names.items() if key in weights.tensors}

    theirs = dict.fromkeys(prefix for name in weights.tensors for prefix in _prefixes(name))
    matched = max(map(matching, ((a, b) for a in _prefixes(next(iter(slots))) for b in theirs)), key=len)
    state = {slots[name]: weights.tensors[key] for name, key in matched.items()}
    weights.discard_targets(keep=matched.values())
    for key in set(matched.values()):
        del weights.tensors[key]
    doubts = use_stored(weights, conventions, example)
    # Other networks in the file are those outside the containers that the model's tensors come from.
    home = ".".join(next(iter(matched.values()), "").split(".")[: shared_depth(list(matched.values()))])
    apart = [name for name in weights.tensors if home and not name.startswith(f"{home}.")]
    if apart and len(matched) == len(slots):
        weights.discard(apart)
        doubts["part"] = (
            f"it holds several networks. The model is filled from {home}, and not from {listed(apart, 2)}"
        )
    problems = {
        "the model's tensors that it lacks": [name for name in slots if name not in matched],
        "tensors left over": list(weights.tensors),
        "other shapes": [
            f"{name} is {tuple(state[name].shape)} and not {tuple(slot.shape)}"
            for name, slot in module.state_dict().items()
            if name in state and not nn.parameter.is_lazy(slot) and state[name].shape != slot.shape
        ],
    }
    if found := [f"{kind}: {listed(names)}" for kind, names in problems.items() if names]:
        raise ProbeError(f"It does not fit the factory's model. There are {'; '.join(found)}.")
    module.load_state_dict(state)
    return doubts
