"""`--device cuda` and modules on a GPU, without one."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from pretend_device import pretend_device
from torch import nn

from probe.encoders.formats import LoadOptions, load_agent
from probe.encoders.formats.vision_libraries import import_torchvision
from probe.networks.blocks import Part, Parts
from probe.networks.example import Example
from probe.networks.threads import one_thread
from probe.tasks.maze import parse_maze
from probe.training.engines import stacked
from probe.training.engines.choice import open_engine
from probe.training.heads.networks import TrainableEncoder, frozen_features
from probe.training.heads.sb3 import _generators_restored
from probe.training.heads.settings import FeatureSettings
from probe.training.spec import make_spec, new_run

ROWS = np.random.default_rng(0).integers(0, 3, (6, 4)).astype(np.float32)
cudnn = torch.backends.cudnn


def opened(source, observations=ROWS):
    return load_agent(source, LoadOptions(trust=True), Example(observations))


def assert_same_on_the_gpu(agent, observations=ROWS):
    expected = agent.run(observations, agent.network.shapes)
    for layer, features in expected.items():
        with pretend_device() as used:
            found = frozen_features(agent, layer, "cuda")(observations)
            assert all(weight.is_cpu for weight in agent.network.module().parameters())
        assert "linear" in used
        np.testing.assert_allclose(found, features, atol=1e-5)


def test_the_pretend_device_keeps_the_rules():
    with pretend_device():
        there, here = torch.ones(3).cuda(), torch.ones(3)
        assert (there * torch.tensor(2))[here.long()].cpu().numpy().tolist() == [2, 2, 2]
        assert here.is_cpu and there[1:].is_cuda and here.to(there).is_cuda
        for fault in (lambda: there + here, lambda: here[there.long()], lambda: nn.Linear(3, 1)(there)):
            with pytest.raises(RuntimeError, match="mixes devices"):
                fault()
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()


class Centring(nn.Linear):
    """It has a tensor that is no buffer, and makes another."""

    def __init__(self):
        super().__init__(4, 30)
        self.centre = torch.arange(4.0)

    def forward(self, x):
        return super().forward(x.float() - self.centre + torch.ones(4, device=x.device)).relu()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["module", "pt2", "weights"])
def test_an_encoder_gives_the_same_features(kind, tmp_path):
    source, path = Centring(), tmp_path / f"encoder.{'pt2' if kind == 'pt2' else 'pt'}"
    if kind == "pt2":
        torch.export.save(torch.export.export(source, (torch.from_numpy(ROWS),)), source := path)
    elif kind == "weights":
        torch.save(nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 2)).state_dict(), source := path)
    assert_same_on_the_gpu(opened(source))


def test_discrete_observations_are_checked_on_the_gpu():
    parts, rows = Parts([Part((4,), classes=(3, 3, 4, 5))], [nn.Linear(15, 30)]), torch.from_numpy(ROWS)
    expected = parts(rows)
    with pretend_device():
        assert torch.equal(parts.cuda()(rows.cuda()).cpu(), expected)


def test_a_vision_model_gives_the_same_features(tmp_path):
    import_torchvision()
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.ViTModel(transformers.ViTConfig(image_size=32, **sizes)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    screens = np.random.default_rng(0).integers(0, 256, (3, 20, 16, 3), np.uint8)
    assert_same_on_the_gpu(opened(f"hf:{tmp_path}", screens), screens)


class Fusing(nn.Linear):
    """As a recurrent cell does, it uses fewer operations on a GPU."""

    def forward(self, x):
        y = super().forward(x)
        return y.tanh() if y.is_cuda else (y.tanh() + y.tanh()) / 2


def test_a_layer_is_found_again_where_the_operations_differ():
    later = nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 24), nn.Tanh(), nn.Linear(24, 2)
    assert_same_on_the_gpu(opened(nn.Sequential(Fusing(4, 8), *later)))


def test_a_module_on_the_gpu_is_trained_as_a_copy_on_the_cpu():
    later = nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 24), nn.Tanh(), nn.Linear(24, 2)
    with pretend_device():
        agent = opened(nn.Sequential(Fusing(4, 8), *later).cuda())
        encoder = TrainableEncoder(agent, "1", ROWS, FeatureSettings(centre=False, feature_norm=0))
        found = encoder(encoder.inputs(ROWS)).detach().numpy()
        np.testing.assert_allclose(found, agent.run(ROWS, ["1"])["1"], atol=1e-6)


@pytest.mark.parametrize("aux", ["none", "sf", "atc"])
def test_a_stack_keeps_to_its_device(aux, monkeypatch):
    """Without CUDA's own graphs and Adam."""
    adam = torch.optim.Adam
    monkeypatch.setattr(stacked, "Replayed", lambda work, *_, **__: work)
    monkeypatch.setattr(torch.optim, "Adam", lambda weights, lr, **_: adam(weights, lr, foreach=False))
    runs = [new_run(make_spec("relu", aux), seed, parse_maze("G..#\n....")) for seed in (0, 1)]
    weights = []
    for device, place in ("cpu-stacked", nullcontext()), ("cuda", pretend_device()):
        with place:
            engine = open_engine(runs, device)
            engine.advance(3)
            engine.keep([1])
            engine.advance(2)
            agent = engine.agents[0]
            weights.append((agent.weights()["head.0.weight"], agent.target_values(), agent.successes()))
    np.testing.assert_equal(*weights)


def test_a_live_module_runs_without_tf32_and_the_settings_come_back():
    module, seen = nn.Sequential(nn.Linear(4, 30)), set()
    module[0].register_forward_hook(lambda *_: seen.add((cudnn.allow_tf32, cudnn.deterministic)))
    with pretend_device():
        opened(module.cuda()).run(ROWS)
    with one_thread():
        module(torch.from_numpy(ROWS))
    assert seen == {(False, True)}
    assert (cudnn.allow_tf32, cudnn.deterministic) == (True, False)


@pytest.mark.skipif(not hasattr(cudnn, "conv"), reason="PyTorch 2.9 added these settings")
def test_finer_precision_settings_come_back(monkeypatch):
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")
    with one_thread():
        assert cudnn.conv.fp32_precision != "tf32"
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee")


def test_the_generators_of_every_gpu_are_restored(monkeypatch):
    states = ["first", "second"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", states.__getitem__)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, gpu: states.__setitem__(gpu, state))
    with _generators_restored():
        states[:] = ["seeded"] * 2
    assert states == ["first", "second"]
