"""The files that `probe collect` writes."""

import json
from dataclasses import replace
from pathlib import Path

import h5py

from probe.data.collecting import FORMAT
from probe.data.dataset import MAX_EPISODES, Dataset, ReadOptions, check_count, whole_episodes
from probe.store.arrays import hdf5_columns
from probe.store.provenance import check_version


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
