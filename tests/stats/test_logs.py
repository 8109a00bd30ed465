"""Scores from the logs that Stable-Baselines3 writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stats.trainings import joined, measured, train

from probe.errors import ProbeError
from probe.stats.user_scores import TEXT_HEADERS, join_scores
from probe.store.training_logs import LOG, read_table_or_logs


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "ppo"
    return folder, train(folder, ["csv"])


@pytest.mark.parametrize(
    ("log", "target", "kind"),
    [
        ("progress.csv", None, "evaluations"),
        ("progress.csv", "rollout/ep_rew_mean", "recent"),
        ("evaluations.npz", None, "evaluations"),
        ("1.monitor.csv", None, "recent"),
        ("", "rollout/ep_rew_mean", "recent"),
    ],
)
def test_each_log_gives_what_the_training_saw(run, log, target, kind):
    folder, seen = run
    # A Monitor knows nothing between episodes, so its line may be part of one episode ahead.
    assert joined(folder, folder / log, target) == pytest.approx(
        seen[kind], rel=0.06 if "mon" in log else 1e-9
    )


def test_the_command_takes_a_log(probe, run):
    folder, seen = run
    rows = probe("measure", folder / "agents", "--env", "CartPole-v1", "--transitions", 50, "--json").json
    found = probe(
        "correlate", "--scores", folder / "progress.csv", "--properties", "effective_rank", "--json"
    ).json
    ranks = [row["effective_rank"] for row in sorted(rows, key=lambda row: row["step"])]
    right = np.corrcoef(ranks, seen["evaluations"])[0, 1]
    assert found["properties"]["effective_rank"]["pearson"] == pytest.approx(right)


def scores(checkpoints, logs, steps=(10, 20)):
    """Log i has the value 100 · i + step."""
    table = pd.DataFrame(
        [(log, step, 100 * i + step) for i, log in enumerate(logs) for step in (10, 20, 30)],
        columns=[LOG, "step", "reward"],
    )
    rows = pd.concat([measured(Path(folder), steps) for folder in checkpoints], ignore_index=True)
    return join_scores(rows, table, None, {}).rows["reward"].fillna(-1).tolist()


def test_steps_between_and_beyond_those_logged():
    assert scores(["/a"], ["/log"], [0, 4, 15, 38, 41]) == [-1, 10, 15, 30, -1]


@pytest.mark.parametrize(
    ("checkpoints", "logs", "right"),
    [
        (["/r/a/ckpt", "/r/b/ckpt"], ["/r/b/tb", "/r/a/tb"], [110, 120, 10, 20]),
        (["/r/a", "/r/b"], ["/r/b"], [-1, -1, 10, 20]),
        (["/m/ppo_seed1", "/m/ppo_seed12"], ["/tb/ppo/seed_12", "/tb/ppo/seed_1"], [110, 120, 10, 20]),
        (["/m/dqn_seed0", "/m/ppo_seed1"], ["/tb/a2c_seed0", "/tb/ppo_seed1"], [-1, -1, 110, 120]),
    ],
)
def test_a_log_goes_with_its_own_training(checkpoints, logs, right):
    assert scores(checkpoints, logs) == right


@pytest.mark.parametrize(
    ("checkpoints", "logs"), [(["/m/a", "/m/b"], ["/log"]), (["/m"], ["/t/x_1", "/t/x_2"])]
)
def test_a_log_that_could_be_anothers_is_refused(checkpoints, logs):
    with pytest.raises(ProbeError, match="Put each log in the folder of its checkpoints"):
        scores(checkpoints, logs)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("monitor.csv", "a,b\n1,2\n", "columns r and l"),
        ("monitor.csv", "r,l,t\n1,2,3\n4,x5,6\n7,8,9\n", "line 3"),
        ("evaluations.npz", "text", "evaluations.npz"),
    ],
)
def test_a_faulty_log(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ProbeError, match=cause):
        read_table_or_logs(tmp_path)


def test_a_log_with_a_note_is_still_one_and_labelled_logs_are_a_table(tmp_path):
    for column, is_log in ("note", True), ("method", False):
        (path := tmp_path / "a.csv").write_text(f"time/total_timesteps,reward,{column}\n5,1,ppo\n")
        assert (LOG in read_table_or_logs(path, TEXT_HEADERS).rows) == is_log
