"""What a Rainbow run needs of an environment and of the machine."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from probe.errors import ProbeError
from probe.memory import check_memory, memory_limit
from probe.networks.threads import one_thread
from probe.training.rainbow.settings import Settings

if TYPE_CHECKING:
    import gymnasium

EVALUATION_EPSILON = 0.001
_BOOKKEEPING_BYTES = 52  # per slot of the replay buffer, with its tree at the emptiest


class Diverged(ProbeError):
    """Repeating the run would not help."""


class Game(NamedTuple):
    """`lives` marks an Atari game, and `stacked` says that a state is a stack of frames."""

    open: Callable[[], "gymnasium.Env"]
    lives: bool
    stacked: bool


@contextmanager
def on_one_core() -> Iterator[None]:
    """Adam's moments of dead units decay into denormals, which are very slow unless flushed."""
    with one_thread(), threadpool_limits(1):
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)


def play(
    env: "gymnasium.Env", policy: Callable[[Any], int] | None, games: int, longest: int, seed: list[int]
) -> list[float]:
    """Unclipped scores of whole games. With no `policy`, every action is random."""
    random, scores = np.random.default_rng(seed), list[float]()
    discrete: Any = env.action_space
    for game in range(games):
        observation, _ = env.reset(seed=None if game else int(random.integers(2**31)))
        scores.append(0.0)
        for _ in range(longest):
            explores = policy is None or random.random() < EVALUATION_EPSILON
            choice = policy(observation) if policy and not explores else random.integers(discrete.n)
            observation, reward, terminated, truncated, _ = env.step(int(choice))
            scores[-1] += float(reward)
            if terminated or truncated:
                break
    if not all(map(math.isfinite, scores)):
        raise Diverged("the environment gave a NaN or infinite reward")
    return scores


def replay_slots(settings: Settings, steps: int) -> int:
    """Each episode takes a few slots more than it has steps."""
    return min(settings.capacity, 2 * steps + 500)


def check_replay_fits(state: np.ndarray, stacked: bool, settings: Settings, steps: int, runs: int) -> None:
    slot = runs * ((state[0] if stacked else state).nbytes + _BOOKKEEPING_BYTES)
    together, fewer = (f", for {runs} runs at once,", ", or fewer --jobs") if runs > 1 else ("", "")
    advice = f"Use a `capacity` of at most {int(0.6 * memory_limit() / slot):,}{fewer}."
    check_memory(slot * replay_slots(settings, steps), f"The replay buffer{together}", advice)
