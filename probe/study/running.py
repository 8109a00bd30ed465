"""A study from start to report."""

import logging
from collections.abc import Sequence
from pathlib import Path

from probe.protocols.shards import check_one_maze, fold_duplicates, warn_of_damage
from probe.report.page import write_report
from probe.store.atomic import prepare_folder
from probe.store.summary import read_summary
from probe.study.executor import Executor
from probe.study.plan import Plan
from probe.study.results import write_study_tables
from probe.study.survey import Survey

logger = logging.getLogger(__name__)


def run_stages(plan: Plan, folder: Path, executor: Executor, stages: Sequence[str]) -> None:
    before = Survey(plan, folder)
    check_one_maze(folder, [plan.maze, *(shard.maze for shard in before.stored.shards.values())])
    prepare_folder(folder)
    warn_of_damage(before.damaged)
    if list(stages) == ["transfer"] and not any(agent.trained for agent in before.agents):
        logger.warning("No agent is trained yet, so only baselines can run. Use --stage train first.")
    if stages:
        executor.run(plan, folder, stages)
    fold_duplicates(folder)


def conclude(plan: Plan, folder: Path, even_if_unfinished: bool) -> tuple[Survey, Path | None]:
    """Write the tables and the report. Of several parts in one folder, the last to end does so."""
    if not even_if_unfinished and not (survey := Survey(plan, folder)).finished:
        return survey, None
    survey = write_study_tables(plan, folder)
    if set_aside := read_summary(folder)["set_aside"]:
        logger.info(
            "%d stored result file(s) are not part of this study, and are left out of its tables. "
            "The command that made them brings them back, without running them again.",
            len(set_aside),
        )
    has_results = any(agent.state == "done" for agent in survey.agents)
    if not has_results:
        logger.warning("No agent is trained, so there is nothing to report.")
    return survey, write_report(folder) if has_results else None
