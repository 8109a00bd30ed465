"""Datasets of transitions, recognised by their content and never loaded whole."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from probe.data.collecting import read_collected
from probe.data.dataset import Dataset, ReadOptions
from probe.data.formats.episodes import (
    data_file,
    is_arrow_folder,
    read_arrow_folder,
    read_d3rlpy,
    read_imitation,
    read_minari,
    read_robomimic,
)
from probe.data.formats.flat import read_flat
from probe.errors import ProbeError
from probe.store.arrays import open_arrays, open_hdf5
from probe.store.columns import Column
from probe.store.containers import container_of, reading

_HDF5_READERS = (read_collected, read_minari, read_d3rlpy, read_robomimic)


def dataset_in(columns: Mapping[str, Column], options: ReadOptions) -> Dataset:
    return read_imitation(columns) or read_flat(columns, options)


@contextmanager
def open_dataset(path: Path, options: ReadOptions | None = None) -> Iterator[Dataset]:
    options = options or ReadOptions()
    if is_arrow_folder(path):
        with reading(path):
            trajectories = read_arrow_folder(path)
        yield trajectories
        return
    if (path / "meta" / "info.json").is_file():
        raise ProbeError(
            f"{path} is a LeRobot dataset, which probe does not read. Save its frames as np.savez(path, "
            "observations=..., actions=..., episodes=...), with `episode_index` as the episodes."
        )
    path = data_file(path) if path.is_dir() else path
    if (container := container_of(path)) not in ("hdf5", "npz"):
        what = "a pickle, which could run code" if container == "pickle" else "not a dataset that probe reads"
        raise ProbeError(
            f"{path} is {what}. Save it as np.savez(path, observations=..., next_observations=...)."
        )
    with ExitStack() as files:
        with reading(path):
            dataset = None
            if container == "hdf5":
                file = files.enter_context(open_hdf5(path))
                if "maxsize" in file.attrs:
                    raise ProbeError(
                        "It is a Tianshou ring buffer, whose rows are not all filled or in order. "
                        "Take batch = buffer[buffer.sample_indices(0)], and save it as np.savez(path, "
                        '**{key: batch[key] for key in ("obs", "obs_next", "act", "rew", "terminated", '
                        '"truncated")}).'
                    )
                dataset = next(filter(None, (read(file, options) for read in _HDF5_READERS)), None)
            dataset = dataset or dataset_in(files.enter_context(open_arrays(path)), options)
        yield dataset
