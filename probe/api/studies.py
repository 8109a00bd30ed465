"""`probe.study` and `probe.merge`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from probe.errors import ProbeError
from probe.runs.plan import STAGES, Part
from probe.runs.record import DONE
from probe.runs.study import Study, open_study
from probe.runs.study_file import find_study
from probe.training.engines.choice import COMPILED
from probe.training.spec import one_of

if TYPE_CHECKING:
    from probe.api.arguments import File, Result

logger = logging.getLogger(__name__)
REPORT = "report"


def _conclude(study: Study, even_if_unfinished: bool) -> "Result":
    """Write the tables and the report. Of several parts in one folder, the last to end does so."""
    study.results.fold_duplicates()
    survey, page = study.survey(), None
    if even_if_unfinished or survey.finished:
        from probe.api.analysing import report  # here, so that planning need not load Matplotlib

        survey, set_aside = study.write_tables()
        if set_aside:
            logger.info(
                f"{set_aside} stored result file(s) are not part of this study, and are left out of its "
                "tables. The command that made them brings them back, without running them again."
            )
        if any(survey.status()[stage][DONE] for stage in ("training", "transfer")):
            page = str(report(study.results.folder))
        else:
            logger.warning("No run is done, so there is nothing to report.")
    return survey.status() | {"report": page, "finished": survey.finished, "raised": survey.raised}


def study(
    name: "File",
    *,
    out: "File" = "analysis",
    status: bool = False,
    dry_run: bool = False,
    stage: str | None = None,
    shard: str | None = None,
    executor: str = "local",
    jobs: int | None = 1,
    device: str = COMPILED,
    trust: bool = False,
) -> "Result":
    """Train, measure, transfer and report, as a preset or a study file says. A second call resumes.

    Returns what `probe study --json` prints. `finished` says whether nothing is left, and `raised` whether a
    run met an error that may pass. The keywords are the options of `probe study`.

    A study file is a program: it can name Python files and packages, which are imported. With `status`,
    they are not, unless `trust` is set. That also lets the checkpoints of `[[encoders]]` run code.
    """
    on_slurm = one_of("executor", executor, ("local", "slurm")) == "slurm"
    stage = stage and one_of("stage", stage, (*STAGES, REPORT))
    if shard and (on_slurm or dry_run or status):
        raise ProbeError(
            "--shard runs one part here; it does not go with --executor slurm, --dry-run or --status."
        )
    path, part = find_study(str(name)), Part.parse(shard) if shard else Part()
    folder = Path(out).resolve() if on_slurm else Path(out)  # a job on a cluster may start in another folder
    opened = open_study(path, folder, runs_code=trust or dry_run or not status, trust=trust)
    if status and not dry_run:
        return opened.survey().status()

    from probe.runs.schedule import Schedule

    stages = [one for one in STAGES if stage in (None, one)]
    schedule = Schedule(opened.plan, opened.results, jobs, COMPILED if on_slurm else device, part, stages)
    if dry_run:
        return replace(schedule, device=device).estimate()

    from probe.runs.slurm import run_on_slurm
    from probe.runs.tables import check_rebuildable

    check_rebuildable(opened.results)
    schedule.prepare()
    if on_slurm and stages:
        run_on_slurm(opened, stages, device)
    elif stages:
        schedule.run(opened.write_tables if part.count == 1 else lambda: None)
    return _conclude(opened, even_if_unfinished=stage == REPORT or not (shard or stage))


def merge(folders: "File | Sequence[File]", out: "File" = "analysis") -> int:
    """Add results that were computed elsewhere to one folder, rewrite its tables, and count the new files."""
    from probe.runs.merge import merge_folders

    given = [folders] if isinstance(folders, str | PathLike) else folders
    return merge_folders([Path(folder) for folder in given], Path(out))
