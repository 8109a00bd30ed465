import pandas as pd
from report.simulated import write_study

from probe import report


def test_only_an_encoder_without_any_run_is_unfinished_work(tmp_path):
    write_study(tmp_path, 2, 2, 2, [1e-3], extras=False, properties=["orthogonality"])
    runs = pd.read_csv(tmp_path / "runs.csv")
    other_head, never_ran = runs["name"].unique()[:2]
    runs.loc[runs["name"] == other_head, ["head", "setup"]] = "linear"
    runs[runs["name"] != never_ran].to_csv(tmp_path / "runs.csv", index=False)
    page = report(tmp_path).read_text(encoding="utf-8")
    assert f"ran only under another protocol: {other_head}." in page
    assert f"no transfer score under this protocol: {never_ran}." in page
