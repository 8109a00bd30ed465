"""Against Tianshou itself."""

import re

import gymnasium
import numpy as np
import pytest
import torch
from encoders.references import FRAMES, VECTORS, assert_close, load, outputs, saved
from gymnasium import spaces
from tianshou.algorithm import C51, DQN, PPO, QRDQN
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.qrdqn import QRDQNPolicy
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, ReplayBuffer
from tianshou.env.atari.atari_network import DQNet, RainbowNet
from tianshou.env.atari.atari_wrapper import wrap_deepmind
from tianshou.utils import RunningMeanStd
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic

from probe.data.formats import open_dataset
from probe.errors import ProbeError
from probe.tasks.registry import make_env

ACTIONS = spaces.Discrete(3)
SIZES = {"state_shape": (4,), "action_shape": 3, "hidden_sizes": [8, 6]}
STREAMS = ({"hidden_sizes": [5]}, {"hidden_sizes": [7]})
ATOMS = {"num_atoms": 5, "v_min": -3, "v_max": 4}
AGENTS = {
    "dqn": (DQN, DiscreteQLearningPolicy, lambda: Net(**SIZES), {}),
    "normed": (DQN, DiscreteQLearningPolicy, lambda: Net(**SIZES, norm_layer=torch.nn.LayerNorm), {}),
    "dueling": (DQN, DiscreteQLearningPolicy, lambda: Net(**SIZES, dueling_param=STREAMS), {}),
    "c51": (C51, C51Policy, lambda: Net(**SIZES, num_atoms=5, softmax=True), ATOMS),
    "qrdqn": (QRDQN, QRDQNPolicy, lambda: Net(**SIZES, num_atoms=200), {}),
    "atari dqn": (DQN, DiscreteQLearningPolicy, lambda: DQNet(c=4, h=84, w=84, action_shape=3), {}),
    "atari rainbow": (
        C51,
        C51Policy,
        lambda: RainbowNet(c=4, h=84, w=84, action_shape=[3], num_atoms=5),
        ATOMS,
    ),
}


@pytest.mark.parametrize("name", AGENTS)
def test_action_values(tmp_path, name):
    algorithm, policy_class, network, options = AGENTS[name]
    policy = policy_class(model=network(), action_space=ACTIONS, **options)
    whole = algorithm(policy=policy, optim=AdamOptimizerFactory(), target_update_freq=9)
    observations = FRAMES if "atari" in name else VECTORS
    agent = load(saved(tmp_path, whole.state_dict()), observations)
    expected = policy.compute_q_value(policy.eval().model(observations)[0], None)
    assert_close(outputs(agent, observations), expected)
    assert agent.format.startswith("Tianshou")


def test_ppo_with_its_statistics(tmp_path):
    def trunk():
        return Net(state_shape=(4,), hidden_sizes=[8, 8], activation=torch.nn.Tanh)

    actor = ContinuousActorProbabilistic(preprocess_net=trunk(), action_shape=(2,), unbounded=True)
    policy = ProbabilisticActorPolicy(
        actor=actor, dist_fn=torch.distributions.Normal, action_space=spaces.Box(-1, 1, (2,))
    )
    whole = PPO(policy=policy, critic=ContinuousCritic(preprocess_net=trunk()), optim=AdamOptimizerFactory())
    statistics = RunningMeanStd()
    statistics.update(VECTORS * 3 + 1)
    agent = load(saved(tmp_path, {"model": whole.state_dict(), "obs_rms": statistics}), VECTORS)
    assert_close(outputs(agent, VECTORS), actor(statistics.norm(VECTORS))[0][0])


def test_frames_across_lost_lives():
    ours = make_env("BreakoutNoFrameskip-v4", "tianshou")
    theirs = wrap_deepmind(gymnasium.make("BreakoutNoFrameskip-v4"))
    ours.reset(seed=0)
    theirs.reset(seed=0)
    theirs.unwrapped.restore_state(ours.unwrapped.clone_state())  # their no-ops are drawn otherwise
    lives = set()
    for step, action in enumerate(np.random.default_rng(0).integers(4, size=70)):
        stack, *_, info = ours.step(action)
        expected, _, lost, *_ = theirs.step(action)
        lives.add(info["lives"])
        assert np.array_equal(stack, theirs.reset()[0] if lost else expected) or step < 3
    assert len(lives) > 1


def test_the_advice_for_a_saved_buffer(tmp_path):
    buffer, rows = ReplayBuffer(8), np.arange(24.0).reshape(12, 2)
    for row in rows:
        ends = {"terminated": row[0] == 12, "truncated": False}
        buffer.add(Batch(obs=row, obs_next=row + 2, act=0, rew=1, info={}, **ends))
    buffer.save_hdf5(str(path := tmp_path / "buffer.h5"))
    with pytest.raises(ProbeError) as refusal, open_dataset(path):
        pass
    names = {"np": np, "buffer": buffer, "path": tmp_path / "advised.npz"}
    exec("\n".join(re.search(r"(batch = .*), and save it as (.*)\.", str(refusal.value)).groups()), names)
    with open_dataset(names["path"]) as dataset:
        drawn = dataset.draw("buffer", 100)
        assert np.array_equal(drawn.read(drawn.rows), rows[4:])
        assert drawn.episodes.tolist() == [0] * 3 + [1] * 5
