"""An activation that no file names: found by how each candidate acts, or else asked for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from probe.errors import ProbeError
from probe.networks.conventions import ACTIONS, LOGITS, Q_VALUES, Convention
from probe.networks.example import Example
from probe.networks.network import OUTPUT, Agent

CANDIDATES = ("relu", "tanh", "elu", "silu")
_LEVEL = 0.001
_FEWEST_ACTIONS = 50
# The winner's lead over random actions, in their returns' standard deviations. A network that has learned
# nothing may lead by several under some activation, so it takes more to overrule the usual one.
_LEAD, _LEAD_OVER_THE_USUAL = 3, 10
Candidates = Mapping[str, Agent]


def _action_errors(agent: Agent, observations: np.ndarray, actions: np.ndarray) -> np.ndarray | None:
    """For each row, how far its action is from the recorded one, as a share of a constant action's error."""
    outputs, actions = agent.run(observations)[OUTPUT], actions.reshape(len(actions), -1)
    if agent.conventions["output"] in (Q_VALUES, LOGITS) and actions.shape[1] == 1:
        commonest = np.unique(actions, return_counts=True)[1].max() / len(actions)
        return (outputs.argmax(axis=1) != actions[:, 0]) / (1 - commonest) if commonest < 1 else None
    if outputs.shape != actions.shape or not actions.var(axis=0).any():
        return None
    low, high = actions.min(axis=0), actions.max(axis=0)
    readings = outputs.clip(low, high), np.tanh(outputs), np.tanh(outputs) * np.maximum(-low, high)
    errors = [np.square(one - actions).sum(axis=1) / actions.var(axis=0).sum() for one in readings]
    return min(errors, key=np.mean)


def _by_actions(candidates: Candidates, observations: np.ndarray, actions: np.ndarray) -> list[str]:
    """The candidates that the recorded actions leave. All are left unless one explains most of them."""
    found = {name: _action_errors(agent, observations, actions) for name, agent in candidates.items()}
    errors = {name: one for name, one in found.items() if one is not None}
    best = min(errors.values(), key=np.mean, default=None)
    if best is None or len(best) < _FEWEST_ACTIONS or best.mean() > 0.3:
        return list(candidates)

    def is_worse(own: np.ndarray) -> bool:
        gaps = own - best
        is_sure = gaps.mean() > -NormalDist().inv_cdf(_LEVEL) * gaps.std() / math.sqrt(len(gaps))
        return bool(is_sure and own.mean() > 1.2 * best.mean())

    return [name for name, own in errors.items() if not is_worse(own)]


def _is_as_drawn(agent: Agent) -> bool:
    """Whether no weight has left the range that PyTorch draws from. It then plays well only by luck."""
    matrices = [one for one in agent.network.weights() if one.ndim == 2]
    return all(one.abs().max() <= one.shape[1] ** -0.5 for one in matrices)


def _tested(agent: Agent, load: Callable[[str], Agent], example: Example) -> tuple[dict[str, Agent], str]:
    """The candidates that the evidence leaves, and what that evidence is."""
    guess = agent.conventions["activation"]
    left = {name: agent if name == guess else load(name) for name in CANDIDATES}
    evidence = ""
    if example.demonstrations:
        left = {name: left[name] for name in _by_actions(left, *example.demonstrations())}
        evidence = "it gives the recorded actions best"
    if example.contest and len(left) > 1 and not _is_as_drawn(agent):
        lead = _LEAD if agent.activation_is_open else _LEAD_OVER_THE_USUAL
        best, env_id = example.contest(left, lead)
        left, evidence = {name: left[name] for name in best}, f"it plays far better in {env_id}"
    return left, evidence


def settle_activation(
    agent: Agent, load: Callable[[str], Agent], example: Example | None, asks: bool
) -> Agent:
    """`load` reads the checkpoint again with another activation. Unless `asks`, a guess stands, in doubt."""
    guess, left = agent.conventions["activation"], dict.fromkeys(CANDIDATES, agent)
    can_act = agent.conventions["output"] in (Q_VALUES, LOGITS, ACTIONS)
    if example and can_act and (example.contest or example.demonstrations):
        left, evidence = _tested(agent, load, example)
        if len(left) == 1:
            [(name, winner)] = left.items()
            winner.conventions.settled["activation"] = Convention(name, "tested")
            doubt = (
                f"no file names its activation, which is taken to be {name} because {evidence} with that. "
                "Set it with --assume activation=NAME"
            )
            return replace(winner, doubts=winner.doubts | {"activation": doubt})
    if asks and (agent.activation_is_open or guess not in left):
        raise ProbeError(
            "Its activation is not in its weights or in any settings beside it, and networks like it differ. "
            f"Give it with --assume activation=NAME. The likely ones are {', '.join(left)}."
        )
    return agent
