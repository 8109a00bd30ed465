"""The package works when it is installed as a user installs it, away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.install


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(source, folder):
    """Into an environment of its own, which borrows this one's libraries. Returns its Python."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    Path(packages, "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", source)
    return python


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_compare_and_the_quick_study_run_outside_the_checkout(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    source = f"git+{ROOT.as_uri()}"
    if form == "wheel":
        run("git", "clone", ROOT, "clone")
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone")
        (source,) = tmp_path.glob("*.whl")
    python = install(source, tmp_path / "env")
    assert run(python, "-c", "import probe; print(probe.__file__)").startswith(f"{tmp_path}{os.sep}env")

    probe = python.with_name("probe")
    assert json.loads(run(probe, "study", "quick", "--json"))["finished"]
    assert pd.read_csv("analysis/runs.csv")["score"].mean() > 5
    assert Path("analysis/report.html").exists()
    found = json.loads(
        run(probe, "compare", ROOT / "examples/encoders", "--env", "MinAtar/Breakout-v1", "--json")
    )
    assert found["ranking"][-1]["name"] == "random-policy"


@pytest.mark.parametrize("python", ["3.11", "3.12"])
def test_installing_keeps_the_users_own_libraries(tmp_path, python):
    create = ["micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]
    run(*create, tmp_path / "env", f"python={python}", "pip", "pytorch=2.5=cpu*", "numpy=1.26")
    pip = tmp_path / "env/bin/pip"

    def versions():
        installed = json.loads(run(pip, "list", "--format=json"))
        return {
            one["name"]: one["version"] for one in installed if one["name"] in ("torch", "numpy", "gymnasium")
        }

    run(pip, "install", "gymnasium==1.0.0")
    before = versions()
    run(pip, "install", f"probe-rl[minigrid,minatar,slurm] @ git+{ROOT.as_uri()}")
    assert versions() == before and len(before) == 3
    assert "sparsity" in run(
        pip.with_name("probe"), "measure", ROOT / "checkpoints/example-fta.pt", cwd=tmp_path
    )
