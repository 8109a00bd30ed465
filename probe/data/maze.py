"""The fixed transitions that every representation of a maze is measured on."""

from functools import cache
from typing import NamedTuple

import numpy as np

from probe.tasks.maze import Maze

SIZE = 1000


class StateTransitions(NamedTuple):
    """A reward of 1 is paid exactly where `terminated` is set."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray


@cache
def held_out_transitions(maze: Maze) -> StateTransitions:
    """1,000 transitions drawn from 1,000 random-policy episodes of the training task."""
    random = np.random.RandomState(0)  # the generator whose stream NumPy promises never to change
    states = random.choice(np.delete(np.arange(maze.n_states), maze.goal), SIZE)
    steps = []
    for _ in range(maze.episode_cap):
        actions = random.randint(4, size=len(states))
        next_states = maze.next_state[states, actions]
        steps.append(np.stack([states, actions, next_states]))
        states = next_states[next_states != maze.goal]
    walked = np.concatenate(steps, axis=1)
    states, actions, next_states = walked[:, random.choice(walked.shape[1], SIZE, replace=False)]
    return StateTransitions(states, actions, next_states, next_states == maze.goal)
