"""Each library's layout gives the outputs of the network that was saved."""

import numpy as np
import pytest
import torch
from encoders.references import (
    ACTIONS,
    ATOMS,
    FLAT,
    FRAMES,
    HIDDEN,
    SAMPLES,
    SUPPORT,
    VECTORS,
    assert_close,
    dueling_q,
    kaixhin,
    load,
    mlp,
    module,
    nature,
    needs_samples,
    noisy_stream,
    outputs,
    saved,
)
from torch import nn

from probe import ProbeError
from probe.encoders.formats import LoadOptions, load_agent
from probe.networks.example import Example

RAW = torch.tensor(FRAMES).float()
SCALED = RAW / 255
X = torch.tensor(VECTORS)


@needs_samples
@pytest.mark.parametrize("layout", ["canonical", "data-efficient", "old-keys"])
def test_rainbow_samples_match_their_known_answers(layout):
    expected = np.load(SAMPLES / "rainbow" / "expected.npz")
    agent = load(SAMPLES / "rainbow" / f"{layout}.pth", expected["observations"])
    assert np.abs(outputs(agent, expected["observations"]) - expected[f"q_{layout}"]).max() < 1e-4


@pytest.mark.parametrize("old", [False, True])
def test_kaixhin(tmp_path, old):
    whole, q, hidden = kaixhin(old)
    agent = load(saved(tmp_path, whole.state_dict()), FRAMES)
    assert_close(outputs(agent, FRAMES), q(SCALED))
    assert_close(outputs(agent, FRAMES, agent.network.default_layer), hidden(SCALED))
    assert agent.conventions["padding"] == [int(old), 0, 0]
    assert agent.conventions["atari"] == "kaixhin"


def test_overrides_change_the_function_and_its_fingerprint(tmp_path):
    whole, q, _ = kaixhin()
    path = saved(tmp_path, whole.state_dict())
    flipped = load(path, FRAMES, support="0,4", channels="3,2,1,0", mean=0.5, std=[1, 2, 3, 4])
    inputs = (SCALED.flip(1) - 0.5) / torch.arange(1, 5).view(4, 1, 1)
    assert_close(outputs(flipped, FRAMES), q(inputs, torch.arange(5.0)))
    assert flipped.conventions.settled["support"] == ([0, 4], "given")
    whole.train()
    assert_close(outputs(load(path, FRAMES, noise="saved"), FRAMES), q(SCALED))
    assert flipped.fingerprint != load(path, FRAMES).fingerprint == load(path, FRAMES, scale=255).fingerprint


def cleanrl_trunk(*head):
    return nn.Sequential(*nature(widths=(32, 64, 64)), nn.Linear(3136, 512), nn.ReLU(), *head)


def test_cleanrl_dqn(tmp_path):
    network = cleanrl_trunk(nn.Linear(512, ACTIONS))
    agent = load(saved(tmp_path, module(network=network).state_dict(), "dqn.cleanrl_model"), FRAMES)
    assert (agent.format, agent.network.default_layer) == ("CleanRL DQN", "network.7")
    assert_close(outputs(agent, FRAMES), network(SCALED))
    assert_close(outputs(agent, FRAMES, "network.7"), network[:-1](SCALED))


def test_cleanrl_c51_reads_its_support(tmp_path):
    network, atoms = mlp(4, 120, 84, ACTIONS * ATOMS), torch.linspace(-100, 100, ATOMS)
    content = {"model_weights": module(atoms=atoms, network=network).state_dict(), "args": {"n_atoms": ATOMS}}
    agent = load(saved(tmp_path, content), VECTORS)
    assert_close(outputs(agent, VECTORS), network(X).view(-1, ACTIONS, ATOMS).softmax(2) @ atoms)
    assert agent.conventions.settled["support"] == ([-100, 100], "read")


def test_cleanrl_rainbow(tmp_path):
    trunk, value, advantage = nn.Sequential(*nature()), noisy_stream(ATOMS), noisy_stream(ACTIONS * ATOMS)
    whole = module(support=SUPPORT * 2, network=trunk, value_head=value, advantage_head=advantage)
    agent = load(saved(tmp_path, whole.state_dict()), FRAMES)
    assert_close(
        outputs(agent, FRAMES), dueling_q(value(trunk(SCALED)), advantage(trunk(SCALED)), SUPPORT * 2)
    )


def test_cleanrl_ppo_has_no_action_values(tmp_path):
    trunk, actor = cleanrl_trunk(), nn.Linear(512, ACTIONS)
    agent = load(
        saved(tmp_path, module(network=trunk, actor=actor, critic=nn.Linear(512, 1)).state_dict()), FRAMES
    )
    assert_close(outputs(agent, FRAMES), actor(trunk(SCALED)))
    assert (agent.has_q_values, agent.network.default_layer) == (False, "network.7")

    actor, critic = (mlp(4, 64, 64, width, activation=nn.Tanh) for width in (2, 1))
    agent = load(saved(tmp_path, module(critic=critic, actor=actor).state_dict()), VECTORS)
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), actor[:-1](X))


@pytest.mark.parametrize("wrap", [lambda policy: policy, lambda policy: module(policy=policy)])
def test_tianshou_atari_dqn_takes_raw_pixels(tmp_path, wrap):
    online, target = (nn.Sequential(nn.Sequential(*nature()), *mlp(FLAT, HIDDEN, ACTIONS)) for _ in range(2))
    policy = module(model_old=module(net=target), model=module(net=online))
    agent = load(saved(tmp_path, wrap(policy).state_dict()), FRAMES)
    assert_close(outputs(agent, FRAMES), online(RAW))
    assert len(agent.set_aside) == 10
    assert agent.doubts.keys() == {"scale"}


def test_tianshou_rainbow(tmp_path):
    trunk, value, advantage = (
        nn.Sequential(*nature()),
        noisy_stream(ATOMS, True),
        noisy_stream(ACTIONS * ATOMS, True),
    )
    policy = module(support=SUPPORT / 2, model=module(net=trunk, Q=advantage, V=value))
    path = saved(tmp_path, {"model": policy.state_dict(), "optim": {"state": {}, "param_groups": []}})
    for noise in ("off", "saved"):
        policy.train(noise == "saved")
        expected = dueling_q(value(trunk(RAW)), advantage(trunk(RAW)), SUPPORT / 2)
        assert_close(outputs(load(path, FRAMES, noise=noise), FRAMES), expected)


def test_tianshou_quantiles_come_after_actions(tmp_path):
    network = mlp(4, HIDDEN, ACTIONS * ATOMS)
    policy = module(tau_hat=torch.rand(1, ATOMS, 1), model=module(model=module(model=network)))
    agent = load(saved(tmp_path, policy.state_dict()), VECTORS)
    assert_close(outputs(agent, VECTORS), network(X).view(-1, ACTIONS, ATOMS).mean(2))

    del policy.tau_hat  # which the policy alone lacks, from release 2.0
    path = saved(tmp_path, policy.state_dict())
    assert (
        "there are 3 actions" in load_agent(path, LoadOptions(), Example(VECTORS, ACTIONS)).doubts["output"]
    )
    given = load(path, VECTORS, atoms=ATOMS, distribution="quantiles")
    assert np.array_equal(outputs(given, VECTORS), outputs(agent, VECTORS))


def test_pfrl_dqn_in_its_folder(tmp_path):
    trunk, head = nn.Sequential(*nature()), mlp(FLAT, HIDDEN, ACTIONS)
    saved(
        tmp_path,
        nn.Sequential(module(layers=nn.ModuleList(trunk[:6:2]), output=head[0]), head[2]).state_dict(),
        "model.pt",
    )
    saved(tmp_path, {}, "optimizer.pt")
    agent = load(tmp_path, FRAMES)
    assert agent.format == "PFRL DQN"
    assert_close(outputs(agent, FRAMES), head(trunk(SCALED)))


def test_pfrl_double_dqn_shares_one_bias(tmp_path):
    trunk, hidden, last = nn.Sequential(*nature()), nn.Linear(FLAT, HIDDEN), nn.Linear(HIDDEN, ACTIONS, False)
    whole = nn.Sequential(
        module(layers=nn.ModuleList(trunk[:6:2]), output=hidden), last, module(bias=torch.ones(1))
    )
    agent = load(saved(tmp_path, whole.state_dict()), FRAMES)
    assert_close(outputs(agent, FRAMES), last(hidden(trunk(SCALED)).relu()) + 1)
    assert (agent.doubts, agent.conventions["atari"]) == ({}, "pfrl")


def test_an_actor_and_a_critic_named_as_cleanrls_have_a_doubtful_activation(tmp_path):
    actor = mlp(4, 32, 32, 2)
    path = saved(tmp_path, module(actor=actor, critic=mlp(4, 32, 32, 1)).state_dict())
    agent = load(path, VECTORS)
    assert "tanh is a guess" in agent.doubts["activation"]
    assert "CleanRL" not in agent.format
    assert_close(outputs(load(path, VECTORS, activation="relu"), VECTORS), actor(X))


def test_cleanrls_continuous_ppo_is_known_to_lack_its_statistics(tmp_path):
    actor, critic = (mlp(4, 64, 64, width, activation=nn.Tanh) for width in (2, 1))
    path = saved(
        tmp_path, module(critic=critic, actor_mean=actor, actor_logstd=torch.zeros(1, 2)).state_dict()
    )
    assert "does not save their statistics" in load(path, VECTORS).doubts["mean"]
    agent = load(path, VECTORS, mean=1, std=2, clip=10)
    assert_close(outputs(agent, VECTORS), actor((X - 1) / 2))
    assert not agent.doubts


@pytest.mark.parametrize("acts", [False, True])
def test_cleanrls_impala_network(tmp_path, acts):
    def convolution(inputs=4):
        return nn.Conv2d(inputs, 4, 3, padding=1)

    def block():
        return module(conv0=convolution(), conv1=convolution())

    stages = [module(conv=convolution(), res_block0=block(), res_block1=block()) for _ in range(3)]
    hidden, head, x = nn.Linear(4 * 11 * 11, HIDDEN), nn.Linear(HIDDEN, ACTIONS), SCALED
    for stage in stages:
        x = nn.functional.max_pool2d(stage.conv(x), 3, 2, 1)
        for one in (stage.res_block0, stage.res_block1):
            x = x + one.conv1(one.conv0(x.relu()).relu())
    features = hidden(x.flatten(1).relu()).relu()
    network = nn.Sequential(*stages, nn.Flatten(), nn.ReLU(), hidden, nn.ReLU())
    heads = {"actor": head, "critic": nn.Linear(HIDDEN, 1)} if acts else {}
    whole = module(network=network if acts else network.append(head), **heads)
    agent = load(saved(tmp_path, whole.state_dict()), FRAMES)
    assert_close(outputs(agent, FRAMES, agent.network.default_layer), features)
    assert_close(outputs(agent, FRAMES), head(features))
    assert (agent.has_q_values, agent.doubts) == (not acts, {})


@pytest.mark.parametrize("remembers", [False, True])
def test_torch_acs_minigrid_agent(tmp_path, remembers):
    grids = np.random.default_rng(0).integers(0, 11, (6, 7, 7, 3), np.uint8)
    first = [nn.Conv2d(3, 16, 2), nn.ReLU(), nn.MaxPool2d(2)]
    trunk = nn.Sequential(*first, nn.Conv2d(16, 32, 2), nn.ReLU(), nn.Conv2d(32, 64, 2), nn.ReLU())
    actor, critic = (mlp(64, 64, width, activation=nn.Tanh) for width in (7, 1))
    memory = {"memory_rnn": nn.LSTMCell(64, 64)} if remembers else {}
    whole = module(image_conv=trunk, **memory, actor=actor, critic=critic)
    agent = load(saved(tmp_path, {"num_frames": 9, "model_state": whole.state_dict(), "vocab": {}}), grids)
    x = trunk(torch.tensor(grids).float().permute(0, 3, 1, 2)).flatten(1)
    assert_close(outputs(agent, grids), actor(whole.memory_rnn(x)[0] if remembers else x))
    assert (agent.format, list(agent.doubts)) == ("torch-ac", ["memory"] if remembers else [])


def test_pfrl_rainbow_splits_its_main_stream(tmp_path):
    def noisy(inputs, width):
        return module(mu=nn.Linear(inputs, width), sigma=nn.Linear(inputs, width))

    trunk, main, a, v = (
        nn.Sequential(*nature()),
        noisy(FLAT, 2 * HIDDEN),
        noisy(HIDDEN, ACTIONS * ATOMS),
        noisy(HIDDEN, ATOMS),
    )
    path = saved(
        tmp_path,
        module(conv_layers=nn.ModuleList(trunk[:6:2]), main_stream=main, a_stream=a, v_stream=v).state_dict(),
    )
    advantage, value = main.mu(trunk(SCALED)).relu().chunk(2, dim=1)
    assert_close(outputs(load(path, FRAMES), FRAMES), dueling_q(v.mu(value), a.mu(advantage)))
    with pytest.raises(ProbeError, match="no saved noise"):
        load(path, FRAMES, noise="saved")


@pytest.mark.parametrize(
    ("last", "width", "is_head"),
    [
        ("b", 3, True),
        ("b", 18, True),
        ("b", 3 * 51, True),
        ("q_out", 40, True),
        ("b", 16, False),
        ("b", 40, False),
    ],
)
def test_a_head_for_other_actions_is_not_taken_for_features(tmp_path, last, width, is_head):
    path = saved(tmp_path, module(a=nn.Linear(4, 32), **{last: nn.Linear(32, width)}).state_dict())
    agent = load_agent(path, LoadOptions(), Example(VECTORS, action_count=2))
    assert agent.network.shapes[agent.network.default_layer] == (32 if is_head else width,)
    assert "is a guess" in agent.doubts["output"]
