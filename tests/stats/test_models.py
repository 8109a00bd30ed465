import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from stats.planted import cases_of, inverted_u, planted, planted_table

from probe.stats.correlation import variance_inflation
from probe.stats.models import (
    PENALTIES,
    complete_cases,
    fit_jointly,
    fit_stratum_means,
    predict_held_out,
    r2_gain,
    ridge_path,
)


@pytest.mark.parametrize("n_rows", [4, 30])
def test_the_ridge_path_matches_scikit_learn(n_rows):
    rng = np.random.default_rng(0)
    x, y, new = rng.normal(3, 1, (n_rows, 6)), rng.normal(8, 1, n_rows), rng.normal(3, 1, (5, 6))
    expected = [Ridge(alpha=penalty * n_rows).fit(x, y).predict(new) for penalty in PENALTIES]
    assert ridge_path(x, y, new) == pytest.approx(np.transpose(expected))


def test_held_out_predictions_and_their_r2_match_scikit_learn():
    sample = planted(0, n_specs=7)
    x = np.zeros((len(sample.y), 1))
    expected = cross_val_predict(DummyRegressor(), x, sample.y, groups=sample.groups, cv=LeaveOneGroupOut())
    predicted = predict_held_out(fit_stratum_means, x, sample.y, sample.groups)
    assert predicted == pytest.approx(expected)
    assert r2_gain(sample.y, sample.groups, predicted).value == pytest.approx(r2_score(sample.y, expected))


def test_only_the_bending_models_predict_an_inverted_u_and_only_its_property_matters():
    joint = fit_jointly(planted(0, lambda x: 2 * inverted_u(x), n_specs=18, n_seeds=3, n_properties=2))
    r2 = {name: model.r2.value for name, model in joint.models.items()}
    assert r2["additive"] > 0.7 and r2["forest"] > 0.5 and max(r2["linear"], r2["activation"]) < 0.1
    assert joint.models["additive"].gain.low > 0
    assert joint.importance["p0"] > 0.7 and joint.importance["p1"] < 0.1


def test_properties_that_only_identify_the_spec_predict_nothing():
    table = planted_table(0, n_specs=12, n_properties=3)
    table["auc"] += np.random.default_rng(0).normal(0, 3, 12)[table["spec"]]
    joint = fit_jointly(cases_of(table))
    assert len(joint.models) == 4 and all(model.r2.low < 0 for model in joint.models.values())


def test_a_patchy_property_is_given_up_before_the_rows_are():
    rising = np.arange(10.0)
    table = pd.DataFrame(
        {
            "full": rising,
            "one_gap": np.where(rising == 4, np.nan, rising),
            "patchy": np.where(rising < 5, np.nan, rising),
            "constant": 1.0,
        }
    )
    kept = complete_cases(table)
    assert list(kept) == ["full", "one_gap"] and len(kept) == 9


def test_no_model_depends_on_a_singular_value_decomposition_converging(monkeypatch):
    """LAPACK's can fail on a spline basis, whose columns are collinear. Which tables depends on the CPU."""

    def fail(*arguments, **options):
        raise np.linalg.LinAlgError("SVD did not converge")

    monkeypatch.setattr(np.linalg, "svd", fail)
    monkeypatch.setattr(np.linalg, "lstsq", fail)
    sample = planted(0, lambda x: 6 * x, n_specs=6, n_seeds=2, n_properties=2)
    assert fit_jointly(sample).models["linear"].r2.value > 0
    assert len(variance_inflation(sample.properties)) == 2
