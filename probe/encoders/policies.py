"""From an agent's output to its action."""

import math
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from probe.errors import ProbeError
from probe.networks.chain import Chain
from probe.networks.conventions import ACTIONS, LOGITS, Q_VALUES, SCALED, SQUASHES, TANH, TANH_SCALED
from probe.networks.network import OUTPUT, Agent


def output_width(space: gymnasium.Space) -> int | None:
    """How many outputs a policy has for these actions."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    return math.prod(space.shape) if isinstance(space, spaces.Box | spaces.MultiBinary) else None


def squash_doubt(agent: Agent, space: gymnasium.Space) -> str | None:
    """A program shows its own tanh, so only the scaling is in doubt, and not if the bounds are −1 and 1."""
    squash = agent.conventions["squash"]
    if not isinstance(space, spaces.Box) or not agent.conventions.is_guess("squash"):
        return None
    if not isinstance(agent.network, Chain) and np.all(np.abs([space.low, space.high]) == 1):
        return None
    return (
        f"it is a guess that its actions take squash={squash}. "
        f"The choices for --assume squash= are {', '.join(SQUASHES)}"
    )


class Greedy:
    """The agent's best or likeliest action. It keeps a recurrent agent's memory until `start_episode`."""

    def __init__(self, agent: Agent, env: gymnasium.Env) -> None:
        space, output = env.action_space, agent.conventions["output"]
        width = math.prod(agent.network.shapes[OUTPUT])
        if width != output_width(space):
            raise ProbeError(
                f"The network has {width} outputs, but the environment's actions are {space}. "
                "Use the environment that it was trained on."
            )
        continuous = isinstance(space, spaces.Box)
        if output not in ((ACTIONS,) if continuous else (Q_VALUES, LOGITS)):
            raise ProbeError(
                f"The network's output is taken for {output}, which cannot choose among {space}. "
                f"If that is wrong, use --assume output={ACTIONS if continuous else Q_VALUES}."
            )
        if isinstance(space, spaces.Box) and agent.conventions["squash"] in (SCALED, TANH_SCALED):
            _check_bounded(space)
        self._agent, self._env, self._space = agent, env, space
        self._masked = agent.conventions["masks"] == "on" and env.has_wrapper_attr("action_masks")
        self.is_recurrent = agent.network.is_recurrent
        self.start_episode()

    def start_episode(self) -> None:
        self._in_episode = replace(self._agent, network=self._agent.network.remembering())

    def __call__(self, observation: np.ndarray) -> Any:
        values, space = self._in_episode.run(observation[None])[OUTPUT][0], self._space
        if not np.isfinite(values).all():
            raise ProbeError("The network's output has NaN or infinite values.")
        if isinstance(space, spaces.Box):
            return _continuous(values.reshape(space.shape), space, self._agent.conventions["squash"])
        if isinstance(space, spaces.MultiBinary):
            return (values > 0).reshape(space.shape).astype(space.dtype)
        if self._masked:
            values = np.where(np.ravel(self._env.get_wrapper_attr("action_masks")()), values, -np.inf)
        if isinstance(space, spaces.Discrete):
            return space.start + values.argmax()
        assert isinstance(space, spaces.MultiDiscrete)
        choices = [part.argmax() for part in np.split(values, space.nvec.cumsum()[:-1])]
        return space.start + np.reshape(choices, space.shape)


def _check_bounded(space: spaces.Box) -> None:
    if not space.is_bounded():
        raise ProbeError(
            f"Actions cannot be scaled to {space}, which is unbounded. Use --assume squash={TANH}."
        )


def _continuous(values: np.ndarray, space: spaces.Box, squash: str | None) -> np.ndarray:
    if squash in (TANH, TANH_SCALED):
        values = np.tanh(values)
    if squash in (SCALED, TANH_SCALED):
        values = space.low + 0.5 * (values + 1) * (space.high - space.low)
    return values.clip(space.low, space.high).astype(space.dtype)
