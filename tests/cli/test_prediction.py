import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import percentileofscore
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import probe as api
from analysis.claims.accuracy import left_out
from probe.encoders.encoder import on_maze, open_encoder
from probe.encoders.maze_checkpoint import read_checkpoint
from probe.encoders.sources import Source
from probe.networks.agent import MazeTrunk, seeded
from probe.stats.reference import REFERENCE, Forecaster, out_of_range

EXAMPLE = Path(__file__).parents[2] / "checkpoints" / "example-fta.pt"
QUICKLY = ["--resamples", 0]


@pytest.fixture(scope="module")
def table():
    return next(on_maze(open_encoder(Source("example", read_checkpoint(EXAMPLE))))).table


def inputs(agents):
    logs = np.log([agents["orthogonality"] + 0.001, agents["feature_norm"]])
    return np.column_stack([agents["tangent_fit"], *logs])


def test_a_maze_agent_gets_percentiles_and_a_prediction(probe):
    [result] = probe("measure", EXAMPLE, *QUICKLY, "--json").json
    for name in ["complexity_reduction", "sparsity", "srank", "value_fit", "tangent_fit"]:
        expected = percentileofscore(REFERENCE.agents[name].dropna(), result[name], kind="mean")
        assert result["percentiles"][name] == pytest.approx(expected)
    process = GaussianProcessRegressor(Matern([0.25, 5, 4], nu=1.5) + 100, alpha=0.015, optimizer=None)
    process.fit(inputs(REFERENCE.fitted), REFERENCE.fitted["auc"])
    score, low, high = (result[f"predicted_transfer{end}"] for end in ("", "_low", "_high"))
    assert score == pytest.approx(process.predict(inputs(result))[0])
    assert 0 <= low < score < high <= 10
    assert "predicted_transfer" not in result["notes"]

    text = probe("measure", EXAMPLE, *QUICKLY, "--details").out
    assert "percentile" in text and f"{low:.1f} to {high:.1f}" in text
    assert f"the error is {result['reference']['rmse']:.2f}" in text
    narrow = left_out(REFERENCE).query("activation == 'relu'")
    assert f"lowest for relu encoders, at {narrow.eval('low <= auc <= high').mean():.0%}" in text
    row = pd.read_csv(io.StringIO(probe("measure", EXAMPLE, *QUICKLY, "--csv").out)).iloc[0]
    assert (row["predicted_transfer"], row["predicted_transfer_high"]) == pytest.approx((score, high))
    assert api.measure(EXAMPLE, resamples=0)["predicted_transfer"] == score


def test_percentiles_do_not_depend_on_the_normalisation(probe):
    [thesis], [own] = (
        probe("measure", EXAMPLE, *QUICKLY, "--json", "--normalize", maxima).json
        for maxima in ("thesis", "population")
    )
    assert own["percentiles"] == thesis["percentiles"]


def test_a_bare_table_of_features_is_predicted_like_its_agent(probe, table):
    np.savez("table.npz", features=table, cells=read_checkpoint(EXAMPLE).maze.cells)
    agent, bare = probe("measure", EXAMPLE, "table.npz", *QUICKLY, "--json").json
    assert bare["predicted_transfer"] == pytest.approx(agent["predicted_transfer"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table * 1000, "feature_norm"),
        (lambda table: table / 10_000, "feature_norm"),
        (lambda table: table + 1e-3, "sparsity"),
        (lambda table: np.eye(len(table)), "value_fit"),
        (np.ones_like, "collapsed"),
    ],
)
def test_what_is_unlike_the_population_gets_no_prediction(probe, table, change, cause):
    np.savez("table.npz", features=change(table), cells=read_checkpoint(EXAMPLE).maze.cells)
    [result] = probe("measure", "table.npz", *QUICKLY, "--json").json
    assert result["predicted_transfer"] is result["predicted_transfer_low"] is None
    assert cause in result["notes"]["predicted_transfer"]
    shown = probe("measure", "table.npz", *QUICKLY)
    assert "predicted" not in shown.out and cause in shown.err
    row = pd.read_csv(io.StringIO(probe("measure", "table.npz", *QUICKLY, "--csv").out)).iloc[0]
    assert np.isnan(row["predicted_transfer"])


def test_both_examples_are_within_the_populations_range(probe):
    results = probe("measure", *EXAMPLE.parent.glob("example-*.pt"), *QUICKLY, "--json").json
    assert [result["predicted_transfer"] is not None for result in results] == [True, True]


@pytest.mark.parametrize("env", ["probe/Maze-v0", "probe.gym:probe/Maze-v0"])
def test_a_table_without_cells_is_told_to_name_the_maze(probe, table, env):
    np.savez("table.npz", features=table)
    [bare] = probe("measure", "table.npz", *QUICKLY, "--json").json
    assert "--env probe/Maze-v0" in bare["notes"]["predicted_transfer"]
    [placed] = probe("measure", "table.npz", "--env", env, *QUICKLY, "--json").json
    assert placed["predicted_transfer"] == pytest.approx(
        api.measure(EXAMPLE, resamples=0)["predicted_transfer"]
    )


def test_fitting_a_little_better_than_every_reference_agent_is_not_declined():
    best = REFERENCE.fitted.sort_values("tangent_fit").to_dict("records")[-1]
    assert out_of_range(best | {"tangent_fit": 1.0}, best["width"], REFERENCE.fitted) == []
    assert "tangent_fit" in out_of_range(best | {"tangent_fit": 0.1}, best["width"], REFERENCE.fitted)[0]


def test_rounding_does_not_break_a_tie():
    assert REFERENCE.percentiles({"effective_dimension": 1000.0}) == REFERENCE.percentiles(
        {"effective_dimension": 1000 - 1e-10}
    )


def test_another_maze_or_environment_gets_neither(probe, tmp_path):
    (tmp_path / "maze.txt").write_text("G..\n.#.\n...")
    assert probe("train", "--maze", "maze.txt", "--steps", 200).code == 0
    [in_maze] = probe("measure", *QUICKLY, "--json").json
    elsewhere = api.measure(lambda observations: observations.relu(), "CartPole-v1", count=50, resamples=0)
    assert in_maze["tangent_fit"] is not None
    for result in (in_maze, elsewhere):
        assert result["percentiles"] is result["predicted_transfer"] is None
        assert "only for the thesis's maze" in result["notes"]["predicted_transfer"]


def test_left_out_specs_of_the_population_fall_in_their_intervals_as_often_as_claimed():
    model = REFERENCE.summary()
    assert model["coverage"] == pytest.approx(model["level"], abs=0.05)


def test_left_out_agents_are_ranked_the_right_way_round_within_every_activation():
    for _, own in left_out(REFERENCE).groupby("activation"):
        assert own["predicted"].corr(own["auc"], method="spearman") > 0.6


def test_an_untrained_encoder_is_unlike_the_trained_ones_and_gets_no_prediction():
    with seeded(0):
        result = api.measure(MazeTrunk((15, 15), "relu-l"), resamples=0)
    assert result["predicted_transfer"] is None
    assert "tangent_fit" in result["notes"]["predicted_transfer"]
    assert result["percentiles"]["value_fit"] == 0


def test_a_measurement_is_predicted_once_and_with_no_cross_validation(probe, monkeypatch):
    predicted, predict = [], Forecaster.predict
    monkeypatch.setattr(
        Forecaster, "predict", lambda self, new: predicted.append(len(new)) or predict(self, new)
    )
    shown = probe("measure", EXAMPLE, *QUICKLY, "--details")
    assert "is predicted to score" in shown.out and "the error is" in shown.out
    assert predicted == [1]
