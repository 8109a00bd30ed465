"""Results are plain dicts and lists. These subclasses add a data frame, a figure and a notebook's view."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from probe.constants import CLONE
from probe.errors import ProbeError
from probe.report.glossary import meanings
from probe.report.measure_findings import measure_findings
from probe.report.measured import PropertyEvidence
from probe.report.wording import UNDEFINED, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from probe.report.figures.style import Drawn

_MOST_ROWS = 40
_RANKING_COLUMNS = ["rank", "layer", "score", "score_low", "score_high", "rank_low", "rank_high", "runs"]


def html_view(sentences: Iterable[str], table: pd.DataFrame, caption: str = "") -> str:
    bullets = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    with pd.option_context("display.max_colwidth", None):
        cells = table.to_html(float_format=number, na_rep=UNDEFINED, max_rows=_MOST_ROWS, border=0)
    return f"<ul>{bullets}</ul><p>{escape(caption)}</p>{cells}"


def figure_of(*draws: Callable[[], "Drawn | str"]) -> "Figure":
    """The first of these that there is data for. A notebook shows it whether or not pyplot is in use."""
    from probe.report.figures.style import house_style  # here, so that measuring need not load Matplotlib

    with house_style():
        for draw in draws:
            drawn = draw()
            if not isinstance(drawn, str):
                break
        else:
            raise ProbeError(f"There is nothing to draw. {drawn}")
    figure = drawn.figure

    def png() -> bytes:
        buffer = io.BytesIO()
        with house_style():
            figure.savefig(buffer, format="png", dpi=120)
        return buffer.getvalue()

    vars(figure)["_repr_png_"] = png
    return figure


def _flat(documents: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Without what is nested, and without the columns that are empty."""
    rows = [{key: one for key, one in row.items() if not isinstance(one, dict | list)} for row in documents]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


class _MeasureView(ABC):
    @abstractmethod
    def _by_layer(self) -> list[dict[str, Any]]:
        """A dict for each encoder and layer, as `probe measure --json` prints them."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each encoder and layer, which `probe.correlate` takes once it has a column of scores."""
        return _flat(self._by_layer())

    def plot(self) -> "Figure":
        """The properties over training if there are several checkpoints, or else by depth, or by spec."""
        from probe.report.figures.properties import compared_specs
        from probe.report.figures.series import by_depth, over_checkpoints

        evidence = PropertyEvidence.of_documents(self._by_layer())
        return figure_of(*(partial(draw, evidence) for draw in (over_checkpoints, by_depth, compared_specs)))

    def _repr_html_(self) -> str | None:
        if not self._by_layer():
            return None
        evidence = PropertyEvidence.of_documents(self._by_layer())
        caption, table = evidence.summary()
        table["a high value means"] = pd.Series(meanings(table.index), dtype=object)
        return html_view(measure_findings(evidence), table, caption)


class Measured(_MeasureView, dict[str, Any]):
    """One encoder's metrics, under the keys of `probe measure --json`."""

    def _by_layer(self) -> list[dict[str, Any]]:
        return list(self.get("layers", {"": self}).values())


class Measurements(_MeasureView, list[Measured]):
    """Several encoders' metrics."""

    def _by_layer(self) -> list[dict[str, Any]]:
        return [layer for one in self for layer in one._by_layer()]


class Runs(list[dict[str, Any]]):
    """A dict for each run, as in `probe transfer --json`."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each run."""
        return _flat(self)

    def plot(self) -> "Figure":
        """Each encoder's and baseline's learning curve, as a mean over its runs."""
        from probe.report.figures.scores import learning_curves
        from probe.stats.ranking import Ranking
        from probe.store.run_tables import tidy_runs

        if self and self[0]["learner"] == CLONE:  # its curves are not over time
            return self.ranking().plot()
        ranking = Ranking(tidy_runs(pd.DataFrame(self)))
        return figure_of(lambda: learning_curves(ranking, self.ranking()["ranking"]))

    def ranking(self) -> "Comparison":
        """The encoders and baselines in order, with their intervals, as `probe compare` gives them."""
        from probe.report.verdict import Verdict
        from probe.stats.ranking import Ranking, by_test_return
        from probe.store.run_tables import tidy_runs

        return Comparison(Verdict(Ranking(by_test_return(tidy_runs(pd.DataFrame(self))))).document())

    def _repr_html_(self) -> str | None:
        return self.ranking()._repr_html_() if self else None


class Comparison(dict[str, Any]):
    """The result of `probe.compare`, under the keys of `probe compare --json`."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each encoder and baseline, best first. An interval's ends are two columns."""
        rows = []
        for row in self["ranking"]:
            ends: dict[str, float | None] = {}
            for name in ("score", "rank", *["gap"] * ("gap" in row)):
                low, high = row.get(f"{name}_interval") or (None, None)
                ends |= {f"{name}_low": low, f"{name}_high": high}
            rows.append(row | ends)
        return _flat(rows)

    def plot(self) -> "Figure":
        """Each row's score, with its interval."""
        from probe.report.figures.scores import ranking

        return figure_of(lambda: ranking(self["ranking"], self.get("score_label") or self["metric"]))

    def _repr_html_(self) -> str:
        table = self.to_frame().set_index("name").filter(_RANKING_COLUMNS)
        return html_view([self["answer"], *self["notes"].values()], table, self["meaning"])
