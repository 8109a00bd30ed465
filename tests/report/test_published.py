"""The published thesis study, the package's copy of it, and the docs that quote it agree."""

import re
import shutil

import pandas as pd
import pytest

from benchmarks import thesis
from benchmarks.thesis import BLOCKS, PAGES, STUDY, filled
from probe import report
from probe.stats import reference


def words(page):
    return re.sub('base64,[^"]*', "", page.read_text(encoding="utf-8")).splitlines()


def test_the_tables_alone_give_the_published_report_and_the_docs_figures(tmp_path, monkeypatch):
    for path in [*STUDY.glob("*.csv"), STUDY / "summary.json"]:
        shutil.copy(path, tmp_path)
    assert words(report(tmp_path)) == words(STUDY / "report.html"), "Run `probe report analysis/thesis`."
    monkeypatch.setattr(thesis, "STUDY", tmp_path)
    for page in PAGES:
        assert page.read_text(encoding="utf-8") == filled(page), "Run `python -m benchmarks.thesis`."


@pytest.mark.parametrize("study", ["thesis", "atari"])
def test_the_archive_of_records_gives_the_published_tables(probe, tmp_path, study):
    folder = STUDY.with_name(study)
    (tmp_path / "merged").mkdir()
    for summary in folder.glob("*.json"):  # which says that the agents are a study's
        shutil.copy(summary, tmp_path / "merged")
    assert probe("merge", folder, "--out", "merged").code == 0
    for name in ["representations.csv", "transfer.csv"] if study == "thesis" else ["games.csv"]:
        published = pd.read_csv(folder / name)
        pd.testing.assert_frame_equal(pd.read_csv(f"merged/{name}")[published.columns], published)


def test_the_package_ships_the_published_table():
    assert reference.PATH.read_bytes() == (STUDY / "representations.csv").read_bytes()


def test_every_block_of_figures_is_in_some_page():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in BLOCKS if f"<!-- {name} -->" not in text] == []
