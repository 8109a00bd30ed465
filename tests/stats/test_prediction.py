import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from analysis.claims.accuracy import accuracy, without
from probe.stats.reference import LEVEL, MEAN_VARIANCE, NOISE_VARIANCE, Forecaster

PROCESS = GaussianProcessRegressor(
    Matern(nu=1.5) + MEAN_VARIANCE + WhiteKernel(NOISE_VARIANCE), optimizer=None
)


def made_up(rng, n_specs, n_seeds=3):
    """Most of the error is shared by the seeds of a spec."""
    specs = np.repeat(np.arange(n_specs), n_seeds)
    x = rng.uniform(size=(n_specs, 1))[specs] + rng.normal(0, 0.02, (len(specs), 1))
    errors = rng.normal(0, 0.6, n_specs)[specs] + rng.normal(0, 0.2, len(specs))
    return Forecaster(x, 3.5 + 3 * x[:, 0] + errors, specs)


def held_out(model):
    return np.hstack(
        [without(model, spec).predict(model.x[model.specs == spec]) for spec in np.unique(model.specs)]
    )


def test_held_out_scores_equal_scikit_learns():
    model = made_up(np.random.default_rng(0), 12)
    expected = cross_val_predict(PROCESS, model.x, model.y, groups=model.specs, cv=LeaveOneGroupOut())
    predictions = held_out(model)
    assert predictions[0] == pytest.approx(expected)
    assert accuracy(predictions, model.y)[:2] == pytest.approx(
        (root_mean_squared_error(model.y, expected), r2_score(model.y, expected))
    )


def test_an_interval_is_scikit_learns_deviation_times_a_quantile_of_refitted_errors():
    model, errors = made_up(np.random.default_rng(1), 13), []
    for rest, held in LeaveOneGroupOut().split(model.x, groups=model.specs):
        mean, deviation = PROCESS.fit(model.x[rest], model.y[rest]).predict(model.x[held], return_std=True)
        errors.extend(abs(mean - model.y[held]) / deviation)
    reach = sorted(errors)[35]  # the 36th of 39 bounds a 40th with a chance of 0.9
    new = np.array([[0.5], [1.2]])
    mean, deviation = PROCESS.fit(model.x, model.y).predict(new, return_std=True)
    assert model.predict(new) == pytest.approx(mean + np.outer([0, -reach, reach], deviation))


def test_new_specs_fall_in_their_intervals_as_often_as_claimed():
    rng, inside = np.random.default_rng(0), []
    for _ in range(200):
        new = made_up(rng, 100)
        inside.append(accuracy(made_up(rng, 30).predict(new.x), new.y).coverage)
    assert np.mean(inside) == pytest.approx(LEVEL, abs=0.02)


def test_a_specs_own_scores_touch_neither_its_prediction_nor_its_interval():
    model = made_up(np.random.default_rng(0), 8)
    own = model.specs == 3
    changed = Forecaster(model.x, model.y + 4 * own, model.specs)
    assert (held_out(changed)[:, own] == held_out(model)[:, own]).all()
    assert (held_out(changed)[:, ~own] != held_out(model)[:, ~own]).all()


def test_predictions_stay_among_the_possible_scores():
    model = made_up(np.random.default_rng(0), 8)
    predictions = Forecaster(model.x, 30 * model.x[:, 0] - 10, model.specs).predict(np.array([[0.0], [1.0]]))
    assert (predictions.min(), predictions.max()) == (0, 10)
