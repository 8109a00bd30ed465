"""A study as Slurm job arrays, one for each stage, through submitit."""

import logging
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probe.errors import ProbeError
from probe.runs.executor import LocalExecutor, Study
from probe.runs.study_file import Slurm
from probe.store.provenance import digest
from probe.training.engines.choice import check_device

logger = logging.getLogger(__name__)
_POLL_SECONDS = (2, 60)  # from the first to the second, so as to spare the controller
_REQUEUES = 100


@dataclass
class _Task:
    executor: LocalExecutor
    study: Study
    stage: str

    def __call__(self) -> None:
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("probe").setLevel(logging.INFO)
        self.executor.run(self.study, [self.stage])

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


@dataclass(frozen=True)
class SlurmExecutor:
    device: str

    def run(self, study: Study, stages: Sequence[str]) -> None:
        if self.device != "cuda":  # which this node need not have
            check_device(self.device)
        folder = study.folder.resolve()
        executor, name = self._submitter(study.slurm, folder), f"probe-{digest(str(folder))[:8]}"
        if _queued(name):
            logger.info("This folder's jobs are still in the queue, as %s. Waiting for them first.", name)
            _wait(name)
        after: dict[str, str] = {}
        for stage, parts in study.parts(stages).items():
            executor.update_parameters(job_name=name, additional_parameters=after)
            tasks = [
                _Task(LocalExecutor(study.slurm.cpus, self.device, part), study, stage) for part in parts
            ]
            try:
                array = executor.submit_array(tasks)[0].job_id.partition("_")[0]
            except _submitit().core.utils.FailedJobError as error:
                raise ProbeError(
                    f"Slurm refused the job. Check the study's [slurm] table.\n{error}"
                ) from error
            logger.info("Submitted %s as job %s, in %d part(s).", stage, array, len(tasks))
            after = {"dependency": f"afterany:{array}"}
        if after:
            logger.info(
                "Logs are in %s. Ctrl-C leaves the jobs running; scancel -n %s ends them.",
                folder / "slurm",
                name,
            )
            _wait(name)

    def _submitter(self, slurm: Slurm, folder: Path) -> Any:
        submitit = _submitit()
        if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise ProbeError(
                "Slurm's sbatch, srun and squeue are not on the PATH. Run this on a submit node."
            )
        executor = submitit.SlurmExecutor(folder / "slurm", max_num_timeout=_REQUEUES)
        executor.update_parameters(
            partition=slurm.partition,
            account=slurm.account,
            time=slurm.minutes,
            mem=f"{round(slurm.memory_gb * 1024)}M",
            cpus_per_task=slurm.cpus,
            gres="gpu:1" if self.device.startswith("cuda") else None,
            array_parallelism=slurm.array_size,
            stderr_to_stdout=True,
        )
        return executor


def _wait(name: str) -> None:
    pause, last = float(_POLL_SECONDS[0]), 0
    while queued := len(_queued(name)):
        if queued != last:
            logger.info("%d job(s) are running or waiting.", queued)
        time.sleep(pause)
        pause, last = min(pause * 1.1, _POLL_SECONDS[1]), queued
