"""Mistakes that raise nothing: a network with a memory or with noise, and a wrong input scale."""

import numpy as np
import torch

from probe.errors import ProbeError
from probe.networks.chain import Chain
from probe.networks.conventions import EMBEDDING, FEATURES, Q_VALUES
from probe.networks.example import DIMMEST_PIXELS, Example
from probe.networks.inputs import TRIAL_ROWS, prepare
from probe.networks.network import OUTPUT, Agent

_GAMMA = 0.99
_FAINTEST_RESPONSE = 1e-3  # the features' change between observations, as a share of their size


def _differ(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> bool:
    return any(
        (np.abs(first[name] - second[name]) > 1e-5 * np.abs(first[name]).max()).any() for name in first
    )


def _check_repeatable(agent: Agent, example: Example) -> None:
    observations, layers = example.observations, {agent.network.default_layer, OUTPUT}
    # The batch that it was first tried on, since a recurrent state fits no other size.
    if _differ(*(agent.run(observations[:TRIAL_ROWS], layers) for _ in range(2))):
        raise ProbeError(
            "The network answers differently twice for the same observations: it keeps a recurrent state, or "
            "draws noise or dropout in evaluation mode. Wrap it so that it starts from a fixed state, "
            "without noise, and pass that with --model."
        )
    # Rounding differs with the batch, far more so in half precision, and a step activation amplifies it.
    half = (len(observations) + 1) // 2
    whole, part = agent.run(observations)[OUTPUT][:half], agent.run(observations[:half])[OUTPUT]
    if (
        half > 1
        and np.median(np.linalg.norm(whole - part, axis=1) - 0.02 * np.linalg.norm(whole, axis=1)) > 0
    ):
        raise ProbeError(
            "The network answers differently for an observation depending on the others in its batch. "
            "Put its batch normalisation in evaluation mode, or stop it from sampling."
        )


def _scale_doubt(agent: Agent, example: Example) -> str | None:
    """Judged by the pixels that reach the first layer, and by whether the features respond to them."""
    if not example.white:
        return None
    advice = (
        f"Check the input scale, now {agent.conventions['scale'] or 1:g}, and set it with --assume scale=N"
    )
    with torch.no_grad():
        first = agent.network.first_input(prepare(example.observations, agent.conventions))
    if first is not None:
        peak = float(first.abs().max())
        if not 1 / DIMMEST_PIXELS < peak / agent.white <= DIMMEST_PIXELS:
            return f"the first layer gets pixels up to {peak:.3g}, not about {agent.white}. {advice}"
    features = agent.run(example.observations, [layer := agent.network.default_layer])[layer]
    varied = example.observations.std(axis=0).mean() > 0.01 * example.observations.mean()
    if varied and 0 < features.std(axis=0).mean() < _FAINTEST_RESPONSE * np.abs(features).mean():
        return f"the features hardly change from one observation to another. {advice}"
    return None


def checked(agent: Agent, example: Example | None) -> Agent:
    """The agent, with its last conventions settled and the doubts that every format can have."""
    conventions = agent.conventions
    if conventions["output"] == Q_VALUES:
        conventions.assume("gamma", _GAMMA)
    if conventions["atari"]:
        conventions.assume("atari", None)
    if conventions["init"]:
        agent.network.init = conventions.assume("init", None)
    for name in conventions.given.keys() - conventions.settled.keys():
        agent.doubts[name] = f"--assume {name} was ignored, as it does not apply to this network"
    if agent.network.is_recurrent:
        agent.doubts["memory"] = (
            "it is recurrent. Its features are those of each observation with an empty memory, and so differ "
            "from those within an episode. It keeps its memory when it plays"
        )
    if agent.network.default_layer == OUTPUT and conventions["output"] not in (FEATURES, EMBEDDING):
        agent.doubts["layer"] = "it has no hidden layer, so its output is what is measured"
    if example:
        if not isinstance(agent.network, Chain):
            _check_repeatable(agent, example)
        width, actions = agent.network.shapes[OUTPUT][-1:], example.action_count
        if agent.has_q_values and actions and width != (actions,):
            agent.doubts["output"] = (
                f"its action values have shape {width}, but there are {actions} actions. If it is from this "
                "environment, set `atoms` or `output` with --assume"
            )
        if doubt := _scale_doubt(agent, example):
            agent.doubts["scale"] = doubt
    return agent
