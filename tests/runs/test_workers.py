"""The processes that do the jobs."""

import os
import subprocess
import sys
import time

from probe.runs.jobs import Done, run_pipelines


def test_a_worker_that_keeps_a_large_encoder_is_not_replaced():
    def job():
        kept = vars(sys).setdefault("kept_by_jobs", [])
        kept.append(b"x" * 320_000_000 if len(kept) == 1 else None)
        time.sleep(1.1 if len(kept) == 2 else 0)  # loky looks at its memory once a second
        return Done(1, (str(os.getpid()),))

    done = []
    run_pipelines([iter([[job]] * 5)], 2, done.append)
    pids = [one.messages[0] for one in done]
    assert len(pids) == 5 and len(set(pids)) <= 2


def test_a_worker_ends_if_its_parent_was_killed_before_it_started():
    with subprocess.Popen([sys.executable, "-c", "pass"]) as parent:  # nothing waits for it yet
        start = f"from probe.runs.jobs import _follow_parent, time; _follow_parent({parent.pid}, 0)"
        worker = subprocess.run([sys.executable, "-c", f"{start}; time.sleep(20)"], capture_output=True)
    assert (worker.returncode, worker.stderr) == (1, b"")
