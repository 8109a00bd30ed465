"""Apply the rule to doses.csv, and draw transfer against the dose."""

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from analysis.doses.run import AIMS, DOSES, HERE
from probe.report.figures.style import DPI, INK, RC, WIDTH

LEVEL = 1 - 0.05 / len(AIMS)


def read_doses() -> tuple[pd.DataFrame, pd.Series]:
    """The rows, and each property's standard deviation among the smaller study's `relu` agents."""
    published = pd.read_csv(HERE.parent / "thesis/representations.csv").query("activation == 'relu'")
    largest = (published["lipschitz"] / (1 - published["complexity_reduction"])).median()
    rows = pd.read_csv(HERE / "doses.csv")
    return rows.assign(complexity_reduction=1 - rows["lipschitz"] / largest), published[list(AIMS)].std()


def verdicts(rows: pd.DataFrame, spreads: pd.Series) -> pd.DataFrame:
    """For each change, from its lowest dose to its highest, how far the properties and the score move."""
    found = {}
    for aim in AIMS:
        own = rows[rows["aim"] == aim].set_index(["dose", "agent"])[["score", *AIMS]]
        moves = own.loc[max(DOSES)] - own.loc[min(DOSES)]
        moved = moves[list(AIMS)].mean() / spreads
        low, high = stats.ttest_1samp(moves["score"], 0).confidence_interval(LEVEL)
        found[aim] = moved.to_dict() | {
            "moved_apart": abs(moved[aim]) >= 2 * moved.drop(aim).abs().max(),
            "score": moves["score"].mean(),
            "low": low,
            "high": high,
        }
    return pd.DataFrame.from_dict(found, orient="index")


def draw(rows: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.1), layout="constrained")
    panels = figure.subplots(1, len(AIMS), sharey=True)
    for axes, aim in zip(panels, AIMS, strict=True):
        scores = rows[rows["aim"].isin([aim, "none"])].pivot_table("score", "dose", "agent")
        axes.plot(scores, color="#bbbbbb", linewidth=0.7)
        axes.plot(scores.mean(axis=1), color=INK, marker="o")
        axes.set(title=aim.replace("_", " "), xlabel="dose", xticks=np.array(scores.index))
    panels[0].set(ylabel="transfer score", ylim=(0, 10))
    return figure


if __name__ == "__main__":
    doses, deviations = read_doses()
    table = verdicts(doses, deviations).round(2)
    table.to_csv(HERE / "verdicts.csv", index_label="aim")
    print(table.to_string())
    with matplotlib.rc_context(RC):
        draw(doses).savefig(HERE / "doses.png", dpi=DPI)
