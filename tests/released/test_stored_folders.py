"""Folders that the release stored open whole, and repeating their commands runs nothing again.

The archive is a user's project as release 0.1.0 left it. Its `commands.json` has each command that made it,
with the JSON that the command printed once all of them had run. Never regenerate it.
"""

import json
import os
import zipfile
from pathlib import Path

import h5py
import pandas as pd
import pytest
from released.user import run

ARCHIVE = Path(__file__).parents[1] / "stored/folders-of-version-1.zip"
with zipfile.ZipFile(ARCHIVE) as archive:
    COMMANDS = json.loads(archive.read("commands.json"))
TABLES = ["representations.csv", "transfer.csv", "training.csv", "tasks.csv", "selection.csv", "games.csv"]
RECORD_FOLDERS = {"measurements", "runs", "trainings", "games", "snapshots"}
WORDING = {"notes", "thresholds"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall()
    for path in Path().rglob("*"):
        os.utime(path, (0, 0))


def results():
    """Every record and checkpoint. A run made again may give the same bytes, but not the same time."""
    records = [path for path in Path().glob("*/*/*.json") if path.parent.name in RECORD_FOLDERS]
    paths = [*records, *Path().rglob("*.pt"), *Path().rglob("*.h5")]
    return {path: (path.stat().st_mtime, path.read_bytes()) for path in paths}


def stored_tables():
    return {path: pd.read_csv(path) for name in TABLES for path in Path().glob(f"*/{name}")}


def assert_holds(found, stored, tolerance=1e-9, path=""):
    """`found` may have more keys."""
    if isinstance(stored, dict):
        for key in stored.keys() - WORDING:
            assert key in found, f"{path}.{key}"
            assert_holds(found[key], stored[key], tolerance, f"{path}.{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), path
        for place, (one, other) in enumerate(zip(found, stored, strict=True)):
            assert_holds(one, other, tolerance, f"{path}[{place}]")
    elif isinstance(stored, float):
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance), path
    else:
        assert found == stored, path


def assert_same_rows(path, stored):
    """In any order, and perhaps with more columns."""
    labels = [name for name in stored if stored[name].dtype.kind != "f" or name in ("step_size", "seed")]
    found, stored = (
        table.sort_values(labels, ignore_index=True) for table in (pd.read_csv(path)[stored.columns], stored)
    )
    if "spec" in stored:  # the release took two outside encoders of one name for seeds of one spec
        found["spec"] = found["spec"].str.replace(r"^outside@\w+$", "outside", regex=True)
    if path.name == "representations.csv":  # the release emptied a score if others ran another protocol
        found["auc"] = found["auc"].where(stored["auc"].notna())
    pd.testing.assert_frame_equal(found, stored, check_dtype=False, obj=str(path))


@pytest.mark.parametrize("command", COMMANDS["runs"])
def test_a_repeated_command_runs_nothing_and_gives_the_stored_results(command):
    before, tables = results(), stored_tables()
    printed = run(f"{command} --jobs 1 --json")
    assert "To do" not in printed.err
    after = results()
    assert sorted(after) == sorted(before)
    assert [path for path in before if after[path] != before[path]] == []
    assert_holds(printed.json, COMMANDS["runs"][command])
    for path, stored in tables.items():
        assert_same_rows(path, stored)


def test_a_new_run_is_noticed():
    """So the signs that the test above looks for still mean something."""
    before = results()
    printed = run("transfer table.npz --maze maze.txt --goals 0,0 --steps 50 --jobs 1")
    assert "To do" in printed.err
    assert results().keys() > before.keys()


@pytest.mark.parametrize("command", COMMANDS["measurements"])
def test_measuring_again_meets_the_stored_representation(command):
    """`measure` always computes, so its numbers agree only up to this processor's rounding."""
    rows = {path: len(table) for path, table in stored_tables().items()}
    keys = ["name", "spec", "fingerprint", "layer", "width", "lipschitz", "diversity", "orthogonality"]
    if "features.npz" in command:  # its labels are now part of what it is
        keys.remove("fingerprint")
    stored = [{key: one[key] for key in keys} for one in COMMANDS["measurements"][command]]
    assert_holds(run(f"{command} --json").json, stored, tolerance=1e-3)
    assert {path: len(pd.read_csv(path)) for path in rows} == rows


@pytest.mark.parametrize("folder", ["analysis", "measured", "games"])
def test_the_records_alone_rebuild_the_tables(folder):
    tables = {path: table for path, table in stored_tables().items() if path.parent.name == folder}
    assert tables
    for path in tables:
        path.unlink()
    run(f"merge {folder} --out merged")
    for path, stored in tables.items():
        assert_same_rows(Path("merged", path.name), stored)


@pytest.mark.parametrize("device", COMMANDS["interrupted"])
def test_an_interrupted_rainbow_run_goes_on_from_its_snapshot(device):
    """The snapshot is given scores that CartPole cannot, so a run that started again would lack them."""
    (snapshot,) = Path(f"stopped-{device}/snapshots").iterdir()
    with h5py.File(snapshot, "r+") as file:
        progress = json.loads(file["progress"][()])
        del file["progress"]
        file["progress"] = json.dumps(progress | {"curve": [[1000, 1000], [2000, 2000]]})
    printed = run(f"{COMMANDS['interrupted'][device]} --jobs 1 --json", expect=None)
    if device == "cpu" and "another kind of device or processor" in printed.out + printed.err:
        pytest.skip("A snapshot of the compiled learner fits only the kind of processor that wrote it.")
    assert printed.code == 0, printed.err
    first, second, last = printed.json[0]["curve"]
    assert (first, second) == (1000, 2000) and 0 < last <= 500
    assert not snapshot.exists()
