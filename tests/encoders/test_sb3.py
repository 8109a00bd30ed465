"""Against Stable-Baselines3 itself."""

import os
import re
import runpy
import warnings
from collections import OrderedDict
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from encoders.references import SAMPLES, VECTORS, assert_close, load, needs_samples, outputs
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import probe as api
from probe import ProbeError
from probe.encoders.formats import LoadOptions, load_agent, loader, recorded_keys
from probe.encoders.playing import env_example
from probe.encoders.policies import Greedy
from probe.encoders.repaired import Repaired
from probe.networks.adapted import fit_change
from probe.networks.example import Example
from probe.tasks.wrappers import FrameStack, with_array_observations

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 40, 40, 3), np.uint8)
SMALL = {"features_extractor_kwargs": {"features_dim": 16}}


class Pictures(gymnasium.Env):
    observation_space = spaces.Box(0, 255, IMAGES.shape[1:], np.uint8)
    action_space = spaces.Discrete(3)


def their_output(model, observations):
    policy = model.policy
    x = policy.obs_to_tensor(observations)[0]
    if isinstance(model, DQN):
        return policy.q_net(x)
    if isinstance(model, QRDQN):
        return policy.quantile_net(x).mean(dim=1)
    return policy.action_net(
        policy.mlp_extractor.forward_actor(
            policy.extract_features(x, policy.pi_features_extractor)
            if policy.share_features_extractor
            else policy.extract_features(x)[0]
        )
    )


@needs_samples
@pytest.mark.parametrize("algorithm", [DQN, PPO, QRDQN])
def test_samples(algorithm):
    path = SAMPLES / "sb3" / f"{algorithm.__name__.lower()}_CartPole-v1.zip"
    env = gymnasium.make("CartPole-v1")
    # The old zips pickle classes of `gym`, and functions of another Python.
    replaced = {
        "observation_space": env.observation_space,
        "action_space": env.action_space,
        "learning_rate": 0.0,
    }
    replaced |= {"lr_schedule": 0.0, "clip_range": 0.0, "exploration_schedule": 0.0}
    with warnings.catch_warnings(action="ignore"):
        model = algorithm.load(path, custom_objects=replaced, device="cpu")
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), their_output(model, VECTORS))
    assert (outputs(agent, VECTORS).argmax(1) == model.predict(VECTORS, deterministic=True)[0]).all()
    assert agent.conventions.settled["gamma"] == (model.gamma, "read")


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (DQN, "CnnPolicy", SMALL),
        (
            DQN,
            "CnnPolicy",
            SMALL | {"normalize_images": False, "net_arch": [8], "activation_fn": torch.nn.ELU},
        ),
        (DQN, "MlpPolicy", {"net_arch": [8]}),
        (QRDQN, "CnnPolicy", SMALL | {"n_quantiles": 7}),
        (PPO, "CnnPolicy", SMALL),
        (PPO, "CnnPolicy", SMALL | {"share_features_extractor": False, "net_arch": [8]}),
        (A2C, "CnnPolicy", SMALL | {"net_arch": {"pi": [8, 6], "vf": [4]}}),
    ],
)
def test_image_policies(tmp_path, algorithm, policy, options):
    extra = {"buffer_size": 10} if algorithm in (DQN, QRDQN) else {}
    model = algorithm(policy, Pictures(), policy_kwargs=dict(options), device="cpu", **extra)
    if algorithm in (DQN, QRDQN):  # so that the target network would give other answers
        for name, weight in model.policy.named_parameters():
            weight.data.mul_(0 if "target" in name else 1)
    model.save(path := tmp_path / "agent.bin")
    agent = load(path, IMAGES)
    assert_close(outputs(agent, IMAGES), their_output(model, IMAGES))
    assert agent.has_q_values == (algorithm in (DQN, QRDQN))
    assert agent.conventions.settled["scale"].source == "read"
    assert load(path, None).fingerprint == agent.fingerprint


def test_discrete_observations_are_one_hot(tmp_path):
    model = DQN("MlpPolicy", "FrozenLake-v1", buffer_size=10, device="cpu")
    model.save(path := tmp_path / "agent.zip")
    assert_close(outputs(load(path, np.arange(16)), np.arange(16)), their_output(model, np.arange(16)))


def test_other_shapes_are_refused(tmp_path):
    PPO("CnnPolicy", Pictures(), policy_kwargs=SMALL, device="cpu").save(path := tmp_path / "agent.zip")
    with pytest.raises(ProbeError, match=r"\(39, 39, 3\).*trained on \(3, 40, 40\)"):
        load(path, IMAGES[:, 1:, 1:])  # which the convolutions alone would accept


class Drawn(gymnasium.Env):
    """Observations at random, in episodes of six steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 0.0, self.steps == 6, False, {}

    def action_masks(self):
        return np.arange(3) != self.steps % 3


VECTOR, CHOICE = spaces.Box(-3, 3, (4,)), spaces.Discrete(3)
TORQUES = spaces.Box(np.float32([-2, 0]), np.float32([2, 5]))
PARTS = spaces.Dict(OrderedDict(position=VECTOR, cell=spaces.Discrete(5), doors=spaces.MultiBinary(2)))
SEEN = spaces.Dict(camera=Pictures.observation_space, arm=VECTOR)
NARROW = {"net_arch": [8, 6]}


def build(algorithm, policy, env, options=None, **more):
    """With weights large enough for clipping and squashing to matter."""
    if issubclass(algorithm, OffPolicyAlgorithm):
        more["buffer_size"] = 20
    elif issubclass(algorithm, OnPolicyAlgorithm):
        more["n_steps"] = 64
    model = algorithm(policy, env, policy_kwargs=dict(options or {}), seed=0, device="cpu", **more)
    for name, tensor in model.policy.state_dict().items():
        if tensor.is_floating_point():
            tensor += (
                torch.rand_like(tensor)
                if "var" in name
                else torch.randn_like(tensor) / tensor[0].numel() ** 0.5
            )
    return model


def assert_same_actions(model, path, env, seen=lambda observation: observation):
    """Over two episodes, so that a memory must be both kept and emptied."""
    keys = recorded_keys(path, LoadOptions())
    ours = with_array_observations(env, "env", {"observation_key": keys})
    agent = load_agent(path, LoadOptions(), env_example(ours))
    policy, actions = Greedy(agent, ours), []
    for seed in (0, 1):
        (raw, _), state = env.reset(seed=seed), None
        policy.start_episode()
        for _ in range(6):
            masks = {"action_masks": env.action_masks()} if isinstance(model, MaskablePPO) else {}
            expected, state = model.predict(seen(raw), state, deterministic=True, **masks)
            actions.append(policy(ours.observation(raw) if keys else np.array(raw)))
            np.testing.assert_allclose(actions[-1], expected, atol=2e-4)
            raw = env.step(expected)[0]
    assert len(np.unique(actions, axis=0)) > 1, "the observations make no difference"
    return agent


@pytest.mark.parametrize(
    ("algorithm", "policy", "observations", "actions", "options", "more"),
    [
        (SAC, "MlpPolicy", VECTOR, TORQUES, NARROW, {}),
        (SAC, "MlpPolicy", VECTOR, TORQUES, NARROW | {"clip_mean": 1.5}, {"use_sde": True}),
        (SAC, "CnnPolicy", Pictures.observation_space, TORQUES, NARROW | SMALL, {}),
        (TD3, "MlpPolicy", VECTOR, TORQUES, NARROW | {"activation_fn": torch.nn.Tanh}, {}),
        (DDPG, "MlpPolicy", VECTOR, TORQUES, NARROW, {}),
        (TQC, "MultiInputPolicy", PARTS, TORQUES, NARROW, {}),
        (CrossQ, "MlpPolicy", VECTOR, TORQUES, NARROW, {}),
        (ARS, "MlpPolicy", VECTOR, TORQUES, NARROW, {}),
        (ARS, "MlpPolicy", VECTOR, spaces.Discrete(30), {}, {}),
        (ARS, "LinearPolicy", VECTOR, TORQUES, {}, {}),
        (TRPO, "MlpPolicy", VECTOR, TORQUES, {}, {}),
        (PPO, "MlpPolicy", VECTOR, TORQUES, {"squash_output": True}, {"use_sde": True}),
        (PPO, "MlpPolicy", spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([2, 3]), {}, {}),
        (A2C, "MlpPolicy", VECTOR, spaces.MultiBinary(3), {"activation_fn": torch.nn.PReLU}, {}),
        (PPO, "MultiInputPolicy", PARTS, CHOICE, {}, {}),
        (PPO, "MultiInputPolicy", SEEN, TORQUES, {"features_extractor_kwargs": {"cnn_output_dim": 8}}, {}),
        (DQN, "MultiInputPolicy", PARTS, CHOICE, {}, {}),
        (DQN, "MlpPolicy", spaces.Box(0, 10, (7, 7, 3), np.uint8), spaces.Discrete(30), {}, {}),
        (PPO, "MlpPolicy", spaces.Box(0, 255, (7, 7, 3), np.uint8), TORQUES, {}, {}),
        (PPO, "MlpPolicy", spaces.Box(0, 255, (5, 5, 5), np.uint8), TORQUES, {}, {}),
        (PPO, "MlpPolicy", spaces.Box(0, 1, (4, 4, 9)), TORQUES, {}, {}),
        (MaskablePPO, "MlpPolicy", VECTOR, CHOICE, {}, {}),
        (RecurrentPPO, "MlpLstmPolicy", VECTOR, TORQUES, {"lstm_hidden_size": 8, "n_lstm_layers": 2}, {}),
        (
            RecurrentPPO,
            "MultiInputLstmPolicy",
            PARTS,
            spaces.Box(-20, 20, (2,)),
            {"lstm_hidden_size": 8, "enable_critic_lstm": False},
            {},
        ),
        (
            RecurrentPPO,
            "CnnLstmPolicy",
            Pictures.observation_space,
            TORQUES,
            SMALL | {"lstm_hidden_size": 8},
            {},
        ),
    ],
)
def test_every_algorithm_acts_as_it_does_in_its_library(
    tmp_path, algorithm, policy, observations, actions, options, more
):
    model = build(algorithm, policy, Drawn(observations, actions), options, **more)
    model.save(path := tmp_path / "agent.zip")
    agent = assert_same_actions(model, path, Drawn(observations, actions))
    assert agent.doubts.keys() <= {"memory", "layer", "stored"}


@pytest.mark.parametrize("algorithm", [SAC, CrossQ])
def test_an_actors_features_are_its_last_hidden_layers(tmp_path, algorithm):
    model = build(algorithm, "MlpPolicy", Drawn(VECTOR, TORQUES), NARROW)
    model.save(path := tmp_path / "agent.zip")
    agent = load(path, VECTORS)
    expected = model.actor.eval().latent_pi(torch.tensor(VECTORS))
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), expected)


def test_a_recurrent_policy_is_measured_from_an_empty_memory(tmp_path):
    model = build(RecurrentPPO, "MlpLstmPolicy", Drawn(VECTOR, CHOICE), {"lstm_hidden_size": 8})
    model.save(path := tmp_path / "agent.zip")
    agent = load(path, VECTORS)
    expected = model.policy.mlp_extractor.forward_actor(
        model.policy.lstm_actor(torch.tensor(VECTORS)[None])[0][0]
    )
    for _ in range(2):
        assert_close(outputs(agent, VECTORS, agent.network.default_layer), expected)


def test_a_live_extractor_divides_dim_images_as_its_zip_does():
    extractor = build(PPO, "CnnPolicy", Pictures(), SMALL).policy.features_extractor
    dim = IMAGES // 32
    expected = extractor(torch.tensor(dim).permute(0, 3, 1, 2) / 255)
    assert_close(outputs(load(extractor, dim), dim), expected)


def test_a_live_policy_is_measured_without_sampling():
    x = torch.tensor(VECTORS)
    ppo, dqn = (
        build(algorithm, "MlpPolicy", Drawn(VECTOR, CHOICE), NARROW).policy for algorithm in (PPO, DQN)
    )
    sac = build(SAC, "MlpPolicy", Drawn(VECTOR, TORQUES), NARROW).policy
    hidden = ppo.mlp_extractor.forward_actor(x), dqn.q_net.q_net[:4](x), sac.actor.latent_pi(x)
    for policy, expected in zip((ppo, dqn, sac), hidden, strict=True):
        agent = load(policy, VECTORS)
        assert_close(outputs(agent, VECTORS, agent.network.default_layer), expected)
        assert agent.has_q_values == (policy is dqn)


class Own(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 6)
        self.net = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.LayerNorm(6), torch.nn.ReLU())

    def forward(self, x):
        return self.net(x)


def test_an_authors_own_extractor_is_a_guess(tmp_path):
    model = build(PPO, "MlpPolicy", Drawn(VECTOR, TORQUES), {"features_extractor_class": Own})
    model.save(path := tmp_path / "agent.zip")
    assert "author's own" in assert_same_actions(model, path, Drawn(VECTOR, TORQUES)).doubts["extractor"]


def normalised(algorithm, policy="MlpPolicy", observations=VECTOR, seed=0, **settings):
    env = VecNormalize(DummyVecEnv([lambda: Drawn(observations, TORQUES)]), clip_obs=1.2, **settings)
    model = build(algorithm, policy, env, NARROW)
    env.seed(seed)
    return model.learn(3 if algorithm is SAC else 0), env


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [(SAC, "vec_normalize.pkl"), (A2C, "agent/vecnormalize.pkl"), (A2C, "stats"), (A2C, "agent_vecnorm.pkl")],
)
def test_vec_normalize_is_read_under_any_usual_name(tmp_path, algorithm, name):
    model, env = normalised(algorithm)
    (tmp_path / "agent").mkdir()
    model.save(path := tmp_path / "agent.zip")
    env.save(tmp_path / name)
    agent = assert_same_actions(model, path, Drawn(VECTOR, TORQUES), env.normalize_obs)
    assert (agent.doubts, agent.conventions.settled["mean"].source) == ({}, "read")


def test_vec_normalize_of_some_parts_of_a_dict(tmp_path):
    model, env = normalised(SAC, "MultiInputPolicy", PARTS, norm_obs_keys=["position"])
    model.save(path := tmp_path / "agent.zip")
    env.save(tmp_path / "vec_normalize.pkl")
    assert_same_actions(model, path, Drawn(PARTS, TORQUES), env.normalize_obs)


def test_a_stack_of_standardised_frames_starts_with_zeros(tmp_path):
    space = spaces.Box(1, 3, (2,))
    normaliser = VecNormalize(DummyVecEnv([lambda: Drawn(space, CHOICE)]))
    theirs, ours = VecFrameStack(normaliser, 3), FrameStack(Drawn(space, CHOICE), 3)
    model = build(A2C, "MlpPolicy", theirs).learn(64)
    model.save(path := tmp_path / "agent.zip")
    normaliser.save(tmp_path / "vec_normalize.pkl")
    normaliser.training = False
    theirs.seed(1)
    seen = np.concatenate([theirs.reset(), *(theirs.step([0])[0] for _ in range(3))])
    stacks = np.stack([ours.reset(seed=1)[0], *(ours.step(0)[0] for _ in range(3))])
    assert_close(outputs(load(path, stacks), stacks), their_output(model, seen))


def test_each_checkpoint_of_a_run_gets_its_own_statistics(tmp_path):
    runs = {steps: normalised(SAC, seed=steps) for steps in (10, 100)}
    for steps, (model, env) in runs.items():
        model.save(tmp_path / f"rl_model_{steps}_steps.zip")
        env.save(tmp_path / f"rl_model_vecnormalize_{steps}_steps.pkl")
    for steps, (_, env) in runs.items():
        agent = load(tmp_path / f"rl_model_{steps}_steps.zip", VECTORS)
        assert (agent.conventions["mean"], agent.doubts) == (env.obs_rms.mean.tolist(), {})


def test_statistics_that_may_be_another_agents_are_a_guess_or_left_alone(tmp_path):
    model, env = normalised(A2C)
    model.learn(1).save(tmp_path / "first.zip")
    env.save(tmp_path / "vec_normalize.pkl")
    build(A2C, "MlpPolicy", Drawn(VECTOR, TORQUES)).learn(0).save(tmp_path / "unwrapped.zip")
    agent = load(tmp_path / "first.zip", VECTORS)
    assert "is a guess" in agent.doubts["mean"]
    assert agent.conventions.settled["mean"] == (env.obs_rms.mean.tolist(), "assumed")
    assert load(tmp_path / "unwrapped.zip", VECTORS).conventions["mean"] == [0]


def test_an_off_policy_agents_last_observation_shows_whose_statistics_they_are(tmp_path):
    model, env = normalised(SAC)
    model.save(tmp_path / "first.zip")
    env.save(tmp_path / "vec_normalize.pkl")
    build(SAC, "MlpPolicy", Drawn(VECTOR, TORQUES), NARROW).learn(3).save(tmp_path / "unwrapped.zip")
    own, other = (load(tmp_path / name, VECTORS) for name in ("first.zip", "unwrapped.zip"))
    assert (own.conventions["mean"], own.doubts) == (env.obs_rms.mean.tolist(), {})
    assert other.conventions["mean"] == [0]
    assert "are not used" in other.doubts["mean"]


def test_a_dict_policy_names_its_parts_to_every_command(probe):
    Path("parts.py").write_text(
        "import gymnasium as gym\n"
        "def make():\n"
        "    pair = gym.spaces.Box(-99, 99, (2,))\n"
        "    space = gym.spaces.Dict(pole=pair, cart=pair)\n"
        "    split = lambda x: {'pole': x[2:], 'cart': x[:2]}\n"
        "    return gym.wrappers.TransformObservation(gym.make('CartPole-v1'), split, space)\n"
    )
    model = build(DQN, "MultiInputPolicy", runpy.run_path("parts.py")["make"](), NARROW)
    model.save("agent.zip")
    assert probe("play", "agent.zip", "--env", "parts.py:make", "--episodes", 1).code == 0
    assert probe("measure", "agent.zip", "--env", "parts.py:make", "--transitions", 20).code == 0
    parts = {"cart": VECTORS[:, :2], "pole": VECTORS[:, 2:]}
    np.savez("data.npz", **{f"observations/{key}": part for key, part in parts.items()})
    [result] = probe("measure", "agent.zip", "--data", "data.npz", "--resamples", 0, "--json").json
    features = model.q_net.q_net[:4](model.q_net.features_extractor(model.policy.obs_to_tensor(parts)[0]))
    assert result["sparsity"] == pytest.approx((features == 0).double().mean().item())


def test_missing_statistics_are_noticed_and_can_be_given(tmp_path):
    model, env = normalised(A2C)
    model.save(path := tmp_path / "agent.zip")
    (tmp_path / "elsewhere").mkdir()
    env.save(statistics := tmp_path / "elsewhere" / "kept.pkl")
    assert "--assume statistics=FILE" in load(path, VECTORS).doubts["mean"]
    by_hand = {"mean": env.obs_rms.mean, "std": np.sqrt(env.obs_rms.var + 1e-8), "clip": 1.2}
    agents = [load(path, VECTORS, **assume) for assume in (by_hand, {"statistics": str(statistics)})]
    for agent in agents:
        assert_close(outputs(agent, VECTORS), their_output(model, env.normalize_obs(VECTORS)))
        assert not agent.doubts
    assert agents[0].fingerprint == agents[1].fingerprint
    assert not load(path, VECTORS, statistics="none").doubts


def test_an_agent_that_normalised_only_its_rewards_gets_no_statistics(tmp_path):
    model, env = normalised(A2C, norm_obs=False)
    model.save(path := tmp_path / "agent.zip")
    env.save(tmp_path / "vec_normalize.pkl")
    assert not assert_same_actions(model, path, Drawn(VECTOR, TORQUES)).doubts


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path),)


def test_no_code_runs_from_the_statistics_or_from_the_zips_pickles(tmp_path):
    model, env = normalised(A2C)
    env.extra = model.observation_space.extra = MakesFolder(tmp_path / "marker")
    model.save(path := tmp_path / "agent.zip")
    env.save(tmp_path / "vec_normalize.pkl")
    assert load(path, VECTORS).conventions["mean"] == env.obs_rms.mean.tolist()
    assert not (tmp_path / "marker").exists()
    del model.observation_space.extra


def test_an_assumption_that_overrides_what_the_file_says_is_warned_of(probe):
    PPO("MlpPolicy", "CartPole-v1").save("ppo.zip")
    command = ["measure", "ppo.zip", "--env", "CartPole-v1", "--transitions", 10, "--assume"]
    assert "its file says activation=tanh" in probe(*command, "activation=relu").err
    assert "its file says" not in probe(*command, "activation=tanh").err


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize("change", [None, "whitened", "with-raw"])
def test_an_agent_on_a_loaded_encoder_is_told_how_to_be_read(probe, algorithm, change):
    """Its pixels are scaled once, and its features are those of its own, fine-tuned, weights."""
    pixels, env = np.random.default_rng(0).integers(0, 256, (32, 3, 6, 6), np.uint8), Pictures()
    env.observation_space = spaces.Box(0, 255, pixels.shape[1:], np.uint8)
    np.savez("data.npz", observations=pixels)
    example, file = Example(pixels), Path("repaired.pt")
    network = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(108, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)
    )
    torch.save(network.state_dict(), "own.pt")
    agent = load_agent(Path("own.pt"), LoadOptions({"activation": "relu", "scale": 255}), example)
    fitted = fit_change(change, agent, "1", pixels, is_sample=False)
    Repaired.of(Path("own.pt"), None, agent, example, "1", fitted, loader(False)).save(file)

    class Extractor:
        def __new__(cls, space):
            return api.load(file)

    options = {"features_extractor_class": Extractor, "normalize_images": False}
    model = algorithm("MlpPolicy", env, policy_kwargs=options)
    extractor = getattr(model.policy, "q_net", model.policy).features_extractor
    next(extractor.parameters()).mul_(2)
    model.save("agent.zip")

    refusal = " ".join(probe("measure", "agent.zip", "--data", "data.npz").err.split())
    code, name, flags = re.search(r"`(import .*)` as (\S+), and add (.*)\.", refusal).groups()
    Path(name).write_text(code.replace("FILE", str(file)))
    _, factory, _, assumed = flags.split()
    read = load_agent(Path("agent.zip"), LoadOptions(dict([assumed.split("=")]), model=factory), example)
    assert_close(read.run(pixels)["output"], extractor(pixels))
