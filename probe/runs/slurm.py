"""A study as Slurm job arrays, one for each stage, through submitit."""

import logging
import os
import shutil
import subprocess
import time
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probe.errors import ProbeError
from probe.runs.plan import Part
from probe.runs.schedule import Schedule
from probe.runs.study import Study
from probe.runs.study_file import Slurm
from probe.store.provenance import digest
from probe.training.engines.choice import check_device

logger = logging.getLogger(__name__)
_POLL_SECONDS = (2, 60)  # from the first to the second, so as to spare the controller
_REQUEUES = 100


@dataclass
class _ArrayJob:
    schedule: Schedule

    def __call__(self) -> None:
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("probe").setLevel(logging.INFO)
        check_device(self.schedule.device)
        replace(self.schedule, results=self.schedule.results.reread()).run()

    def checkpoint(self) -> Any:
        """At the time limit submitit requeues this. All its progress is in the folder."""
        return _submitit().helpers.DelayedSubmission(self)


def _submitit() -> Any:
    try:
        import submitit
    except ImportError as error:
        raise ProbeError("--executor slurm needs submitit: pip install 'probe-rl[slurm]'") from error
    return submitit


def _queued(name: str) -> list[str]:
    """Asked of `squeue`, which unlike `sacct` needs no accounting."""
    command = ["squeue", "--me", "--noheader", "--array", "--format=%i", f"--name={name}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise ProbeError(f"squeue failed: {answer.stderr.strip()}. Repeat the command to go on waiting.")
    return answer.stdout.split()


def _parts(study: Study, stage: str) -> list[Part]:
    """Those of the stage's array that may have work."""
    survey, most = study.survey(), study.slurm.array_size
    if stage == "transfer":
        left = survey.left(survey.runs).records
        whole = {run.key.record for one in study.plan if one.whole_records for run in one.others}
        count = min(most, sum(1 if record in whole else len(runs) for record, runs in left.items()))
        return [Part(index, count) for index in range(count)]
    lineages = [lineage for lineage in study.plan if lineage.parents]
    count = min(most, len(lineages))
    busy = {
        place % count
        for place, lineage in enumerate(lineages)
        if any(map(survey.needs_training, survey.trainings(lineage)))
    }
    return [Part(index, count) for index in sorted(busy)]


def _check_script_text(slurm: Slurm, folder: Path) -> None:
    """Each goes on an #SBATCH line, where quoting does not hold a line break."""
    texts = {f"`{name}` in [slurm]": value for name, value in slurm if isinstance(value, str)}
    texts |= {f"`{name}` in [slurm.options]": str(value) for name, value in slurm.options.items()}
    for what, text in (texts | {"The results folder's path": str(folder.resolve())}).items():
        if any(unicodedata.category(character) in ("Cc", "Zl", "Zp") for character in text):
            raise ProbeError(f"{what} has a line break or a control character: {text!r}. Remove it.")


def _submitter(slurm: Slurm, folder: Path, device: str) -> Any:
    _check_script_text(slurm, folder)
    submitit = _submitit()
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise ProbeError("Slurm's sbatch, srun and squeue are not on the PATH. Run this on a submit node.")
    executor = submitit.SlurmExecutor(folder / "slurm", max_num_timeout=_REQUEUES)
    executor.update_parameters(
        partition=slurm.partition,
        account=slurm.account,
        time=slurm.minutes,
        mem=f"{round(slurm.memory_gb * 1024)}M" if slurm.memory_gb else None,
        cpus_per_task=slurm.cpus,
        srun_args=[f"--cpus-per-task={slurm.cpus}"],  # which srun does not inherit in Slurm 22.05 to 23.02
        gres="gpu:1" if device.startswith("cuda") else None,
        array_parallelism=slurm.array_size,
        stderr_to_stdout=True,
    )
    return executor


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Jobs would inherit the sizes of a job that submits them. What the site or the user has set stays."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
    with _submitit().helpers.clean_env() if "SLURM_JOB_ID" in os.environ else nullcontext():
        os.environ.update(kept)
        yield


def run_on_slurm(study: Study, stages: Sequence[str], device: str) -> None:
    """Submit what is left of `stages`, each to follow the last, and return when the jobs have ended."""
    if device != "cuda":  # which this node need not have
        check_device(device)
    folder = study.results.folder
    executor, name = _submitter(study.slurm, folder, device), f"probe-{digest(str(folder))[:8]}"
    if _queued(name):
        logger.info("This folder's jobs are still in the queue, as %s. Waiting for them first.", name)
        _wait(name)
    after: dict[str, str] = {}
    options = {name.replace("-", "_"): value for name, value in study.slurm.options.items()}
    for stage, parts in {stage: _parts(study, stage) for stage in stages}.items():
        if not parts:
            continue
        executor.update_parameters(job_name=name, additional_parameters=options | after)
        shares = [
            Schedule(study.plan, study.results, study.slurm.cpus, device, part, [stage]) for part in parts
        ]
        try:
            with _outside_any_job():
                array = executor.submit_array(list(map(_ArrayJob, shares)))[0].job_id.partition("_")[0]
        except _submitit().core.utils.FailedJobError as error:
            raise ProbeError(f"Slurm refused the job. Check the study's [slurm] table.\n{error}") from error
        logger.info("Submitted %s as job %s, in %d part(s).", stage, array, len(parts))
        after = {"dependency": f"afterany:{array}"}
    if after:
        logger.info(
            f"Logs are in {folder / 'slurm'}. Ctrl-C leaves the jobs running; scancel -n {name} ends them."
        )
        _wait(name)


def _wait(name: str) -> None:
    pause, last = float(_POLL_SECONDS[0]), 0
    while queued := len(_queued(name)):
        if queued != last:
            logger.info("%d job(s) are running or waiting.", queued)
        time.sleep(pause)
        pause, last = min(pause * 1.1, _POLL_SECONDS[1]), queued
