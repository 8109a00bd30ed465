"""An archive of maze agents without their weights: each one's record, and its features in every state."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from probe.networks.fta import FTA
from probe.store.provenance import check_version

FOLDER = Path("analysis/claims")
ARCHIVE = "agents.npz"

Record = dict[str, Any]


class StoredAgent(NamedTuple):
    """`features` are (states, d) and `q_values` (states, 4), with the states in reading order."""

    record: Record
    features: np.ndarray
    q_values: np.ndarray


def read_records(folder: Path | str) -> dict[str, Record]:
    """By name, every training run that has ended: pilots and those that diverged too."""
    path = Path(folder, ARCHIVE)
    if not path.exists():
        return {}
    with zipfile.ZipFile(path) as archive:
        records = [json.loads(archive.read(name)) for name in archive.namelist() if name.endswith(".json")]
    for record in records:
        check_version(path, record["format_version"])
    return {record["name"]: record for record in records}


def read_agents(folder: Path | str) -> dict[str, StoredAgent]:
    """By name, the agents that can be measured and transferred."""
    agents = {}
    with np.load(Path(folder, ARCHIVE)) as arrays:
        for name, record in read_records(folder).items():
            if record["pilot"] or record["error"]:
                continue
            features = np.ascontiguousarray(arrays[f"{name}/units"], np.float32)
            if record["spec"]["activation"] == "fta":
                features = FTA(record["spec"]["eta"])(torch.from_numpy(features)).numpy()
            agents[name] = StoredAgent(record, features, arrays[f"{name}/q_values"])
    return agents
