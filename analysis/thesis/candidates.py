"""Every training-free score that was tried as a predictor of transfer, on a study of the thesis's maze.

Scores are added to the study's candidates.csv for each agent whose weights are in its folder.
How well each predicts is written to candidate_fits.csv.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from probe.cli.output import print_table
from probe.encoders.encoder import on_maze, open_encoder
from probe.encoders.sources import Source
from probe.metrics.kernel_ridge import (
    held_out_predictions,
    laplace_kernel,
    r_squared,
    ridge_predictions,
    tangent_kernel,
)
from probe.metrics.maze import TANGENT_PENALTY
from probe.report.tables import Table
from probe.stats.intervals import Estimate, spread_out
from probe.stats.models import Model, Predictor, predict_held_out, r2_gain
from probe.stats.reference import HIGHEST_SCORE
from probe.store.spreadsheet import write_csv
from probe.tasks.goals import optimal_values
from probe.tasks.maze import thesis_maze

STUDY = Path(__file__).parent
MAZE = thesis_maze()
VALUES = optimal_values(MAZE)
NESTED = "the best, chosen anew without each spec"


def _kernels(features: np.ndarray) -> dict[str, np.ndarray]:
    laplace = laplace_kernel(features)
    return {
        "linear": features @ features.T,
        "gaussian": np.exp(-(np.log(laplace) ** 2) / 2),
        "laplace": laplace,
        "tangent": tangent_kernel(features),
    }


def _fits(kernel: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Held out, or on all states with a fixed penalty that stands for a limited time to learn."""
    targets = VALUES.reshape(len(VALUES), -1)
    yield "heldout", held_out_predictions(kernel, targets)
    yield "loose", ridge_predictions(kernel, targets, 1e-3)
    yield "tight", ridge_predictions(kernel, targets, TANGENT_PENALTY)


def _scores(fitted: np.ndarray) -> dict[str, float]:
    """R² of the values and of the advantages; how often the greedy action is best, and leads to the goal."""
    goals, actions = np.arange(MAZE.n_states), fitted.argmax(axis=1)
    away = goals[:, None] != goals
    best = np.take_along_axis(VALUES, actions[:, None], axis=1)[:, 0] == VALUES.max(axis=1)
    ends = np.where(away, np.take_along_axis(MAZE.next_state, actions, axis=1), goals)
    for _ in range(MAZE.n_states.bit_length()):
        ends = np.take_along_axis(ends, ends, axis=0)
    return {
        "value": r_squared(fitted, VALUES),
        "advantage": r_squared(*(values - values.mean(axis=1, keepdims=True) for values in (fitted, VALUES))),
        "greedy": best[away].mean(),
        "reach": (ends == goals)[away].mean(),
    }


def candidates(table: np.ndarray) -> dict[str, float]:
    return {
        f"{kernel_name}_{fit_name}_{name}": round(score, 6)
        for kernel_name, kernel in _kernels(table.astype(np.float64)).items()
        for fit_name, fitted in _fits(kernel)
        for name, score in _scores(fitted.reshape(VALUES.shape)).items()
    }


def _scored(folder: Path) -> pd.DataFrame:
    path = folder / "candidates.csv"
    rows = pd.read_csv(path, dtype={"fingerprint": str}).to_dict("records") if path.exists() else []
    known = {row["fingerprint"] for row in rows}
    new = [file for file in sorted(folder.glob("checkpoints/*/*.pt")) if file.parent.name not in known]
    for one in (next(iter(on_maze(open_encoder(Source(file.stem, file))))) for file in new):
        if not (one.table == one.table[0]).all():
            rows.append(
                {"name": one.label.name, "fingerprint": one.label.fingerprint, **candidates(one.table)}
            )
    if new:
        write_csv(path, pd.DataFrame(rows).sort_values("name"))
    return pd.DataFrame(rows).set_index("fingerprint").drop(columns="name")


def fit_line(x: np.ndarray, y: np.ndarray, specs: np.ndarray) -> Predictor:
    centre = x.mean(axis=0)
    slopes = np.linalg.lstsq(x - centre, y - y.mean())[0]
    return lambda new: ((new - centre) @ slopes + y.mean()).clip(0, HIGHEST_SCORE)


def _line_on_the_best(x: np.ndarray, y: np.ndarray, specs: np.ndarray) -> Predictor:
    best = [np.argmax([r_squared(predict_held_out(fit_line, one[:, None], y, specs), y) for one in x.T])]
    return lambda new: fit_line(x[:, best], y, specs)(new[:, best])


def run(folder: Path = STUDY) -> None:
    with threadpool_limits(1):
        scored = _scored(folder)
    study = pd.read_csv(folder / "representations.csv", index_col="fingerprint", dtype={"fingerprint": str})
    study = study.dropna(subset="auc").join(scored, how="inner")
    y, specs = study["auc"].to_numpy(), pd.factorize(study["spec"])[0]

    def r2(model: Model, names: list[str]) -> Estimate:
        return r2_gain(y, specs, predict_held_out(model, study[names].to_numpy(), y, specs))

    fits = {name: r2(fit_line, [name]) for name in scored} | {NESTED: r2(_line_on_the_best, list(scored))}
    rows = [{"candidate": name, **spread_out("r2", fit)} for name, fit in fits.items()]
    table = Table("", "", "", pd.DataFrame(rows).sort_values("r2", ascending=False))
    write_csv(folder / "candidate_fits.csv", table.data.round(4))
    print_table(["candidate", "held-out R² of a line"], table.cells)


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
