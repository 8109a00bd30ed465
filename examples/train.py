"""Trains the agents in examples/encoders with Stable-Baselines3. It needs the extras minatar and sb3."""

from pathlib import Path

import torch
from minatar.gym import register_envs
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

STEPS = 500_000
PPO_SETTINGS = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3, "ent_coef": 0.01}
DQN_SETTINGS = {"train_freq": 1, "batch_size": 128, "learning_rate": 1e-3, "buffer_size": 100_000}
# Asterix's screens have the same shape as Breakout's, so its agent can be tried there.
AGENTS = {
    "ppo-breakout": (PPO, "Breakout", PPO_SETTINGS),
    "ppo-asterix": (PPO, "Asterix", PPO_SETTINGS),
    "a2c-breakout": (A2C, "Breakout", {"ent_coef": 0.01}),
    "dqn-breakout": (DQN, "Breakout", DQN_SETTINGS),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    register_envs()
    for name, (algorithm, game, settings) in AGENTS.items():
        envs = make_vec_env(f"MinAtar/{game}-v1", n_envs=16, seed=0, env_kwargs={"render_mode": None})
        network = {"activation_fn": torch.nn.ReLU}
        agent = algorithm("MlpPolicy", envs, policy_kwargs=network, seed=0, **settings).learn(STEPS)
        agent.policy.optimizer.state.clear()  # it is two thirds of the file
        agent.save(Path(__file__).parent / "encoders" / name)
        returns = [episode["r"] for episode in agent.ep_info_buffer]
        print(f"{name}: a mean return of {sum(returns) / len(returns):.1f} in its last episodes")
