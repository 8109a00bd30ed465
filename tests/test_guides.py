"""Each guide works as it is written."""

import re
from pathlib import Path

import pandas as pd
import pytest
from guides import ROOT, blocks, follow

pytestmark = pytest.mark.usefixtures("probe")  # for its empty folder


@pytest.mark.slow
def test_choose_an_encoder():
    printed = follow("choose-an-encoder.md")
    scores = pd.read_csv("analysis/runs.csv").groupby("name")["score"].mean()
    assert scores["dqn-breakout"] > scores["ppo-asterix"] > scores["random-policy"]
    assert "dqn-breakout" in Path("analysis/report.html").read_text()

    shown = next(block for block in blocks(ROOT / "README.md") if "$ probe compare" in block.text)
    assert shown.commands[0] in (ROOT / "docs/guides/choose-an-encoder.md").read_text()
    rows = re.findall(r"^(\S.*?) {2,}.* to ", shown.text, re.MULTILINE)
    assert len(rows) == len(scores) and all(row in printed for row in rows)


@pytest.mark.slow
def test_repair_an_encoder():
    printed = follow("repair-an-encoder.md")
    assert "Saved repaired.pt" in printed
    assert float(printed.split()[-1]) > 2  # random actions get 0.4


@pytest.mark.slow
def test_watch_training():
    assert "Of 30 files" in follow("watch-training.md")
    assert Path("analysis/figures/checkpoints.png").exists()


def test_the_first_half_of_try_a_loss():
    follow("try-a-loss.md")
    assert [path.suffix for path in sorted(Path("trial").glob("*hidden32-s0.*"))] == [".h5", ".pt"]


@pytest.mark.slow
def test_try_a_loss():
    assert "published agents of relu-none" in follow("try-a-loss.md", also="slow")


@pytest.mark.slow
def test_run_on_a_cluster():
    follow("run-on-a-cluster.md")
    records = [len(list(Path(part).glob("runs/*"))) for part in ("part1", "part2", "analysis")]
    assert records[0] + records[1] == records[2] > records[0] > 0
    assert len(pd.read_csv("analysis/runs.csv")) == 14
    assert Path("analysis/report.html").exists()


@pytest.mark.slow
def test_rank_vision_models():
    assert "demonstrator's mean return is 0.97" in " ".join(follow("rank-vision-models.md").split())
    scores = pd.read_csv("analysis/runs.csv").groupby(["kind", "name"])["score"].mean()
    assert scores["representation"].min() > scores["untrained"].max() > scores["random-policy"].item()


@pytest.mark.slow
def test_generalisation():
    assert "On ahead, the head did not clearly learn" in follow("generalisation.md")
    runs = pd.read_csv("analysis/runs.csv").query("name == 'nearby'")
    recoloured = runs.filter(like="recolour").squeeze(axis="columns").dropna()
    assert recoloured.tolist() == pytest.approx(runs.loc[recoloured.index, "train_score"].tolist())
    assert recoloured.mean() > 0.5
