"""The transfer half of `make claims`, and the benchmark that it publishes."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probe
from analysis.claims.page import write_page
from analysis.claims.transfer import drawn_goals, main, opened, scratch_runs
from probe.encoders.stored_agents import FOLDER, read_agents
from probe.store.summary import read_summary
from probe.tasks.maze import thesis_maze

PUBLISHED = Path(__file__).parents[1] / FOLDER
NAMES = ["relu-none-s3", "relu-none-s4", "fta-none-s3", "relu-l-none-s3"]


def archive_of(names, folder):
    with (
        zipfile.ZipFile(PUBLISHED / "agents.npz") as whole,
        zipfile.ZipFile(folder / "agents.npz", "w") as part,
    ):
        for member in whole.namelist():
            if member.partition("/")[0] in names:
                part.writestr(member, whole.read(member))
    return folder


def advance(folder):
    main(out=folder, scratch=False, steps=500, jobs=1)
    return pd.read_csv(folder / "runs.csv")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = archive_of(NAMES[:2], tmp_path_factory.mktemp("claims"))
    advance(folder)
    advance(archive_of(NAMES, folder))
    return folder


def test_each_agent_runs_its_own_goals_as_probe_transfer_would(folder):
    runs = pd.read_csv(folder / "runs.csv")
    assert runs.groupby("name").size().to_dict() == dict(zip(NAMES, [24, 24, 24, 8], strict=True))
    goals = [f"rank:{goal.rank}" for goal in drawn_goals(thesis_maze(), "relu-none-s4", 24)]
    alone = probe.transfer(read_agents(folder)["relu-none-s4"].features, goals=goals, steps=500, seed=4)
    assert runs.query("name == 'relu-none-s4'")["score"].tolist() == pytest.approx(
        [run["auc"] for run in alone]
    )
    assert runs["score"].nunique() > 10


def test_the_archive_of_records_alone_resumes_it(folder, tmp_path, monkeypatch):
    assert not [path for path in folder.iterdir() if path.is_dir()]
    for name in ("agents.npz", "records.zip"):
        shutil.copy(folder / name, tmp_path)
    monkeypatch.setattr("probe.runs.learners.maze_transfer.MazeTransfer.learn", pytest.fail)
    pd.testing.assert_frame_equal(advance(tmp_path), pd.read_csv(folder / "runs.csv"))
    assert "346 agent(s) are yet to be trained." in read_summary(tmp_path)["unfinished"]


def test_the_report_scores_each_agent_on_its_own_goals(folder, tmp_path):
    page = probe.report(folder, out=tmp_path).read_text()
    means = pd.read_csv(folder / "runs.csv").groupby("name")["score"].mean()
    shown = pd.read_csv(tmp_path / "tables/representations.csv").set_index("name")["auc"]
    assert shown.to_dict() == pytest.approx(means.to_dict())
    assert "8 bands of goals" in page and "it waits for" in page


def test_scratch_has_the_runs_and_the_settings_that_the_rules_state(folder):
    like = {one.record["spec"]["activation"]: opened(one)[0] for one in read_agents(folder).values()}
    runs = list({run.key: run for run in scratch_runs(like, 100)}.values())
    linear = [run for run in runs if run.learner.head == "linear-authors"]
    assert len(linear) == 2 * 5 * 24 * 3
    assert len(runs) - len(linear) == 5 * 3 * (36 + 24) + 2 * (173 - 36)
    scratch = linear[0].learner.dqn_run(linear[0])
    assert (scratch.epsilon(0), scratch.target_period, len(scratch.network.head)) == (1, 256, 1)
    frozen = linear[0]._replace(arm=like["relu"])
    frozen = frozen.learner.dqn_run(frozen)
    assert (frozen.epsilon(0), frozen.target_period, len(frozen.network.head)) == (0.1, 1, 1)


def test_a_new_property_is_tested_on_the_published_agents_as_the_readme_shows(monkeypatch):
    monkeypatch.chdir(PUBLISHED.parents[1])
    found = {}
    exec(re.search(r"```python\n(.*?)```", (PUBLISHED / "README.md").read_text(), re.DOTALL)[1], found)
    agents = found["agents"].set_index("name")
    published = pd.read_csv(PUBLISHED / "representations.csv").set_index("name")["auc"]
    np.testing.assert_allclose(agents["auc"], published[agents.index], atol=0.5)
    expected = agents["mine"].corr(agents["auc"].round(9), method="spearman")
    assert found["analysis"].relations["mine"].correlations["spearman"].value == pytest.approx(expected)


def test_the_agents_are_those_on_which_the_report_tests_the_usual_properties():
    published = pd.read_csv(PUBLISHED / "representations.csv")
    published = published[~published["spec"].str.endswith("-linear")]
    assert set(probe.population(PUBLISHED, collapsed=True)["name"]) == set(published["name"])
    defined = published.dropna(subset="dynamics_awareness")
    assert set(probe.population(PUBLISHED)["name"]) == set(defined["name"]) != set(published["name"])


@pytest.mark.parametrize(("column", "value"), [("steps", 1000), ("step_size", 0.5), ("rank", 100)])
def test_an_agent_with_unplanned_runs_is_named(tmp_path, column, value):
    for path in filter(Path.is_file, PUBLISHED.iterdir()):
        shutil.copy(path, tmp_path)
    runs = pd.read_csv(tmp_path / "runs.csv")
    runs.loc[runs.index[runs["name"] == "relu-aug-s5"][0], column] = value
    runs.to_csv(tmp_path / "runs.csv", index=False)
    with pytest.raises(probe.ProbeError, match="runs of relu-aug-s5 that its study did not plan"):
        probe.population(tmp_path)


def test_the_published_page_is_that_of_the_published_tables(tmp_path):
    for path in filter(Path.is_file, PUBLISHED.iterdir()):
        shutil.copy(path, tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.glob("*.npz")) < 15e6
    write_page(tmp_path, read_summary(tmp_path)["unfinished"])
    assert (tmp_path / "results.md").read_text() == (PUBLISHED / "results.md").read_text()
    assert read_summary(tmp_path)["verdicts"] == read_summary(PUBLISHED)["verdicts"]


def test_a_folder_without_the_agents_is_named(tmp_path):
    with pytest.raises(probe.ProbeError, match="analysis/claims in a clone"):
        probe.population(tmp_path)
