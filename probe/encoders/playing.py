"""Acting in an environment: to see whether a loaded agent plays, and to collect transitions."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from probe.data.collecting import Step, save_transitions
from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.maze_checkpoint import read_checkpoint
from probe.encoders.rainbow_checkpoint import rainbow_env
from probe.errors import ProbeError
from probe.networks.conventions import ACTIONS, LOGITS, Q_VALUES, parse_overrides
from probe.networks.inputs import EXAMPLE_ROWS, Example, check_observations
from probe.networks.network import OUTPUT, Agent
from probe.networks.threads import one_thread
from probe.tasks.maze import Maze
from probe.tasks.maze_env import MazeEnv
from probe.tasks.names import MAZE_ID
from probe.tasks.registry import is_atari, make_env
from probe.tasks.task import LONGEST_EPISODE
from probe.tracking import track

Policy = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Actor:
    """Who acts, and where. With neither a `checkpoint` nor `options.model`, actions are random."""

    env_id: str
    checkpoint: Path | None = None
    options: LoadOptions = field(default_factory=LoadOptions)
    epsilon: float = 0.0
    maze: Maze | None = None

    @property
    def policy_name(self) -> str:
        return str(self.checkpoint or self.options.model or "random")


def home_of(path: Path | None, trust: bool) -> tuple[str, Maze | None]:
    """Where an agent of ours was trained."""
    if path and (env := rainbow_env(path, trust)):
        return env, None
    if path and (checkpoint := read_checkpoint(path)):
        return MAZE_ID, checkpoint.maze
    raise ProbeError("Only probe's own agents record their environment. Add --env ID.")


def walk(env: gymnasium.Env, policy: Policy | None, epsilon: float, seed: int) -> Iterator[Step]:
    """Endless steps, a share `epsilon` of them at random."""
    random = np.random.default_rng(seed)
    env.action_space.seed(int(random.integers(2**31)))
    observation, info = env.reset(seed=seed)
    length = 0
    while True:
        observation, info = np.array(observation), dict(info)  # an environment may reuse its own
        action = (
            env.action_space.sample() if policy is None or random.random() < epsilon else policy(observation)
        )
        following, reward, terminated, truncated, following_info = env.step(action)
        cut = bool(truncated) or length + 1 >= LONGEST_EPISODE
        yield Step(
            observation, info, not length, action, float(reward), np.array(following), bool(terminated), cut
        )
        length = 0 if terminated or cut else length + 1
        observation, info = (following, following_info) if length else env.reset()


def action_count(env: gymnasium.Env) -> int | None:
    return int(env.action_space.n) if isinstance(env.action_space, spaces.Discrete) else None


def env_example(env: gymnasium.Env) -> Example:
    steps = islice(walk(env, None, 1, 0), 0, 4 * EXAMPLE_ROWS, 4)
    observations = np.stack([step.observation for step in steps])
    check_observations(observations.shape[1:], observations.dtype)
    width = math.prod(env.action_space.shape) if isinstance(env.action_space, spaces.Box) else None
    return Example(observations, action_count(env), width)


def greedy(agent: Agent, space: gymnasium.Space) -> Policy:
    output, width = agent.conventions["output"], math.prod(agent.network.shapes[OUTPUT])
    discrete = isinstance(space, spaces.Discrete)
    needed = int(space.n) if isinstance(space, spaces.Discrete) else math.prod(space.shape or ())
    if not isinstance(space, spaces.Discrete | spaces.Box) or width != needed:
        raise ProbeError(
            f"The network has {width} outputs, but the environment's actions are {space}. "
            "Use the environment that it was trained on."
        )
    if output not in ((Q_VALUES, LOGITS) if discrete else (ACTIONS,)):
        raise ProbeError(
            f"The network's output is taken for {output}, which cannot choose among {space}. "
            f"If that is wrong, use --assume output={Q_VALUES if discrete else ACTIONS}."
        )

    def policy(observation: np.ndarray) -> Any:
        values = agent.run(observation[None])[OUTPUT][0]
        if not np.isfinite(values).all():
            raise ProbeError("The network's output has NaN or infinite values.")
        if isinstance(space, spaces.Discrete):
            return space.start + values.argmax()
        return values.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)

    return policy


@contextmanager
def acting(actor: Actor) -> Iterator[tuple[gymnasium.Env, Agent | None]]:
    """The environment, with the Atari frames that the agent was trained on."""
    if actor.maze and actor.env_id != MAZE_ID:
        raise ProbeError(f"--maze goes with --env {MAZE_ID}.")
    frames = parse_overrides(actor.options.assume).get("atari")
    env = MazeEnv(maze=actor.maze) if actor.maze else make_env(actor.env_id, frames)
    agent = None
    try:
        if actor.checkpoint or actor.options.model:
            agent = load_agent(actor.checkpoint, actor.options, env_example(env))
            if is_atari(actor.env_id) and agent.conventions["atari"] not in (None, frames or "deepmind"):
                env.close()
                env = make_env(actor.env_id, agent.conventions["atari"])
        with one_thread():  # one observation at a time gains nothing from more
            yield env, agent
    finally:
        env.close()


def returns(env: gymnasium.Env, agent: Agent, epsilon: float, seed: int) -> Iterator[float]:
    """Each episode's undiscounted return."""
    total = 0.0
    for step in walk(env, greedy(agent, env.action_space), epsilon, seed):
        total += step.reward
        if step.terminated or step.truncated:
            yield total
            total = 0.0


def collect(actor: Actor, steps: int, seed: int, path: Path) -> list[int]:
    """Write `steps` transitions to `path`, and return the episodes' lengths."""
    with acting(actor) as (env, agent):
        check_observations(env.observation_space.shape or (), np.dtype(env.observation_space.dtype))
        settings = {
            "env": actor.env_id,
            "frames": getattr(env, "frames", None),
            "policy": actor.policy_name,
            "fingerprint": agent and agent.fingerprint,
            "conventions": agent and agent.conventions.document(),
            "epsilon": actor.epsilon if agent else 1,
            "seed": seed,
            "action_count": action_count(env),
        }
        if agent:
            agent.warn(actor.policy_name)
        walked = islice(
            walk(env, greedy(agent, env.action_space) if agent else None, actor.epsilon, seed), steps
        )
        return save_transitions(path, track(walked, steps, f"Collecting {steps:,} steps"), settings)
