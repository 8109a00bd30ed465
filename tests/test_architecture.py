"""What docs/architecture.md says of the code is so."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from brief import BRIEFLY, save_table

from probe import metrics
from probe.tasks import registry

ROOT = Path(__file__).parents[1]
TEXT = (ROOT / "docs" / "architecture.md").read_text()


def section(title):
    return TEXT.partition(f"## {title}\n")[2].partition("\n## ")[0]


def imported_names(path):
    """Wherever the import stands, but for those that only type checkers see."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node.body = []
    for node in ast.walk(tree):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, path
            names = [f"{node.module}.{name}" for name in names]
        yield from (name for name in names if name.startswith("probe."))


def test_imports_point_down_the_table_of_packages():
    rows = [
        re.findall(r"`(\w+)`", row.split("|")[1]) for row in section("Packages").splitlines() if "| `" in row
    ]
    depth = {package: place for place, row in enumerate(rows) for package in row}
    assert set(depth) == {path.parent.name for path in ROOT.glob("probe/*/__init__.py")}
    upward = {
        (str(path.relative_to(ROOT)), imported)
        for package in depth
        for path in (ROOT / "probe" / package).rglob("*.py")
        for imported in (name.split(".")[1] for name in imported_names(path))
        if imported in depth and depth[imported] < depth[package]
    }
    assert upward == set()


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("probe/**/*.py")
    }
    imports = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imported_names(path)}
        for module, path in paths.items()
    }
    assert "probe.encoders.playing" in imports["probe.encoders.sampling"]  # inside a function
    graphlib.TopologicalSorter(imports).prepare()  # raises an error that lists a circle


def test_every_file_that_it_names_exists():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", TEXT)
    missing = [
        name
        for name in named
        if not any((ROOT / base / name).exists() for base in ("", "probe", "probe/encoders"))
    ]
    assert missing == ["probe/metrics/negativity.py", "probe/tasks/poles.py"]


def example(title, tmp_path, monkeypatch):
    path = tmp_path / "example.py"
    path.write_text(section(title).split("```python\n")[1].split("```")[0])
    spec = importlib.util.spec_from_file_location("example", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(importlib.sys.modules, "example", module)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def listed():
    """Puts an entry at the start of a list, for this test alone."""
    lists = []

    def add(entries, entry):
        lists.append(entries)
        entries.insert(0, entry)

    yield add
    for entries in lists:
        del entries[0]


def test_the_example_of_a_metric(probe, tmp_path, monkeypatch, listed):
    listed(metrics.METRICS, example("Adding a metric", tmp_path, monkeypatch).negative_share)
    for seed in range(6):
        features = np.load(save_table(f"t{seed}.npz", seed))["features"]
        np.savez(f"t{seed}.npz", features=features - 0.1)
    share = (np.load("t0.npz")["features"] < 0).mean()
    (measured,) = probe("measure", "t0.npz", "--json").json
    assert measured["negative_share"] == pytest.approx(share)
    assert measured["negative_share_sd"] > 0
    assert "negative_share" in probe("measure", "t0.npz").out
    probe("transfer", *Path().glob("t?.npz"), "--goals", "rank:0", "--steps", 2000, "--jobs", 1)
    assert pd.read_csv("analysis/representations.csv")["negative_share"].notna().all()
    assert "negative_share" in probe("correlate").out


def test_the_example_of_a_family_of_tasks(probe, tmp_path, monkeypatch, listed):
    listed(registry.FAMILIES, example("Adding a family of tasks", tmp_path, monkeypatch).Pole)
    (parent,) = probe("train", "--env", "pole:80", *BRIEFLY, "--json").json
    path, short = parent["checkpoint"], ["--env", "pole:20"]
    assert probe("measure", path, *short, "--transitions", 20).code == 0
    assert probe("transplant", path, *short, "--frozen", *BRIEFLY, "--json").json["env"] == "pole:20"
    assert probe("transfer", path, *short, "--learner", "rainbow", *BRIEFLY).code == 0
    episodes = [
        probe("collect", "--env", env, "--steps", 500, "--out", f"{env[5:]}.h5", "--json").json["episodes"]
        for env in ("pole:20", "pole:800")
    ]
    assert episodes[0] > 2 * episodes[1]  # a short pole falls sooner
