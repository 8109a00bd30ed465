"""Pretrained encoders, against timm and transformers themselves."""

import sys
from dataclasses import replace
from importlib.metadata import version

import gymnasium
import numpy as np
import pytest
import torch
from encoders.references import FRAMES, VECTORS, assert_close, load, outputs
from PIL import Image

from probe import ProbeError, report, transfer
from probe.encoders.formats import LoadOptions, load_agent, vision
from probe.encoders.formats.vision_libraries import import_torchvision
from probe.encoders.sources import Source
from probe.networks.conventions import assumptions
from probe.runs.experiment import Experiment
from probe.runs.learners import LEARNERS
from probe.tasks.user_envs import GivenEnv

SCREENS = np.random.default_rng(0).integers(0, 256, (3, 21, 16, 3), np.uint8).repeat(5, 1).repeat(5, 2)
PICTURES = [Image.fromarray(screen) for screen in SCREENS]
RESNET = "resnet18.a1_in1k"


@pytest.fixture(scope="module", autouse=True)
def _torchvision_imports():
    import_torchvision()  # these tests import the libraries before probe does


def test_timm():
    import timm

    model = timm.create_model(RESNET, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1})

    def pooled(pictures):
        pictures = [one.resize((224, 224), Image.Resampling.BICUBIC) for one in pictures]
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


def tiny(folder, family, **processing):
    import transformers

    if not hasattr(transformers, f"{family}Config"):
        pytest.skip(f"This release of transformers has no {family}.")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = getattr(transformers, f"{family}Config")(image_size=32, patch_size=8, **sizes)
    model = getattr(transformers, f"{family}Model")(config).eval()
    processing = {"size": {"height": 32, "width": 32}, "do_center_crop": False} | processing
    processor = transformers.BitImageProcessor(crop_size={"height": 32, "width": 32}, **processing)
    for part in (model, processor):
        part.save_pretrained(folder)
    return model, processor(PICTURES, return_tensors="pt")["pixel_values"]


def test_every_edge_of_a_frame_reaches_the_model(tmp_path):
    tiny(tmp_path, "Dinov2", size={"shortest_edge": 40}, do_center_crop=True)
    screens = np.zeros((5, 210, 160, 3), np.uint8)
    screens[1, :4] = screens[2, -4:] = screens[3, :, :4] = screens[4, :, -4:] = 255
    for name in (f"timm:{RESNET}", f"hf:{tmp_path}"):
        blank, *marked = outputs(load(name, screens), screens)
        assert (np.abs(marked - blank).max(axis=1) > 1e-5).all()


def test_reading_a_model_prints_nothing(tmp_path, capsys):
    tiny(tmp_path, "Dinov2")
    capsys.readouterr()
    load(f"hf:{tmp_path}", SCREENS)
    assert not capsys.readouterr().err


def test_a_model_without_a_class_token_gives_the_mean_of_its_patches(tmp_path):
    model, pixels = tiny(tmp_path, "IJepa")
    assert_close(
        outputs(load(f"hf:{tmp_path}", SCREENS), SCREENS), model(pixels).last_hidden_state.mean(dim=1)
    )


def test_a_masked_autoencoder_sees_every_patch_in_order(tmp_path):
    model, pixels = tiny(tmp_path, "ViTMAE")
    model.config.mask_ratio = 0.0
    agent = load(f"hf:{tmp_path}", SCREENS)
    assert_close(outputs(agent, SCREENS), model(pixels).last_hidden_state[:, 0])
    first, second = (agent.run(SCREENS, agent.network.profile) for _ in range(2))
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_an_untrained_twin_keeps_nothing_and_can_be_trained_through_any_layer(tmp_path):
    model, _ = tiny(tmp_path, "Dinov2")
    for weights in model.parameters():
        weights.data += 7
    model.save_pretrained(tmp_path)
    twin = load(f"hf:{tmp_path}", SCREENS).network.untrained(0)
    assert max(weights.max() for weights in twin.module().parameters()) < 2
    for layer in (twin.profile[1], "output"):
        twin.module().zero_grad()
        twin.run(torch.tensor(SCREENS).permute(0, 3, 1, 2).float(), [layer])[layer].pow(3).sum().backward()
        assert twin.module().model.embeddings.patch_embeddings.projection.weight.grad.any()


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


def coarse(maps):
    return torch.nn.functional.adaptive_avg_pool2d(maps, 4).flatten(1)


def test_a_resnets_grids_are_its_stages_averaged():
    import timm

    model = timm.create_model(RESNET, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1})
    x = torch.stack([transform(one.resize((224, 224), Image.Resampling.BICUBIC)) for one in PICTURES])
    x = model.maxpool(model.act1(model.bn1(model.conv1(x))))
    agent = load(f"timm:{RESNET}", SCREENS)
    assert agent.select("all") == ["stage1", "stage2", "stage3", "grid", "output"]
    found = agent.run(SCREENS, agent.select("all")[:4])
    for name, stage in zip(found, (model.layer1, model.layer2, model.layer3, model.layer4), strict=True):
        assert_close(found[name], coarse(x := stage(x)))
    assert np.array_equal(outputs(agent, SCREENS, "stage2"), found["stage2"])  # alone, it stops early


@pytest.mark.parametrize(
    ("family", "others"), [("Dinov2", 1), ("Dinov2WithRegisters", 5), ("IJepa", 0), ("ViTMAE", 1)]
)
def test_a_transformers_grid_has_its_patches_in_place_and_no_other_token(tmp_path, family, others):
    model, pixels = tiny(tmp_path, family)
    model.config.mask_ratio, in_order = 0.0, {"noise": torch.arange(16.0).expand(3, -1)}
    patches = model(pixels, **in_order if family == "ViTMAE" else {}).last_hidden_state[:, others:]
    assert_close(
        outputs(load(f"hf:{tmp_path}", SCREENS), SCREENS, "grid"), patches.transpose(1, 2).flatten(1)
    )


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_runs_take_shortcuts_that_keep_the_features_and_leave_the_model_alone(monkeypatch, has_bfloat16):
    monkeypatch.setattr(vision, "has_bfloat16", lambda: has_bfloat16)
    agent, small = load(f"timm:{RESNET}", SCREENS), load(f"timm:{RESNET}", SCREENS, size=112)
    before, exact = outputs(agent, SCREENS[:1], "grid"), outputs(small, SCREENS[:1], "grid")
    fast = agent.network.for_runs("grid", frozen=True)
    error = np.linalg.norm(outputs(replace(agent, network=fast), SCREENS[:1], "grid") - exact)
    assert (1e-4 < error / np.linalg.norm(exact) < 0.1) if has_bfloat16 else error < 1e-3
    assert fast.shortcuts == "at 112 × 112" + " in bfloat16" * has_bfloat16
    assert agent.network.for_runs("grid", frozen=False).shortcuts == "at 112 × 112"
    assert np.array_equal(outputs(agent, SCREENS[:1], "grid"), before)


class Screens(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, SCREENS.shape[1:], np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return SCREENS[0], {}

    def step(self, action):
        return SCREENS[action], 0.0, False, False, {}


def test_each_size_and_precision_has_runs_of_its_own():
    task = GivenEnv.of(Screens())

    def key(**assume):
        options = LoadOptions(assume)
        [run] = Experiment(LEARNERS["dqn"], [task], [Source("r", f"timm:{RESNET}", options)]).runs()
        return run.key

    full, halved = key(precision="float32"), key(precision="bfloat16")
    assert len({full, halved, key(precision="float32", size=64)}) == 3
    assert key() == (halved if vision.has_bfloat16() else full)


def test_cloning_takes_a_grid_by_default_and_says_how_it_ran():
    data = {"observations": SCREENS.repeat(2, 0), "actions": np.arange(6) % 2, "episodes": np.arange(6) // 2}
    ranking = transfer(f"timm:{RESNET}", learner="clone", data=data, steps=10).ranking()
    assert [(row["name"], row["layer"]) for row in ranking["ranking"]] == [(RESNET, "stage3")]
    assert "112 × 112" in ranking["meaning"]


def test_the_methods_give_the_version_of_the_models_library(tmp_path):
    data = {"observations": SCREENS.repeat(2, 0), "actions": np.arange(6) % 2, "episodes": np.arange(6) // 2}
    transfer(f"timm:{RESNET}", learner="clone", data=data, steps=10, out=tmp_path)
    page = report(tmp_path).read_text(encoding="utf-8")
    assert f"timm {version('timm')}" in page and "transformers" not in page


def test_atari_frames_are_not_among_a_vision_models_guesses():
    assert assumptions(load(f"timm:{RESNET}", SCREENS).conventions.document()) == ""
    given = load_agent(f"timm:{RESNET}", LoadOptions({"atari": "sb3"}))
    assert (given.conventions["atari"], given.doubts) == ("sb3", {})
