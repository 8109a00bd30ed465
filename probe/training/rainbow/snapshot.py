"""All that a run needs to go on after a kill, in one HDF5 file."""

import json
from pathlib import Path
from typing import Any

import h5py
import torch

from probe.errors import ProbeError
from probe.store.atomic import replacing
from probe.store.containers import reading
from probe.store.provenance import FORMAT_VERSION, check_version
from probe.training.rainbow.model import Updater
from probe.training.rainbow.replay import Replay


def _engine(learner: Updater) -> str:
    """Engines lay their arrays out differently, and so does one engine on different processors."""
    return json.dumps([type(learner).__name__, [list(array.shape) for array in learner.arrays().values()]])


def save_snapshot(path: Path, learner: Updater, replay: Replay, progress: dict[str, Any]) -> None:
    # Through a Python file, so that a full disk is an OSError.
    with replacing(path) as temporary, temporary.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs.update(format="probe-snapshot", format_version=FORMAT_VERSION)
        file["engine"], file["progress"] = _engine(learner), json.dumps(progress)
        for name, array in learner.arrays().items():
            file[f"learner/{name}"] = torch.as_tensor(array).cpu().numpy()
        for name, array in replay.state().items():
            file[f"replay/{name}"] = array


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
