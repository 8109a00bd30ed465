"""What a ranking says beside its scores, if its runs imitated demonstrations."""

from typing import Any

import numpy as np
import pandas as pd

from probe.report.wording import number
from probe.store.text import listed

_HELD_OUT = {
    "likelihood": "the mean log-likelihood of the actions of held-out episodes",
    "error": "minus the squared error of the actions of held-out episodes, as a share of their variance",
}
_AGREEMENT = (
    "In two small trials, such scores ranked encoders much as their returns did (ρ = 0.94 and 0.97). "
    "Add --env to score by returns."
)


def _first(runs: pd.DataFrame, column: str) -> Any:
    return next(iter(runs.reindex(columns=[column])[column].dropna()), None)


def further_scores(runs: pd.DataFrame) -> dict[str, Any]:
    """Of a row in one environment: its score by the number of demonstrations, and the demonstrator's."""
    done = runs[~runs["failed"]] if runs["env"].nunique() == 1 else runs[:0]
    curves = [np.array(one.split() if isinstance(one, str) else one, float) for one in done["curve"]]
    # The curves are of the training task, and so say nothing of a score on tests.
    means = np.mean(curves, axis=0).tolist() if curves and "tests" not in runs else []
    return {
        "by_demos": dict(zip(str(_first(done, "demos")).split(), means, strict=False)),
        "demonstrator": _first(done, "demonstrator"),
    }


def meaning(runs: pd.DataFrame, usual: list[str]) -> list[str]:
    """From the `usual` sentences on what a score is."""
    sentences = [usual[0].replace("while learning", "of the cloned policy"), *usual[1:]]
    if held_out := _HELD_OUT.get(_first(runs, "scored_by")):
        sentences = [f"A score is {held_out}."]
    if len(counts := str(_first(runs, "demos")).split()) > 1:
        sentences.insert(1, f"It is averaged over {listed(counts)} demonstrations.")
    if _first(runs, "demonstrator") is not None and runs["env"].nunique() == 1:
        sentences.append(f"The demonstrator's mean return is {number(runs['demonstrator'].mean())}.")
    return sentences


def cautions(runs: pd.DataFrame) -> dict[str, str]:
    return {"held out": _AGREEMENT} if _first(runs, "scored_by") in _HELD_OUT else {}
