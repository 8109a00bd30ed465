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

_LOG_STD_RANGE = (-20, 2)  # as SAC clips it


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
        if width != spaces.flatdim(space):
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

    def _run(self, observation: np.ndarray, *layers: str) -> dict[str, np.ndarray]:
        found = self._in_episode.run(observation[None], {OUTPUT, *layers})
        if not np.isfinite(found[OUTPUT]).all():
            raise ProbeError("The network's output has NaN or infinite values.")
        return {name: rows[0] for name, rows in found.items()}

    def _values(self, observation: np.ndarray) -> np.ndarray:
        return self._run(observation)[OUTPUT]

    def __call__(self, observation: np.ndarray) -> Any:
        values, space = self._values(observation), self._space
        if isinstance(space, spaces.Box):
            return _continuous(values.reshape(space.shape), space, self._agent.conventions["squash"])
        if isinstance(space, spaces.MultiBinary):
            return (values > 0).reshape(space.shape).astype(space.dtype)
        if self._masked:
            values = np.where(np.ravel(self._env.get_wrapper_attr("action_masks")()), values, -np.inf)
        if isinstance(space, spaces.Discrete):
            return values.argmax()
        assert isinstance(space, spaces.MultiDiscrete)
        choices = [part.argmax() for part in np.split(values, space.nvec.cumsum()[:-1])]
        return np.reshape(choices, space.shape)


def why_not_sampled(agent: Agent) -> str | None:
    """Why its actions cannot be drawn, if they cannot."""
    output = agent.conventions["output"]
    if output == Q_VALUES:
        return (
            f"Its outputs are taken for action values. If they are a policy's, use --assume output={LOGITS}"
        )
    if output == ACTIONS and agent.spread is None:
        return "It has no spread of its actions that probe can read"
    return None


class Sampled(Greedy):
    """An action that is drawn from the agent's policy: the best one, once noise is added to its outputs."""

    def __init__(self, agent: Agent, env: gymnasium.Env, seed: int) -> None:
        super().__init__(agent, env)
        if reason := why_not_sampled(agent):
            raise ProbeError(f"The agent's actions cannot be sampled. {reason}. --epsilon P varies them.")
        self._random = np.random.default_rng([seed, 1])

    def _values(self, observation: np.ndarray) -> np.ndarray:
        spread = self._agent.spread
        if spread and isinstance(self._space, spaces.Box):
            found, log_std = self._run(observation, spread.layer), spread.bias.numpy()
            if spread.weight is not None:
                log_std = (log_std + spread.weight.numpy() @ found[spread.layer]).clip(*_LOG_STD_RANGE)
            return self._random.normal(found[OUTPUT], np.exp(log_std))
        logits = super()._values(observation)
        if isinstance(self._space, spaces.MultiBinary):
            return self._random.logistic(logits)
        parts = self._space.nvec.size if isinstance(self._space, spaces.MultiDiscrete) else 1
        is_program = not isinstance(self._agent.network, Chain)
        if is_program and logits.min() >= 0 and math.isclose(logits.sum(), parts, rel_tol=1e-5):
            with np.errstate(divide="ignore"):  # it ends in a softmax
                logits = np.log(logits)
        return self._random.gumbel(logits)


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
