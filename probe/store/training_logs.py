"""The logs of a training as a table: Stable-Baselines3's three kinds, and TensorBoard's event files."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from probe.errors import ProbeError
from probe.store.containers import reading
from probe.store.table_reader import Sheet, column_key, read_table

LOG = "log_folder"  # the column that says which log a row is from
USUAL_SCORES = ("eval/mean_reward", "rollout/ep_rew_mean", "charts/episodic_return")
_STEP = "time/total_timesteps"
_EPISODES_AVERAGED = 100  # as in Stable-Baselines3's rollout/ep_rew_mean
_OF_ONE_COPY = re.compile(r"\d+\.monitor\.csv")
_PATTERNS = ("progress.csv", "*monitor.csv", "evaluations.npz", "*tfevents*")


def _read_csv(path: Path) -> pd.DataFrame:
    sheet = read_table(path)
    for name in sheet.unreadable.keys() & {"r", "l", _STEP, *USUAL_SCORES}:
        raise ProbeError(sheet.unreadable[name])
    return sheet.rows


def _recent_mean(values: pd.Series) -> pd.Series:
    return values.rolling(_EPISODES_AVERAGED, min_periods=1).mean()


def _monitors(path: Path) -> pd.DataFrame:
    """The copies of a vector environment write a file each, and each takes its share of the steps."""
    files = [path]
    if _OF_ONE_COPY.fullmatch(path.name):
        files = sorted(one for one in path.parent.iterdir() if _OF_ONE_COPY.fullmatch(one.name))
    parts = [_read_csv(one) for one in files]
    if not all({"r", "l"} <= set(part) for part in parts):
        raise ProbeError(f"{path} is no log of Stable-Baselines3, which has the columns r and l, or {_STEP}.")
    episodes = pd.concat([part.assign(step=len(files) * part["l"].cumsum()) for part in parts])
    episodes = episodes.sort_values("step", kind="stable", ignore_index=True)
    means = {
        "rollout/ep_rew_mean": _recent_mean(episodes["r"]),
        "rollout/ep_len_mean": _recent_mean(episodes["l"]),
    }
    return pd.DataFrame({"step": episodes["step"], **means}).drop_duplicates("step", keep="last")


def _evaluations(path: Path) -> pd.DataFrame:
    names = {
        "results": "eval/mean_reward",
        "ep_lengths": "eval/mean_ep_length",
        "successes": "eval/success_rate",
    }
    with reading(path), np.load(path) as arrays:
        if not {"timesteps", "results"} <= set(arrays):
            raise ProbeError("It has no `timesteps` and `results`, as an EvalCallback's evaluations.npz has.")
        means = {column: arrays[name].mean(axis=1) for name, column in names.items() if name in arrays}
        return pd.DataFrame({"step": arrays["timesteps"], **means})


def _events(path: Path) -> pd.DataFrame:
    try:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError as error:
        raise ProbeError(
            'Reading event files needs an extra. In the probe folder, run: pip install ".[tensorboard]"'
        ) from error
    rows = []
    with reading(path):
        for event in EventFileLoader(str(path)).Load():
            for value in event.summary.value:
                number = make_ndarray(value.tensor) if not value.tensor.tensor_shape.dim else None
                if number is not None and number.dtype.kind in "iuf":
                    rows.append((event.step, column_key(value.tag), float(number)))
    values = pd.DataFrame(rows, columns=["step", "tag", "value"])
    of_episodes = values["tag"].str.startswith("charts/episodic_")  # CleanRL logs each episode
    values.loc[of_episodes, "value"] = values[of_episodes].groupby("tag")["value"].transform(_recent_mean)
    return values.groupby(["step", "tag"])["value"].last().unstack().reset_index()


def _read_log(path: Path) -> pd.DataFrame:
    """Rows of numbers by `step`, under the folder that holds them."""
    if "tfevents" in path.name:
        table = _events(path)
    elif path.suffix == ".npz":
        table = _evaluations(path)
    elif _STEP in (table := _read_csv(path)):
        table = table.drop(columns="step", errors="ignore").rename(columns={_STEP: "step"})
    else:
        table = _monitors(path)
    numbers = table.select_dtypes("number").replace([np.inf, -np.inf], np.nan)
    return numbers.assign(**{LOG: str(path.resolve().parent)})


def _read_logs(folder: Path) -> pd.DataFrame:
    """Every log below `folder`. Where several in one folder have a column, it comes from one kind of log."""
    found: dict[Path, list[pd.DataFrame]] = defaultdict(list)
    for pattern in _PATTERNS:
        taken = {place: set[str]().union(*logs) - {"step", LOG} for place, logs in found.items()}
        copies_read = set()
        for path in sorted(folder.rglob(pattern)):
            if _OF_ONE_COPY.fullmatch(path.name):
                if path.parent in copies_read:
                    continue
                copies_read.add(path.parent)
            if path.is_file() and path.stat().st_size:
                log = _read_log(path)
                found[path.parent].append(log.drop(columns=[*taken.get(path.parent, ())], errors="ignore"))
    if not found:
        raise ProbeError(f"{folder} has no log: no {', '.join(_PATTERNS[:-1])} or event file.")
    return pd.concat([log for logs in found.values() for log in logs], ignore_index=True)


def read_table_or_logs(path: Path, text: Collection[str] = (), most_rows: int | None = None) -> Sheet:
    """As `read_table`. A training's log, or a folder of them, gives a row for every step that was logged."""
    if path.is_dir():
        return Sheet(_read_logs(path))
    if not (path.is_file() and (path.suffix == ".npz" or "tfevents" in path.name)):
        sheet = read_table(
            path, text, None if path.name.endswith(("progress.csv", "monitor.csv")) else most_rows
        )
        columns = set(sheet.rows)
        # Logs that a user has joined have labels, and are a table like any other.
        if not (_STEP in columns or {"r", "l"} <= columns) or columns & {"seed", *text}:
            return sheet
    return Sheet(_read_log(path))
