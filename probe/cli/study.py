import logging
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from probe.cli.options import ANALYSIS, Device, Jobs, Json, Results
from probe.cli.output import print_json, print_table, stdout
from probe.errors import ProbeError

if TYPE_CHECKING:
    from probe.runs.executor import Study

logger = logging.getLogger(__name__)
_ERRORS_SHOWN = 5


class Stage(StrEnum):
    TRAIN = "train"
    TRANSFER = "transfer"
    REPORT = "report"


class Where(StrEnum):
    LOCAL = "local"
    SLURM = "slurm"


def study(
    name: Annotated[
        str | None,
        Argument(
            metavar="PRESET | FILE.toml",
            help="quick, thesis (or its -small or -claims), tyo-lipton (or its -data-efficient, -small or "
            "-smoke), atari-modes, or your own.",
        ),
    ] = None,
    init: Annotated[
        bool, Option("--init", help="Write a commented study file, by default study.toml.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the runs, core-hours and disk that are left.")
    ] = False,
    status: Annotated[bool, Option("--status", help="Show what is done, failed and left.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run one of N parts, as in a job array.")] = None,
    stage: Annotated[Stage | None, Option(help="Run only this stage.", show_default="all, in order")] = None,
    executor: Annotated[Where, Option(help="Where the work runs.")] = Where.LOCAL,
    out: Results = ANALYSIS,
    jobs: Jobs = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Train, measure, transfer and report. Repeat the command to resume."""
    from probe.runs.study_file import find_study, write_template

    if init:
        stdout.print(f"Wrote {write_template(Path(name or 'study.toml'))}")
        return
    if name is None:
        raise ProbeError("Name a study: `probe study quick`, or a file that `probe study --init` wrote.")
    if shard and (executor is Where.SLURM or dry_run or status):
        raise ProbeError(
            "--shard runs one part here; it does not go with --executor slurm, --dry-run or --status."
        )
    path = find_study(name)

    from probe.runs.opening import open_study

    # A job on a cluster may start in another folder.
    opened = open_study(path, out.resolve() if executor is Where.SLURM else out)
    if dry_run:
        _print_estimate(opened, jobs, device, as_json)
    elif status:
        _print_status(opened.survey().status(), as_json)
    else:
        from probe.runs.executor import STAGES, LocalExecutor, Part
        from probe.runs.slurm import SlurmExecutor

        part = Part.parse(shard) if shard else Part()
        chosen = SlurmExecutor(device) if executor is Where.SLURM else LocalExecutor(jobs, device, part)
        opened.prepare(stages := [one for one in STAGES if stage in (None, one)])
        if stages:
            chosen.run(opened, stages)
        survey, page = opened.conclude(even_if_unfinished=stage is Stage.REPORT or not (shard or stage))
        _print_status(survey.status() | {"report": page and str(page)}, as_json)
        if stage is not Stage.REPORT and (survey.raised or not (shard or stage or survey.finished)):
            logger.warning("The study is not finished. Put any error right, and repeat the command.")
            raise Exit(1)


def _print_status(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(status)
        return
    print_table(
        ["runs", "done", "failed", "left"], [[s, *status[s].values()] for s in ("training", "transfer")]
    )
    for error in status["errors"][:_ERRORS_SHOWN]:
        stdout.print(error)
    if len(status["errors"]) > _ERRORS_SHOWN:
        stdout.print(f"--status --json lists all {len(status['errors']):,} errors.")
    for path in status["damaged"]:
        stdout.print(f"Damaged: {path}")
    if status.get("report"):
        stdout.print(f"\nReport: {status['report']}")


def _print_estimate(opened: "Study", jobs: int | None, device: str, as_json: bool) -> None:
    from probe.runs.local import worker_count
    from probe.tracking import duration
    from probe.training.engines.choice import check_device

    check_device(device)
    workload, workers = opened.workload(), worker_count(jobs, device)
    seconds = workload.seconds(device)
    estimate = {
        "training_runs": workload.training_runs,
        "transfer_runs": workload.transfer_runs,
        "core_hours": round(seconds / 3600, 4),
        "disk_bytes": workload.disk_bytes,
    }
    if as_json:
        print_json(estimate)
        return
    unit = "GPU-hours" if device.startswith("cuda") else "core-hours"
    rows = [
        ["training runs", f"{workload.training_runs:,}"],
        ["transfer runs", f"{workload.transfer_runs:,}"],
        [unit, f"{seconds / 3600:,.2f}"],
        [f"time in {workers} process(es)", duration(seconds / workers)],
        ["disk", f"{workload.disk_bytes / 1e6:,.0f} MB"],
    ]
    print_table(["left to do", "about"], rows)
