import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probe.runs.plan import Part
from probe.runs.study import open_study
from probe.runs.study_file import find_study


def left(probe, study):
    status = probe("study", study, "--status", "--json").json
    return status["training"]["left"], status["transfer"]["left"]


def test_the_thesis_preset_holds_the_thesiss_runs(tmp_path):
    study = open_study(find_study("thesis"), tmp_path)
    chapter_5 = {lineage.parents[0].learner.spec.name for lineage in study.plan[:33]}
    runs = study.survey().runs
    assert sum(run.arm.label.spec in chapter_5 and run.learner.head != "linear" for run in runs) == 142_725
    agents = sum(len(lineage.parents) for lineage in study.plan)
    assert len(runs.records) + 4 * agents < 3000  # files


def test_the_small_thesis_preset(probe):
    agents = (33 + 6 + 3 + 1) * 3
    baselines, every_goal = (2 + 3 + 1) * 3 * 12 + 3 * 4, 2 * (173 - 12)
    linear = (4 + 2) * 3 * 4  # four specs, and the two Scratches that they are set against
    assert left(probe, "thesis-small") == (agents, agents * 12 + baselines + linear + every_goal)
    assert not Path("analysis").exists()


def test_a_dry_run_counts_and_times_without_writing(probe):
    estimate = probe("study", "quick", "--dry-run", "--json").json
    assert (estimate["training_runs"], estimate["transfer_runs"]) == left(probe, "quick")
    assert estimate["core_hours"] > 0
    assert 1e6 < estimate["disk_bytes"] < 1e8
    assert not Path("analysis").exists()


def test_init_writes_a_study_whose_commented_keys_are_real(probe):
    assert probe("study", "--init").code == 0
    assert left(probe, "study.toml") == (12, (12 + 6) * 12)
    assert probe("study", "--init").refused("study.toml exists")
    text = re.sub(r"^# (\w+ = )", r"\1", Path("study.toml").read_text(), flags=re.M)
    Path("all.toml").write_text(text.replace('["relu", "fta"]', '"fta"').replace('["none", "vf1"]', '"vf1"'))
    Path("my_maze.txt").write_text("....\n....\n...G")
    assert left(probe, "all.toml") == (6, (4 + 2) * 12)


def test_a_study_as_people_type_and_save_it(probe):
    typed = '\ufeffseeds = [0, 1]\r\n[specs]\r\nactivation = "FTA"\r\n'
    typed += 'aux = "da-o+cr-o"\r\nsettings.cr-o.beta = [1, 2]\r\n'
    Path("study.toml").write_bytes(
        f'{typed}[transfer]\r\ngoals = "9, 9"\r\nsteps = 1e5\r\nstep_sizes = 1e-3\r\n'.encode()
    )
    assert left(probe, "study.toml") == (4, 4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs [[specs]]"),
        ("seed = 1\n[[specs]]", "Did you mean 'seeds'"),
        (
            "[[specs]]\n[[specs]]\nactivaton = 'fta'",
            "specs #2: Unknown key 'activaton'. Did you mean 'activation'",
        ),
        ("[[specs]]\ngoals = 'all'", "belongs under [[transfer]]"),
        ("[[specs]]\naux = 'vf6'", "Did you mean"),
        ("[[specs]]\naux = []", "at least 1 item"),
        ("[[specs]]\naux = vf5", "line 2"),
        ("[[specs]]\n[transfer]\nonly = 'fta-*'", "'fta-*'"),
        ("[[specs]]\n[transfer]\ngoals = '2,0'", "in a wall"),
        ("[[specs]]\n[transfer]\nsteps = -1", "from 1 to"),
        ("[[specs]]\n[transfer]\nhead = 'deep'", "Unknown head"),
        ("seeds = 1.5\n[[specs]]", "Cannot read the seeds"),
        ("maze = 'gone.txt'\n[[specs]]", "gone.txt"),
        (f"seeds = '0-999'\n[[specs]]\nstep_size = {list(range(1, 99))}", "10,000 agents"),
        (
            f"seeds = '0-999'\n[[specs]]\n[transfer]\nstep_sizes = {list(range(1, 99))}",
            "5,000,000 transfer runs",
        ),
    ],
    ids=range(15),
)
def test_a_wrong_study_file(probe, text, cause):
    Path("study.toml").write_text(text)
    assert probe("study", "study.toml").refused("study.toml", cause)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["quik"], "Did you mean 'quick'"),
        (["gone.toml"], "no study file gone.toml"),
        (["quick", "--shard", "4/3"], "--shard '4/3'"),
        (["quick", "--shard", "0/0"], "--shard '0/0'"),
        ([], "Name a study"),
    ],
)
def test_wrong_arguments(probe, arguments, cause):
    assert probe("study", *arguments).refused(cause)


@given(count=st.integers(1, 30), first=st.integers(0, 1), before=st.integers(0, 99))
def test_parts_cover_every_run_once_whether_counted_from_0_or_1(count, first, before):
    keys = [run.key for run in open_study(find_study("quick"), Path("nowhere")).survey().runs]
    parts = [Part.parse(f"{index}/{count}").of(keys, before) for index in range(first, count + first)]
    assert sorted(key for part in parts for key in part) == sorted(keys)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_slurms_memory_is_a_number_or_false(probe):
    for value, code in (("false", 0), ("0.5", 0), ("0", 2), ('"lots"', 2)):
        Path("s.toml").write_text(f"transfer = []\n[[specs]]\n[slurm]\nmemory_gb = {value}")
        outcome = probe("study", "s.toml", "--status")
        assert (outcome.code, "False" in outcome.err) == (code, False)
