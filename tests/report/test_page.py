import base64
import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from report.simulated import write_study

from probe import report
from probe.papers import miahi
from probe.report.properties import MAZE_FIGURES, PROPERTY_FIGURES

FIGURES = MAZE_FIGURES | PROPERTY_FIGURES | miahi.FIGURES
AWKWARD = {"relu-none": "<script>", "fta-none": "=1+1", "relu-l-none": "a_b$c", "relu-loss1": r"_$\bad{$"}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.pieces = path.read_text(encoding="utf-8"), [], []
        self.feed(self.source)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem is None:
            self.pieces.append(data)

    def values(self, *names):
        return [attributes[name] for _, attributes in self.tags for name in names if name in attributes]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_study(folder, 6, 2, 4, [1e-3, 1e-4], rename=AWKWARD, properties=["orthogonality", "sparsity"])
    summary = {"format_version": 2, "settings": {"title": "<b>mine</b>"}, "unfinished": ["3 runs of <i>x"]}
    (folder / "summary.json").write_text(json.dumps(summary))
    runs = pd.read_csv(folder / "runs.csv")
    runs.loc[0, ["score", "curve"]] = np.nan
    runs.assign(error=["the values diverged"] + [None] * (len(runs) - 1)).to_csv(
        folder / "runs.csv", index=False
    )
    return folder


@pytest.fixture(scope="module")
def page(folder):
    return Page(report(folder))


def test_the_question_comes_first_and_the_gaps_last(page):
    found = [attributes["id"] for tag, attributes in page.tags if tag == "section"]
    assert found == ["ranking", "maze", "miahi", "ranking-2", "gaps"]
    assert "<h1>Which spec is best in the maze?</h1>" in page.source
    assert "We evaluated 12 encoders from 6 training recipes on 4 goals" in page.text
    assert not re.search(r"\b(nan|None|inf)\b", page.text)


def test_every_figure_is_in_the_page_and_saved_at_the_width_of_one_column_or_two(page, folder):
    embedded = {base64.b64decode(source.partition(",")[2]) for source in page.values("src")}
    slugs = {"ranking", "transfer-curves", *FIGURES} - {"checkpoints", "by-depth"}
    assert {(folder / f"figures/{slug}.png").read_bytes() for slug in slugs} <= embedded
    for slug in slugs:
        pdf = (folder / f"figures/{slug}.pdf").read_bytes()
        inches = float(re.search(rb"MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) / 72
        assert b"/Type3" not in pdf and inches in ((3.25,) if slug == "ranking" else (3.25, 6.75))


def test_nothing_is_loaded_from_elsewhere(page):
    assert all(address.startswith(("data:", "#")) for address in page.values("src", "href"))
    assert not re.search(r"https?://|url\(|@import", page.source)


def test_names_stay_text_in_the_page_the_csv_and_the_latex(page, folder):
    tags = [tag for tag, _ in page.tags]
    assert tags.count("script") == 1 and "i" not in tags
    assert all(name in page.pieces for name in [*AWKWARD.values(), "<b>mine</b>"])
    with (folder / "tables/specs.csv").open(newline="") as file:
        assert {"<script>", "'=1+1", "a_b$c"} <= {row["spec"] for row in csv.DictReader(file)}
    assert "\na\\_b\\$c & " in (folder / "tables/specs.tex").read_text()


def test_the_saved_table_holds_the_mean_at_each_goals_best_step_size(page, folder):
    runs = pd.read_csv(folder / "runs.csv").query("spec == 'fta-loss1'")
    expected = runs.groupby(["rank", "step_size"])["score"].mean().groupby("rank").max().mean()
    assert pd.read_csv(folder / "tables/specs.csv", index_col="spec").loc[
        "fta-loss1", "mean"
    ] == pytest.approx(expected)
    assert f"{expected:.2f} [" in page.text


def test_unfinished_and_failed_work_is_listed(page):
    assert "3 runs of <i>x" in page.text and "1 run of <script>-s0: the values diverged" in page.text


def test_a_small_study_says_how_little_it_shows_and_how_to_get_the_rest(probe, tmp_path):
    folder = write_study(tmp_path / "analysis", 2, 1, 4, [1e-3], extras=False, properties=["orthogonality"])
    (folder / "tasks.csv").unlink()
    (folder / "figures").mkdir()
    stale, own = folder / "figures/maze.png", folder / "figures/mine.png"
    stale.touch(), own.touch()
    assert probe("report").out == "analysis/report.html\n"
    text = Page(folder / "report.html").text
    assert "2 encoders cannot show which properties go with transfer" in text
    assert "There is no training history. Run probe train" in text
    assert own.exists() and not stale.exists()


def test_properties_alone_make_a_report_in_another_folder(probe, tmp_path):
    (tmp_path / "representations.csv").write_text("name,sparsity\nmine,0.25\n")
    assert probe("report", ".", "--out", "paper").code == 0
    text = Page(tmp_path / "paper/report.html").text
    assert "1 representation measured. Data: maze." in text and "0.250" in text


def test_a_bare_table_gets_a_page_beside_it(probe, tmp_path):
    lines = [
        f"{algo},{seed},{step},{step + seed},{step * 2}"
        for algo in "ab"
        for seed in (0, 1)
        for step in (1, 5)
    ]
    (tmp_path / "mine.csv").write_text("\n".join(["algo,seed,step,norm,score", *lines]))
    assert probe("report", "mine.csv", "--target", "score", "--group", "algo").code == 0
    text = Page(tmp_path / "mine-report/report.html").text
    assert (
        "8 representations from 4 training runs of 2 specs" in text and "norm rises from 1.50 to 5.50" in text
    )
    assert (tmp_path / "mine-report/figures/checkpoints.png").is_file()


def test_refusals(probe, folder):
    assert probe("report").refused("analysis does not exist")
    assert probe("report", folder / "tasks.csv").refused("--target")
    assert probe("report", folder, "--target", "far").refused("go with --scores")
    assert probe("report", folder, "--out", folder / "tasks.csv").refused("Cannot write to")
    assert probe("report", folder, "--compare", "fta-los1").refused("Did you mean 'fta-loss1'")
