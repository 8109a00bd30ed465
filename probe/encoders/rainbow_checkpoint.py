"""Our own Rainbow agents, and their files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from probe.errors import ProbeError
from probe.networks.chain import Chain
from probe.networks.rainbow import Architecture, build
from probe.store.containers import reading
from probe.store.provenance import digest
from probe.store.weights import Arrays, export_weights, read_weights, save_weights
from probe.tasks.names import check_recorded_id

FORMAT = "probe-rainbow"


@dataclass(frozen=True)
class RainbowCheckpoint:
    """`record` says how it was trained, and how it scored."""

    architecture: Architecture
    weights: Arrays
    record: dict[str, Any]

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.architecture.model_dump(mode="json"), self.weights)

    def network(self) -> Chain:
        chain = build(self.architecture)
        expected = {name: weights.shape for name, weights in chain.named_parameters()}
        if expected != {name: array.shape for name, array in self.weights.items()}:
            raise ProbeError("Its weights do not fit its architecture.")
        chain.load_state_dict(
            {name: torch.tensor(array) for name, array in self.weights.items()}, strict=False
        )
        return chain

    def save(self, path: Path, transitions: Arrays | None = None) -> None:
        """As `.pt`, or with `transitions` as `.h5`."""
        description = {"architecture": self.architecture.model_dump(mode="json"), "record": self.record}
        if transitions is None:
            save_weights(path, FORMAT, description, self.weights)
        else:
            export_weights(path, FORMAT, description, self.weights, transitions)


def read_rainbow(path: Path) -> RainbowCheckpoint | None:
    if path.is_dir() or (content := read_weights(path, FORMAT)) is None:
        return None
    with reading(path):
        return RainbowCheckpoint(
            Architecture(**content["architecture"]), content["weights"], content["record"]
        )


def rainbow_env(path: Path, trust: bool) -> str | None:
    """Where a Rainbow agent of ours was trained."""
    rainbow = read_rainbow(path)
    with reading(path):
        return check_recorded_id(rainbow.record["env"], trust) if rainbow else None
