"""The published studies, the package's copies of them, and the docs that quote them agree."""

import re
import shutil

import pandas as pd
import pytest

from analysis.manual import blocks
from analysis.manual.blocks import BLOCKS, PAGES, filled
from analysis.manual.package_tables import CLAIMS, write_tables
from probe import report
from probe.stats import published_specs
from probe.stats.reference import ACCURACY_FILE, REFERENCE

NUMBER = re.compile(r"\d+\.\d+")


def test_the_tables_alone_give_the_published_verdicts_and_the_docs_figures(tmp_path, monkeypatch):
    for path in [*CLAIMS.glob("*.csv"), CLAIMS / "summary.json"]:
        shutil.copy(path, tmp_path)
    page = report(tmp_path).read_text(encoding="utf-8")
    assert 'id="gaps"' not in page and "ran only under another protocol" in page
    monkeypatch.setattr(blocks, "CLAIMS", tmp_path)
    for page in PAGES:
        text, wanted = page.read_text(encoding="utf-8"), filled(page)
        assert NUMBER.split(text) == NUMBER.split(wanted), "Run `make docs-figures`."
        shown, found = (list(map(float, NUMBER.findall(one))) for one in (text, wanted))
        # Another release of scikit-learn grows another forest, which can move a last digit.
        last_digit = 0.011 if "<!-- families -->" in text else 0
        assert shown == pytest.approx(found, abs=last_digit), "Run `make docs-figures`."


@pytest.mark.parametrize("study", ["thesis", "atari"])
def test_the_archive_of_records_gives_the_published_tables(probe, tmp_path, study):
    folder = CLAIMS.with_name(study)
    (tmp_path / "merged").mkdir()
    for summary in folder.glob("*.json"):  # which says that the agents are a study's
        shutil.copy(summary, tmp_path / "merged")
    assert probe("merge", folder, "--out", "merged").code == 0
    for name in ["representations.csv", "runs.csv"] if study == "thesis" else ["runs.csv"]:
        published = pd.read_csv(folder / name)
        pd.testing.assert_frame_equal(pd.read_csv(f"merged/{name}")[published.columns], published)


def test_the_package_ships_the_published_tables(tmp_path):
    write_tables(tmp_path)
    for path in (REFERENCE.path, REFERENCE.path.with_name(ACCURACY_FILE), published_specs.PATH):
        assert path.read_bytes() == (tmp_path / path.name).read_bytes(), "Run `make docs-figures`."


def test_the_reference_has_one_protocol_and_no_spec_outweighs_another():
    agents = pd.read_csv(REFERENCE.path).set_index("name")
    assert set(agents.groupby("spec").size()) == {5}
    runs = pd.read_csv(CLAIMS / "runs.csv").query("name in @agents.index")
    assert set(zip(runs["head"], runs["steps"], strict=True)) == {("nonlinear", 100_000)}
    means = runs["score"].fillna(0).groupby(runs["name"]).mean()
    assert agents["auc"].to_dict() == pytest.approx(means.to_dict())


def test_every_block_of_figures_is_in_some_page():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in BLOCKS if f"<!-- {name} -->" not in text] == []
