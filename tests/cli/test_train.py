import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from probe.encoders.maze_checkpoint import read_checkpoint

TINY = ("--maze", "maze.txt", "--jobs", 1)
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def maze(probe):
    Path("maze.txt").write_text("...\n.#G\n...")


def agent(name="relu-none-s0", folder="checkpoints"):
    return read_checkpoint(Path(folder, f"{name}.pt"))


def test_an_agent_learns_and_is_saved_at_the_first_logged_success(probe):
    (early,) = probe("train", *TINY, "--steps", 4000, "--step-size", 1e-3, "--json").json
    probe("train", *TINY, "--steps", 4000, "--step-size", 1e-3, "--full", "--out", "full")
    saved, full = agent(early["name"]), agent(early["name"], "full")
    assert early["converged"]
    assert saved.training.history[-1]["return"] == 1
    assert saved.training.saved_at == saved.training.history[-1]["step"] < 4000
    assert [point["step"] for point in full.training.history] == list(range(0, 4001, 400))
    assert (full.fingerprint, full.training.interference) == (saved.fingerprint, saved.training.interference)


def test_both_files_stand_alone_and_agree(probe):
    assert probe("train", *TINY, "--activation", "fta", "--steps", 100).code == 0
    content = torch.load("checkpoints/fta-none-s0.pt", weights_only=True)
    assert (content["training"]["converged"], content["training"]["saved_at"]) == (False, 100)
    with h5py.File("checkpoints/fta-none-s0.h5") as export:
        images = torch.from_numpy(export["observations"][:5]).movedim(-1, 1) / 255 * 2 - 1
        np.testing.assert_allclose(
            export["features"][:5], agent("fta-none-s0").network().encoder(images).detach(), atol=1e-6
        )
        assert (export["next_features"].shape, export["q_values"].shape) == ((1000, 640), (1000, 4))
    assert len(probe("measure", "--json").json) == 1


def test_a_finished_run_is_skipped_and_nothing_is_overwritten(probe):
    probe("train", *TINY, "--steps", 100)
    path, export = Path("checkpoints/relu-none-s0.pt"), Path("checkpoints/relu-none-s0.h5")
    written = path.stat().st_mtime_ns
    export.unlink()
    assert "To do: 1 training run." in probe("train", *TINY, "--steps", 100, "--seeds", "0-1").err
    assert probe("train", *TINY, "--steps", 200, "--seeds", "0-2").refused(str(export), "steps")
    assert path.stat().st_mtime_ns == written
    assert read_checkpoint(export).fingerprint == agent().fingerprint
    assert not Path("checkpoints/relu-none-s2.pt").exists()


def test_the_weights_do_not_depend_on_jobs(probe):
    for jobs in (1, 2):
        probe(
            "train",
            "--maze",
            "maze.txt",
            "--aux",
            "xy",
            "--steps",
            80,
            "--seeds",
            "0-2",
            "--jobs",
            jobs,
            "--out",
            jobs,
        )
    one, two = ([agent(f"relu-xy-s{seed}", folder).fingerprint for seed in range(3)] for folder in "12")
    assert one == two
    assert len(set(one)) == 3


def test_a_diverged_run_is_a_recorded_failure(probe):
    assert probe("train", *TINY, "--steps", 200, "--step-size", 1000).refused("diverged by step")
    again = probe("train", *TINY, "--steps", 200, "--step-size", 1000)
    assert again.refused("diverged")
    assert "To do" not in again.err
    assert not list(Path("checkpoints").glob("*.pt"))


def test_selection_records_its_choice(probe):
    (trained,) = probe("train", *TINY, "--steps", 2500, "--select", "--json").json
    tried = pd.read_csv("checkpoints/relu-none.selection.csv")
    assert len(tried) == 5
    assert tried.loc[tried["auc"].idxmax(), ["chosen", "spec"]].tolist() == [
        True,
        trained["name"].removesuffix("-s0"),
    ]


@pytest.mark.parametrize("device", ["cpu", "cpu-stacked"])
def test_the_loss_written_in_the_docs(probe, device):
    Path("my_losses.py").write_text(
        re.search(r"```python\n(.*?)```", (DOCS / "guides/try-a-loss.md").read_text(), re.S)[1]
    )
    common = (*TINY, "--steps", 30, "--device", device)
    probe("train", *common)
    trained = probe(
        "train",
        *common,
        "--aux",
        "my_losses.py:InverseDynamics+xy",
        "--set",
        "hidden=16",
        "--seeds",
        "0-1",
        "--json",
    ).json
    assert [row["name"] for row in trained] == [
        f"relu-InverseDynamics-hidden16+xy-s{seed}" for seed in (0, 1)
    ]
    moved = (
        agent(trained[0]["name"]).weights["encoder.conv1.weight"] - agent().weights["encoder.conv1.weight"]
    )
    assert np.abs(moved).mean() > 3e-5
    Path("my_losses.py").write_text("raise SystemExit('a checkpoint must not run this')")
    assert len(probe("measure", "--json").json) == 3


LOSS = """from probe.training.auxiliary import AuxiliaryLoss
class Mine(AuxiliaryLoss):
    def forward(self, batch):
"""


@pytest.mark.parametrize(
    ("code", "causes"),
    [
        (
            LOSS + "        return 1 / 0",
            ['mine.py", line 4, in forward', "return 1 / 0", "ZeroDivisionError"],
        ),
        (LOSS + "        return batch.features(batch.states)", ["must return one number"]),
        (LOSS + "        return batch.features(batch.states - 99).sum()", ["state numbers"]),
        (LOSS + "        return batch.features(batch.states, 'momentum').sum()", ['Add "momentum"']),
        (LOSS + "        return (", ['mine.py", line 4', "SyntaxError"]),
        ("import not_installed", ['mine.py", line 1', "not_installed"]),
        ("class Mine: ...", ["not a subclass"]),
        ("class Nine: ...", ["Did you mean 'Nine'"]),
    ],
)
def test_a_fault_in_a_users_loss(probe, code, causes):
    Path("mine.py").write_text(code)
    assert probe("train", *TINY, "--steps", 10, "--aux", "mine.py:Mine").refused(*causes)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "maze.txt/inside"], "Cannot write to maze.txt/inside"),
        (["--seeds", "4-2"], "rising ranges"),
        (["--seeds", "0-999999999"], "limit"),
        (["--steps", 0], "from 1 to"),
        (["--set", "weight"], "NAME=VALUE"),
        (["--device", "gpu"], "Unknown device"),
        (["--device", "cuda:99"], "Cannot use cuda:99"),
    ],
)
def test_wrong_arguments(probe, arguments, cause):
    assert probe("train", *arguments).refused(cause)
