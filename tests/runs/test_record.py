import json
from dataclasses import replace

import pytest

from probe.encoders.labels import Label
from probe.runs.record import RunFile, RunRecord, packed

RUN = RunRecord(Label("a", "a", "0" * 16), "representation", "dqn", "s", "env", "task", 0, 10)
RUNS = {
    "0": replace(RUN, score=1.5, curve=[1.0, 2.0], extras={"head": "linear", "row": 1}),
    "1": replace(RUN, seed=1, error="it diverged", extras={"head": "linear", "row": 2}),
    "2": replace(RUN, seed=2, score=0.0, tests={"other": 3.0}, extras={"head": "linear", "row": 1}),
    "3": replace(RUN, seed=3, error="no memory", retry=True, extras={"head": "linear", "row": 1}),
}


def test_a_file_gives_back_the_runs_that_were_packed():
    stored = RunFile(json.loads(json.dumps(packed(RUNS))))
    assert dict(stored) == RUNS and stored.example == RUNS["0"] and stored.done == {"0", "2"}
    assert list(stored.all_but({"0", "3"})) == [RUNS["1"], RUNS["2"]]


@pytest.mark.parametrize("fault", [{"seed": None}, {"curve": ["high"]}, {"label": {"name": "b"}}])
def test_a_fault_in_any_run_is_found_when_its_file_is_opened(fault):
    document = packed(RUNS)
    document["runs"]["2"] |= fault
    with pytest.raises(ValueError):
        RunFile(document)
