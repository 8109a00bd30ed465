import pandas as pd
import pytest

from probe.store import spreadsheet
from probe.store.rewriting import rewrite_table


@pytest.mark.parametrize("kind", [object, "string"])
def test_a_table_is_the_same_when_it_is_written_in_parts(monkeypatch, kind):
    monkeypatch.setattr(spreadsheet, "_ROWS_AT_ONCE", 2)
    table = pd.DataFrame({"=a": pd.Series(["é", None, "=1+1"], dtype=kind), "b": [1, 2, 3]})
    assert spreadsheet.csv_text(table) == "'=a,b\né,1\n,2\n'=1+1,3\n"
    assert table.iloc[2, 0] == "=1+1"
    assert spreadsheet.csv_text(table.iloc[:0]) == "'=a,b\n"


@pytest.mark.parametrize(
    ("seeds", "is_kept"),
    [([0, 1, 1, 2, 3], False), ([3, 1, 1, 0], False), ([0, 1, 3], True), ([1, 1, 3], True)],
)
def test_a_copy_is_kept_only_if_a_row_is_lost(tmp_path, seeds, is_kept):
    path = tmp_path / "runs.csv"
    written = rewrite_table(path, pd.DataFrame({"seed": [0, 1, 1, 3]}))
    rewrite_table(path, pd.DataFrame({"seed": seeds}), written, ["seed"])
    assert (tmp_path / "kept").exists() == is_kept
    assert pd.read_csv(path)["seed"].tolist() == seeds
