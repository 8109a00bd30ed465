"""What a file is: a network with its layers and conventions, a dataset, or features."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from probe.data.dataset import Dataset, ReadOptions
from probe.data.formats import open_dataset
from probe.encoders.features import read_features
from probe.encoders.formats import LoadOptions, checkpoint_in, is_model_name, load_agent
from probe.encoders.formats.own import read_own
from probe.encoders.sampling import TRANSITIONS, Sampling, sampled
from probe.errors import ProbeError
from probe.networks.chain import Chain
from probe.networks.network import Agent
from probe.store.arrays import open_arrays
from probe.store.containers import container_of
from probe.tasks.names import MAZE_ID

Description = dict[str, Any]


def describe_agent(agent: Agent) -> Description:
    network = agent.network
    activations = network.activations() if isinstance(network, Chain) else {}
    layers = [
        {
            "name": name,
            "shape": list(network.shapes[name]),
            "activation": activations.get(name),
            "default": name == network.default_layer,
        }
        for name in dict.fromkeys([*network.profile, *network.shapes])
    ]
    return {
        "kind": "network",
        "format": agent.format,
        "fingerprint": agent.fingerprint,
        "input_shape": list(network.input_shape),
        "layers": layers,
        "conventions": agent.conventions.document(),
        "set_aside": agent.set_aside,
        "notes": agent.doubts,
    }


def describe_dataset(dataset: Dataset) -> Description:
    notes = dataset.draw("it", TRANSITIONS).doubts if dataset.size > 1 else {}
    if dataset.successor is None:
        notes["steps"] = "it has no next observations or episode ends, so states are not paired"
    return {
        "kind": "dataset",
        "format": dataset.format,
        "episodes": len(dataset.steps),
        "steps": dataset.size,
        "observation_shape": list(dataset.observations.shape[1:]),
        "observation_dtype": str(dataset.observations.dtype),
        "labels": list(dataset.labels),
        "notes": notes,
    }


def _describe_arrays(path: Path, reading: ReadOptions) -> Description:
    with ExitStack() as files:
        if path.is_file() and "features" in files.enter_context(open_arrays(path)):
            sample, others = read_features(path)
            shapes = {name: list(array.shape) for name, array in sample.arrays().items()}
            return {"kind": "features", "format": "features", **shapes, "labels": list(others), "notes": {}}
        return describe_dataset(files.enter_context(open_dataset(path, reading)))


def _holds_arrays(path: Path) -> bool:
    if is_model_name(str(path)):
        return False
    if path.is_dir():
        return not checkpoint_in(path)
    return container_of(path) in ("hdf5", "npz") and not read_own(path)


def describe(
    path: Path | None, options: LoadOptions, sampling: Sampling, check_episodes: int | None = None
) -> Description:
    """A network is fitted to the observations of `sampling`, if it names any.

    With `check_episodes`, the alternatives to its guesses are played too, for so many episodes each.
    """
    holds_arrays = path is not None and _holds_arrays(path)
    if check_episodes and (holds_arrays or not sampling.env):
        raise ProbeError("--check plays a network, and so needs a checkpoint and --env ID.")
    if path and holds_arrays:
        return _describe_arrays(path, sampling.reading)
    if sampling.env in (None, MAZE_ID) and not check_episodes:
        with sampled(sampling) as transitions:
            example = transitions.example if transitions else None
            return describe_agent(load_agent(path, options, example, asks=False))
    from probe.encoders.checking import check
    from probe.encoders.playing import Actor, acting

    actor = Actor(str(sampling.env), path, options, maze=sampling.maze)
    with acting(actor, finds_activation=not check_episodes) as (_, agent):
        assert agent is not None
        description = describe_agent(agent)
    if check_episodes:
        description["check"] = check(actor, check_episodes, sampling.seed)
    return description
