"""Ranking encoders by the offline metrics."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from metrics.planted import CELLS, as_features, ring
from torch import nn

from probe import ProbeError
from probe.api.arguments import sources_of
from probe.api.offline import rank_intervals, rank_offline
from probe.encoders.sampling import Sampling
from probe.metrics.held_out import jackknife_errors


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
    assert (result["best"], rows[0]["rank_interval"], rows[-1]["score"]) == (rows[0]["name"], [1, 1], 0)
    assert [row["kind"] for row in result["ranking"]].count("untrained") == 1
    assert all(row["rank_interval"][0] <= row["rank"] <= row["rank_interval"][1] for row in rows)
    assert "not yet been tested" in result["notes"]["untested"]


def test_equal_encoders_have_no_leader_and_one_metric_can_be_the_score():
    result = rank(
        [as_features(ring()), as_features(ring(), lambda x: x[:, ::-1] * 3)], rank_by="return_probe"
    )
    assert result["best"] is None
    assert [row["rank_interval"] for row in result["ranking"]] == [[1, 2], [1, 2]]
    assert all(row["score"] == row["return_probe"] for row in result["ranking"])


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
