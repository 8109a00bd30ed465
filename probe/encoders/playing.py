"""Acting in an environment: to see whether a loaded agent plays, and to collect transitions."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import scipy
from gymnasium import spaces

from probe.data.collecting import Step, save_transitions
from probe.encoders.encoder import read_encoder
from probe.encoders.formats import LoadOptions, load_agent, recorded_keys, sb3
from probe.encoders.formats.own import read_own
from probe.encoders.policies import Greedy, Sampled, squash_doubt, why_not_sampled
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.networks.conventions import parse_overrides
from probe.networks.example import EXAMPLE_ROWS, Example, check_observations
from probe.networks.network import Agent
from probe.networks.threads import one_thread
from probe.store.atomic import prepare_folder
from probe.tasks.maze import Maze
from probe.tasks.maze_env import MazeEnv
from probe.tasks.names import MAZE_ID, with_keys
from probe.tasks.registry import atari_game, find_task, is_atari, make_env
from probe.tasks.task import LONGEST_EPISODE
from probe.tasks.wrappers import WithStateVariables
from probe.tracking import track

LEVEL = 0.05
_BRIEF_EPISODES, _BRIEF_STEPS = 8, 500

Policy = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Actor:
    """Who acts, and where. With neither a `checkpoint` nor `options.model`, actions are random.

    `sample` says whether the agent's actions are drawn. With None, it acts as its library evaluates it.
    """

    env_id: str
    checkpoint: Path | None = None
    options: LoadOptions = field(default_factory=LoadOptions)
    epsilon: float = 0.0
    maze: Maze | None = None
    sample: bool | None = None

    @property
    def policy_name(self) -> str:
        return str(self.checkpoint or self.options.model or "random")


def actor_for(
    checkpoint: Path | None, env_id: str | None, options: LoadOptions, epsilon: float, maze: Maze | None
) -> Actor:
    """An agent in `env_id`, or else where it was trained."""
    if not (checkpoint or options.model):
        raise ProbeError("Name a checkpoint to play, or a factory with --model FILE.py:FACTORY.")
    if env_id is None and checkpoint and (saved := read_own(checkpoint)):
        own = read_encoder(Source(str(checkpoint), saved, options))
        env_id, maze = (MAZE_ID, maze or own.maze) if own.maze else (own.home_env(), maze)
    if env_id is None:
        raise ProbeError("Only probe's own agents record their environment. Add --env ID.")
    return Actor(env_id, checkpoint, options, epsilon, maze)


def policy_of(actor: Actor, agent: Agent, env: gymnasium.Env, seed: int) -> Greedy:
    """How the agent chooses its actions."""
    samples = agent.samples
    if agent.format.startswith(sb3.NAME):  # the RL Zoo draws them in these two, and nowhere else
        samples = find_task(actor.env_id).family in ("atari", "minigrid")
    if actor.sample or (actor.sample is None and samples and not why_not_sampled(agent)):
        return Sampled(agent, env, seed)
    return Greedy(agent, env)


def _how(policy: Greedy) -> str:
    return "sampled" if isinstance(policy, Sampled) else "greedy"


def walk(env: gymnasium.Env, policy: Policy | None, epsilon: float, seed: int) -> Iterator[Step]:
    """Endless steps, a share `epsilon` of them at random."""
    random = np.random.default_rng(seed)
    env.action_space.seed(int(random.integers(2**31)))
    observation, info = env.reset(seed=seed)
    length, remembering = 0, policy if isinstance(policy, Greedy) and policy.is_recurrent else None
    while True:
        observation, info = np.array(observation), dict(info)  # an environment may reuse its own
        if remembering and not length:
            remembering.start_episode()
        if policy is None or random.random() < epsilon:
            action = env.action_space.sample()
            if remembering:
                remembering(observation)  # its memory sees every step
        else:
            action = policy(observation)
        following, reward, terminated, truncated, following_info = env.step(action)
        cut = bool(truncated) or length + 1 >= LONGEST_EPISODE
        yield Step(
            observation, info, not length, action, float(reward), np.array(following), bool(terminated), cut
        )
        length = 0 if terminated or cut else length + 1
        observation, info = (following, following_info) if length else env.reset()


def action_count(env: gymnasium.Env) -> int | None:
    return int(env.action_space.n) if isinstance(env.action_space, spaces.Discrete) else None


def env_example(env: gymnasium.Env, env_id: str | None = None) -> Example:
    """With `env_id`, a network whose activation is unknown is played there to find it."""
    steps = islice(walk(env, None, 1, 0), 0, 4 * EXAMPLE_ROWS, 4)
    observations = np.stack([step.observation for step in steps])
    check_observations(observations.shape[1:], observations.dtype)
    width = math.prod(env.action_space.shape) if isinstance(env.action_space, spaces.Box) else None
    return Example(observations, action_count(env), width, partial(best_players, env_id) if env_id else None)


@contextmanager
def acting(actor: Actor, finds_activation: bool = True) -> Iterator[tuple[gymnasium.Env, Agent | None]]:
    """The environment, with the observations that the agent was trained on.

    With `finds_activation`, one that is unknown is first looked for by brief play.
    """
    if actor.maze and actor.env_id != MAZE_ID:
        raise ProbeError(f"--maze goes with --env {MAZE_ID}.")
    frames = parse_overrides(actor.options.assume).get("atari")
    env_id = with_keys(actor.env_id, recorded_keys(actor.checkpoint, actor.options))
    env = MazeEnv(maze=actor.maze) if actor.maze else make_env(env_id, frames)
    agent = None
    try:
        if actor.checkpoint or actor.options.model:
            # Returns and recorded actions can be judged by themselves, so a guess will do.
            example = env_example(env, env_id if finds_activation and not actor.maze else None)
            agent = load_agent(actor.checkpoint, actor.options, example, asks=False)
            if is_atari(env_id) and agent.conventions["atari"] not in (None, frames or "deepmind"):
                env.close()
                env = make_env(env_id, agent.conventions["atari"])
        with one_thread():  # one observation at a time gains nothing from more
            yield env, agent
    finally:
        env.close()


def returns(env: gymnasium.Env, policy: Policy | None, epsilon: float, seed: int) -> Iterator[float]:
    """Each episode's undiscounted return."""
    total = 0.0
    for step in walk(env, policy, epsilon, seed):
        total += step.reward
        if step.terminated or step.truncated:
            yield total
            total = 0.0


def same_episodes(env: gymnasium.Env, policy: Policy | None, epsilon: float, seed: int) -> Iterator[float]:
    """As `returns`, but each episode has its own seed, so that it does not depend on the play before it."""
    random = np.random.default_rng(seed)
    while True:
        yield next(returns(env, policy, epsilon, int(random.integers(2**31))))


def finite_returns(endless: Iterator[float], episodes: int, doing: str) -> list[float]:
    """The first `episodes` returns, with a progress bar."""
    scores = list(track(islice(endless, episodes), episodes, doing))
    if not all(map(math.isfinite, scores)):
        raise ProbeError("The environment gave a NaN or infinite reward.")
    return scores


def exceeds(higher: Sequence[float], lower: Sequence[float], comparisons: int = 1) -> bool:
    """Welch's test at `LEVEL`, two-sided, with Bonferroni's correction. Constant returns need no test."""
    gap = np.mean(higher) - np.mean(lower)
    if gap <= 0 or math.isclose(np.mean(higher), np.mean(lower)):
        return False
    if np.ptp(higher) == np.ptp(lower) == 0:
        return True
    summaries = [(np.mean(one), np.std(one, ddof=1), len(one)) for one in (higher, lower)]
    test = scipy.stats.ttest_ind_from_stats(*summaries[0], *summaries[1], equal_var=False)
    return bool(test.pvalue < LEVEL / comparisons)


def best_players(env_id: str, agents: Mapping[str, Agent], lead: float) -> tuple[list[str], str]:
    """Those that gain over half as much as the best one does over random actions, in a few short episodes.

    All are left unless that gain is `lead` standard deviations of the random returns.
    """

    def played(agent: Agent | None, episodes: int) -> list[float]:
        with closing(gymnasium.wrappers.TimeLimit(make_env(env_id), _BRIEF_STEPS)) as env, one_thread():
            return list(islice(returns(env, Greedy(agent, env) if agent else None, 0, 0), episodes))

    try:
        found = {name: played(agent, _BRIEF_EPISODES) for name, agent in agents.items()}
    except ProbeError:  # it cannot act there
        return list(agents), env_id
    at_random, best = played(None, 2 * _BRIEF_EPISODES), max(found.values(), key=np.mean)
    gain = np.mean(best) - np.mean(at_random)
    if not (gain > lead * np.std(at_random) and exceeds(best, at_random, len(found))):
        return list(agents), env_id
    behind = [name for name, own in found.items() if np.mean(best) - np.mean(own) >= gain / 2]
    return [name for name in found if not (name in behind and exceeds(best, found[name]))], env_id


def spread(scores: Sequence[float]) -> float | None:
    """The sample's standard deviation, which one episode does not have."""
    return statistics.stdev(scores) if len(scores) > 1 else None


def _acting_doubts(agent: Agent, env: gymnasium.Env) -> dict[str, str]:
    """The agent's own, and those that bear only on its actions."""
    doubts = {topic: doubt for topic, doubt in agent.doubts.items() if topic != "memory"}
    squash = squash_doubt(agent, env.action_space)
    if squash:
        doubts["squash"] = squash
    if agent.conventions["masks"] == "on" and not env.has_wrapper_attr("action_masks"):
        doubts["masks"] = "it was trained with action masks, and the environment has no action_masks method"
    return doubts


def play(
    actor: Actor, episodes: int, seed: int = 0, returns_of: Callable[..., Iterator[float]] = returns
) -> dict[str, Any]:
    """The agent's returns, with their mean and spread, under the keys of `probe play --json`."""
    with acting(actor) as (env, agent):
        assert agent is not None
        policy, notes = policy_of(actor, agent, env, seed), _acting_doubts(agent, env)
        replace(agent, doubts=notes).warn(actor.policy_name)
        endless = returns_of(env, policy, actor.epsilon, seed)
        scores = finite_returns(endless, episodes, f"Playing {episodes} episodes")
    game = atari_game(find_task(actor.env_id))
    if game and game.is_sticky and not agent.format.startswith("probe "):
        notes["sticky"] = (
            f"{actor.env_id} has sticky actions, and most published agents were trained without them and "
            f"score far less with them. To play without, use --env {game.with_other_stickiness(actor.env_id)}"
        )
    if isinstance(policy, Sampled):
        notes["actions"] = "they are drawn from its policy, and --greedy takes the likeliest"
    elif not why_not_sampled(agent):
        notes["actions"] = "it takes its likeliest action, and --sample draws them from its policy"
    if len(scores) == 1:
        notes["std_return"] = "one episode has no spread"
    elif len(set(scores)) == 1:
        notes["std_return"] = (
            f"all {episodes} episodes gave the same return. If neither the environment nor the policy is "
            "random, they are one episode repeated; --epsilon 0.05 varies them"
        )
    return {
        "returns": scores,
        "mean_return": statistics.fmean(scores),
        "std_return": spread(scores),
        "actions": _how(policy),
        "format": agent.format,
        "conventions": agent.conventions.document(),
        "notes": notes,
    }


def collect(actor: Actor, steps: int, seed: int, path: Path) -> list[int]:
    """Write `steps` transitions to a new file, and return the episodes' lengths."""
    prepare_folder(path.parent)
    if path.exists():
        raise ProbeError(f"{path} already exists, and is kept. Remove it, or choose another name with --out.")
    with acting(actor) as (env, agent):
        check_observations(env.observation_space.shape or (), np.dtype(env.observation_space.dtype))
        policy = policy_of(actor, agent, env, seed) if agent else None
        settings = {
            "env": actor.env_id,
            "frames": getattr(env, "frames", None),
            "policy": actor.policy_name,
            "fingerprint": agent and agent.fingerprint,
            "conventions": agent and agent.conventions.document(),
            "actions": policy and _how(policy),
            "epsilon": actor.epsilon if agent else 1,
            "seed": seed,
            "action_count": action_count(env),
        }
        if agent:
            replace(agent, doubts=_acting_doubts(agent, env)).warn(actor.policy_name)
        walked = islice(walk(WithStateVariables(env), policy, actor.epsilon, seed), steps)
        return save_transitions(path, track(walked, steps, f"Collecting {steps:,} steps"), settings)
