"""Folders that earlier releases stored open whole, and repeating their commands runs nothing again.

Each archive is a user's project as a release left it. Its `commands.json` has each command that made it,
with the JSON that the command printed once all of them had run. Never regenerate one.
"""

import itertools
import json
import re
import shutil
import zipfile
from pathlib import Path

import h5py
import pandas as pd
import pytest

from probe import Results, merge
from probe.runs.jobs import Job

STORED = Path(__file__).with_name("stored")
FIRST, SECOND = "folders-of-version-1", "every-run-of-version-1"  # of the commits c8e92cc and d691cbf
FOLDERS = [
    *((FIRST, name) for name in ("analysis", "measured", "selected", "games")),
    *((SECOND, name) for name in ("analysis", "studied", "compared")),
]
RUN_TABLES = {"transfer.csv": ["maze-dqn"], "learners.csv": ["dqn", "ppo", "sac"], "games.csv": ["rainbow"]}
OTHER_TABLES = ["representations.csv", "training.csv", "tasks.csv"]
WORDING = {"notes", "answer", "meaning"}


def commands(archive, part):
    with zipfile.ZipFile(STORED / f"{archive}.zip") as opened:
        return json.loads(opened.read("commands.json"))[part]


def unpack(archive):
    shutil.unpack_archive(STORED / f"{archive}.zip")


def renamed(text):
    """With the names that the maze's baselines now have."""
    text = re.sub(r"\brandom(?=-(relu|fta)|$|\"|\s)", "untrained", text)
    return re.sub(r"\binput\b", "raw", text)


def upgraded(command):
    """After the steps that the changelog gives."""
    for study in Path().glob("*.toml"):
        study.write_text(renamed(study.read_text()))
    if command.startswith("transfer") and "--env" in command and "--learner" not in command:
        return f"{command} --learner rainbow"
    if "--learner" in command or (command.startswith("compare") and "--env" in command):
        return f"{command} --set centre=false"
    return renamed(command)


def is_computed_differently(run, command):
    """SAC and PPO now scale their rewards, and a baseline is now drawn afresh for each seed."""
    if run.learner.name == "maze-dqn":
        return command.startswith("compare") and run.arm.kind != "representation"
    return run.learner.name in ("sac", "ppo") or (
        run.learner.name == "dqn" and run.arm.kind in ("untrained", "scratch")
    )


@pytest.fixture
def made(monkeypatch):
    """The runs that are made from now on."""
    runs, carry_out = [], Job.__call__
    monkeypatch.setattr(Job, "__call__", lambda job: runs.extend(job.runs) or carry_out(job))
    monkeypatch.setattr("probe.report.page.write_report", lambda folder, **_: folder / "report.html")
    return runs


def stored_tables(folder):
    paths = (Path(folder, name) for name in (*RUN_TABLES, *OTHER_TABLES))
    return {path.name: table for path in paths if path.exists() and len(table := pd.read_csv(path))}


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
        assert found == (renamed(stored) if isinstance(stored, str) else stored), path


def in_order(runs):
    keys = ("kind", "name", "head", "seed", "rank", "step_size")
    return sorted(runs, key=lambda run: [renamed(str(run.get(key))) for key in keys])


def assert_same_rows(found, stored):
    """In any order, and perhaps with more columns. A curve is compared point by point."""
    stored = stored.dropna(axis="columns", how="all")
    labels = [name for name in stored if stored[name].dtype.kind != "f" or name in ("step_size", "seed")]
    labels = [name for name in labels if not name.startswith("curve")]
    tables = []
    for table in (found[stored.columns], stored):
        table = table.astype(stored.dtypes.to_dict()).sort_values(labels, ignore_index=True)
        for name in sorted({"curve", "curve_sd"} & set(table)):
            table = table.join(table.pop(name).str.split(expand=True).astype(float).add_prefix(name))
        tables.append(table)
    pd.testing.assert_frame_equal(*tables, check_dtype=False, rtol=1e-5)


def assert_nothing_lost(folder, tables, moved=False):
    """Every cell of the old `tables` is in the folder, under its present name. Files may have `moved`."""
    assert tables
    runs = Results(folder).runs
    for name, stored in tables.items():
        if name in RUN_TABLES:
            found = runs[runs["learner"].isin(RUN_TABLES[name])]
            columns = {"source": "path"} if name == "learners.csv" else {"auc": "score", "encoder": "adapter"}
            stored = stored.rename(columns=columns)
        else:
            found = pd.read_csv(Path(folder, name))
        if name == "learners.csv":  # a setup now says that it was not centred, and no width is 0
            assert found["setup"].nunique() >= stored.pop("setup").nunique()
            stored, found = stored.assign(curve=stored["curve"].str.lstrip("'")), found.fillna({"width": 0})
        if name == "transfer.csv":
            stored = stored.assign(**{one: stored[one].map(renamed) for one in ("name", "spec", "kind")})
        if "spec" in stored:  # the first release took two outside encoders of one name for seeds of one spec
            found = found.assign(spec=found["spec"].str.replace(r"^outside@\w+$", "outside", regex=True))
        if name == "representations.csv":  # and it emptied a score if others ran another protocol
            scored = stored.loc[stored["auc"].notna(), "name"]
            found = found.assign(auc=found["auc"].where(found["name"].isin(scored)))
        assert_same_rows(found, stored.drop(columns=["path"] * moved, errors="ignore"))


@pytest.mark.parametrize(("archive", "folder"), FOLDERS)
def test_the_records_alone_hold_every_number(probe, archive, folder):
    unpack(archive)
    tables = stored_tables(folder)
    for name in tables:
        Path(folder, name).unlink()
    merge([folder], "merged")
    assert_nothing_lost("merged", tables)
    assert Results("merged").damaged == []


@pytest.mark.parametrize(("archive", "folder"), FOLDERS)
def test_the_tables_alone_hold_every_number_and_are_not_written_over(probe, archive, folder):
    unpack(archive)
    shutil.copytree(folder, "published", ignore=shutil.ignore_patterns("*-*.json"))
    assert probe("merge", folder, "--out", "published").refused("would be lost")
    assert_nothing_lost("published", stored_tables(folder))


@pytest.mark.parametrize(
    ("archive", "command"), [(one, command) for one in (FIRST, SECOND) for command in commands(one, "runs")]
)
def test_a_repeated_command_runs_nothing_and_gives_the_stored_results(probe, made, archive, command):
    unpack(archive)
    folder, stored = (
        command.partition("--out ")[2].partition(" ")[0] or "analysis",
        commands(archive, "runs")[command],
    )
    tables = stored_tables(folder)
    printed = probe(*upgraded(command).split(), "--jobs", 1, "--json").json
    assert [run.name for run in made if not is_computed_differently(run, command)] == []
    anew = {run.arm.kind for run in made}
    if command.startswith("compare"):
        scores = [
            {row["name"]: row["score"] for row in one["ranking"] if row["kind"] == "representation"}
            for one in (printed, stored)
        ]
        assert_holds(*scores)
    elif isinstance(stored, list):
        gone = {"scratch_auc", *(["setup", "source", "width"] if "--learner" in command else [])}
        for found, old in zip(in_order(printed), in_order(stored), strict=True):
            if old.get("kind") not in anew:
                assert_holds(found, {key: value for key, value in old.items() if key not in gone})
    else:
        assert_holds(printed, stored)
    if tables and not made:
        assert_nothing_lost(folder, tables, moved=True)


def test_a_new_run_is_noticed(probe, made):
    """So the sign that the test above looks for still means something."""
    unpack(FIRST)
    assert (
        probe(
            "transfer", "table.npz", "--maze", "maze.txt", "--goals", "0,0", "--steps", 50, "--jobs", 1
        ).code
        == 0
    )
    assert len(made) == 1


class Killed(BaseException):
    pass


@pytest.mark.parametrize("folder", ["analysis", "studied"])
def test_an_upgrade_that_is_killed_at_any_write_loses_nothing(probe, monkeypatch, folder):
    unpack(SECOND)
    tables, rename = stored_tables(folder), Path.replace
    for allowed in itertools.count():
        copy, writes = shutil.copytree(folder, f"killed-{allowed}"), itertools.count()

        def dying(path, target, allowed=allowed, writes=writes):
            if next(writes) >= allowed:
                raise Killed
            return rename(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                merge([copy], copy)
                break
            except Killed:
                pass
        assert_nothing_lost(copy, tables)
        merge([copy], copy)
        assert_nothing_lost(copy, tables)
    assert allowed >= 3  # runs.csv, the summary, and an old table
    for other in Path().glob("killed-*"):
        assert {path.name for path in other.glob("kept/**/*.csv")} >= tables.keys() & RUN_TABLES.keys()
        assert all(
            (other / name).read_text() == Path(copy, name).read_text()
            for name in ("runs.csv", "summary.json")
        )


@pytest.mark.parametrize("command", commands(FIRST, "measurements"))
def test_measuring_again_meets_the_stored_representation(probe, command):
    """`measure` always computes, so its numbers agree only up to this processor's rounding."""
    unpack(FIRST)
    rows = {path: len(pd.read_csv(path)) for path in Path().glob("*/representations.csv")}
    keys = ["name", "spec", "fingerprint", "layer", "width", "lipschitz", "diversity", "orthogonality"]
    if "features.npz" in command:  # its labels are now part of what it is, so it has a row beside the old one
        keys.remove("fingerprint")
        rows[Path("measured/representations.csv")] += 1
    stored = [{key: one[key] for key in keys} for one in commands(FIRST, "measurements")[command]]
    assert_holds(probe(*command.split(), "--json").json, stored, tolerance=1e-3)
    assert {path: len(pd.read_csv(path)) for path in rows} == rows


@pytest.mark.parametrize("device", commands(FIRST, "interrupted"))
def test_an_interrupted_rainbow_run_goes_on_from_its_snapshot(probe, device):
    """The snapshot is given scores that CartPole cannot, so a run that started again would lack them."""
    unpack(FIRST)
    (snapshot,) = Path(f"stopped-{device}/snapshots").iterdir()
    with h5py.File(snapshot, "r+") as file:
        progress = json.loads(file["progress"][()])
        del file["progress"]
        file["progress"] = json.dumps(progress | {"curve": [[1000, 1000], [2000, 2000]]})
    printed = probe(*commands(FIRST, "interrupted")[device].split(), "--jobs", 1, "--json")
    if device == "cpu" and "another kind of device or processor" in printed.out + printed.err:
        pytest.skip("A snapshot of the compiled learner fits only the kind of processor that wrote it.")
    first, second, last = printed.json[0]["curve"]
    assert (first, second) == (1000, 2000) and 0 < last <= 500
    assert not snapshot.exists()
