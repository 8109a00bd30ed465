"""Checkpoints, recognised by their content. A new layout is a module and an entry in `_LAYOUTS`."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from probe.encoders.formats import cleanrl, d3rlpy, kaixhin, pfrl, plain, rsl_rl, sb3, tianshou, torch_ac
from probe.encoders.formats.assembly import assemble
from probe.encoders.formats.blueprint import Blueprint
from probe.encoders.formats.checks import checked
from probe.encoders.formats.factory import call_factory, fill
from probe.encoders.formats.normalisation import use_stored
from probe.encoders.formats.own import own_agent, own_rainbow
from probe.encoders.formats.program_fitting import fit
from probe.encoders.formats.programs import (
    load_exported,
    load_onnx,
    load_torchscript,
    python_program,
)
from probe.encoders.formats.saved import check_file, load_saved
from probe.encoders.formats.sb3_observations import decoded
from probe.encoders.formats.vec_normalize import use_statistics
from probe.encoders.formats.vision import is_model_name, load_pretrained
from probe.encoders.formats.weights import Weights
from probe.encoders.maze_checkpoint import Checkpoint, read_checkpoint
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint, read_rainbow
from probe.errors import ProbeError
from probe.networks.conventions import Conventions
from probe.networks.inputs import Example
from probe.networks.network import Agent
from probe.networks.traced import Function
from probe.store.containers import Container, container_of, reading

_LAYOUTS = (kaixhin, sb3, tianshou, pfrl, torch_ac, cleanrl)
_PROGRAMS = {"torchscript": load_torchscript, "pt2": load_exported, "onnx": load_onnx}
_WEIGHTS = ("torch", "legacy", "safetensors", "sb3", "d3")
NETWORK_CONTAINERS = (*_WEIGHTS, *_PROGRAMS)
_FOREIGN = {
    "npy": "is a single array. Save features as np.savez(path, features=...).",
    "pickle": "is a plain pickle, and not a checkpoint. Save it with torch.save or np.savez.",
    "tar": "is in torch.save's old tar format, which cannot be read safely. "
    "Load it with torch.load(path, weights_only=False) if you trust it, and save it again.",
    "npz": "holds arrays, and not a network.",
    "hdf5": "holds arrays, and not a PyTorch network.",
    "other": "is not a checkpoint that probe knows (torch.save, safetensors, Stable-Baselines3, TorchScript, "
    "torch.export, ONNX), nor an .npz or .h5 file with `features`.",
}


@dataclass(frozen=True)
class LoadOptions:
    """`assume` overrides conventions, and `model` is a `FILE.py:FACTORY`."""

    assume: Mapping[str, object] = field(default_factory=dict)
    trust: bool = False
    model: str | None = None


def checkpoint_in(folder: Path) -> Path | None:
    """The network in a folder that PFRL has saved an agent to."""
    return (
        folder / "model.pt"
        if (folder / "model.pt").is_file() and (folder / "optimizer.pt").is_file()
        else None
    )


def recorded_keys(source: object, options: LoadOptions) -> str | None:
    """The parts of a dict observation that a checkpoint says it takes, as --observation-key names them."""
    if not isinstance(source, Path) or options.model or not source.is_file() or container_of(source) != "sb3":
        return None
    with reading(source):
        return sb3.dict_keys(source)


def _saved(path: Path, container: Container, trust: bool) -> tuple[Any, dict[str, Any] | None]:
    """What holds the weights, and the agent's settings if the file has them."""
    if container == "sb3":
        return sb3.read_zip(path, trust)
    if container == "d3":
        return d3rlpy.read_d3(path, trust)
    return load_saved(path, container, trust), None


def _known_layout(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """A library's names are not its alone, so a layout that leaves layers over is another's."""
    for layout in _LAYOUTS:
        blueprint = layout.recognise(weights, conventions)
        if blueprint:
            left = [name for name in weights.layers() if name not in (*blueprint.layers, *blueprint.unused)]
            return None if any(f"{name}.weight" in weights.left_over() for name in left) else blueprint
    return None


def _blueprint(
    weights: Weights, d3_settings: dict[str, Any] | None, conventions: Conventions, example: Example | None
) -> Blueprint:
    blueprint = d3rlpy.describe(weights, d3_settings, conventions, example)
    if blueprint:
        return blueprint
    weights.unwrap()
    return (
        rsl_rl.describe(weights, conventions, example)
        or _known_layout(weights, conventions)
        or plain.describe(weights, conventions, example)
    )


def _from_file(path: Path, options: LoadOptions, conventions: Conventions, example: Example | None) -> Agent:
    container = container_of(path)
    if not options.model and (checkpoint := read_checkpoint(path)):
        return own_agent(checkpoint, example)
    if not options.model and (rainbow := read_rainbow(path)):
        return own_rainbow(rainbow, example)
    if container in _FOREIGN:
        raise ProbeError(f"{path} {_FOREIGN[container]}")
    with path.open("rb") as file:
        check_file(file)
    if container in _PROGRAMS:
        if options.model:
            raise ProbeError("It is a whole program, and not weights for --model to load. Leave one out.")
        return fit(_PROGRAMS[container](path, options.trust), conventions, example)
    saved, settings = _saved(path, container, options.trust)
    if isinstance(saved, nn.Module) and not options.model:
        return fit(python_program(saved, "a pickled module"), conventions, example)
    weights = Weights(saved, conventions, ordered=container != "safetensors")
    zip_settings = settings if container == "sb3" else None
    if zip_settings:
        sb3.read_init(weights, zip_settings, conventions)
    if options.model:
        doubts = {}
        if zip_settings:
            doubts = use_statistics(
                path, zip_settings, decoded(zip_settings["observation_space"]), conventions
            )
        return _doubting(_from_factory(options.model, weights, conventions, example), doubts)
    weights.discard_targets()
    weights.join_noisy_layers()
    weights.open_memories()
    doubts = use_stored(weights, conventions, example)
    if zip_settings:
        blueprint = sb3.describe(weights, zip_settings, path, conventions, example)
    else:
        blueprint = _blueprint(weights, settings, conventions, example)
    return _doubting(assemble(weights, blueprint, conventions, example), doubts)


def _doubting(agent: Agent, doubts: Mapping[str, str]) -> Agent:
    return replace(agent, doubts=agent.doubts | dict(doubts))


def _from_factory(
    reference: str, weights: Weights | None, conventions: Conventions, example: Example | None
) -> Agent:
    function = call_factory(reference)
    doubts = fill(function, weights, conventions, example) if weights else {}
    agent = fit(python_program(function, f"the factory {reference}"), conventions, example)
    return _doubting(replace(agent, set_aside=weights.set_aside if weights else []), doubts)


def load_agent(
    source: Path | str | Function | Checkpoint | RainbowCheckpoint | None,
    options: LoadOptions,
    example: Example | None = None,
) -> Agent:
    """The agent in `source`, fitted to the observations of `example`.

    `source` is a checkpoint, a pretrained model's name such as `timm:resnet18.a1_in1k`, a live module or
    function, an agent of ours, or None for what `options.model` builds.
    """
    conventions = Conventions(options.assume)
    if isinstance(source, str | Path) and is_model_name(str(source)):
        if options.model:
            raise ProbeError(
                f"{source} is a whole model, and not weights for --model to load. Leave one out."
            )
        return checked(load_pretrained(str(source), conventions, example), example)
    if isinstance(source, str | Path):
        source = Path(source)
        source = checkpoint_in(source) or source
    with reading(source) if isinstance(source, Path) else nullcontext():
        if isinstance(source, Path):
            agent = _from_file(source, options, conventions, example)
        elif isinstance(source, Checkpoint):
            agent = own_agent(source, example)
        elif isinstance(source, RainbowCheckpoint):
            agent = own_rainbow(source, example)
        elif source is not None:
            agent = fit(python_program(source, "a Python object"), conventions, example)
        elif options.model:
            agent = _from_factory(options.model, None, conventions, example)
        else:
            raise ProbeError("Name a checkpoint, or a factory with --model FILE.py:FACTORY.")
        sb3.follow_library(agent)
        for name, read in conventions.overridden.items():
            agent.doubts[f"given {name}"] = (
                f"its file says {name}={read.text}, but --assume overrides that, as it does for every encoder"
            )
        return checked(agent, example)
