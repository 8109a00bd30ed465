"""RLtools' SAC on Pendulum: `python rltools_sac.py STEPS SEED` prints its CPU seconds and returns as JSON.

It needs g++, and an environment of its own without PyTorch: pip install "rltools[mkl]==2.2.1" gymnasium
"""

import json
import sys
import time

import gymnasium
import numpy as np
import rltools

STEPS, SEED = map(int, sys.argv[1:])
returns: list[float] = []


class Scored(gymnasium.Wrapper):
    """Takes actions within ±1, as RLtools gives them, and adds up each episode's rewards."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, **options: object) -> tuple[np.ndarray, dict]:
        returns.append(0.0)
        return self.env.reset(**options)

    def step(self, action: np.ndarray) -> tuple:
        outcome = self.env.step(2 * action)
        returns[-1] += float(outcome[1])
        return outcome


def make_env() -> gymnasium.Env:
    env = Scored(gymnasium.make("Pendulum-v1"))
    env.env.reset(seed=SEED)
    return env


SIZES = {"BATCH_SIZE": 256, "HIDDEN_DIM": 64, "NUM_LAYERS": 3, "TRAINING_INTERVAL": 1}
sizes = {f"{network}_{name}": size for network in ("ACTOR", "CRITIC") for name, size in SIZES.items()}
state = rltools.SAC(make_env, enable_evaluation=False, STEP_LIMIT=STEPS, **sizes).State(SEED)
start = time.process_time()
for _ in range(STEPS):
    state.step()
print(json.dumps({"seconds": time.process_time() - start, "returns": [one for one in returns if one]}))
