"""Microseconds per update of Rejax's DQN on a frozen table: the better of one run and eight vmapped.

It runs in an environment of its own: pip install rejax==0.1.3 gymnax==0.0.9
"""

import sys
import time
from typing import Any

import jax
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jax import numpy as jnp
from rejax import DQN

UPDATES = 4096
TASK = dict(np.load(sys.argv[1]))
TABLE, NEXT_STATE, GOAL = jnp.array(TASK["table"]), jnp.array(TASK["next_state"]), int(TASK["goal"])


@struct.dataclass
class State(environment.EnvState):
    cell: jax.Array


class Maze(environment.Environment):
    def step_env(self, key: Any, state: State, action: Any, params: Any) -> tuple[Any, ...]:
        after = State(time=state.time + 1, cell=NEXT_STATE[state.cell, action])
        arrived = after.cell == GOAL
        return TABLE[after.cell], after, arrived.astype(float), arrived | (after.time == 100), {}

    def reset_env(self, key: Any, params: Any) -> tuple[Any, State]:
        cell = jax.random.randint(key, (), 0, len(TABLE) - 1)
        cell += cell >= GOAL
        return TABLE[cell], State(time=0, cell=cell)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(4)

    def observation_space(self, params: Any) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, TABLE.shape[1:])


def microseconds(runs: int) -> float:
    updates = UPDATES // runs
    dqn = DQN.create(
        env=Maze(),
        agent_kwargs={"activation": "relu"},
        ddqn=False,
        batch_size=32,
        buffer_size=UPDATES,  # it never fills further, and a larger one would only slow Rejax down
        fill_buffer=0,
        polyak=0,
        target_update_freq=64,
        eps_start=0.1,
        eps_end=0.1,
        learning_rate=float(TASK["step_size"]),
        total_timesteps=updates,
        eval_freq=updates,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())

    def learn(key: jax.Array) -> Any:
        return dqn.train(key)[0].q_ts.params

    keys = jax.random.split(jax.random.PRNGKey(0), runs)
    keys = keys if runs > 1 else keys[0]
    compiled = jax.jit(jax.vmap(learn) if runs > 1 else learn).lower(keys).compile()
    start = time.process_time()
    jax.block_until_ready(compiled(keys))
    return (time.process_time() - start) / UPDATES * 1e6


print(min(microseconds(1), microseconds(8)))
