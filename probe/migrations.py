"""Results folders of format version 1, read as those of version 2.

No stored record is changed, and the old tables are moved aside only once the new ones are in place. So an
upgrade that is killed loses nothing.
"""

import json
import logging
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probe.errors import ProbeError
from probe.store.provenance import digest
from probe.store.records import Document, Records, encoded
from probe.store.summary import read_summary

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)
OLD_SHELVES = ("trainings", "heads", "games")  # their records now go where the maze's did
OLD_TABLES = {"transfer.csv": "runs", "learners.csv": "heads", "games.csv": "games"}  # with their shelves
OLD_TEXT = ["encoder"]
_OLD_SUMMARIES = ("games.json", "learners.json")
_OLD_PAGE = "games.html"
_BASELINES = {"random": "untrained", "input": "raw"}
_MAZE_ID = "probe/Maze-v0"


def as_utf8(content: bytes) -> bytes:
    """A record could hold a file name that is not UTF-8."""
    return encoded(json.loads(content)) if b"\\udc" in content else content


@cache
def _goal_id(row: Any, col: Any, rank: Any) -> str:
    return f"{_MAZE_ID}@{row:.0f},{col:.0f}" if rank else _MAZE_ID


def _maze_runs(key: str, old: Document) -> tuple[str, Document]:
    subject, protocol, maze = old["subject"], old["protocol"], old["maze"]
    label, kind, head = subject["label"], _BASELINES.get(subject["kind"], subject["kind"]), protocol["head"]
    if kind != subject["kind"]:  # the fingerprint of a baseline follows from its name
        label = label | {name: label[name].replace(subject["kind"], kind, 1) for name in ("name", "spec")}
        label["fingerprint"] = digest([label["spec"], label["seed"], maze])
        settings = head, protocol["encoder"], protocol["steps"], old["step_size"], old["seed"]
        key = digest([label["fingerprint"], subject["layer"], maze, *settings])
    shared = {"label": label, "kind": kind, "learner": "maze-dqn", "setup": head, "env": _MAZE_ID}
    shared |= {"seed": old["seed"], "steps": protocol["steps"], "width": subject["width"], "head": head}
    shared |= {"activation": label["activation"], "aux": label["aux"], "step_size": old["step_size"]}
    shared |= {"architecture": label["activation"] or "relu", "details": {"maze": maze}}
    shared["adapter"] = {"layer": subject["layer"], "fine_tune": protocol["encoder"] == "fine-tuned"}
    runs = {}
    for slot, old_run in old["runs"].items():
        rank, row, col = int(slot), old_run["row"], old_run["col"]
        run = runs[slot] = {"row": row, "col": col, "rank": rank, "task": _goal_id(row, col, rank)}
        if curve := old_run.get("curve"):
            run["curve"], run["score"], run["ceiling"] = curve, round(sum(curve), 10), len(curve)
        else:
            run["error"], run["retry"] = old_run.get("error"), bool(old_run.get("retry"))
    return key, {"shared": shared, "runs": runs}


def _head_runs(_: str, old: Document) -> tuple[str, Document]:
    """Their features were not centred, and Stable-Baselines3 got its rewards unscaled."""
    settings = (
        old["settings"] | {"centre": False} | ({} if old["learner"] == "dqn" else {"scale_rewards": False})
    )
    setup, where = digest([old["learner"], sorted(settings.items())]), (old["task_identity"], old["frames"])
    key = digest([old["label"]["fingerprint"], old["layer"], "frozen", *where, setup, old["steps"]])
    kept = (
        "label",
        "kind",
        "learner",
        "env",
        "task",
        "rank",
        "steps",
        "width",
        "architecture",
        "default_layer",
    )
    shared = {name: old[name] for name in kept} | {"setup": setup, "adapter": {"layer": old["layer"]}}
    shared |= {"width": old["width"] or None, "details": {"settings": settings}}
    if old["task_identity"] != old["task"]:
        shared["task_identity"] = old["task_identity"]
    runs = {}
    for seed, run in old["runs"].items():
        runs[seed] = {name: value for name, value in run.items() if name != "device"} | {"seed": int(seed)}
        if not run.get("error"):
            runs[seed]["score"] = sum(run["curve"]) / len(run["curve"])
    return key, {"shared": shared, "runs": runs}


def _training(key: str, old: Document) -> tuple[str, Document]:
    spec = old["spec"]["name"]
    run = {name: old[name] for name in ("seed", "steps", "error", "retry")}
    run["label"] = {"name": f"{spec}-s{old['seed']}", "spec": spec, "fingerprint": old.get("fingerprint", "")}
    run |= {"kind": "trial" if old["purpose"] == "trial" else "training", "learner": "maze-training"}
    run |= {"setup": "", "env": _MAZE_ID, "task": _MAZE_ID, "score": old.get("auc")}
    run["details"] = {name: old[name] for name in ("spec", "converged", "saved_at", "history") if name in old}
    return key, {"shared": run, "runs": {"": {}}}


def _game(key: str, old: Document) -> tuple[str, Document]:
    from probe.encoders.rainbow_checkpoint import as_run  # here, so that tables can be read without PyTorch

    return key, {"shared": as_run(old), "runs": {"": {}}}


def upgraded_record(shelf: str, key: str, record: Document) -> tuple[str, Document]:
    """A file of runs, with the key that they now have."""
    upgrade = {"runs": _maze_runs, "heads": _head_runs, "trainings": _training, "games": _game}[shelf]
    return upgrade(key, record) if record["format_version"] == 1 else (key, record)


def upgraded_rows(rows: "pd.DataFrame") -> "pd.DataFrame":
    """Those of transfer.csv, learners.csv or games.csv as rows of runs.csv. Other tables stay as they are."""
    columns = set(rows)
    if "adapter" in columns or not {"kind", "steps"} <= columns:
        return rows
    if "learner" in columns:
        adapter = (rows["kind"] == "scratch").map({True: "trained", False: "frozen"})
        return rows.rename(columns={"source": "path"}).assign(adapter=adapter)
    rows = rows.rename(columns={"encoder": "adapter", "auc": "score"})
    if {"evaluate_every", "env"} <= columns:
        return rows.assign(learner="rainbow", task=rows["env"])
    for name in {"name", "spec", "head", "encoder", "row", "col", "rank"} - columns:
        raise ValueError(f"there is no column {name!r}")
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, "activation", "curve"])))
    for old, new in _BASELINES.items():
        for name in ("name", "spec", "kind"):
            is_it = rows["kind"] == old
            rows.loc[is_it, name] = rows.loc[is_it, name].map(
                lambda text, o=old, n=new: text.replace(o, n, 1)
            )
    goals = rows[["row", "col", "rank"]].to_numpy(float)
    return rows.assign(
        learner="maze-dqn",
        env=_MAZE_ID,
        task=list(map(_goal_id, *goals.T)),
        setup=rows["head"],
        architecture=rows["activation"].astype(object).fillna("relu"),
        ceiling=rows["curve"].astype(object).str.count(" ").astype(float) + 1,
    )


def upgraded_summary(folder: Path) -> dict[str, Any]:
    """Each table of runs had a summary of its own."""
    summary = read_summary(folder)
    for name in _OLD_SUMMARIES if summary.get("format_version", 1) == 1 else ():
        for key, theirs in read_summary(folder, name).items():
            own = summary.get(key)
            if isinstance(own, list):
                summary[key] = own + theirs
            else:
                summary[key] = theirs | own if isinstance(own, dict) else own or theirs
    return summary


def is_old_snapshot(path: Path, start: bytes) -> bool:
    """Whether a Rainbow run's snapshot has HDF5's signature at its `start`, where a checksum now stands."""
    if is_old := start.startswith(b"\x89HDF"):
        logger.warning(f"{path} has no checksum, so damage would go unseen. Delete it to start afresh.")
    return is_old


def check_old_tables(folder: Path) -> None:
    """Refuse to write runs.csv in place of an old table whose records are gone."""
    for name, shelf in {} if (folder / "runs.csv").exists() else OLD_TABLES.items():
        path = folder / name
        if path.is_file() and path.read_bytes().strip().count(b"\n") and Records(folder / shelf).is_empty():
            raise ProbeError(
                f"{path} holds results, but {folder} has none of the records that it is rebuilt from, "
                "so they would be lost. Choose another folder with --out, or move the table away."
            )


def retire_old_tables(folder: Path) -> None:
    """Once runs.csv and summary.json are written."""
    kept = folder / "kept" / "version-1"
    for path in (folder / name for name in (*OLD_TABLES, *_OLD_SUMMARIES, _OLD_PAGE)):
        if path.is_file() and not (kept / path.name).exists():
            kept.mkdir(parents=True, exist_ok=True)
            path.replace(kept / path.name)
            if path.suffix == ".csv":
                logger.info(f"runs.csv takes the place of {path}, which is kept in {kept}.")
