"""All that a run needs to go on after a kill, in one HDF5 file."""

import hashlib
import json
import logging
from io import BufferedRandom, BufferedReader
from pathlib import Path
from typing import Any

import h5py
import torch

from probe import migrations
from probe.errors import ProbeError
from probe.store.atomic import replacing
from probe.store.containers import reading
from probe.store.hdf5 import new_hdf5
from probe.store.provenance import FORMAT_VERSION, check_version
from probe.training.rainbow.compiled import CompiledUpdater
from probe.training.rainbow.plain import PlainUpdater
from probe.training.rainbow.replay import Replay

logger = logging.getLogger(__name__)
Updater = CompiledUpdater | PlainUpdater
_PREFIX_BYTES = 512  # which HDF5 leaves to us. They start with a checksum of the rest.


def _engine(learner: Updater) -> str:
    """Engines lay their arrays out differently, and so does one engine on different processors."""
    name = "PlainLearner" if isinstance(learner, PlainUpdater) else "CompiledLearner"  # part of the format
    return json.dumps([name, [list(array.shape) for array in learner.arrays().values()]])


def _checksum(file: BufferedReader | BufferedRandom) -> bytes:
    file.seek(_PREFIX_BYTES)
    return hashlib.file_digest(file, "sha256").digest()


def save_snapshot(path: Path, learner: Updater, replay: Replay, progress: dict[str, Any]) -> None:
    with replacing(path) as temporary:
        with new_hdf5(temporary, userblock_size=_PREFIX_BYTES) as (file, _):
            file.attrs.update(format="probe-snapshot", format_version=FORMAT_VERSION)
            file["engine"], file["progress"] = _engine(learner), json.dumps(progress)
            for name, array in learner.arrays().items():
                file[f"learner/{name}"] = torch.as_tensor(array).cpu().numpy()
            for name, array in replay.state().items():
                file[f"replay/{name}"] = array
        with temporary.open("r+b") as raw:
            checksum = _checksum(raw)
            raw.seek(0)
            raw.write(checksum)


def can_resume(path: Path) -> bool:
    """Whether there is a snapshot, and it is whole. A damaged one is named and removed."""
    if not path.exists():
        return False
    with reading(path), path.open("rb") as file:
        start = file.read(hashlib.sha256().digest_size)
        if start == _checksum(file) or migrations.is_old_snapshot(path, start):
            return True
    logger.warning(f"{path} is damaged, so its run starts again.")
    path.unlink(missing_ok=True)
    return False


def restore_snapshot(path: Path, learner: Updater, replay: Replay) -> dict[str, Any]:
    """Returns the `progress` that was saved."""
    try:
        with reading(path), h5py.File(path, "r", locking=False) as file:
            check_version(path, file.attrs.get("format_version"))
            if file["engine"].asstr()[()] != _engine(learner):
                raise ProbeError(f"{path} was written on another kind of device or processor.")
            for name, array in learner.arrays().items():
                torch.as_tensor(array).copy_(torch.as_tensor(file[f"learner/{name}"][()]))
            replay.restore(file["replay"])
            return dict(json.loads(file["progress"][()]))
    except ProbeError as error:
        raise ProbeError(f"Cannot resume. {error} Delete that file to start the run again.") from error
