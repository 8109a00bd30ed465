"""Checkpoints, recognised by their content. A new container is a module and an entry in `_ARRAYS`."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from probe.encoders.features import NAME_THE_WEIGHTS
from probe.encoders.formats import d3rlpy, sb3
from probe.encoders.formats.activations import settle_activation
from probe.encoders.formats.assembly import network_in
from probe.encoders.formats.checks import checked
from probe.encoders.formats.factory import call_factory, fill
from probe.encoders.formats.keras import read_keras
from probe.encoders.formats.kernels import weights_in
from probe.encoders.formats.own import own_agent, read_own
from probe.encoders.formats.pickles import read_inert
from probe.encoders.formats.programs import (
    fit,
    load_exported,
    load_onnx,
    load_torchscript,
    python_program,
)
from probe.encoders.formats.saved import SavedFile, check_file, load_saved, read_msgpack, read_npz, read_orbax
from probe.encoders.formats.sb3_observations import use_statistics
from probe.encoders.formats.vision import load_pretrained
from probe.encoders.formats.vision_libraries import is_model_name
from probe.encoders.formats.weights import Weights
from probe.encoders.maze_checkpoint import Checkpoint
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint
from probe.encoders.repaired import Loader, Repaired, read_repaired
from probe.errors import ProbeError
from probe.networks.conventions import Conventions
from probe.networks.example import Example
from probe.networks.inputs import shape_mismatch, takes
from probe.networks.network import Agent
from probe.networks.traced import Function
from probe.store.containers import Container, container_of, reading

_PROGRAMS = {"torchscript": load_torchscript, "pt2": load_exported, "onnx": load_onnx}
_ARRAYS: dict[Container, Callable[[Path], object]] = {
    "msgpack": read_msgpack,
    "orbax": read_orbax,
    "weights-npz": read_npz,
    "pickle": lambda path: read_inert(path.read_bytes()),
}
_WEIGHTS = ("torch", "legacy", "safetensors", "sb3", "d3", "keras", "orbax", "weights-npz")
_SORTED = ("safetensors", "msgpack", "orbax")  # these lose the order of the layers
_IN_A_FOLDER = (
    *("_METADATA", "default/_METADATA", "checkpoint", "default/checkpoint"),
    *(
        "module_state.pkl",
        "learner_group/learner/rl_module/*/module_state.pkl",
        "policies/*/policy_state.pkl",
    ),
)
_MOST_SEARCHED_BYTES = 1 << 28
_FOREIGN = {
    "npy": "is a single array. Save features as np.savez(path, features=...).",
    "tar": "is in torch.save's old tar format, which cannot be read safely. "
    "Load it with torch.load(path, weights_only=False) if you trust it, and save it again.",
    "npz": f"holds arrays, and not a network. {NAME_THE_WEIGHTS}",
    "hdf5": f"holds arrays, and not a network that Keras saved. {NAME_THE_WEIGHTS}",
    "other": "is not a checkpoint that probe knows (torch.save, safetensors, Stable-Baselines3, TorchScript, "
    "torch.export, ONNX, Flax, Keras, RLlib), nor an .npz or .h5 file with `features`.",
}


@dataclass(frozen=True)
class LoadOptions:
    """`assume` overrides conventions, and `model` is a `FILE.py:FACTORY`."""

    assume: Mapping[str, object] = field(default_factory=dict)
    trust: bool = False
    model: str | None = None


def holds_network(path: Path) -> bool:
    """Whether a file is a checkpoint, by its content. Pickles and msgpack hold much else, and are opened."""
    container = container_of(path)
    if container not in ("pickle", "msgpack"):
        return container in (*_WEIGHTS, *_PROGRAMS)
    with suppress(ProbeError), reading(path):
        if path.stat().st_size <= _MOST_SEARCHED_BYTES:
            return bool(weights_in(_ARRAYS[container](path), True).layers())
    return False


def checkpoint_in(folder: Path) -> Path | None:
    """The network in a folder that PFRL, Orbax or RLlib has saved one agent to."""
    if (folder / "model.pt").is_file() and (folder / "optimizer.pt").is_file():
        return folder / "model.pt"
    for pattern in _IN_A_FOLDER if folder.is_dir() else ():
        found = [one for one in folder.glob(pattern) if one.is_file()]
        with suppress(ProbeError):
            if len(found) == 1 and container_of(found[0]) in _ARRAYS:
                return found[0]
    return None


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
    if container == "keras":
        return read_keras(path)
    if container == "pickle" and b"_load_from_bytes" in path.read_bytes():
        raise ProbeError(
            "It is a plain pickle of PyTorch's tensors, and loading those can run any code. If you trust it, "
            "open it with pickle.load, and save the weights with torch.save(state_dict, path)."
        )
    return _ARRAYS[container](path) if container in _ARRAYS else load_saved(path, container, trust), None


def _from_file(path: Path, options: LoadOptions, conventions: Conventions, example: Example | None) -> Agent:
    container = container_of(path)
    if not options.model and (checkpoint := read_own(path)):
        return own_agent(checkpoint, example)
    if repaired := read_repaired(path):
        return _from_repaired(repaired, options, example)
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
    weights = weights_in(saved, ordered=container not in _SORTED)
    if conventions["part"]:
        weights.keep_part(conventions.assume("part", None))
    zip_settings = settings if container == "sb3" else None
    if zip_settings:
        sb3.read_init(weights, zip_settings, conventions)
    if options.model:
        if weights.channels_last:  # the factory says what kind of norm each is
            scales = [name for name in weights.tensors if name.endswith(".scale")]
            weights.rename({name: name.removesuffix("scale") + "weight" for name in scales})
        doubts = use_statistics(path, zip_settings, conventions) if zip_settings else {}
        return _doubting(_from_factory(options.model, weights, conventions, example), doubts)
    return network_in(weights, SavedFile(path, container, saved, settings), conventions, example)


def _with_activation(
    path: Path, options: LoadOptions, conventions: Conventions, example: Example | None, asks: bool
) -> Agent:
    def with_other(name: str) -> Agent:
        return _from_file(path, options, Conventions({**options.assume, "activation": name}), example)

    agent = _from_file(path, options, conventions, example)
    return settle_activation(agent, with_other, example, asks) if agent.activation_is_habit else agent


def loader(trust: bool) -> Loader:
    return lambda origin, assume, model, example: load_agent(
        origin, LoadOptions(assume, trust, model), example
    )


def _from_repaired(repaired: Repaired, options: LoadOptions, example: Example | None) -> Agent:
    if repaired.origin and not is_model_name(repaired.origin):
        raise ProbeError(f"It is damaged: {repaired.origin!r} is no pretrained model's name.")
    if repaired.model and not (options.model or options.trust):
        raise ProbeError(f"It is built by the code {repaired.model}. If you trust its author, add --trust.")
    agent = replace(repaired, model=options.model or repaired.model).agent(loader(options.trust))
    if other := [name for name, one in options.assume.items() if one != agent.conventions[name]]:
        raise ProbeError(
            f"Its repair was fitted with another {other[0]}. Explain the original again, with that --assume."
        )
    if example and not takes(agent.network.input_shape, example, agent.conventions):
        raise shape_mismatch(example, f"takes observations of shape {repaired.example.shape}")
    return agent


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
    asks: bool = True,
) -> Agent:
    """The agent in `source`, fitted to the observations of `example`.

    `source` is a checkpoint, a pretrained model's name such as `timm:resnet18.a1_in1k`, a live module or
    function, an agent of ours, or None for what `options.model` builds. With `asks`, an activation that
    nothing settles is refused, and otherwise it is guessed.
    """
    conventions = Conventions(options.assume)
    if isinstance(source, str | Path) and is_model_name(str(source)):
        if options.model:
            raise ProbeError(
                f"{source} is a whole model, and not weights for --model to load. Leave one out."
            )
        few = example and replace(example, observations=example.observations[:2])  # each one is slow
        return checked(load_pretrained(str(source), conventions, example), few)
    if isinstance(source, str | Path):
        source = Path(source)
        source = checkpoint_in(source) or source
    with reading(source) if isinstance(source, Path) else nullcontext():
        if isinstance(source, Path):
            agent = _with_activation(source, options, conventions, example, asks)
        elif isinstance(source, Checkpoint | RainbowCheckpoint):
            agent = own_agent(source, example)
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
