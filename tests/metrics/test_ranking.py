"""Ranking encoders by the offline metrics."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from guides import ROOT
from metrics.planted import CELLS, as_features, ring
from torch import nn

from probe import ProbeError, compare
from probe.api.arguments import sources_of
from probe.api.offline import rank_intervals, rank_offline
from probe.encoders.sampling import Sampling
from probe.metrics.held_out import jackknife_errors
from probe.metrics.normalization import RAW_OF
from probe.report.glossary import meaning_of, meanings
from probe.stats import track_record
from probe.stats.track_record import Finding


def rank(encoders, data=None, rank_by="state_probe"):
    sources = sources_of(encoders, {"output": "features"} if data else None, False)
    return rank_offline(sources, Sampling(data, count=2000), None, rank_by, None)


def keeping(cells):
    """A network that sees only the first so many cells."""
    layer = nn.Linear(CELLS, 3 if cells < 3 else CELLS, bias=False)
    layer.weight.data = torch.eye(CELLS)[: layer.out_features] * (torch.arange(CELLS) < cells)
    return nn.Sequential(layer, nn.ReLU())


def test_the_planted_order_is_found_with_an_untrained_baseline():
    result = rank([keeping(1), keeping(CELLS), keeping(4), keeping(0)], ring())
    json.dumps(result, allow_nan=False)
    rows = [row for row in result["ranking"] if row["kind"] == "representation"]
    assert [row["state_probe"] is None for row in rows] == [False, False, False, True]
    assert rows[0]["state_probe"] > rows[1]["state_probe"] > rows[2]["state_probe"]
    assert (rows[0]["rank"], rows[-1]["rank"], rows[-1]["score"]) == (1, 5, None)
    assert [row["kind"] for row in result["ranking"]].count("untrained") == 1
    assert all(row["rank_interval"][0] <= row["rank"] <= row["rank_interval"][1] for row in rows)
    assert "not been tested" in result["meaning"] and not result["record"]


@pytest.fixture
def record(monkeypatch):
    """Replaces the published findings with made-up ones, each given as (metric, family, ρ's lower bound)."""

    def publish(*found, data="random", **given):
        findings = [
            Finding(metric, data, "Some Game", family, 30, low + 0.2, low, low + 0.3, 0.05, 0.07)
            for metric, family, low in found
        ]
        findings = [one._replace(**given) for one in findings]
        monkeypatch.setattr(track_record, "_every_finding", lambda: findings)

    return publish


def in_breakout(**options):
    torch.manual_seed(0)
    blind = nn.Sequential(nn.Flatten(), nn.Linear(400, 8), nn.ReLU())
    blind[1].weight.data[:, 240:] = 0  # it cannot see the paddle
    seeing = nn.Sequential(nn.Flatten(), nn.Linear(400, 256), nn.ReLU())
    encoders = {"blind": blind, "seeing": seeing}
    return compare(encoders, "MinAtar/Breakout-v1", offline=True, assume={"output": "features"}, **options)


def test_by_default_there_is_no_rank_but_each_record_and_the_time_of_a_first_round(record):
    record(("logme", "minatar", 0.6), ("effective_rank", "minatar", 0.5), ("logme", "minigrid", -0.5))
    result = in_breakout()
    json.dumps(result, allow_nan=False)
    assert (result["best"], result["metric"], result["runs"]) == (None, None, 0)
    assert {(row["rank"], row["score"]) for row in result["ranking"]} == {(None, None)}
    assert [row["name"] for row in result["ranking"]] == ["blind", "blind untrained", "seeing"]
    assert result["ranking"][2]["logme"] > result["ranking"][0]["logme"]
    assert [(one["metric"], one["family"]) for one in result["record"]] == [
        ("logme", "minatar"),
        ("effective_rank", "minatar"),
    ]
    assert result["first_round_seconds"] > 0 and "first round takes about" in result["next"]
    assert "transitions" not in result["notes"]


def test_a_metric_without_an_interval_claims_no_certainty(record):
    record(("effective_rank", "minatar", 0.5))
    result = in_breakout(count=1000, rank_by="effective_rank")
    assert all(row["score"] == row["effective_rank"] for row in result["ranking"])
    assert {(row["score_interval"], *row["rank_interval"]) for row in result["ranking"]} == {(None, 1, 3)}
    assert result["best"] is None and "seeing leads" in result["answer"]
    assert "5,000 transitions" in result["notes"]["transitions"]


def test_a_policys_data_has_its_own_record(record):
    record(("effective_rank", "minatar", 0.5), data="skilled")
    result = in_breakout(count=300, policy=ROOT / "examples/encoders/dqn-breakout.zip")
    assert [one["data"] for one in result["record"]] == ["skilled"]


def test_the_maze_has_its_own_record_and_the_command_prints_it(probe, record):
    record(("value_fit", "maze", -0.1), ("effective_rank", "maze", 0.3), ("effective_rank", "minatar", 0.7))
    printed = probe("compare", ROOT / "checkpoints", "--offline").out
    (line,) = (line for line in printed.splitlines() if line.startswith("(ρ in Some Game)"))
    assert [word for word in line.split() if word[0].isdigit()] == ["0.100", "0.500"]
    assert "not ranked" in printed and "The intervals are" not in printed


@pytest.mark.parametrize(
    ("name", "lows", "told"),
    [
        ("sparsity", [], "It has no record against real transfer."),
        ("sparsity", [-0.1, -0.2], "It had no clear link to transfer in our 2 studies."),
        ("sparsity", [0.1, 0.4, -0.1], "It clearly went with better transfer in 2 of our 3 studies."),
        (
            "sparsity",
            [0.1, -0.9],
            "It clearly went with better transfer in 1 of our 2 studies, and with worse in 1.",
        ),
        ("complexity_reduction", [0.1], "It clearly went with worse transfer in our one study of it."),
    ],
)
def test_the_line_on_a_metric_says_what_was_found(record, name, lows, told):
    record(*((RAW_OF.get(name, name), "maze", low) for low in lows))
    assert meanings([name])[name] == f"{meaning_of(name)} {told}"


def test_the_line_on_a_metric_names_the_encoders_that_it_ranks_backwards(record):
    record(("sparsity", "maze", 0.1), ("sparsity", "maze", 0.3), reversed_among="fta")
    assert meanings(["sparsity"])["sparsity"].endswith(
        ". Among fta encoders alone, the link was the reverse."
    )


def test_equal_encoders_have_no_leader_and_one_metric_can_be_the_score():
    result = rank(
        [as_features(ring()), as_features(ring(), lambda x: x[:, ::-1] * 3)], rank_by="return_probe"
    )
    assert result["best"] is None
    assert [row["rank_interval"] for row in result["ranking"]] == [[1, 2], [1, 2]]
    assert all(row["score"] == row["return_probe"] for row in result["ranking"])


def test_a_scores_interval_has_only_values_that_its_metric_can_take():
    noise = np.random.default_rng(0).normal(size=(CELLS, 1))
    arrays = ring(episodes=8) | {"rewards": np.random.default_rng(3).normal(size=400)}
    [row] = rank([as_features(arrays, lambda x: x @ noise)], rank_by="logme")["ranking"]
    low, high = row["score_interval"]
    assert low == 0 and high > 2 * row["score"]


def test_what_cannot_be_ranked_is_refused_with_the_reason():
    with pytest.raises(ProbeError, match="same transitions"):
        rank([as_features(ring(episodes=6)), as_features(ring(episodes=7))])
    with pytest.raises(ProbeError, match="5 episodes or more"):
        rank([as_features(ring(episodes=3))])


@pytest.mark.parametrize("gap", [0, 0.3])
def test_rank_intervals_cover_and_pairing_removes_what_the_episodes_share(gap):
    random, covered, leaders = np.random.default_rng(0), [], []
    for _ in range(300):
        values = (
            gap * np.arange(6)[::-1, None] + 0.2 * random.normal(size=(6, 20)) + 5 * random.normal(size=20)
        )
        errors = list(map(jackknife_errors, (values.sum(axis=1, keepdims=True) - values) / 19))
        intervals = rank_intervals(values.mean(axis=1), errors)
        covered += [low <= rank <= high for rank, (low, high) in enumerate(intervals, 1)]
        leaders.append([1, 1] in intervals)
    assert np.mean(covered) > 0.95
    assert np.mean(leaders) > 0.8 if gap else np.mean(leaders) < 0.05


def test_the_command_ranks_on_a_dataset_and_keeps_the_metrics(probe):
    np.savez("ring.npz", **ring(episodes=10))
    for name, cells in {"whole": CELLS, "half": 4}.items():
        torch.save(keeping(cells).state_dict(), f"{name}.pt")
    command = "compare", "half.pt", "whole.pt", "--data", "ring.npz", "--assume", "output=features"
    result = probe(*command, "--offline", "--rank-by", "state_probe", "--json").json
    assert (result["best"], result["runs"]) == ("whole", 0)
    stored = pd.read_csv("analysis/representations.csv").set_index("name")
    assert stored.loc["whole", "state_probe"] == pytest.approx(result["ranking"][0]["score"])
    printed = probe(*command, "--offline").out
    assert all(text in printed for text in ("not been tested", "half untrained", "(chance)"))
    assert probe(*command).refused("data", "offline")
    assert probe(*command, "--offline", "--steps", 100).refused("--steps", "--offline")
    assert probe(*command, "--transitions", 100).refused("--transitions goes with --offline")
    assert probe(*command, "--offline", "--rank-by", "state_prob").refused("state_probe")


def test_the_record_says_which_populations_were_held_out():
    record = compare(ROOT / "checkpoints", offline=True, rank_by="value_fit")["record"]
    assert {one["population"]: one["held_out"] for one in record} == {
        "the first maze study": False,
        "the second maze study": True,
    }
