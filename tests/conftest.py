import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from itertools import islice
from unittest.mock import patch

import cloudpickle
import numpy  # noqa: F401  (before PyTorch, as in the command: conda's PyTorch would lend it another BLAS)
import pytest
import torch
from hypothesis import settings

from probe.cli import main
from probe.runs.jobs import Job

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def refused(self, *causes):
        """Whether this was a user's error whose message names every cause."""
        assert self.code == 2, self.err
        return all(cause in self.err for cause in causes)


@pytest.fixture(autouse=True)
def _seeded_weights():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _pickles_on_old_torch(request, monkeypatch):
    """There every pickle needs --trust. The tests give it, but for those that are about refusing one."""
    if not request.node.get_closest_marker("untrusted"):
        monkeypatch.setattr("probe.encoders.formats.saved._require_trust_for_old_torch", lambda trust: None)


def jobs_sendable():
    """Most tests use one process, but a command sends its jobs to workers by default."""
    do_job = Job.__call__
    return patch.object(Job, "__call__", lambda job: cloudpickle.dumps(job) and do_job(job))


@pytest.fixture
def probe(tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["probe", *map(str, arguments)])
        out, err = io.StringIO(), io.StringIO()
        with jobs_sendable(), redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, out.getvalue(), err.getvalue())

    return run


@pytest.fixture
def ctrl_c_after(monkeypatch):
    """Interrupt once so many jobs have stored their runs, before any of them has reported."""

    def arrange(jobs):
        def run_unheard(pipelines, workers, report):
            for job in islice((job for one in pipelines for batch in one for job in batch), jobs):
                job()
            raise KeyboardInterrupt

        monkeypatch.setattr("probe.runs.progress.run_pipelines", run_unheard)

    return arrange
