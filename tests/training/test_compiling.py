"""How the kernels are compiled."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from numba.core.event import install_recorder
from probe.kernels.adam import Adam, adam_step

first, second, weights = np.zeros((3, 64), np.float32)
print("ready", flush=True)
input()
with install_recorder("numba:compile") as compiled:
    adam_step(Adam(first, second, 0.5), weights, np.ones(64, np.float32), 1, 0)
names = {event.data["dispatcher"].__name__ for _, event in compiled.buffer}
print(f"{weights[0]:.3f}", *sorted(names & {"adam_step", "flush_moments"}))
"""


def test_of_two_processes_one_compiles_and_makes_nothing_apart_of_a_callee(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    pair = [subprocess.Popen([sys.executable, "-c", SCRIPT], env=env, **pipes) for _ in range(2)]
    assert [one.stdout.readline() for one in pair] == ["ready\n"] * 2
    for one in pair:
        print(file=one.stdin, flush=True)
    assert sorted(one.communicate()[0].strip() for one in pair) == ["-0.500", "-0.500 adam_step"]
