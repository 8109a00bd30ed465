"""Pretrained encoders, against timm and transformers themselves."""

import sys

import numpy as np
import pytest
import torch
from encoders.references import FRAMES, VECTORS, assert_close, load, outputs
from PIL import Image

from probe import ProbeError
from probe.encoders.formats import vision

SCREENS = np.random.default_rng(0).integers(0, 256, (3, 21, 16, 3), np.uint8).repeat(5, 1).repeat(5, 2)
PICTURES = [Image.fromarray(screen) for screen in SCREENS]
RESNET = "resnet18.a1_in1k"


@pytest.fixture(scope="module", autouse=True)
def _torchvision_imports():
    vision._import_torchvision()  # these tests import the libraries before probe does


def test_timm():
    import timm

    model = timm.create_model(RESNET, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def pooled(pictures):
        return model.forward_head(
            model.forward_features(torch.stack([*map(transform, pictures)])), pre_logits=True
        )

    agent = load(f"timm:{RESNET}", SCREENS)
    assert_close(outputs(agent, SCREENS, agent.network.default_layer), pooled(PICTURES))
    assert (agent.network.shapes["output"], agent.conventions["atari"], agent.doubts) == ((512,), "rgb", {})

    stacked = load(f"timm:{RESNET}", FRAMES[:2])
    newest = [Image.fromarray(stack[-1]).convert("RGB") for stack in FRAMES[:2]]
    assert_close(outputs(stacked, FRAMES[:2]), pooled(newest))
    assert "it gets the last" in stacked.doubts["channels"]


@pytest.mark.parametrize("has_pooler", [False, True])
def test_transformers_pools_only_with_trained_weights(tmp_path, has_pooler):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.ViTModel(
        transformers.ViTConfig(image_size=32, **sizes), add_pooling_layer=has_pooler
    )
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.1, 0.2, 0.3])
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    result = model.eval()(**processor(PICTURES, return_tensors="pt"))
    agent = load(f"hf:{tmp_path}", SCREENS)
    expected = result.pooler_output if has_pooler else result.last_hidden_state[:, 0]
    assert_close(outputs(agent, SCREENS, agent.network.default_layer), expected)
    assert load(f"hf:{tmp_path}", SCREENS).fingerprint == agent.fingerprint


def test_a_name_stands_for_a_path_in_a_command(probe):
    np.savez("screens.npz", observations=SCREENS)
    [result] = probe("measure", f"timm:{RESNET}", "--data", "screens.npz", "--resamples", 0, "--json").json
    assert (result["name"], result["width"]) == (RESNET, 512)


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(ProbeError, match="takes images"):
        load(f"timm:{RESNET}", VECTORS)
    with pytest.raises(ProbeError, match="Check its name"):
        load("timm:no_such_model", SCREENS)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ProbeError, match=r'pip install "\.\[vision\]"'):
        load(f"timm:{RESNET}", SCREENS)
