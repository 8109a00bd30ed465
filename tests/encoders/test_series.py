"""Specs, seeds and steps, as they are read from paths."""

from pathlib import Path

import numpy as np
import pytest

from probe.api.arguments import sources_of
from probe.encoders.labels import told_apart
from probe.errors import ProbeError


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def write(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, features=np.eye(3))


def labels(given, pattern=None):
    return [source.label(str(source.path)) for source in sources_of(given, None, False, pattern=pattern)]


@pytest.mark.parametrize(
    ("path", "pattern", "expected"),
    [
        ("ppo/seed3/rl_model_500_steps.npz", None, ("ppo", 3, 500)),
        ("ppo_seed=3_lr0.1/checkpoints/step-1.5M.npz", None, ("ppo_lr0.1", 3, 1_500_000)),
        ("ppo/checkpoint-200/encoder.npz", None, ("encoder", None, 200)),
        ("ppo_seed_3_steps_100k.npz", None, ("ppo", 3, 100_000)),
        ("ppo_seed_3_100_steps.npz", None, ("ppo", 3, 100)),
        ("1M_steps/seed0/epoch_7.npz", None, ("1M_steps", 0, 7)),
        ("ppo/model_step1000_ret12.5.npz", None, ("ppo", None, 1000)),
        ("ppo/reward_-3.25_step_70.npz", None, ("ppo", None, 70)),
        ("ppo/epoch=3-val_loss=0.25.npz", None, ("ppo", None, 3)),
        ("loss2_step70.npz", None, ("loss2", None, 70)),
        ("loss0.5/step70.npz", None, ("loss0.5", None, 70)),
        ("ppo_step70_lr1e-3.npz", None, ("ppo_lr1e-3", None, 70)),
        ("ppo/step_2.5e6.npz", None, ("ppo", None, 2_500_000)),
        ("ppo/1e+06_steps.npz", None, ("ppo", None, 1_000_000)),
        ("ppo/step_1_500_000.npz", None, ("ppo", None, 1_500_000)),
        ("ppo_10_000_steps.npz", None, ("ppo", None, 10_000)),
        ("ppo_1,500_steps.npz", None, ("ppo", None, 1500)),
        ("ppo_seed_3_100_000_steps.npz", None, ("ppo", 3, 100_000)),
        ("ppo_2_500_steps.npz", None, ("ppo_2", None, 500)),
        ("ppo/3_200.npz", "{spec}/{seed}_{step}", ("ppo", 3, 200)),
        ("vit_s16.npz", None, ("vit_s16", None, None)),
        ("model_2.npz", None, ("model_2", None, None)),
        ("dqn_3step.npz", None, ("dqn_3step", None, None)),
        ("dqn_n_steps_3.npz", None, ("dqn_n_steps_3", None, None)),
        ("footsteps9/reseed4.npz", None, ("reseed4", None, None)),
        ("a.b/7/model_20.npz", "{spec}/{seed}/model_{step}.npz", ("a.b", 7, 20)),
        ("ppo/x/7/model_20.npz", "{spec}/{spec}/{seed}/*_{step}", ("ppo/x", 7, 20)),
        ("ppo/seed7/model_20.npz", "model_{step}.npz", ("ppo", 7, 20)),
        ("ppo_2/deep/er/seed1.npz", "{spec}_{seed}/**/*.npz", ("ppo", 2, None)),
    ],
)
def test_what_a_path_says(path, pattern, expected):
    write(path)
    (label,) = labels(path, pattern)
    assert (label.spec, label.seed, label.step) == expected


def test_specs_get_as_many_folders_as_it_takes_whether_read_together_or_one_by_one():
    paths = [f"{algo}/pong/seed{seed}/step{step}.npz" for algo in "ab" for seed in (0, 1) for step in (9, 10)]
    write(*paths)
    together = labels(".")
    assert [one.name for one in together] == [path.removesuffix(".npz") for path in paths]
    assert [one.spec for one in together] == 4 * ["a/pong"] + 4 * ["b/pong"]
    assert len({one.series for one in together}) == 4
    assert list(told_apart(labels(path)[0] for path in paths).values()) == together


def test_a_file_that_is_named_like_a_spec_is_not_one_of_its_seeds():
    write("ppo.npz", "ppo/seed0.npz", "ppo/seed1.npz")
    plain, first, second = told_apart(labels(".", "*")).values()
    assert plain.spec != first.spec == second.spec


def test_a_folder_with_files_of_its_own_is_not_searched_unless_asked(caplog):
    write("final.npz", "old/step1.npz", ".cache/step2.npz")
    np.savez("old/replay.npz", observations=np.eye(3))
    Path("old/cut.zip").write_bytes(b"PK\x03\x04")
    Path("old/loop").symlink_to("..")
    assert [one.name for one in labels(".")] == ["final"]
    assert [one.name for one in labels(".", "*")] == ["final", "step1"]
    assert "cut.zip is truncated" in caplog.text
    assert [one.name for one in labels(".", "step{step}")] == ["step1"]
    assert "Left out 1 file(s)" in caplog.text


@pytest.mark.parametrize(
    ("given", "pattern", "cause"),
    [(".", "{run}/x", "'{run}'"), (".", "m_{step}.pt", "matches none"), ("a.npz", "b", "does not match")],
)
def test_a_faulty_pattern_is_refused(given, pattern, cause):
    write("a.npz")
    with pytest.raises(ProbeError, match=cause):
        labels(given, pattern)
