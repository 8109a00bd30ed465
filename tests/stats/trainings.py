"""A short real training that writes every kind of log."""

import numpy as np
import pandas as pd
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

from probe.stats.user_scores import join_scores
from probe.store.training_logs import read_table_or_logs

STEPS = range(256, 1537, 256)


def train(folder, formats):
    """What the library held in memory at each of `STEPS`: its evaluation, and its recent mean return."""
    envs = make_vec_env("CartPole-v1", 2, seed=0, monitor_dir=str(folder))
    model = PPO("MlpPolicy", envs, n_steps=128, n_epochs=1, seed=0)
    model.set_logger(configure(str(folder), formats))
    evaluation = EvalCallback(
        make_vec_env("CartPole-v1", seed=1), None, None, 2, 128, str(folder), deterministic=False, verbose=0
    )
    callbacks, recent = [CheckpointCallback(128, str(folder / "agents")), evaluation], []
    for _ in STEPS:
        model.learn(256, callbacks, reset_num_timesteps=False)
        recent.append(np.mean([episode["r"] for episode in model.ep_info_buffer]))
    envs.close()
    return {"evaluations": np.mean(evaluation.evaluations_results, axis=1).tolist(), "recent": recent}


def measured(folder, steps):
    paths = [f"{folder}/model_{step}.zip" for step in steps]
    keys = dict.fromkeys(["name", "path", "encoder_id"], paths)
    return pd.DataFrame(keys | {"series": str(folder), "step": steps, "sparsity": 0.5})


def joined(folder, log, target=None):
    found = join_scores(measured(folder, STEPS), read_table_or_logs(log).rows, target, {})
    return found.rows[found.target].tolist()
