"""Factories, TorchScript, torch.export and ONNX; and the checks on what they answer."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from encoders.references import FRAMES, VECTORS, assert_close, kaixhin, load, mlp, outputs, saved
from torch import nn
from versions import blocked_by

from probe import ProbeError

X = torch.tensor(VECTORS)
SMALL = FRAMES[:, :3, :12, :12]
SOURCE = """
import torch
from torch import nn
from torch.nn import functional


class Dueling(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm = nn.Linear(4, 8), nn.BatchNorm1d(8)
        self.a, self.v = nn.Linear(8, 6), nn.Linear(8, 5)
        self.advantage, self.value = nn.Linear(6, 2), nn.Linear(5, 1)

    def hidden(self, x):
        x = functional.silu(self.norm(self.body(x)))
        return x, self.a(x).relu_(), self.v(x).relu_()

    def forward(self, x):
        _, a, v = self.hidden(x)
        a = self.advantage(a)
        return self.value(v) + a - a.mean(1, keepdim=True)


def broken():
    return 1 / 0
"""


@pytest.fixture
def dueling(tmp_path, monkeypatch):
    (tmp_path / "nets.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    exec(SOURCE, namespace := {})
    network = namespace["Dueling"]()
    network(X * 3 + 1)  # gives the normalisation statistics of its own
    return network.eval()


def export(kind, network, inputs, path):
    with warnings.catch_warnings(action="ignore"):
        if kind == "torchscript":
            torch.jit.trace(network, inputs).save(path)
        elif kind == "pt2":
            with path.open("wb") as file:
                torch.export.save(torch.export.export(network, (inputs,)), file)
        elif kind == "onnx":
            torch.onnx.export(network, (inputs,), path, dynamo=False)
        else:
            torch.save(
                {"state_dict": {f"net._orig_mod.{k}": v for k, v in network.state_dict().items()}}, path
            )
    return path


@pytest.mark.parametrize("kind", ["factory", "torchscript", "pt2", "onnx"])
def test_layers_are_taken_after_their_activation(dueling, kind):
    path = export(kind, dueling, X[:7], Path("network.bin"))  # 7 rows do not divide the 40 that are asked for
    agent = load(
        path,
        VECTORS,
        trust=kind in ("torchscript", "pt2"),
        model="nets.py:Dueling" if kind == "factory" else None,
    )
    body, advantage, value = dueling.hidden(X)
    assert agent.network.profile == ["body", "a", "v", "joined"]
    assert_close(outputs(agent, VECTORS, "body"), body)
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), torch.cat([advantage, value], dim=1))
    assert_close(outputs(agent, VECTORS), dueling(X))
    assert agent.has_q_values

    twins = [agent.network.untrained(seed).run(X, ["joined"])["joined"] for seed in (0, 0, 1)]
    assert torch.equal(twins[0], twins[1])
    assert not torch.allclose(twins[0], twins[2])
    assert_close(outputs(agent, VECTORS), dueling(X))
    with pytest.raises(ProbeError, match=r"observations have shape \(3,\)"):
        load(path, VECTORS[:, :3], trust=True, model="nets.py:Dueling" if kind == "factory" else None)


@pytest.mark.parametrize(("kind", "name"), [("torchscript", "TorchScript"), ("pt2", "torch.export")])
def test_programs_need_trust(tmp_path, kind, name):
    with pytest.raises(ProbeError, match=f"{name} program.*--trust"):
        load(export(kind, mlp(4, 8, 2), X, tmp_path / "program"), VECTORS)


@pytest.mark.untrusted
def test_a_pickled_module_needs_trust(tmp_path):
    network = mlp(4, 8, 2, activation=nn.Softplus)
    with pytest.raises(ProbeError, match=blocked_by(r"torch\.nn\.modules") + ".*--trust"):
        load(saved(tmp_path, network), VECTORS)
    assert_close(outputs(load(saved(tmp_path, network), VECTORS, trust=True), VECTORS), network(X))


def test_a_factory_loads_strictly(dueling, tmp_path):
    state = dueling.state_dict() | {"extra.weight": torch.ones(2), "a.bias": torch.ones(3)}
    del state["v.weight"]
    with pytest.raises(
        ProbeError, match=r"lacks: v\.weight; tensors left over: extra\.weight; .*a\.bias is \(3,\)"
    ):
        load(saved(tmp_path, state), VECTORS, model="nets.py:Dueling")


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("nets.py", "as in my_file.py:Name"),
        ("absent.py:make", "There is no file absent.py"),
        ("nets.py:Duelling", "Did you mean 'Dueling'"),
        ("nets.py:broken", "ZeroDivisionError"),
    ],
)
def test_a_bad_factory_is_named(dueling, reference, message):
    with pytest.raises(ProbeError, match=message):
        load(None, VECTORS, model=reference)


class Pixels(nn.Module):
    def __init__(self, divisor, channels_last=False):
        super().__init__()
        self.divisor, self.channels_last = divisor, channels_last
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(100, 2))

    def forward(self, x):
        return self.layers((x.permute(0, 3, 1, 2) if self.channels_last else x) / self.divisor)


@pytest.mark.parametrize("divisor", [1, 255])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("stored", [SMALL, SMALL.transpose(0, 2, 3, 1)])
def test_pixels_are_scaled_once_and_turned_to_suit(divisor, channels_last, stored):
    network = Pixels(divisor, channels_last)
    agent = load(network, stored)
    assert_close(outputs(agent, stored), network.layers(torch.tensor(SMALL) / 255))
    assert ("scale" in agent.doubts) == (divisor == 1)  # only then is the division ours


def test_a_wrong_input_scale_is_named(tmp_path):
    whole, q, _ = kaixhin()
    path = saved(tmp_path, whole.state_dict())
    assert "up to 255, not about 1. Check the input scale" in load(path, FRAMES, scale=1).doubts["scale"]
    assert "up to 0.00392, not about 1" in load(path, FRAMES / 255, scale=255).doubts["scale"]
    assert "up to 0.00392, not about 1" in load(Pixels(255), SMALL / 255).doubts["scale"]
    assert (
        "hardly change" in load(lambda x: np.tanh(x.flatten(1).numpy() / 255**2 + 1), SMALL).doubts["scale"]
    )

    agent = load(path, FRAMES / 255)
    assert "run from 0 to 1" in agent.doubts["scale"]
    assert_close(outputs(agent, FRAMES / 255), q(torch.tensor(FRAMES) / 255))


@pytest.mark.parametrize("observations", [FRAMES[:, :3], FRAMES[:, :, :64, :64], VECTORS])
def test_a_mismatched_shape_is_named(tmp_path, observations):
    with pytest.raises(ProbeError, match=r"have shape \(\d.*4 channel\(s\), 84 × 84"):
        load(saved(tmp_path, kaixhin()[0].state_dict()), observations)


class Remembers(nn.Linear):
    last = 0

    def forward(self, x):
        self.last = super().forward(x) + self.last * 0.5
        return self.last


def test_a_network_that_answers_differently_is_refused():
    dropout = nn.Sequential(nn.Linear(4, 32), nn.Dropout())
    for network in (Remembers(4, 32), lambda x: dropout(x)):
        with pytest.raises(ProbeError, match="answers differently twice"):
            load(network, VECTORS)
    with pytest.raises(ProbeError, match="others in its batch"):
        load(nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32, track_running_stats=False)), VECTORS)
    assert_close(outputs(load(dropout, VECTORS), VECTORS), dropout[0](X))


class SequenceFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.memory = nn.Linear(1, 6), nn.GRU(6, 32)

    def forward(self, x):
        return self.memory(self.embed(x.T[..., None]).relu())[0][-1]


def test_a_layer_with_the_sequence_first_keeps_its_rows_apart():
    network = SequenceFirst()
    agent = load(nn.DataParallel(network), VECTORS)
    assert_close(outputs(agent, VECTORS, "embed"), network.embed(X[..., None]).relu())
    assert_close(
        outputs(agent, VECTORS, "memory"),
        network.memory(network.embed(X.T[..., None]).relu())[0].transpose(0, 1),
    )


class Heads(nn.Module):
    """A policy and a critic with a hidden layer each. `ending` makes what it returns from their outputs."""

    def __init__(self, ending, width):
        super().__init__()
        self.pi, self.critic, self.ending = mlp(4, 16, width), mlp(4, 24, 1), ending

    def forward(self, x):
        return self.ending(self.pi(x), self.critic(x))


ENDINGS = {
    "policy first": (2, lambda policy, value: (policy, value)),
    "value first": (2, lambda policy, value: (value, policy)),
    "value first, one action": (1, lambda policy, value: (value, policy)),
    "chosen action": (2, lambda policy, value: (policy.softmax(1).argmax(1), value)),
    "scaled tanh": (1, lambda policy, value: 2 * policy.tanh()),
    "clipped": (2, lambda policy, value: policy.clamp(-1, 1)),
    "joined": (2, lambda policy, value: torch.cat([policy, value], dim=1)),
    "atoms": (102, lambda policy, value: policy.view(-1, 2, 51).softmax(2)),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kind", ["module", "onnx"])
def test_the_default_layer_is_the_policys_last_hidden_one(tmp_path, kind, ending):
    width, end = ENDINGS[ending]
    network = Heads(end, width)
    agent = load(network if kind == "module" else export(kind, network, X[:1], tmp_path / "a.onnx"), VECTORS)
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), network.pi[:2](X))
    if ending.startswith("value first"):
        assert_close(outputs(agent, VECTORS), network.pi(X))
    if ending == "chosen action":
        assert_close(outputs(agent, VECTORS), network.pi(X).softmax(1))


def test_a_distribution_stands_for_its_logits():
    network = Heads(lambda policy, value: (torch.distributions.Categorical(logits=policy), value), 2)
    agent = load(network, VECTORS)
    assert_close(outputs(agent, VECTORS), network.pi(X).log_softmax(1))
    assert agent.network.default_layer == "pi.0"


class Tokens(nn.Linear):
    pools = False

    def forward(self, x):
        tokens = super().forward(x.repeat(1, 5)[..., None])
        return {"last_hidden_state": tokens, "pooler_output": tokens[:, 0]} if self.pools else tokens


def test_tokens_are_pooled_where_the_model_does_so_and_named_where_not():
    network = Tokens(1, 32)
    assert "20 × 32 values" in load(network, VECTORS).doubts["layer"]
    network.pools = True
    agent = load(network, VECTORS)
    assert_close(outputs(agent, VECTORS, agent.network.default_layer), network(X)["pooler_output"])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.actor = nn.GRU(4, 8), mlp(8, 6, 2)

    def forward(self, x, state):
        x, state = self.memory(x.unsqueeze(0), state)
        return self.actor(x.squeeze(0)), state


class KeepsState(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.register_buffer("state", torch.zeros(1, 1, 8))

    def forward(self, x):
        action, state = self.inner(x, self.state)
        self.state[:] = state
        return action


@pytest.mark.parametrize("kind", ["torchscript", "onnx"])
def test_an_exported_memory_is_empty_when_measured_and_kept_in_play(tmp_path, kind):
    network, path = Recurrent(), tmp_path / "policy"
    with warnings.catch_warnings(action="ignore"):
        if kind == "onnx":
            torch.onnx.export(network, (X[:1], torch.zeros(1, 1, 8)), path, dynamo=False)
        else:
            torch.jit.script(KeepsState(network)).save(path)
    agent = load(path, VECTORS, trust=True)
    episode = replace(agent, network=agent.network.remembering())
    played = np.concatenate([outputs(episode, row[None]) for row in VECTORS[:5]])
    assert_close(played, network.actor(network.memory(X[:5])[0]))
    assert_close(outputs(agent, VECTORS), network(X, torch.zeros(1, len(X), 8))[0])
    assert "empty memory" in agent.doubts["memory"]


def test_a_factory_takes_its_network_and_its_statistics_from_a_fuller_file(dueling, tmp_path):
    content = {"actor": dueling.state_dict(), "critic": mlp(6, 8, 1).state_dict()}
    content |= {"obs_mean": torch.ones(4), "obs_std": torch.full((4,), 2.0)}
    agent = load(saved(tmp_path, content), VECTORS, model="nets.py:Dueling")
    assert_close(outputs(agent, VECTORS), dueling((X - 1) / 2))
    assert {"part", "mean"} <= agent.doubts.keys()
