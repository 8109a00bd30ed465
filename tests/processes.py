"""Running probe as a real process, for tests that signal it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

TABLES = ("representations.csv", "runs.csv", "training.csv", "tasks.csv")


def start(*arguments, **options):
    """In a session of its own, by which its workers can be found."""
    command = [sys.executable, "-m", "probe", *map(str, arguments)]
    # A background shell ignores Ctrl-C.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    )


def finish(process):
    _, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def survivors(process):
    listing = subprocess.run(
        ["ps", "-A", "-o", "pgid=,stat=,pid="], capture_output=True, text=True, check=True
    )
    rows = map(str.split, listing.stdout.splitlines())
    return [int(pid) for group, state, pid in rows if int(group) == process.pid and not state.startswith("Z")]


def records(folder, learner=None, shelf="runs"):
    names = os.listdir(Path(folder, shelf)) if Path(folder, shelf).is_dir() else []
    paths = sorted(Path(folder, shelf, name) for name in names if name.endswith(".json"))
    return [
        path for path in paths if not learner or json.loads(path.read_bytes())["shared"]["learner"] == learner
    ]


def tables(folder):
    """A table is written once it has rows."""
    found = {name: Path(folder, name).read_text() for name in TABLES if Path(folder, name).exists()}
    assert found
    return found
