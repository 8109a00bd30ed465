"""A command prints its answer, one table and a next step."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from encoders.references import VECTORS, mlp, saved

from probe.cli.ranking import span

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "checkpoints" / "example-fta.pt"
BREAKOUT = [ROOT / "examples/encoders/ppo-breakout.zip", "--env", "MinAtar/Breakout-v1", "--transitions", 100]


def rows_of(text):
    """The words of each row of the only table."""
    (_, table) = re.split(r"\n─+\n", text)
    return [line.split() for line in table.partition("\n\n")[0].splitlines()]


@pytest.fixture
def deep(probe, tmp_path):
    """Its layers are 0, 2, … 12, which as text would sort in another order."""
    np.savez("data.npz", observations=VECTORS)
    return saved(tmp_path, mlp(4, 16, 17, 18, 19, 20, 21, 22, 2).state_dict(), "deep.pt")


@pytest.mark.parametrize("given", [[EXAMPLE], [EXAMPLE, "--vs-random"], BREAKOUT])
def test_one_checkpoint_is_measured_in_25_lines(probe, given):
    said = probe("measure", *given)
    assert len((said.out + said.err).splitlines()) <= 25
    assert {"orthogonality", "effective_rank"} <= {row[0] for row in rows_of(said.out)}
    assert "`probe compare " in said.out.splitlines()[-1]


def test_the_answer_comes_first(probe):
    command = ["measure", EXAMPLE, "--resamples", 0]
    score = probe(*command, "--json").json[0]["predicted_transfer"]
    assert probe(*command).out.startswith(f"example-fta is predicted to score {score:.1f} of 10")


def test_a_missing_value_is_explained_only_if_it_was_asked_for(probe, deep):
    command = ["measure", deep, "--data", "data.npz"]
    said = probe(*command, "--td-interference").err
    assert "td_interference: needs" in said and "dynamics_awareness" not in said
    detailed = probe(*command, "--details")
    assert "dynamics_awareness: needs" in detailed.err and "Few features are active" in detailed.out


def test_each_layer_is_a_row_in_order_of_depth(probe, deep):
    layers = [str(number) for number in range(0, 14, 2)]
    rows = rows_of(probe("measure", deep, "--data", "data.npz", "--layer", "all").out)
    assert [row[1:3] for row in rows] == [[name, str(16 + depth)] for depth, name in enumerate(layers)]
    said = probe("transfer", deep, "--env", "CartPole-v1", "--layer", "all", "--steps", 200, "--jobs", 1)
    assert [row[1] for row in rows_of(said.out)] == layers


def test_inspect_has_one_table_and_says_what_it_assumed(probe, deep):
    said = probe("inspect", deep, "--assume", "activation=elu").out
    assert "Given: activation=elu\n" in said and re.search(r"Assumed: .*scale=1", said)
    assert rows_of(said)[-2] == ["12", "22", "elu", "default"]


def test_the_next_step_of_train_runs(probe):
    said = probe("train", "--steps", 200, "--out", "my agents").out
    assert said.startswith("Trained 1 agent, and 0 solved the task.")
    assert probe(*shlex.split(said.split("`")[1])[1:], "--resamples", 0).code == 0


def test_tasks_lists_its_goals_only_with_details(probe):
    assert len(probe("tasks").out.splitlines()) <= 25
    assert len(rows_of(probe("tasks", "--details").out)) == 173


@pytest.mark.parametrize(
    ("ends", "text"),
    [
        ([7.895 + 1e-15], "7.89"),
        ([7.9, 1234.0], "7.90 to 1,234"),
        ([2, np.int64(6)], "2 to 6"),
        ([1, 1], "1"),
    ],
)
def test_a_table_gives_a_score_as_a_sentence_does_and_a_rank_whole(ends, text):
    assert span(ends) == text
