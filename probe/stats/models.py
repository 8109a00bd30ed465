"""Do the properties together predict the target for a group that the model has not seen?"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.preprocessing import MinMaxScaler, SplineTransformer, StandardScaler

from probe.stats.cases import THESIS_PROPERTIES, Cases
from probe.stats.intervals import (
    ALPHA,
    MIN_GROUPS,
    Estimate,
    blocks,
    bootstrap_counts,
    count,
    spread_out,
    varies,
)

MOST_LEFT_OUT_SINGLY = 60
FOLDS = 20
MOST_ROWS = 3000
MOST_REFITTED = 20
PENALTIES = np.logspace(2, -3.5, 12)  # per row
FAMILIES = {
    "the thesis's": THESIS_PROPERTIES,
    "rank measures": ["srank", "effective_rank", "feature_rank", "effective_dimension", "alpha"],
    "value_fit": ["value_fit"],
    "tangent_fit": ["tangent_fit"],
}

Predictor = Callable[[np.ndarray], np.ndarray]
Model = Callable[[np.ndarray, np.ndarray, np.ndarray], Predictor]  # fitted on (x, y, groups)


def fit_ridge(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Predictor:
    """Ridge regression, its penalty chosen on folds of whole groups. RidgeCV's folds would split them."""
    folds = blocks(groups, 4)
    errors = np.zeros(len(PENALTIES))
    for fold in range(count(folds)):
        held = folds == fold
        errors += np.square(ridge_path(x[~held], y[~held], x[held]) - y[held, None]).sum(axis=0)
    return lambda new: ridge_path(x, y, new)[:, errors.argmin()]


def ridge_path(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """(new rows, penalties): what scikit-learn's `Ridge` predicts, for all from one decomposition.

    It is of the Gram matrix, since an SVD of collinear columns, such as a spline basis, can fail to converge.
    """
    centre = x.mean(axis=0)
    centred = x - centre
    variances, axes = np.linalg.eigh(centred.T @ centred)
    weights = ((y - y.mean()) @ centred @ axes)[:, None] / (variances[:, None] + PENALTIES * len(y))
    return (new - centre) @ axes @ weights + y.mean()


def fit_linear(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Predictor:
    scaler = StandardScaler().fit(x)
    predict = fit_ridge(scaler.transform(x), y, groups)
    return lambda new: predict(scaler.transform(new))


def fit_additive(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Predictor:
    """One quadratic spline per property, level beyond the range seen."""
    scaler = MinMaxScaler(clip=True).fit(x)
    splines = SplineTransformer(degree=2, knots=np.linspace(0, [1] * x.shape[1], 4))
    predict = fit_ridge(splines.fit_transform(scaler.transform(x)), y, groups)
    return lambda new: predict(splines.transform(scaler.transform(new)))


def fit_forest(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Predictor:
    # Trees work in single precision and ignore tiny differences, so the units must not matter.
    scaler = StandardScaler().fit(x)
    forest = ExtraTreesRegressor(n_estimators=50, min_samples_leaf=3, random_state=0)
    forest.fit(scaler.transform(x), (y - y.mean()) / (y.std() or 1))
    return lambda new: forest.predict(scaler.transform(new)) * y.std() + y.mean()


def fit_stratum_means(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Predictor:
    """The yardstick: each stratum's mean, or the overall one for a stratum not seen. `x` holds labels."""
    means = pd.Series(y).groupby(x[:, 0]).mean()
    return lambda new: means.reindex(new[:, 0]).fillna(y.mean()).to_numpy()


MODELS: dict[str, Model] = {"linear": fit_linear, "additive": fit_additive, "forest": fit_forest}
YARDSTICK = "activation"


@dataclass(frozen=True)
class HeldOut:
    predicted: np.ndarray
    r2: Estimate
    gain: Estimate  # in R², over the yardstick


@dataclass
class JointFit:
    properties: list[str]
    rows: np.ndarray  # positions in the sample
    models: dict[str, HeldOut] = field(default_factory=dict)
    importance: dict[str, float] = field(default_factory=dict)  # the additive model's loss of R² without it
    notes: list[str] = field(default_factory=list)

    @property
    def best(self) -> str:
        return max(MODELS, key=lambda name: self.models[name].r2.value)


def predict_held_out(model: Model, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's prediction by a model fitted without that row's group."""
    folds = blocks(groups, MOST_LEFT_OUT_SINGLY if count(groups) <= MOST_LEFT_OUT_SINGLY else FOLDS)
    predicted = np.empty(len(y))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for fold in range(count(folds)):
            held = folds == fold
            predicted[held] = model(x[~held], y[~held], groups[~held])(x[held])
    return predicted


def r2_gain(
    y: np.ndarray, groups: np.ndarray, predicted: np.ndarray, rival: np.ndarray | None = None
) -> Estimate:
    """R² of `predicted` less that of `rival` (by default the mean, whose R² is 0), resampled over groups."""
    codes = blocks(groups, 200)
    weights = np.vstack([np.ones(count(codes)), bootstrap_counts(count(codes))])

    def total(values: np.ndarray) -> np.ndarray:
        return weights @ np.bincount(codes, values)

    centred = y - y.mean()
    spread = total(centred**2) - total(centred) ** 2 / total(np.ones(len(y)))
    saved = (spread if rival is None else total((y - rival) ** 2)) - total((y - predicted) ** 2)
    usable = spread > 1e-9 * spread[0]
    gains = saved[usable] / spread[usable]
    return Estimate(float(gains[0]), *np.quantile(gains[1:], [ALPHA / 2, 1 - ALPHA / 2]).tolist())


def complete_cases(properties: pd.DataFrame) -> pd.DataFrame:
    """Rows without gaps, giving up the patchiest properties until four rows in five remain."""
    names = [name for name in properties if varies(properties[name].dropna().to_numpy())]
    while names and properties[names].notna().all(axis="columns").mean() < 0.8:
        names.remove(properties[names].count().idxmin())
    complete = properties[names].dropna()
    return complete[[name for name in names if varies(complete[name].to_numpy())]]


def fit_jointly(cases: Cases) -> JointFit:
    complete = complete_cases(cases.properties)
    joint = JointFit(list(complete), complete.index.to_numpy())
    if len(complete) > MOST_ROWS:
        joint.rows = np.sort(np.random.default_rng(0).choice(joint.rows, MOST_ROWS, replace=False))
    x, y, groups = complete.loc[joint.rows].to_numpy(), cases.y[joint.rows], cases.groups[joint.rows]
    if count(groups) < MIN_GROUPS:
        joint.notes.append(f"Held-out prediction needs {MIN_GROUPS} {cases.unit} or more.")
        return joint
    if not joint.properties or not varies(y):
        joint.notes.append(
            "Held-out prediction needs a target and a property that vary and are mostly known."
        )
        return joint

    yardstick = predict_held_out(fit_stratum_means, cases.strata[joint.rows, None], y, groups)
    predictions = {name: predict_held_out(model, x, y, groups) for name, model in MODELS.items()}
    score = partial(r2_gain, y, groups)
    if len(set(cases.strata[joint.rows])) > 1:
        joint.models[YARDSTICK] = HeldOut(yardstick, score(yardstick), Estimate())
    for name, predicted in predictions.items():
        gain = score(predicted, yardstick) if YARDSTICK in joint.models else Estimate()
        joint.models[name] = HeldOut(predicted, score(predicted), gain)
    if len(joint.properties) <= MOST_REFITTED:
        for column, name in enumerate(joint.properties):
            rest = np.delete(x, column, axis=1)
            model = fit_additive if rest.size else fit_stratum_means
            without = predict_held_out(model, rest if rest.size else np.zeros_like(x), y, groups)
            joint.importance[name] = score(predictions["additive"], without).value
    joint.notes += _shortcuts(cases, joint, len(complete))
    return joint


def _shortcuts(cases: Cases, joint: JointFit, n_complete: int) -> list[str]:
    left_out = [name for name in cases.properties if name not in joint.properties]
    n = len(cases.y)
    notes = {
        f"The joint models leave out {', '.join(left_out)}: constant, or too often missing.": bool(left_out),
        f"The joint models drop {n - n_complete} of {n} rows for a missing property.": n_complete < n,
        f"The joint models use {MOST_ROWS:,} rows, drawn at random.": n_complete > MOST_ROWS,
        f"With over {MOST_LEFT_OUT_SINGLY} {cases.unit}, they are held out in {FOLDS} folds, not singly.": (
            count(cases.groups[joint.rows]) > MOST_LEFT_OUT_SINGLY
        ),
        f"Importance needs {MOST_REFITTED} properties or fewer: use --properties.": not joint.importance,
    }
    return [note for note, applies in notes.items() if applies]


def compare_families(cases: Cases) -> pd.DataFrame:
    """Each family's held-out R² under every model, on the same rows. Empty unless there is a `value_fit`."""
    if "value_fit" not in cases.properties:
        return pd.DataFrame()
    complete = complete_cases(cases.properties.dropna(subset="value_fit"))
    y, groups = cases.y[complete.index], cases.groups[complete.index]
    if "value_fit" not in complete or count(groups) < MIN_GROUPS or len(y) > MOST_ROWS:
        return pd.DataFrame()
    rows = []
    for family, members in FAMILIES.items():
        names = [name for name in members if name in complete]
        if names:
            row: dict[str, object] = {"family": family, "properties": len(names), "rows": len(y)}
            for kind, model in MODELS.items():
                predicted = predict_held_out(model, complete[names].to_numpy(), y, groups)
                row |= spread_out(f"r2_{kind}", r2_gain(y, groups, predicted))
            rows.append(row)
    return pd.DataFrame(rows)
