"""Every third-party file is measured, or refused with its true cause."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from encoders.references import SAMPLES, load, mlp, needs_samples, outputs, saved
from versions import blocked_by

pytestmark = needs_samples
CARTPOLE = ["--data", SAMPLES / "datasets" / "cartpole_v1.1.0.h5", "--transitions", 50]
MANUAL = Path(__file__).parents[2] / "docs" / "importing.md"


@pytest.mark.parametrize(
    ("folder", "data"),
    [
        ("sb3", CARTPOLE),
        ("tianshou", CARTPOLE),
        ("rainbow", ["--data", SAMPLES / "rainbow" / "expected.npz"]),
    ],
)
def test_agents_are_measured(probe, folder, data):
    paths = [path for path in sorted((SAMPLES / folder).iterdir()) if path.suffix != ".npz"]
    results = probe("measure", *paths, *data, "--resamples", 0, "--json").json
    assert [one["name"] for one in results] == [path.stem for path in paths]
    assert [one.get("values_from") == "critic" for one in results] == ["ppo" in path.stem for path in paths]
    assert all(one["lipschitz"] > 0 for one in results)
    assert all(0 < one["orthogonality"] < 1 for one in results)


@pytest.mark.parametrize(
    ("name", "width", "label"),
    [("minari_door_human-v2", 39, "infos/success"), ("imitation_cartpole_final.npz", 4, "actions")],
)
def test_datasets_are_measured_on(probe, tmp_path, name, width, label):
    path = saved(tmp_path, mlp(width, 16, 32).state_dict())
    [result] = probe(
        "measure",
        path,
        "--data",
        SAMPLES / "datasets" / name,
        "--label",
        label,
        "--transitions",
        200,
        "--json",
    ).json
    assert result["dynamics_awareness"] > 0.5  # a successor is far nearer than a stranger
    assert result[f"probe_{label}"] > 0.6


def test_the_onnx_policy(probe):
    path, observations = SAMPLES / "other" / "go1_policy.onnx", np.random.default_rng(0).random((20, 48), "f")
    session = onnxruntime.InferenceSession(path)
    expected = np.concatenate([session.run(None, {"obs": row[None]})[0] for row in observations])
    np.testing.assert_allclose(outputs(load(path, observations), observations), expected, atol=1e-5)
    np.savez("go1.npz", observations=observations)
    [result] = probe("measure", path, "--data", "go1.npz", "--json").json
    assert (result["width"], result["lipschitz"]) == (128, None)


def test_the_recurrent_agent_through_the_manuals_factory(probe):
    Path("a3c.py").write_text(re.search(r"```python\n(# a3c\.py.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    arguments = [
        "--model",
        "a3c.py:Policy",
        "--env",
        "ALE/Pong-v5",
        "--assume",
        "atari=rgb",
        "--transitions",
        20,
    ]
    [result] = probe("measure", SAMPLES / "other" / "a3c_pong.tar", *arguments, "--json").json
    assert (result["layer"], result["width"]) == ("gru", 256)
    assert result["effective_rank"] > 1


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("other/a3c_pong.tar", ["takes images with 1 channel"]),
        pytest.param(
            "other/agilerl_dqn_connect4.pt",
            [blocked_by("unpickling agilerl."), "--trust"],
            marks=pytest.mark.untrusted,
        ),
        ("other/unitree_g1_torchscript.pt", ["TorchScript", "--trust"]),
        ("datasets/lfs_pointer.npz", ["Git LFS pointer"]),
    ],
)
def test_refusals(probe, name, causes):
    assert probe("measure", SAMPLES / name).refused(*causes)
