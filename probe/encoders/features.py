"""Plain features files: any `.npz` or `.h5` with `features`, and perhaps `next_features` and `q_values`."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probe.errors import ProbeError
from probe.metrics.sample import Sample, check_size
from probe.store.arrays import open_arrays
from probe.store.columns import Column, row_bytes
from probe.store.containers import reading

ARRAYS = ("features", "next_features", "q_values")
_MOST_LABEL_BYTES = 8192  # per row


class Features(NamedTuple):
    """`others` are the small arrays with as many rows: labels, `episodes`, or a table's `cells`."""

    sample: Sample
    others: dict[str, np.ndarray]


def listing(names: Collection[str]) -> str:
    return ", ".join([*names][:12]) + (", ..." if len(names) > 12 else "") or "nothing"


def is_label(column: Column) -> bool:
    return column.dtype.kind in "biufSU" and row_bytes(column) <= _MOST_LABEL_BYTES


def features_in(columns: Mapping[str, Column]) -> Features:
    if "features" not in columns:
        is_dataset = any("obs" in name for name in columns)
        hint = " For a dataset, name a network and pass this with --data." * is_dataset
        raise ProbeError(f"There is no array named `features`. It holds: {listing(columns)}.{hint}")
    names = [name for name in ARRAYS if name in columns]
    for name in names:
        check_size(name, columns[name].shape)
    sample = Sample(**{name: columns[name][:] for name in names})
    others = {
        name: column[:]
        for name, column in columns.items()
        if name not in ARRAYS and column.shape[:1] == sample.features.shape[:1] and is_label(column)
    }
    return Features(sample, others)


def read_features(path: Path) -> Features:
    with open_arrays(path) as columns, reading(path):
        return features_in(columns)
