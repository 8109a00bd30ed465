"""Move one property of maze agents' features at a time, and measure their transfer."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import probe
from probe.encoders.maze_checkpoint import read_checkpoint, tabulate
from probe.metrics import Sample, array_metrics, compute_metrics
from probe.tasks.maze import thesis_maze

HERE = Path(__file__).parent
AUXILIARY_TASKS, SEEDS, DOSES = ("none", "vf5", "xy", "sf"), "0-1", (-2, -1, 1, 2)
AIMS = ("orthogonality", "complexity_reduction", "dynamics_awareness", "diversity")
MAZE = thesis_maze()


def changed(table: np.ndarray, values: np.ndarray, aim: str, dose: int) -> np.ndarray:
    """`table` has a row of features for each state, and `values` each state's value."""
    mean, centred = table.mean(axis=0), table - table.mean(axis=0)
    if aim == "orthogonality":
        return centred + mean * 3.0**-dose
    if aim == "complexity_reduction":
        return table * 2.0**dose
    if aim == "dynamics_awareness":
        _, sizes, directions = np.linalg.svd(centred, full_matrices=False)
        directions = directions[sizes > 1e-6 * sizes[0]]
        components = centred @ directions.T
        slowness = components.std(axis=0) / np.abs(components[MAZE.next_state] - components[:, None]).mean(
            (0, 1)
        )
        moved = components * slowness**dose @ directions
    else:
        direction = centred.T @ values / np.linalg.norm(centred.T @ values)
        moved = centred + np.outer(centred @ direction, direction) * (4.0**-dose - 1)
    return mean + moved * np.linalg.norm(centred) / np.linalg.norm(moved)


def properties(table: np.ndarray, q_values: np.ndarray) -> dict[str, float | None]:
    """Over every state and action. Complexity reduction falls as `lipschitz` rises."""
    states = np.arange(MAZE.n_states).repeat(4)
    sample = Sample(table[states], table[MAZE.next_state.ravel()], q_values[states])
    return compute_metrics(sample, [one for one in array_metrics() if one.name in (*AIMS, "lipschitz")])[0]


def run(work: Path) -> None:
    rows = []
    for aux in AUXILIARY_TASKS:
        for agent in probe.train(aux=aux, seeds=SEEDS, steps=150_000, out=work / "checkpoints"):
            checkpoint = read_checkpoint(Path(agent["checkpoint"]))
            assert checkpoint
            table, q_values = tabulate(checkpoint.network(), MAZE)
            if not table.any():  # every unit is dead, so there is nothing to change
                continue
            for aim, dose in [("none", 0), *((aim, dose) for aim in AIMS for dose in DOSES)]:
                features = changed(table.astype(float), q_values.max(axis=1), aim, dose) if dose else table
                features = features.astype(np.float32)
                runs = probe.transfer(features, "spread:4", seed=checkpoint.seed)
                row = {"agent": agent["name"], "aim": aim, "dose": dose}
                rows.append(
                    row | {"score": np.mean([one["score"] for one in runs])} | properties(features, q_values)
                )
            pd.DataFrame(rows).to_csv(HERE / "doses.csv", index=False, float_format="%.5g")


if __name__ == "__main__":
    run(Path(sys.argv[1] if sys.argv[1:] else "build/doses"))
