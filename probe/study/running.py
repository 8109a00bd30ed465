"""A study from start to report."""

import logging
from collections.abc import Sequence
from pathlib import Path

from probe.protocols.shards import check_one_maze, fold_duplicates, warn_of_damage
from probe.report.page import write_report
from probe.store.atomic import prepare_folder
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
    if others := len(before.stored.shards.keys() - {shard.key for shard in before.wanted}):
        logger.info(
            "%s also holds %d shard(s) of other settings. They stay, outside this study's tables.",
            folder,
            others,
        )
    if stages:
        executor.run(plan, folder, stages)
    fold_duplicates(folder)


def conclude(plan: Plan, folder: Path, even_if_unfinished: bool) -> tuple[Survey, Path | None]:
    """Write the tables and the report. Of several parts in one folder, the last to end does so."""
    if not even_if_unfinished and not (survey := Survey(plan, folder)).finished:
        return survey, None
    survey = write_study_tables(plan, folder)
    has_results = any(agent.state == "done" for agent in survey.agents)
    return survey, write_report(folder) if has_results else None
