import gc
import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import probe
from probe.cli import options
from probe.cli.output import print_estimate, print_json, print_table, stdout
from probe.errors import ProbeError
from probe.store.text import counted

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
    dry_run: options.DryRun = False,
    status: Annotated[
        bool, Option("--status", help="Show what is done, failed and left. It runs no code.")
    ] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run one of N parts, as in a job array.")] = None,
    stage: Annotated[Stage | None, Option(help="Run only this stage.", show_default="all, in order")] = None,
    executor: Annotated[Where, Option(help="Where the work runs.")] = Where.LOCAL,
    out: options.Out = options.ANALYSIS,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    trust: Annotated[
        bool,
        Option(
            "--trust", help="Let the checkpoints of [[encoders]] run code, and --status import environments."
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Train, measure, transfer and report. Repeat the command to resume."""
    given = options.keywords(locals())
    if given.pop("init"):
        from probe.runs.study_file import write_template

        stdout.print(f"Wrote {write_template(Path(name or 'study.toml'))}")
        return
    if name is None:
        raise ProbeError("Name a study: `probe study quick`, or a file that `probe study --init` wrote.")

    if status:  # it makes a million objects and then ends, so searching them for cycles only costs time
        gc.set_threshold(0)

    found = probe.study(**given)
    if as_json:
        print_json(found)
    elif dry_run:
        print_estimate(found, device)
    else:
        _print_status(found)
    if status or dry_run or stage is Stage.REPORT:
        return
    if found["raised"] or not (shard or stage or found["finished"]):
        logger.warning("The study is not finished. Put any error right, and repeat the command.")
        raise Exit(1)


def _print_status(status: dict[str, Any]) -> None:
    rows: list[list[Any]] = [[stage, *status[stage].values()] for stage in ("training", "transfer")]
    done, failed, left = (sum(row[column] for row in rows) for column in (1, 2, 3))
    stdout.print(f"The study has done {done:,} of its {counted(done + failed + left, 'runs')}.\n")
    print_table(["runs", "done", "failed", "left"], rows)
    for error in status["errors"][:_ERRORS_SHOWN]:
        stdout.print(error)
    if len(status["errors"]) > _ERRORS_SHOWN:
        stdout.print(f"--status --json lists all {len(status['errors']):,} errors.")
    for path in status["damaged"]:
        stdout.print(f"Damaged: {path}")
    if status.get("report"):
        stdout.print(f"\nOpen {status['report']} for its findings.")
    elif left:
        stdout.print("\n`probe study` with no --status, --stage or --shard runs what is left.")
