"""Encoders that each ran their own draw of goals."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report.simulated import in_maze

from analysis.claims.transfer import drawn_goals
from probe.stats.scoreboard import Scoreboard, is_even_draw
from probe.store.run_tables import tidy_runs
from probe.tasks.maze import thesis_maze


def ranks_of(name, count):
    return np.array([goal.rank for goal in drawn_goals(thesis_maze(), name, count)])


def board_of(ranks):
    """Each run scores a tenth of its goal's rank."""
    settings = {"kind": "representation", "head": "nonlinear", "adapter": "frozen", "steps": 100}
    rows = [
        {"name": name, "spec": name[0], "activation": "relu", "rank": rank, "score": rank / 10, **settings}
        for name, own in ranks.items()
        for rank in own
    ]
    runs = tidy_runs(in_maze(pd.DataFrame(rows).assign(seed=0, step_size=1e-3, row=0, col=0)))
    return Scoreboard(pd.DataFrame(), runs, runs["protocol"].iloc[0], range(173))


def test_a_draw_follows_the_published_formula():
    u = int(hashlib.sha256(b"relu-none-s3").hexdigest()[:8], 16) / 2**32
    assert ranks_of("relu-none-s3", 24).tolist() == [int(173 * (i + u) / 24) for i in range(24)]


def test_every_goal_is_equally_likely():
    counts = np.bincount(np.concatenate([ranks_of(str(name), 24) for name in range(2000)]))
    expected = 2000 * 24 / 173
    assert counts == pytest.approx(np.full(173, expected), abs=4 * expected**0.5)


@given(name=st.text(), count=st.integers(4, 36))
def test_draws_are_told_from_other_goals(name, count):
    ranks = ranks_of(name, count)
    assert is_even_draw(ranks, 173)
    assert not is_even_draw(ranks[:-1], 173)
    assert not is_even_draw(np.arange(count), 173)


def test_each_encoder_scores_the_mean_of_its_own_goals():
    ranks = {name: ranks_of(name, 8 if name[0] == "b" else 24) for name in ("a0", "a1", "a2", "b0", "b1")}
    board = board_of(ranks | {"c0": ranks_of("c0", 24)[:5]})
    assert (board.bands, board.left_out) == (8, ["c0"])
    assert board.targets["auc"].to_dict() == pytest.approx(
        {name: own.mean() / 10 for name, own in ranks.items()}
    )
    assert board.targets.loc["a0", "far"] == pytest.approx(ranks["a0"][-9:].mean() / 10)


def test_encoders_on_the_same_goals_keep_them():
    assert board_of(dict.fromkeys(("a0", "a1"), ranks_of("a", 24))).shared.shape == (2, 24)
