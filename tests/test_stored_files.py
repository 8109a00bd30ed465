"""Files as each format version wrote them. Later releases must open them, so never regenerate them."""

import shutil
from pathlib import Path

import h5py
import pandas as pd
import pytest
from encoders.references import load, outputs
from test_stored_folders import assert_nothing_lost, stored_tables

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(STORED.glob("version-*")), ids=lambda folder: folder.name)
def old(request, probe):
    return shutil.copytree(request.param, Path("old"))


@pytest.mark.parametrize("suffix", [".pt", ".h5"])
def test_a_checkpoint_gives_the_stored_properties(probe, old, suffix):
    (measured,) = probe("measure", *old.glob(f"checkpoints/*/*{suffix}"), "--json").json
    stored = pd.read_csv(old / "representations.csv").iloc[0]
    assert measured["fingerprint"] == stored["fingerprint"]
    for name in ("lipschitz", "diversity", "interference"):
        # Interference is floored at 0, and this agent's was stored below that.
        assert measured[name] == pytest.approx(max(stored[name], 0), rel=1e-3)


def test_a_study_is_still_finished(probe, old):
    status = probe("study", STORED / "study.toml", "--status", "--json", "--out", old).json
    assert (status["training"], status["transfer"]) == tuple(
        {"done": n, "failed": 0, "left": 0} for n in (1, 4)
    )


def test_the_records_rebuild_the_tables(probe, old):
    assert probe("merge", old).code == 0
    assert_nothing_lost("analysis", stored_tables(old))


def test_collected_transitions(probe, old):
    assert "40" in probe("inspect", old / "cartpole.h5").out


def test_a_newer_version_is_refused_by_name(probe, old):
    (export,) = old.glob("checkpoints/*/*.h5")
    with h5py.File(export, "r+") as file:
        file.attrs["format_version"] = 99
    assert probe("measure", export).refused("format version 99", "Upgrade")


@pytest.mark.parametrize("suffix", [".pt", ".h5"])
def test_a_rainbow_agent_gives_its_stored_action_values(old, suffix):
    (path,) = old.glob(f"rainbow/checkpoints/*/*{suffix}")
    with h5py.File(path.with_suffix(".h5")) as file:
        observations, q_values = file["observations"][:], file["q_values"][:]
    assert outputs(load(path, observations), observations) == pytest.approx(q_values, abs=1e-4)


def test_a_study_of_games_is_still_finished_and_rebuilds_its_table(probe, old):
    status = probe("study", STORED / "games.toml", "--status", "--json", "--out", old / "rainbow").json
    assert status["training"] == status["transfer"] == {"done": 1, "failed": 0, "left": 0}
    assert probe("merge", old / "rainbow").code == 0
    assert_nothing_lost("analysis", stored_tables(old / "rainbow"))
