"""The published thesis study, the package's copy of it, and the docs that quote it agree."""

import pandas as pd
import pytest

from benchmarks.thesis import BLOCKS, PAGES, STUDY, filled
from probe import report
from probe.stats import reference


def test_the_report_is_rebuilt_from_the_tables_alone(tmp_path):
    for path in [*STUDY.glob("*.csv"), STUDY / "summary.json"]:
        (tmp_path / path.name).write_bytes(path.read_bytes())
    report(tmp_path)
    for part in ("figures", "tables"):
        assert {path.name for path in (tmp_path / part).iterdir()} == {
            path.name for path in (STUDY / part).iterdir()
        }
    for path in STUDY.glob("tables/*.csv"):
        rebuilt = pd.read_csv(tmp_path / "tables" / path.name)
        pd.testing.assert_frame_equal(rebuilt, pd.read_csv(path), atol=0.01, obj=path.name)


def test_the_package_ships_the_published_table():
    assert reference.PATH.read_bytes() == (STUDY / "representations.csv").read_bytes()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_quote_the_tables(page):
    assert page.read_text(encoding="utf-8") == filled(page), "Run `python -m benchmarks.thesis`."


def test_every_block_of_figures_is_in_some_page():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in BLOCKS if f"<!-- {name} -->" not in text] == []
