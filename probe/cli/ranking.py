"""Runs and their ranking, as every command prints them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from probe.cli.output import cell, print_next, print_table, stdout

_SHOWN = [
    *["name", "task", "seed", "score", "final", "random"],
    *["jump_start", "auc_ratio", "steps_to_baseline", "samples_saved"],
]


def span(ends: Sequence[float | None] | None) -> str:
    """A number, or a range. Ends that round alike are given once."""
    from probe.report.wording import number  # here, as --help needs no pandas

    if not ends or ends[0] is None:
        return cell(None)
    texts = (number(end) if isinstance(end, float) else f"{end:,}" for end in ends if end is not None)
    return " to ".join(dict.fromkeys(texts))


def print_answer(found: Mapping[str, Any], unsaid: Collection[str] = ()) -> None:
    """The answer, and the notes that do not repeat it, but for those on the `unsaid` topics."""
    stdout.print(found["answer"])
    for topic, note in found["notes"].items():
        if topic not in unsaid and note not in (found["answer"], found["notes"].get("best")):
            stdout.print(note, style="yellow")
    stdout.print()


def _cells(row: Mapping[str, Any], first: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """The title and the content of each cell after a row's name. The `first` row decides the columns."""
    yield "layer", row["layer"] or ""
    yield from [("rank", row["rank"]), ("could be", span(row["rank_interval"]))]
    yield from [("score", span([row["score"]])), ("could be", span(row["score_interval"]))]
    yield "runs", row["runs"]
    if "gap" in first:
        yield "training", span([row["train_score"]])
        yield from [("gap", span([row["gap"]])), ("could be", span(row["gap_interval"]))]
    for key, title in (("by_demos", "{} demos"), ("by_env", "{}")):
        if len(first.get(key, ())) > 1:
            yield from ((title.format(part), span([row[key].get(part)])) for part in first[key])


def print_ranking(found: Mapping[str, Any]) -> None:
    print_answer(found)
    first = found["ranking"][0]
    rows = ([row["name"], *(content for _, content in _cells(row, first))] for row in found["ranking"])
    print_table([found["unit"], *(title for title, _ in _cells(first, first))], rows)
    stdout.print(f"\n{found['meaning']} The intervals are {found['level']:.0%} ones.")


def print_runs(runs: Sequence[dict[str, Any]]) -> None:
    columns = [name for name in _SHOWN if any(run.get(name) is not None for run in runs)]
    print_table(columns, ([run.get(name) for name in columns] for run in runs))


def print_ending(runs: Sequence[dict[str, Any]], out: Path) -> None:
    """Where any learner's runs are, and what to do next."""
    for run in runs:
        if run.get("checkpoint"):
            stdout.print(f"Saved {run['checkpoint']}")
    where = f"Every run is in {out / 'runs.csv'}."
    if any(run["kind"] != "scratch" and "jump_start" in run.get("notes", ()) for run in runs):
        stdout.print(f"{where} No Scratch run has these settings. Repeat the command with --baselines.")
    else:
        print_next(f"{where} {{}} puts them on a page.", "report", out)
