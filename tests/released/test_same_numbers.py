"""On one machine, a seed gives exactly the curves and weights that it gave in the release."""

import io
import json
import os
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
RELEASE = "c8e92cc"
RAINBOW = "--env CartPole-v1 --steps 1500 --set episodes=3 --set transitions=50"
TRANSFER = "transfer --goals rank:0 --goals rank:30 --steps 6000"
COMMANDS = [
    "train --steps 3000 --seeds 1",
    "train --steps 2000 --activation fta --head linear --out others",
    "train --steps 500 --activation relu-l --out others",
    "train --steps 1000 --aux vf5 --seeds 0-1 --out others",
    "train --steps 500 --aux atc+laplacian --out others",
    f"{TRANSFER} --baselines",
    f"{TRANSFER} --head linear --baseline scratch",
    f"{TRANSFER} --fine-tune",
    f"{TRANSFER} others",
    f"{TRANSFER} {shlex.quote(str(ROOT / 'checkpoints/example-fta.pt'))} --seed 2",
    f"train {RAINBOW} --out parents",
    f"transplant parents/rainbow-cartpole-s0.pt {RAINBOW} --layers 1 --frozen --out games",
    f"transplant parents/rainbow-cartpole-s0.pt {RAINBOW} --fine-tune --out games",
    f"transfer parents/rainbow-cartpole-s0.pt {RAINBOW} --out games",
]
# A fingerprint is a digest of the trained weights.
COMPARED = {
    "analysis/representations.csv": ["name", "fingerprint", "interference"],
    "analysis/training.csv": ["name", "step", "return", "lipschitz"],
    "analysis/transfer.csv": ["name", "head", "encoder", "seed", "rank", "step_size", "auc", "curve"],
    "games/games.csv": ["name", "fingerprint", "random", "curve", "curve_sd"],
}
SCRIPT = """
import json, sys
import probe
from released.user import run

assert probe.__file__.startswith(sys.argv[1]), probe.__file__
for command in json.loads(sys.argv[2]):
    run(f"{command} --jobs 1")
"""


def tables_from(source, folder):
    folder.mkdir()
    subprocess.run(
        [sys.executable, "-c", SCRIPT, str(source), json.dumps(COMMANDS)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(source), str(ROOT / "tests")])},
        check=True,
    )
    return {
        name: pd.read_csv(folder / name)[columns].sort_values(columns, ignore_index=True)
        for name, columns in COMPARED.items()
    }


@pytest.mark.slow
def test_every_kind_of_run_equals_the_release(tmp_path):
    try:
        archive = subprocess.check_output(["git", "archive", RELEASE, "probe"], cwd=ROOT)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"This copy has no git history with the release, commit {RELEASE}.")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(tmp_path / "release", filter="data")

    released, ours = tables_from(tmp_path / "release", tmp_path / "then"), tables_from(ROOT, tmp_path / "now")

    runs = released["analysis/transfer.csv"]
    assert runs["curve"].nunique() > len(runs) / 2  # or equal curves would prove little
    for name, table in released.items():
        pd.testing.assert_frame_equal(ours[name], table, check_exact=True, obj=name)
