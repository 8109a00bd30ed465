"""Gymnasium's toy text: FrozenLake, CliffWalking and Taxi, which carry their own tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from probe.tasks.gymnasium_ids import GymnasiumTask, registered, users_modules
from probe.tasks.names import split_flavour, split_options
from probe.tasks.task import LONGEST_EPISODE, TaskTable
from probe.tasks.user_envs import PackageEnv

_MODULES = tuple(f"gymnasium.envs.toy_text.{name}:" for name in ("frozen_lake", "cliffwalking", "taxi"))


@dataclass(frozen=True)
class ToyText(GymnasiumTask):
    family = "toy-text"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not str(registered(split_flavour(text)[0]).entry_point).startswith(_MODULES):
            return None
        return super().parse(text)

    @cached_property
    def identity(self) -> str:
        """A user's package may register one with a map of its own."""
        return PackageEnv(self.env_id).identity if users_modules(self.env_id) else self.id

    def table_or_reason(self) -> TaskTable | str:
        options = split_options(self.env_id)[1]
        if options.get("fickle_passenger"):
            return "the fickle passenger is not in Taxi's own table"
        has_no_map = options.get("map_name", "") is None and not options.get("desc")
        if self.env_id.startswith("FrozenLake") and has_no_map:
            return "its map is drawn at random"
        with self.make_env() as env:
            game: Any = env.unwrapped
            time_limit = (env.spec and env.spec.max_episode_steps) or LONGEST_EPISODE
        states, actions = len(game.P), len(game.P[0])
        most = max(len(outcomes) for moves in game.P.values() for outcomes in moves.values())
        rows = np.zeros((4, states, actions, most))
        for state, action in np.ndindex(states, actions):
            outcomes = game.P[state][action]
            rows[:, state, action, : len(outcomes)] = np.transpose(outcomes)
        chances, next_states, rewards, ends = rows
        starts = np.asarray(game.initial_state_distrib, float)
        return TaskTable(
            np.arange(states), next_states.astype(int), rewards, ends > 0, chances, starts, time_limit
        )
