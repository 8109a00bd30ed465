"""The file of a repaired encoder: a copy of its checkpoint, the layer to cut it at, and a fitted change."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from probe.errors import ProbeError
from probe.networks.adapted import Change, adapted
from probe.networks.example import Example
from probe.networks.network import Agent
from probe.store.weights import read_weights, save_weights

FORMAT = "probe-repaired"
_FILE, _CHANGE, _EXAMPLE = "file:", "change:", "example"
# From a checkpoint or a model's name, its assumptions, its factory and an example, to its agent.
Loader = Callable[[Path | str | None, Mapping[str, Any], str | None, Example], Agent]


def _files_of(checkpoint: Path) -> dict[str, bytes]:
    """The bytes of a file or a folder, and of the NAME.data that holds an ONNX export's weights."""
    paths = sorted(checkpoint.rglob("*")) if checkpoint.is_dir() else [checkpoint]
    found = filter(Path.is_file, [*paths, Path(f"{checkpoint}.data")])
    return {path.relative_to(checkpoint.parent).as_posix(): path.read_bytes() for path in found}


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

    @classmethod
    def of(
        cls,
        origin: object,
        model: str | None,
        agent: Agent,
        example: Example,
        layer: str,
        change: Change,
        load: Loader,
    ) -> "Repaired":
        """Copies the checkpoint that `agent` was loaded from, and checks that the copy gives its features."""
        name = origin if isinstance(origin, str) else None
        files = _files_of(origin) if isinstance(origin, Path) else {}
        given = dict(agent.conventions.given)
        copy = cls(name, files, given, model and str(Path(model).absolute()), example, layer, change)
        # What was read from the files beside the checkpoint, such as its normalisation, goes with the copy.
        alone, known = copy.original(load).conventions, agent.conventions.listed()
        beside = {key: one.value for key, one in known.items() if one.value not in (None, alone[key])}
        copy = replace(copy, assume=given | beside)
        copied, own = (one.run(example.observations, [layer])[layer] for one in (copy.original(load), agent))
        if not np.allclose(copied, own, rtol=1e-4, atol=1e-6):
            raise ProbeError(f"A copy of {origin or model} gives other features, so it is not saved.")
        return copy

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
