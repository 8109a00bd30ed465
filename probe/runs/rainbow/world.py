"""An environment, as a Rainbow run needs to know it."""

from dataclasses import dataclass
from functools import cache, partial

from gymnasium import spaces

from probe.encoders.playing import env_example
from probe.errors import ProbeError
from probe.networks.inputs import Example
from probe.tasks.registry import is_atari, make_env
from probe.training.rainbow.design import usual_network
from probe.training.rainbow.game import Game

OUR_FRAMES = "kaixhin"
_MOST_STATES, _MOST_ACTIONS = 100_000, 1000


@dataclass(frozen=True)
class World:
    """`states` counts the observations, if they are discrete. `frames` is None outside Atari."""

    task: Game
    frames: str | None
    example: Example
    actions: int
    states: int | None
    network: str  # the usual one


def world(env_id: str, frames: str | None = None) -> World:
    return _world(env_id, (frames or OUR_FRAMES) if is_atari(env_id) else None)


@cache
def _world(env_id: str, frames: str | None) -> World:
    task = Game(partial(make_env, env_id, frames), bool(frames), frames not in (None, "rgb"))
    with task.open() as env:
        actions, observations = env.action_space, env.observation_space
        if not isinstance(actions, spaces.Discrete):
            kind = "continuous" if isinstance(actions, spaces.Box) else type(actions).__name__
            raise ProbeError(f"{env_id} has {kind} actions, and Rainbow needs discrete ones.")
        states = (
            int(observations.start + observations.n) if isinstance(observations, spaces.Discrete) else None
        )
        if actions.n > _MOST_ACTIONS or (states or 0) > _MOST_STATES:
            raise ProbeError(
                f"{env_id} is past the limit of {_MOST_ACTIONS:,} actions and {_MOST_STATES:,} states."
            )
        example, count = env_example(env), int(actions.n)
    return World(task, frames, example, count, states, usual_network(example))
