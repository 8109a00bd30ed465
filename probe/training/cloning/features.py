"""The features of demonstrations, which are kept on disk so that no frame is encoded twice."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from probe.store.atomic import replacing
from probe.tracking import track
from probe.training.cloning.demonstrations import Demonstrations, in_batches
from probe.training.heads.inputs import Encode, encode_all

FOLDER = "features"  # in a results folder
MOST_BYTES = 4_000_000_000


def encoded(demonstrations: Demonstrations, encode: Encode) -> np.ndarray:
    """(F, width), of each distinct frame."""
    rows = demonstrations.rows
    batches = track(demonstrations.batches(), len(in_batches(rows)), f"Encoding {len(rows):,} frames")
    return np.concatenate([encode_all(encode, batch) for batch in batches])


def _make_room(folder: Path, needed: int) -> None:
    """Remove the files that have gone unused for longest."""
    with suppress(OSError):  # another process is doing the same
        for path in sorted(folder.glob("*.npy"), key=os.path.getmtime, reverse=True):
            if (needed := needed + path.stat().st_size) > MOST_BYTES:
                path.unlink()


def encoded_once(demonstrations: Demonstrations, encode: Encode, path: Path) -> np.ndarray:
    """As `encoded`, but from `path` if that holds them."""
    with suppress(OSError, ValueError, EOFError):  # it is missing or damaged
        os.utime(path)
        return np.asarray(np.load(path))
    features = encoded(demonstrations, encode)
    if features.nbytes <= MOST_BYTES:
        _make_room(path.parent, features.nbytes)
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.save(file, features)
    return features
