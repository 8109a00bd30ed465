"""The file of a repaired encoder: a copy of its checkpoint, the layer to cut it at, and a fitted change."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from probe.errors import ProbeError
from probe.networks.adapted import Change, adapted
from probe.networks.inputs import Example
from probe.networks.network import Agent
from probe.store.weights import read_weights, save_weights

FORMAT = "probe-repaired"
_FILE, _CHANGE, _EXAMPLE = "file:", "change:", "example"
# From a checkpoint or a model's name, its assumptions, its factory and an example, to its agent.
Loader = Callable[[Path | str | None, Mapping[str, Any], str | None, Example], Agent]


@dataclass(frozen=True)
class Repaired:
    """All that it takes to build the encoder again.

    Attributes:
        origin: A pretrained model's name, if it is one.
        files: The bytes of the checkpoint, by their path.
        assume, model: As the options of those names.
        example: What the checkpoint was fitted to.
    """

    origin: str | None
    files: Mapping[str, bytes]
    assume: Mapping[str, Any]
    model: str | None
    example: Example
    layer: str
    change: Change

    def original(self, load: Loader) -> Agent:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self.files.items():
                if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                    raise ProbeError(f"It is damaged: it holds a file named {name!r}.")
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            origin = Path(folder, next(iter(self.files)).partition("/")[0]) if self.files else self.origin
            own = {name: one for name, one in self.assume.items() if name != "statistics"}  # another file
            return load(origin, own, self.model, self.example)

    def agent(self, load: Loader) -> Agent:
        agent = self.original(load)
        agent = replace(agent, network=agent.network.for_runs(self.layer, frozen=False))
        agent = adapted(agent, self.layer, self.change)
        return replace(agent, format=f"{agent.format}, repaired by probe")

    def save(self, path: Path) -> None:
        record = {name: getattr(self, name) for name in ("origin", "assume", "model", "layer")}
        record |= {
            "change": self.change.name,
            "actions": [self.example.action_count, self.example.action_width],
        }
        arrays = {_FILE + name: np.frombuffer(content, np.uint8) for name, content in self.files.items()}
        arrays |= {_CHANGE + name: array for name, array in self.change.arrays().items()}
        observations = self.example.observations
        record["observation_type"] = observations.dtype.name
        save_weights(path, FORMAT, {"record": record}, arrays | {_EXAMPLE: observations.astype(float)})


def read_repaired(path: Path) -> Repaired | None:
    if path.is_dir() or (content := read_weights(path, FORMAT)) is None:
        return None
    record, arrays = content["record"], content["weights"]

    def under(prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    files = {name: array.tobytes() for name, array in under(_FILE).items()}
    example, change = (
        Example(arrays[_EXAMPLE].astype(record["observation_type"]), *record["actions"]),
        Change(record["change"], under(_CHANGE)),
    )
    return Repaired(
        record["origin"], files, record["assume"], record["model"], example, record["layer"], change
    )
