import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import start
from report.simulated import PROPERTIES, write_study
from scipy import stats
from stats.planted import planted_table

from probe import correlate
from probe.stats.reference import REFERENCE

TABLE = (
    planted_table(0, lambda x: 6 * x, n_specs=6, n_seeds=3, n_properties=2)
    .drop(columns="activation")
    .set_axis(["algo", "effective_rank", "noise", "score"], axis="columns")
    .assign(seed=[0, 1, 2] * 6, step_size=1e-3)
    .round(4)
)
FEW = TABLE.head(9)
OPTIONS = "--target", "score", "--group", "algo"


def run_on(probe, table, *options, **saving):
    table.to_csv("results.csv", index=False, **saving)
    return probe("correlate", "results.csv", *OPTIONS, *options)


def test_any_table_gives_the_documented_json_and_a_data_frame_the_same(probe):
    outcome = run_on(probe, TABLE, "--json")
    found, rank = outcome.json, outcome.json["properties"]["effective_rank"]
    assert (found["target"], found["n"], found["n_groups"]) == ("score", 18, 6)
    assert rank["pearson"] == pytest.approx(stats.pearsonr(TABLE["effective_rank"], TABLE["score"]).statistic)
    assert rank["p_holm"] == pytest.approx(2 * rank["p_value"]) and rank["p_holm"] < 0.05
    assert list(found["models"]) == ["linear", "additive", "forest"]
    assert found["models"]["linear"]["r2_heldout"] > 0.5
    assert "Properties: effective_rank, noise. Not used: seed, step_size." in outcome.err
    assert correlate(TABLE, target="Score", group="algo").to_json() == found


def test_a_spreadsheets_file_gives_the_same_result(probe):
    saved = FEW.rename(columns=lambda name: f"{name.replace('_', ' ').title()} ").reindex(range(-1, 11))
    european = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}
    assert run_on(probe, saved, "--json", **european).json == run_on(probe, FEW, "--json").json


def test_properties_can_be_named(probe):
    assert list(run_on(probe, FEW, "--json", "--properties", "Noise,seed").json["properties"]) == [
        "noise",
        "seed",
    ]


def test_a_numeric_column_named_activation_is_a_property(probe):
    found = run_on(probe, FEW.rename(columns={"noise": "activation"}), "--json").json
    assert "activation" in found["properties"] and found["within"] is None


def test_constant_tied_and_missing_properties_get_nulls_with_reasons(probe):
    table = TABLE.assign(constant=0.85, tied=TABLE["algo"] % 2, patchy=TABLE["noise"].where(TABLE.index < 2))
    table.loc[17, "score"] = np.nan
    outcome = run_on(probe, table, "--json", "--properties", "constant,tied,patchy")
    constant, tied, patchy = outcome.json["properties"].values()
    assert constant["pearson"] is None and "constant" in constant["notes"][0]
    assert 0 < tied["p_value"] < 1 and tied["quadratic"] is None and "distinct values" in tied["notes"][0]
    assert patchy["spearman"] is None and patchy["notes"][0] == "Dropped 15 of 17 rows for a missing value."
    assert "Dropped 1 of 18 rows for a missing score." in outcome.err


def test_a_constant_target_goes_with_nothing(probe):
    outcome = run_on(probe, TABLE.assign(score=10))
    assert outcome.code == 0 and "No property can be related" in outcome.out and "nan" not in outcome.out


def test_two_representations_are_shown_but_not_correlated(probe, tmp_path):
    folder = write_study(tmp_path / "analysis", 2, 1, 4, [1e-3], extras=False)
    score = pd.read_csv(folder / "runs.csv").groupby("name")["score"].mean()["fta-none-s0"]
    text, found = probe("correlate").out, probe("correlate", "--json").json
    assert text.count("\n") == 1 and "2 encoders cannot show" in text and "`probe explain PATH`" in text
    assert f"{score:.2f}" in probe("correlate", "--details").out and found["published"] is None
    assert [found["properties"][name]["pearson"] for name in PROPERTIES] == [None] * 6
    assert found["models"]["linear"]["r2_heldout"] is None and len(found["notes"]) == 2


def test_a_folder_is_scored_from_its_runs(probe, tmp_path):
    folder = write_study(tmp_path / "results", 3, 2, 4, [1e-3], extras=False)
    runs, measured = pd.read_csv(folder / "runs.csv"), pd.read_csv(folder / "representations.csv")
    far = measured["name"].map(runs[runs["rank"] >= 116].groupby("name")["score"].mean())
    found = probe("correlate", folder, "--target", "far", "--json").json
    assert found["properties"]["sparsity"]["pearson"] == pytest.approx(far.corr(measured["sparsity"]))
    assert list(found["properties"]) == PROPERTIES and (found["n"], found["n_groups"]) == (6, 3)


def test_names_are_printed_as_they_are(probe):
    assert "\n[bold]x[/bold] " in run_on(probe, FEW.rename(columns={"effective_rank": "[bold]x[/bold]"})).out


def test_a_stray_word_matters_only_in_a_column_that_is_used(probe):
    table = FEW.astype({"noise": object})
    table.loc[2, "noise"] = "tbd"
    assert run_on(probe, table).refused("results.csv, line 4", "'tbd'", "'noise'")
    assert run_on(probe, table, "--properties", "effective_rank").code == 0


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("runs.csv", lambda text: "", "Run `probe transfer --goals all`"),
        ("representations.csv", lambda text: "", "Run `probe measure`"),
        ("runs.csv", lambda text: text.replace("step_size", "other"), "no column 'step_size'"),
        ("runs.csv", lambda text: text[: text.rindex("frozen")], "line 9 has no 'adapter'"),
        ("runs.csv", lambda text: text.replace("frozen", "Frozen", 1), "line 2 has adapter 'Frozen'"),
        ("summary.json", lambda text: text[:-3], "Cannot read"),
        ("summary.json", lambda text: json.dumps({"format_version": 99}), "format version 99"),
    ],
)
def test_a_damaged_or_half_filled_folder_is_refused_by_its_cause(probe, tmp_path, file, change, cause):
    path = write_study(tmp_path / "analysis", 2, 1, 4, [1e-3], extras=False) / file
    path.write_text(change(path.read_text()))
    assert probe("correlate").refused(cause)


def test_missing_input_is_refused(probe, tmp_path):
    assert probe("correlate").refused("analysis does not exist", "probe measure")
    assert probe("correlate", "gone.csv").refused("no file or folder gone.csv")
    assert probe("correlate", tmp_path).refused("holds no results")


def test_a_copy_of_runs_csv_is_read_as_it_is_in_its_folder(tmp_path):
    original = Path(__file__).parents[2] / "analysis/atari/runs.csv"
    copy = shutil.copy(original, tmp_path / "games (1).csv")
    assert correlate(copy).to_json() == correlate(original).to_json()


def test_the_result_is_printed_where_the_output_has_only_ascii(tmp_path):
    TABLE.rename(columns={"noise": "größe"}).to_csv(path := tmp_path / "results.csv", index=False)
    process = start("correlate", path, *OPTIONS, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    output, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors
    assert "gr??e" in output


def test_a_column_of_means_with_their_errors_is_listed_as_not_used(probe):
    outcome = run_on(probe, FEW.assign(sparsity="0.25 ± 0.01", author="me"), "--json")
    assert "Not used: seed, step_size, sparsity, author." in outcome.err
    assert "'0.25 ± 0.01'" in outcome.json["notes"][0]


def test_scratch_that_scored_nothing_is_named_as_the_cause(probe, tmp_path):
    games = pd.read_csv(Path(__file__).parents[2] / "analysis/atari/runs.csv")
    scratch = games["kind"] == "scratch"
    games.loc[scratch, ["curve", "random"]] = " ".join("0" * 20), 0
    games.to_csv(tmp_path / "runs.csv", index=False)
    assert probe("correlate", ".").refused("Scratch scored 0", "--target final_gain")
    assert probe("correlate", ".", "--target", "final_gain").code == 0


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("CartPole-v1, random policy, seed 0", "probe compare PATH --env CartPole-v1"),
        ("replay.npz", "probe compare PATH --env ID"),
    ],
)
def test_advice_for_measurements_from_elsewhere_is_not_about_the_maze(probe, tmp_path, source, advice):
    rows = {"name": ["a", "b"], "sparsity": [0.25, 0.5], "source": source, "normalization": "population"}
    pd.DataFrame(rows).to_csv(tmp_path / "representations.csv", index=False)
    assert probe("correlate", ".").refused(advice)
    assert probe("report", ".").code == 0
    page = (tmp_path / "report.html").read_text()
    assert advice in page and not re.search("--goals|--head|probe study|probe train", page)


def test_a_target_with_an_article_reads_as_english(probe):
    shown = probe("correlate", Path(__file__).parents[2] / "analysis/atari/runs.csv", "--details").out
    assert "goes with a lower AUC ratio" in " ".join(shown.split())


def test_the_published_study_gets_its_answer_first_and_in_35_lines(probe):
    outcome = probe("correlate", Path(__file__).parents[2] / "analysis/thesis")
    assert outcome.out.startswith("Higher alpha, ") and len((outcome.out + outcome.err).splitlines()) <= 35
    assert re.search(r"tangent_fit .* rises, but not within fta", outcome.out)


def test_one_encoder_of_the_maze_is_set_among_the_published_agents(probe, tmp_path):
    folder = write_study(tmp_path / "analysis", 1, 1, 12, [1e-3], extras=False)
    measured = pd.read_csv(folder / "representations.csv").assign(normalization="thesis")
    measured.to_csv(folder / "representations.csv", index=False)
    runs, agents = pd.read_csv(folder / "runs.csv"), REFERENCE.agents
    above = 100 * (agents["auc"] < runs["score"].mean()).mean()
    assert (
        f"above {above:.0f}% of the {len(agents)} published agents" in probe("correlate").out.splitlines()[0]
    )
    found = probe("correlate", "--json").json["published"]
    lower = (agents["sparsity"] < measured["sparsity"][0]).mean()
    assert found["percentiles"]["relu-none-s0"]["sparsity"] == pytest.approx(100 * lower)
    rho = stats.spearmanr(agents["diversity"], agents["auc"]).statistic
    assert found["properties"]["diversity"]["spearman"] == pytest.approx(rho)

    for unlike in (runs.assign(steps=500), runs.head(5)):  # shorter runs, and near goals alone
        unlike.to_csv(folder / "runs.csv", index=False)
        percentiles = probe("correlate", "--json").json["published"]["percentiles"]["relu-none-s0"]
        assert percentiles["auc"] is None and percentiles["sparsity"] == pytest.approx(100 * lower)
