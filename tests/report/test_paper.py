"""What goes into a paper: the methods, the tables, and the names of their files."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from report.test_rankings import FIRST_ROUND, page_text, save_network

from probe.report.figures import style
from probe.report.latex import latex_table
from probe.report.rankings import _specs_table
from probe.training.heads.playing import EPISODES_PER_LANE, LANES


@pytest.fixture(autouse=True)
def _small_pictures(monkeypatch):
    monkeypatch.setattr(style, "DPI", 10)


def methods_on(page):
    return re.search(r'<p class="methods">(.*)</p>', page)[1]


def test_the_methods_of_cloning_hold_what_was_done_and_no_advice(probe):
    observations = np.random.default_rng(0).normal(size=(60, 4)).astype("float32")
    np.savez("demos.npz", observations=observations, actions=np.arange(60) % 2, episodes=np.arange(60) // 5)
    options = ["--learner", "clone", "--data", "demos.npz", "--steps", 20, "--jobs", 1]
    assert probe("transfer", save_network("net.pt", 0), *options).code == 0
    text = methods_on(page_text(probe)).partition("The command")[0]
    assert "four fifths of 12 demonstrations" in text and "log-likelihood" in text
    assert not re.search(r"trials|--|=,|32 episodes", text)


def test_the_methods_name_the_training_layouts_and_the_test_layouts_left_out(probe):
    room = "MiniGrid-LavaGapS5-v0"
    torch.save(torch.nn.Linear(147, 8).state_dict(), "net.pt")
    options = ["--env", f"{room}@0-3", "--test", f"{room}@100-131", "--steps", 300, "--jobs", 1]
    assert probe("transfer", "net.pt", *options).code == 0
    text = methods_on(page_text(probe))
    assert f"1 encoder on {room}@0-3." in text and f"were left out: 19 of {room}@100-131." in text
    assert f"the mean of {LANES * EPISODES_PER_LANE} episodes" in text


def test_a_ranking_keeps_the_names_of_its_files_and_the_lines_for_latex_compile(probe):
    def compared(*names):
        paths = [save_network(f"{name}.pt", ord(name)) for name in names]
        assert probe("compare", *paths, *FIRST_ROUND, "--baseline", "raw").code == 0
        page = page_text(probe)
        files = Path("analysis/tables").glob("dqn-cartpole-v1-specs*.csv")
        return page, {path.stem[21:]: set(pd.read_csv(path)["spec"]) - {"raw"} for path in files}

    compared("a")
    assert compared("a", "b")[1] == {"": {"a"}, "-2": {"a", "b"}}
    page, files = compared("a")  # which leads the page again
    assert files == {"": {"a"}, "-2": {"a", "b"}}

    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text(encoding="utf-8")
    lines = "\n\\clearpage\n".join(re.findall(r"<pre.*?>(.*?)</pre>", page, re.S))
    assert r"\input{analysis/text/dqn-cartpole-v1-methods-2}" in lines
    document = re.search(r"```latex\n(.*?)\\end\{document\}", manual, re.S)[1] + lines + r"\end{document}"
    Path("paper.tex").write_text(document, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout.decode()[-2000:]


def test_an_environment_from_a_file_goes_without_its_folder(probe):
    Path("pole.py").write_text("import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')\n")
    options = ["--env", "pole.py:make", "--steps", 300, "--seeds", "0-1", "--jobs", 1]
    assert probe("transfer", save_network("net.pt", 0), *options).code == 0
    page = page_text(probe)
    assert "Protocol: dqn-pole.py:make-300-" in page and str(Path.cwd()) not in page
    assert Path("analysis/text/dqn-pole-py-make-methods.tex").is_file()


def test_the_widest_ranking_is_one_table_that_starts_with_name_and_score():
    row = {"name": "untrained (like resnet18.a1_in1k)", "layer": "mlp_extractor.policy_net.2"}
    row |= {"rank": 12, "rank_interval": [10, 16], "train_score": -0.0306, "encoders": "ab"}
    row |= {"score": -0.0747, "score_interval": [-0.0987, -0.0123], "runs": 120, "failed": 1}
    row |= {"gap": -0.0441, "gap_interval": [-0.0964, -0.0159]}
    table = _specs_table({"ranking": [row] * 8, "unit": "spec"})
    text = latex_table(table)
    assert table.header[:3] == ["spec", "mean", "rank"] and text.count(r"\toprule") == 1
    assert text.count("$-$0.0987") == text.count("$-$0.0964") == text.count("resnet18.a1") == 8
