"""Running probe as a real process, for tests that signal it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

TABLES = ("representations.csv", "transfer.csv", "training.csv", "tasks.csv")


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


def records(folder, kind="runs"):
    names = os.listdir(Path(folder, kind)) if Path(folder, kind).is_dir() else []
    return sorted(Path(folder, kind, name) for name in names if name.endswith(".json"))


def tables(folder):
    return {name: Path(folder, name).read_text() for name in TABLES}
