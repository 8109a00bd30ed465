"""Our own Rainbow agents, and their files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, StringConstraints, ValidationError

from probe.errors import ProbeError
from probe.networks.chain import Chain
from probe.networks.rainbow import Architecture, build
from probe.store.containers import reading
from probe.store.provenance import digest
from probe.store.weights import Arrays, export_weights, read_weights, save_weights

FORMAT = "probe-rainbow"


Digest = Annotated[str, StringConstraints(pattern="^[0-9a-f]{16}$")]


class _Parent(BaseModel):
    name: str
    spec: str
    fingerprint: Digest
    env: str | None


class _Record(BaseModel):
    """What is relied on in the record of a run. Its digests name files."""

    key: Digest
    setup: Digest
    fingerprint: Digest | None = None
    name: str
    spec: str
    kind: Literal["scratch", "transplant", "transfer"]
    encoder: Literal["trained", "frozen", "fine-tuned"]
    env: str
    network: Literal["data-efficient", "canonical", "mlp"]
    steps: int
    seed: int
    layers: int
    parent: _Parent | None
    changes: dict[str, float]
    settings: dict[str, float]
    error: str | None
    retry: bool


def check_record(record: dict[str, Any]) -> None:
    try:
        _Record.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ProbeError(f"It is damaged: its record's {place} is not valid. {first['msg']}.") from error


def recipe_of(record: Mapping[str, Any]) -> str:
    """Stands for all that decides an agent's weights but its seed."""
    parent = record["parent"] and record["parent"]["fingerprint"]
    return digest([parent, *(record[name] for name in ("env", "setup", "steps", "layers", "encoder"))])


def as_run(record: Mapping[str, Any]) -> dict[str, Any]:
    """Rainbow's own record of a run, in the form that the runs of every learner are stored in."""
    curve = [fmean(games) for games in record.get("scores", ())] or None
    label = {name: record[name] for name in ("name", "spec")} | {
        "fingerprint": record.get("fingerprint") or ""
    }
    return {
        "label": label,
        "learner": "rainbow",
        "task": record["env"],
        "adapter": {
            "layer": record["layer"],
            "fine_tune": record["encoder"] == "fine-tuned",
            "moved": record["layers"],
        },
        **{name: record[name] for name in ("kind", "setup", "env", "seed", "steps", "error", "retry")},
        "score": curve and sum(curve),
        "curve": curve,
        "details": {
            name: value for name, value in record.items() if name not in ("format_version", "versions")
        },
    }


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
        check_record(content["record"])
        return RainbowCheckpoint(
            Architecture(**content["architecture"]), content["weights"], content["record"]
        )
