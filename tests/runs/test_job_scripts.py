"""What may go into a Slurm job script."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("table", "out", "cause"),
    [
        ('partition = "short\\nlong"', "results", "`partition`"),
        ('account = "lab\\r"', "results", "`account`"),
        ('options = { comment = """two\nlines""" }', "results", "`comment`"),
        ("", "two\nlines", "results folder"),
    ],
)
def test_a_line_break_is_refused(probe, monkeypatch, table, out, cause):
    monkeypatch.setenv("PATH", "")  # so that no Slurm is reached
    Path("study.toml").write_text(f'[[specs]]\nactivation = "relu"\n[slurm]\n{table}')
    assert probe("study", "study.toml", "--executor", "slurm", "--out", out).refused(cause, "line break")
