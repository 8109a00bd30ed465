"""The file of `probe collect`: whole episodes end to end, each with its final observation."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from probe.data.dataset import MAX_EPISODES, Dataset, ReadOptions, check_count, whole_episodes
from probe.store.arrays import hdf5_columns
from probe.store.atomic import replacing
from probe.store.hdf5 import new_hdf5
from probe.store.provenance import FORMAT_VERSION, check_version, library_versions

FORMAT = "probe-transitions"
_BLOCK = 256
_CHUNK_BYTES = 1 << 14


class Step(NamedTuple):
    """`info` describes `observation`. `first` marks the start of an episode."""

    observation: np.ndarray
    info: Mapping[str, Any]
    first: bool
    action: np.ndarray
    reward: float
    next_observation: np.ndarray
    terminated: bool
    truncated: bool


def _append(file: h5py.File, name: str, rows: list[Any]) -> None:
    array = np.asarray(rows)
    if name not in file:
        chunk = (max(1, _CHUNK_BYTES // array[0].nbytes), *array.shape[1:])
        options = {"chunks": chunk, "compression": "gzip", "compression_opts": 1, "fletcher32": True}
        file.create_dataset(name, data=array, maxshape=(None, *array.shape[1:]), **options)
    else:
        file[name].resize(len(file[name]) + len(array), axis=0)
        file[name][-len(array) :] = array


def _label(value: object) -> np.ndarray | None:
    """A number or a short array of them."""
    if not isinstance(value, int | float | np.generic | np.ndarray):
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "biuf" and 0 < array.size <= 1024 else None


def _append_labels(file: h5py.File, block: list[Step], names: set[str]) -> None:
    """An entry of `info` is kept only if every step has it, alike in shape and kind."""
    for name in sorted(names):
        values, path = [_label(step.info.get(name)) for step in block], f"infos/{name}"
        forms = {None if value is None else (value.shape, value.dtype.kind) for value in values}
        if path in file:
            forms.add((file[path].shape[1:], file[path].dtype.kind))
        if len(forms) == 1 and None not in forms:
            _append(file, path, values)
        else:
            names.remove(name)
            file.pop(path, None)


def save_transitions(path: Path, steps: Iterable[Step], settings: Mapping[str, object]) -> list[int]:
    """Write a block at a time, and return each episode's number of steps."""
    steps, lengths, labels = iter(steps), list[int](), None
    with replacing(path) as temporary, new_hdf5(temporary) as (file, check_disk):
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
        file.attrs.update(settings=json.dumps(settings), versions=json.dumps(library_versions()))
        while block := list(islice(steps, _BLOCK)):
            observations = []
            for step in block:
                if step.first:
                    lengths.append(0)
                    observations.append(step.observation)
                lengths[-1] += 1
                observations.append(step.next_observation)
            _append(file, "observations", observations)
            _append(file, "actions", [step.action for step in block])
            _append(file, "rewards", [float(step.reward) for step in block])
            _append(file, "terminated", [step.terminated for step in block])
            _append(file, "truncated", [step.truncated for step in block])
            if labels is None:
                labels = {name for name in block[0].info if isinstance(name, str) and "/" not in name}
            _append_labels(file, block, labels)
            check_disk()
        file["episode_steps"] = lengths
    return lengths


def read_collected(file: h5py.File, options: ReadOptions) -> Dataset | None:
    if file.attrs.get("format") != FORMAT:
        return None
    check_version(Path(file.filename), file.attrs.get("format_version"))
    columns = hdf5_columns(file)
    observations, steps = columns.pop("observations"), columns.pop("episode_steps")
    check_count("episodes", steps.shape[0], MAX_EPISODES)
    del columns["truncated"]
    settings = json.loads(file.attrs["settings"])
    dataset = whole_episodes("probe collect", observations, steps[:], columns, settings["action_count"])
    return replace(dataset, env=settings.get("env"), random_policy=settings.get("epsilon") == 1)
