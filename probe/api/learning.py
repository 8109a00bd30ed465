"""`probe.transfer` with a `learner`: a light head on each frozen encoder, in any environment."""

import logging
from collections.abc import Sequence
from typing import Any

import pandas as pd

from probe.api.arguments import Result
from probe.api.running import complete, schedule_of
from probe.runs.learners.heads.learner import UNTRAINED, HeadLearner
from probe.runs.results import Results
from probe.runs.run import ENCODER_KIND, Run
from probe.runs.tables import Tables

logger = logging.getLogger(__name__)
NO_REWARD = "No run ever saw a reward, so the scores rank nothing"


def _documents(runs: Sequence[Run], results: Results) -> list[Result]:
    """In the order of `runs`, and under the names that they were asked for by."""
    keys = list(dict.fromkeys(run.key for run in runs))
    table = Tables.of_runs(results, runs).head_runs
    documents: list[Any] = table.loc[["{}/{}".format(*key) for key in keys]].to_dict("records")
    finished = [row for row in documents if not row["error"]]
    saw_nothing = bool(finished) and not any(row["rewarded_steps"] for row in finished)
    if saw_nothing:
        logger.warning(f"{NO_REWARD}. Try more --steps, or an easier task.")
    for row in documents:
        row["notes"] = {}
        if row["error"]:
            row["notes"] = {"score": row["error"], "curve": row["error"]}
        elif saw_nothing:
            row["notes"]["score"] = NO_REWARD
        elif not row["episodes"]:
            row["notes"]["score"] = "No episode ended, so this is the return so far"
    return documents


def learn(runs: Sequence[Run], results: Results, jobs: int | None, device: str, dry_run: bool) -> Any:
    assert all(isinstance(run.learner, HeadLearner) for run in runs)
    schedule = schedule_of(runs, results, jobs, device)
    return schedule.estimate() if dry_run else _documents(runs, complete(schedule).results)


def summary_of_heads(runs: Sequence[Result]) -> pd.DataFrame | None:
    """A row for each encoder and baseline, the best first. None where there is nothing to rank.

    `score` is the mean over tasks and seeds, and `standard_error` is over seeds. A seed that failed on any
    task is left out, so that each mean covers the same tasks. `untrained` is the score of the untrained twin.
    """
    if not any(run["rewarded_steps"] for run in runs):
        return None
    table = pd.DataFrame(runs).astype({"score": float})
    table["last_tenth"] = [run["curve"][-1] if run["curve"] else float("nan") for run in runs]
    failed = table["score"].isna().groupby([table["name"], table["seed"]]).transform("any")
    by_seed = table[~failed].groupby(["name", "seed"])[["score", "last_tenth"]].mean().groupby("name")
    names = table.drop_duplicates("name").set_index("name")
    summary = names[["kind"]].assign(
        seeds=by_seed.size().reindex(names.index, fill_value=0),
        score=by_seed["score"].mean(),
        standard_error=by_seed["score"].sem(),
        last_tenth=by_seed["last_tenth"].mean(),
    )
    is_twin = summary["kind"] == UNTRAINED
    if is_twin.any():
        twins = dict(zip(names["architecture"][is_twin], summary["score"][is_twin], strict=True))
        summary[UNTRAINED] = names["architecture"].map(twins).where(summary["kind"] == ENCODER_KIND)
    return summary.sort_values("score", ascending=False, kind="stable").reset_index()
