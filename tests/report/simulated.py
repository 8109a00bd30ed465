"""A made-up results folder of any size, in which transfer peaks at an orthogonality of 0.5."""

import json
from itertools import product

import numpy as np
import pandas as pd

from probe.store.spreadsheet import write_csv
from probe.tasks.goals import ranked_goals
from probe.tasks.maze import load_maze

ACTIVATIONS = ["relu", "fta", "relu-l"]
SWEEP = [1e-2, 3e-3, 1e-3, 3e-4, 1e-4]
PROPERTIES = [
    "complexity_reduction",
    "dynamics_awareness",
    "diversity",
    "orthogonality",
    "sparsity",
    "non_interference",
]
LABELS = ["name", "spec", "activation", "aux", "seed"]


def write_study(
    folder,
    n_specs=33,
    n_seeds=5,
    n_goals=173,
    step_sizes=SWEEP,
    extras=True,
    rename=None,
    properties=PROPERTIES,
):
    """`extras` adds baselines, linear heads and training histories. `rename` maps specs to other names."""
    rng = np.random.default_rng(0)
    tasks = pd.DataFrame(ranked_goals(load_maze(None)))
    goals = tasks.iloc[np.linspace(0, len(tasks) - 1, n_goals).round()][["row", "col", "rank"]]
    measured = _representations(rng, n_specs, n_seeds, rename or {}, properties)
    skill = 9.5 - 14 * (measured["orthogonality"] - 0.5) ** 2 + rng.normal(0, 0.3, len(measured))
    agents = [measured[LABELS].assign(kind="representation", head="nonlinear", adapter="frozen", skill=skill)]
    if extras:
        agents.append(agents[0].head(3 * n_seeds).assign(head="linear", skill=skill - 3))
        agents.append(_baselines(measured["activation"].unique(), n_seeds))
        write_csv(folder / "training.csv", _histories(rng, measured, properties))
    write_csv(folder / "representations.csv", measured)
    write_csv(folder / "runs.csv", in_maze(_runs(rng, pd.concat(agents), goals, step_sizes)))
    write_csv(folder / "tasks.csv", tasks)
    summary = {"format_version": 2, "normalization": "thesis", "settings": {"seeds": list(range(n_seeds))}}
    (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def in_maze(rows):
    """With the further columns that runs.csv has for the thesis's protocol."""
    goals = "probe/Maze-v0@" + rows["row"].astype(str) + "," + rows["col"].astype(str)
    shape = rows["activation"].astype(object).fillna("relu")
    return rows.assign(
        learner="maze-dqn", env="probe/Maze-v0", task=goals, setup=rows["head"], architecture=shape
    )


def _representations(rng, n_specs, n_seeds, rename, properties):
    rows = []
    for index in range(n_specs):
        activation, aux = ACTIVATIONS[index % 3], f"loss{index // 3}" if index > 2 else "none"
        spec = rename.get(f"{activation}-{aux}", f"{activation}-{aux}")
        centre = rng.uniform(0.05, 0.95, len(properties))
        for seed in range(n_seeds):
            labels = dict(zip(LABELS, [f"{spec}-s{seed}", spec, activation, aux, seed], strict=True))
            values = dict(zip(properties, centre + rng.normal(0, 0.02, len(properties)), strict=True))
            rows.append(labels | {"saved_at": 10_000 * rng.integers(3, 9), "converged": True} | values)
    return pd.DataFrame(rows)


def _baselines(activations, n_seeds):
    rows = []
    levels = [("scratch", a, 8) for a in activations] + [("untrained", a, 4) for a in activations]
    for (kind, activation, skill), seed in product([*levels, ("raw", None, 3)], range(n_seeds)):
        spec = f"{kind}-{activation}" if activation else kind
        for head in ["nonlinear", "linear"] if kind == "scratch" else ["nonlinear"]:
            row = {
                "name": f"{spec}-s{seed}",
                "spec": spec,
                "activation": activation,
                "seed": seed,
                "head": head,
            }
            rows.append(
                row | {"kind": kind, "adapter": "trained" if kind == "scratch" else "frozen", "skill": skill}
            )
    return pd.DataFrame(rows)


def _runs(rng, agents, goals, step_sizes):
    runs = agents.merge(goals, how="cross").merge(pd.DataFrame({"step_size": step_sizes}), how="cross")
    fades = (runs["activation"] == "relu") & (runs["kind"] == "representation")
    auc = runs.pop("skill") - fades * runs["rank"] / 100 - 0.5 * np.log10(runs["step_size"] / 1e-3) ** 2
    auc = (auc + rng.normal(0, 0.5, len(runs))).clip(0, 10).round(2)
    curves = {
        total: " ".join(f"{x:.2f}" for x in np.clip(total - np.arange(10)[::-1], 0, 1)) for total in set(auc)
    }
    return runs.assign(steps=100_000, score=auc, ceiling=10, error=None, curve=auc.map(curves))


def _histories(rng, measured, properties):
    history = measured.merge(pd.DataFrame({"step": np.arange(1, 16) * 10_000}), how="cross")
    progress = np.tanh(2.5 * history["step"] / history["saved_at"])
    for name in properties:
        history[name] = 0.3 + (history[name] - 0.3) * progress + rng.normal(0, 0.005, len(history))
    return history[[*LABELS, "step", *properties]].assign(**{"return": progress**3})
