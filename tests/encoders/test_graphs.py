"""Networks that are known only by their weights: random ones, under many names and in many orders."""

import random
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from encoders.references import VECTORS, assert_close, load, mlp, module, outputs, saved
from torch import nn

from probe import ProbeError
from probe.encoders.formats import LoadOptions, load_agent
from probe.networks.example import Example

X = torch.tensor(VECTORS)
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 20, 20, 3), np.uint8)
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU}
NAMES = {
    "trunk": ["body", "features", "encoder", "shared", "base", "net"],
    "policy": ["actor", "pi", "policy", "logits", "action"],
    "value": ["critic", "value", "v", "vf", "val"],
    "advantage": ["advantage", "adv", "A"],
    "mean": ["mu", "mean", "fc_mean", "loc"],
    "spread": ["log_std", "sigma", "fc_logstd", "logStd"],
}
KINDS = ["chain", "dueling", "actor-critic", "gaussian", "separate", "twin critics"]
# These say that the graph may be another. The activation is always a guess, so the test gives it,
# as it mostly does the side of the norms.
ABOUT_THE_GRAPH = {"order", "norm", "skips"}


@dataclass
class Author:
    """Someone's habits in writing networks. `state` gathers what they would save."""

    draw: random.Random
    activation: str
    style: str
    extra: str | None
    state: dict = field(default_factory=dict)

    def ending(self, width, convolves):
        """What follows a hidden layer's linear map, by the name that each would be given."""
        parts = {"act": ACTIVATIONS[self.activation]()}
        if self.extra == "prelu":
            parts = {"prelu": nn.PReLU(self.draw.choice([1, width]), self.draw.uniform(0.05, 0.4))}
        elif self.extra and not (convolves and "layer" in self.extra):
            batch_norm = nn.BatchNorm2d if convolves else nn.BatchNorm1d
            norm = (nn.LayerNorm if "layer" in self.extra else batch_norm)(width).eval()
            for tensor in norm.state_dict().values():
                tensor.copy_(torch.rand(tensor.shape) + 0.5)
            parts = {**parts, "norm": norm} if "after" in self.extra else {"norm": norm, **parts}
        if self.style == "sequential" and self.draw.random() < 0.15:
            parts = (
                {**parts, "drop": nn.Identity()}
                if self.draw.random() < 0.5
                else {"drop": nn.Identity(), **parts}
            )
        return parts

    def stack(self, name, inputs, depth, outputs=None, convolves=False):
        """Hidden layers, and perhaps an output layer. Returns the hidden part, the whole, and its width."""
        layers = [(nn.Conv2d(3, 4, 8, 4), 4), (nn.Conv2d(4, 6, 4, 2), 6)] if convolves else []
        inputs = 6 if convolves else inputs
        for _ in range(depth):
            layers.append((nn.Linear(inputs, width := self.draw.choice([8, 8, 12, 20])), width))
            inputs = width
        named, hidden = [], []
        for number, (layer, width) in enumerate(layers, 1):
            is_convolution = isinstance(layer, nn.Conv2d)
            parts = {"conv" if is_convolution else "fc": layer, **self.ending(width, is_convolution)}
            if convolves and number == 2:
                parts["flat"] = nn.Flatten()
            named += [(kind, number, part) for kind, part in parts.items()]
            hidden += parts.values()
        last = [nn.Linear(inputs, outputs)] if outputs else []
        named += [("fc", len(layers) + 1, layer) for layer in last]
        for index, (kind, number, part) in enumerate(named):
            key = {
                "sequential": f"{name}.{index}",
                "nested": f"{name}.{kind}{number}",
                "prefixed": f"{name}_{kind}{number}",
                "suffixed": f"{kind}{number}_{name}",
                "nameless": "x" + "".join(self.draw.choices("bcdefgh", k=8)),
            }[self.style]
            if not layers and self.style != "nameless":
                key = name
            self.state[key] = part.state_dict()
        return nn.Sequential(*hidden), nn.Sequential(*hidden, *last), inputs


def random_network(seed):
    """A checkpoint's content, its example, its activation, and its right features and outputs."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    style = draw.choices(["sequential", "nested", "prefixed", "suffixed", "nameless"], [4, 2, 2, 2, 1])[0]
    extra = draw.choice([None] * 5 + ["layer", "layer after", "batch", "batch after", "prelu"])
    author, kind = Author(draw, draw.choice(list(ACTIVATIONS)), style, extra), KINDS[seed % len(KINDS)]
    name = {role: draw.choice(names) for role, names in NAMES.items()}
    convolves = kind in KINDS[:4] and draw.random() < 0.25
    x = torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255 if convolves else X
    actions, depth = draw.choice([2, 3, 4]), draw.randint(1, 3)
    if kind in ("separate", "twin critics"):
        hidden, whole, _ = author.stack(name["policy"], 4, depth, actions)
        critics = [(name["value"], 4)] if kind == "separate" else [("q1", 4 + actions), ("q2", 4 + actions)]
        for critic, inputs in critics:
            author.stack(critic, inputs, draw.randint(1, 2), 1)
        features, output = hidden(x), whole(x)
    elif kind == "chain":
        hidden, whole, _ = author.stack(name["trunk"], 4, depth, actions, convolves)
        features, output = hidden(x), whole(x)
    else:
        trunk, _, width = author.stack(name["trunk"], 4, depth, None, convolves)
        first, second = {"dueling": ("advantage", "value"), "gaussian": ("mean", "spread")}.get(
            kind, ("policy", "value")
        )
        depth = draw.randint(0, 1)
        hidden, head, _ = author.stack(name[first], width, depth, actions)
        other_hidden, other, _ = author.stack(
            name[second], width, depth, actions if kind == "gaussian" else 1
        )
        features, output = hidden(trunk(x)), head(trunk(x))
        if kind == "dueling":
            output = other(trunk(x)) + output - output.mean(1, keepdim=True)
            features = torch.cat([other_hidden(trunk(x)), features], dim=1) if depth else features
    modules = list(author.state.items())
    if draw.random() < 0.3:
        draw.shuffle(modules)
    state = {f"{key}.{leaf}": tensor for key, tensors in modules for leaf, tensor in tensors.items()}
    copy = {key: tensor * 0 + 1 for key, tensor in state.items()}
    content = draw.choice([state, {"model": state, "step": np.int64(7)}, {"target": copy, "online": state}])
    observations = IMAGES if convolves else VECTORS
    known = (None, actions) if kind in ("gaussian", "twin critics") else (actions, None)
    example = Example(observations, *(known if draw.random() < 0.7 else ()))
    return content, example, author, features, output


def outcome(folder, seed):
    content, example, author, features, output = random_network(seed)
    given = {"activation": author.activation}
    if author.extra not in (None, "prelu") and seed % 5:
        given["norm"] = "after" if "after" in author.extra else "before"
    try:
        agent = load_agent(saved(folder, content), LoadOptions(given), example)
    except ProbeError:
        return "refused"
    found = agent.run(example.observations, [agent.network.default_layer, "output"])
    pairs = (found[agent.network.default_layer], features.flatten(1)), (found["output"], output)
    if all(ours.shape == right.shape and np.allclose(ours, right.detach(), 0, 1e-5) for ours, right in pairs):
        return "reproduced"
    # Without names, nothing tells one head from another, and those doubts count too.
    topics = ABOUT_THE_GRAPH | ({"part", "output"} if author.style == "nameless" else set())
    return "warned of" if agent.doubts.keys() & topics else "silently wrong"


def test_no_random_network_is_silently_wrong(tmp_path):
    outcomes = {seed: outcome(tmp_path, seed) for seed in range(240)}
    assert [seed for seed, found in outcomes.items() if found == "silently wrong"] == []
    assert Counter(outcomes.values())["reproduced"] > 0.8 * len(outcomes)


def test_each_guess_is_a_doubt_until_it_is_given(tmp_path):
    path = saved(tmp_path, mlp(4, 8, 2).state_dict())
    guessed, given = load(path, VECTORS), load(path, VECTORS, activation="relu", output="q-values")
    assert (guessed.doubts.keys(), given.doubts) == ({"activation", "output"}, {})
    assert guessed.conventions.settled["activation"].source == "assumed"
    assert guessed.fingerprint == given.fingerprint


def test_the_side_of_a_named_norm_can_be_given_and_changes_the_fingerprint(tmp_path):
    parts = module(fc1=nn.Linear(4, 8), ln1=nn.LayerNorm(8), fc2=nn.Linear(8, 2))
    path = saved(tmp_path, parts.state_dict())
    before, after = load(path, VECTORS), load(path, VECTORS, norm="after")
    assert "--assume norm=after" in before.doubts["norm"]
    assert_close(outputs(after, VECTORS), parts.fc2(parts.ln1(parts.fc1(X).relu())))
    assert before.fingerprint != after.fingerprint
    assert "norm" not in after.doubts


def test_a_norm_of_the_input_and_one_shared_prelu(tmp_path):
    first = nn.Sequential(nn.BatchNorm1d(4), *mlp(4, 8, 2))
    first(X * 3 + 1)
    assert_close(outputs(load(saved(tmp_path, first.state_dict()), VECTORS), VECTORS), first.eval()(X))
    parts = module(fc1=nn.Linear(4, 8), fc2=nn.Linear(8, 6), fc3=nn.Linear(6, 2), act=nn.PReLU())
    expected = parts.fc3(parts.act(parts.fc2(parts.act(parts.fc1(X)))))
    assert_close(outputs(load(saved(tmp_path, parts.state_dict()), VECTORS), VECTORS), expected)


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.LSTMCell])
def test_a_memory_between_a_trunk_and_its_heads(tmp_path, cell):
    parts = module(fc=nn.Linear(4, 8), rnn=cell(8, 6), actor=nn.Linear(6, 2), critic=nn.Linear(6, 1))
    agent = load(saved(tmp_path, parts.state_dict()), VECTORS)
    episode, state = agent.network.remembering(), None
    for row in X[:4].split(1):
        state = parts.rnn(parts.fc(row).relu(), state)
        expected = parts.actor(state if cell is nn.GRUCell else state[0])
        torch.testing.assert_close(episode.run(row, ["output"])["output"], expected)


def test_one_head_of_means_and_spreads(tmp_path):
    network = mlp(4, 8, 6)
    agent = load_agent(saved(tmp_path, network.state_dict()), LoadOptions(), Example(VECTORS, None, 3))
    assert_close(outputs(agent, VECTORS), network(X)[:, :3])
    assert "then their spreads" in agent.doubts["output"]


def test_a_graph_that_is_no_tree_is_refused_and_a_residual_one_is_doubted(tmp_path):
    shortcut = module(conv1=nn.Conv2d(3, 4, 3), conv2=nn.Conv2d(4, 8, 3), shortcut=nn.Conv2d(3, 8, 1))
    with pytest.raises(ProbeError, match=r"nothing reads .*--model"):
        load(saved(tmp_path, shortcut.state_dict()), IMAGES)
    residual = module(stem=nn.Linear(4, 8), res_block=mlp(8, 8, 8), head=nn.Linear(8, 2))
    assert (
        "res_block.0 suggests a skip connection"
        in load(saved(tmp_path, residual.state_dict()), VECTORS).doubts["skips"]
    )


def test_a_layer_for_a_second_input_is_doubted(tmp_path):
    iqn = module(fc1=nn.Linear(4, 8), cos_embedding=nn.Linear(8, 8), head=nn.Linear(8, 2))
    assert "cos_embedding suggests" in load(saved(tmp_path, iqn.state_dict()), VECTORS).doubts["skips"]


def test_an_autoencoder_is_measured_on_its_code(tmp_path):
    parts = module(fc=nn.Linear(4, 8), mu=nn.Linear(8, 3), logvar=nn.Linear(8, 3), decoder=mlp(3, 8, 4))
    agent = load(saved(tmp_path, parts.state_dict()), VECTORS)
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), parts.mu(parts.fc(X).relu()))
    assert "autoencoder's code" in agent.doubts["output"]


def test_a_critic_alone_is_called_one(tmp_path):
    with pytest.raises(ProbeError, match="an observation and an action, as a critic does"):
        load_agent(saved(tmp_path, mlp(6, 8, 1).state_dict()), LoadOptions(), Example(VECTORS, None, 2))


def test_bytes_may_have_been_divided(tmp_path):
    ram = IMAGES[:, 0, :4, 0]
    assert "--assume scale=255" in load(saved(tmp_path, mlp(4, 8, 2).state_dict()), ram).doubts["scale"]


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2)), "which has a norm"),
        (nn.Sequential(nn.LayerNorm(4), *mlp(4, 8, 2)), "normalises a layer's input"),
    ],
)
def test_a_transplant_refuses_what_rainbow_has_not(probe, tmp_path, network, cause):
    parent = saved(tmp_path, network.state_dict())
    assert probe("transplant", parent, "--env", "CartPole-v1", "--frozen", "--steps", 10).refused(
        cause, "transfer"
    )


MEAN, STD = torch.tensor([1, -2, 0.5, 3]), torch.tensor([0.5, 2, 0.7, 5])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {"policy": state, "obs_mean": MEAN, "obs_std": STD},
        lambda state: {"policy": state, "state_mean": MEAN.numpy(), "state_std": STD.numpy()[:]},
        lambda state: {"policy": state, "obs_mean": MEAN.tolist(), "obs_std": STD.tolist()},
        lambda state: {"policy": state, "obs_rms": {"mean": MEAN, "var": STD**2, "count": 9.0}},
        lambda state: {
            "ret_rms": {"mean": -MEAN, "var": STD},
            "policy": state,
            "scaler": {"mu": MEAN, "sigma": STD},
        },
        lambda state: state | {"normalizer.mean": MEAN[None], "normalizer.std": STD[None]},
    ],
)
def test_statistics_in_the_checkpoint_are_used_and_named(tmp_path, wrap):
    network = mlp(4, 8, 2)
    path = saved(tmp_path, wrap(network.state_dict()))
    agent = load(path, VECTORS)
    assert_close(outputs(agent, VECTORS), network((X - MEAN) / STD))
    assert "are standardised with its" in agent.doubts["mean"]
    assert_close(outputs(load(path, VECTORS, statistics="none"), VECTORS), network(X))


def test_statistics_that_cannot_be_used_are_named(tmp_path):
    content = {"policy": mlp(4, 8, 2).state_dict(), "obs_min": MEAN, "obs_max": MEAN + STD}
    assert "obs_min and obs_max may standardise" in load(saved(tmp_path, content), VECTORS).doubts["mean"]
