"""The gap on unseen MiniGrid layouts, by the number of layouts that a head is trained on."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import one_hot

import probe
from probe.report.figures.style import DPI, WIDTH, house_style

HERE = Path(__file__).parent
ROOM, COUNTS = "MiniGrid-DoorKey-6x6-v0", [1, 2, 4, 8, 16, 32, 64]
# The defaults for a set of layouts, written out so that the single layout has them too.
STEPS, SETTINGS = 200_000, {"epsilon": 0.3, "gamma": 0.95, "step_size": 3e-4, "update_period": 2}
COLUMNS = ["layouts", "name", "train_score", "score", "gap", "gap_low", "gap_high", "runs"]
LOOKS = {"nearby": {"color": "#0072B2", "marker": "o"}, "raw": {"color": "#D55E00", "marker": "s"}}


def nearby(views: Tensor) -> Tensor:
    """The kind and the state of each of the nine nearest cells, one-hot."""
    cells = views[:, 2:5, 4:].long()
    return one_hot(cells[..., 0] * 3 + cells[..., 2], 33).flatten(1).float()


def gaps(count: int) -> pd.DataFrame:
    runs = probe.transfer(
        nearby,
        env=f"{ROOM}@0-{count - 1}",
        test=f"{ROOM}@100-163",
        baselines="raw",
        seed="0-5",
        steps=STEPS,
        settings=SETTINGS,
    )
    return runs.ranking().to_frame().assign(layouts=count)[COLUMNS].sort_values("name")


def draw(table: pd.DataFrame) -> None:
    with house_style():
        figure = Figure((WIDTH, 2.6), layout="constrained")
        returns, gap = figure.subplots(1, 2, sharex=True, sharey=True)
        for name, own in table.groupby("name"):
            look, x = LOOKS[str(name)], own["layouts"]
            returns.plot(x, own["train_score"], "--", **look, mfc="white", label=f"{name}, training")
            returns.plot(x, own["score"], **look, label=f"{name}, test")
            gap.plot(x, own["gap"], **look, label=name)
            gap.fill_between(x, own["gap_low"], own["gap_high"], color=look["color"], alpha=0.15, lw=0)
        for axes, label in ((returns, "mean return"), (gap, "gap, with its 95% interval")):
            axes.set(xscale="log", xlabel="training layouts", ylabel=label)
            axes.set_xticks(COUNTS, list(map(str, COUNTS)))
            axes.minorticks_off()
            axes.legend()
        figure.savefig(HERE / "gaps.png", dpi=DPI)


if __name__ == "__main__":
    table = pd.concat(map(gaps, COUNTS))
    table.round(3).to_csv(HERE / "gaps.csv", index=False)
    draw(table)
