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


def rank(encoders, data=None, **options):
    sources = sources_of(encoders, {"output": "features"} if data else None, False)
    return rank_offline(sources, Sampling(data, count=2000), **options)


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
    assert (result["best"], rows[0]["rank_interval"], rows[-1]["score"]) == (None, [1, 1], 0)
    assert [row["kind"] for row in result["ranking"]].count("untrained") == 1
    assert all(row["rank_interval"][0] <= row["rank"] <= row["rank_interval"][1] for row in rows)
    assert "not yet been tested" in result["notes"]["untested"] and not result["record"]
    assert "no encoder is recommended" in result["answer"]


@pytest.fixture
def record(monkeypatch):
    """Replaces the published findings with made-up ones, each given as (metric, family, ρ's lower bound)."""

    def publish(*found, data="random", **given):
        findings = [
            Finding(metric, data, "Some Game", family, True, 30, low + 0.2, low, low + 0.3, 0.05, 0.07)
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


@pytest.mark.parametrize(
    ("low", "held_out", "regret", "best", "said"),
    [
        (0.6, True, 0.05, "seeing", "seeing is clearly ahead"),
        (-0.1, True, 0.05, None, "too weak"),
        (0.6, True, 0.3, None, "has put a poor encoder first"),
        (0.6, False, 0.05, None, "has had no independent test"),
    ],
)
def test_a_leader_is_named_only_if_the_metrics_record_supports_it(record, low, held_out, regret, best, said):
    others = [("effective_rank", "minatar", 0.5), ("logme", "minigrid", -0.5)]
    record(("logme", "minatar", low), *others, held_out=held_out, regret=regret)
    result = in_breakout()
    json.dumps(result, allow_nan=False)
    assert (result["best"], result["ranking"][0]["name"]) == (best, "seeing")
    assert all(row["score"] == row["logme"] for row in result["ranking"])
    assert [one["family"] for one in result["record"]] == ["minatar"]
    told = f"In Some Game, it was {low + 0.2:.2f} ({low:.2f} to {low + 0.3:.2f}), and 0.07 among the agents"
    assert told in result["notes"]["record"] and f"lost {regret:.0%}" in result["notes"]["record"]
    assert ("It was chosen on Some Game" in result["notes"]["record"]) != held_out
    assert said in result["answer"]
    assert result["metric"] == "logme" and "transitions" not in result["notes"]


def test_the_rules_second_metric_stands_in_and_claims_no_certainty(record):
    record(("effective_rank", "minatar", 0.5))
    result = in_breakout(count=1000)
    assert all(row["score"] == row["effective_rank"] for row in result["ranking"])
    assert {(row["score_interval"], *row["rank_interval"]) for row in result["ranking"]} == {(None, 1, 3)}
    assert result["best"] is None and "seeing leads" in result["answer"]
    assert "5,000 transitions" in result["notes"]["transitions"]


@pytest.mark.parametrize(("low", "metric"), [(0.6, "logme"), (0.1, "effective_rank")])
def test_on_a_policys_data_the_metric_with_the_best_record_ranks(record, low, metric):
    record(("logme", "minatar", low), ("effective_rank", "minatar", 0.5), data="skilled")
    result = in_breakout(count=1000, policy=ROOT / "examples/encoders/dqn-breakout.zip")
    assert result["metric"] == metric and result["record"][0]["data"] == "skilled"


def test_the_maze_has_its_own_record_and_the_command_prints_it(probe, record):
    record(("value_fit", "maze", -0.1), ("effective_rank", "maze", 0.3), ("effective_rank", "minatar", 0.5))
    printed = " ".join(probe("compare", ROOT / "checkpoints", "--offline").out.split())
    assert "no encoder is recommended" in printed and "Game, it was 0.10 (-0.10 to 0.20)" in printed
    assert f"value_fit {meaning_of('value_fit')} It had no clear link to transfer in our one study" in printed
    assert "The intervals are" not in printed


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
    assert all(text in printed for text in ("not yet been tested", "half untrained", "(chance)"))
    assert probe(*command).refused("data", "offline")
    assert probe(*command, "--offline", "--steps", 100).refused("steps", "offline")
    assert probe(*command, "--offline", "--rank-by", "state_prob").refused("state_probe")
