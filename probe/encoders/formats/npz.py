"""Weights that `np.savez` wrote."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from probe.encoders.formats.pickles import read_inert


def read_npz(path: Path) -> dict[str, Any]:
    """A dict that was saved whole is a pickle inside the file, and is read as inert data."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                np.lib.format.read_magic(member)
                is_pickle = np.lib.format.read_array_header_1_0(member)[2].hasobject
                content = read_inert(member.read()) if is_pickle else None
                member.seek(0)
                arrays[name.removesuffix(".npy")] = content if is_pickle else np.lib.format.read_array(member)
    return arrays
