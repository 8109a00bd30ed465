"""Networks that come with their own code: live modules, TorchScript, `.pt2` and ONNX."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from probe.encoders.formats.saved import require_trust
from probe.encoders.formats.weights import MAX_WEIGHTS
from probe.errors import ProbeError
from probe.networks.traced import Function, Traced, bare, module_of

if TYPE_CHECKING:
    from probe.networks.onnx_graph import OnnxNetwork


@dataclass(frozen=True)
class Program:
    """`start` raises unless it takes the batch. `declared` is its input's shape, batch first, if known.

    `takes_pixels` says whether its observations are pixels from 0 to 255, where it records that.
    `inputs` names the parts of an observation, if it has names for them.
    """

    format: str
    start: Callable[[Tensor], "Traced | OnnxNetwork"]
    weights: Callable[[], list[Tensor]]
    declared: tuple[int | None, ...] = ()
    takes_pixels: bool | None = None
    inputs: tuple[str, ...] = ()


def _trace(function: Function, rows: int | None, inputs: Tensor) -> Traced:
    """Programs that were saved for a robot often take one observation at a time."""
    if rows:
        return Traced(function, inputs[torch.arange(rows) % len(inputs)], fixed=True)
    try:
        return Traced(function, inputs)
    except Exception:
        return Traced(function, inputs[:1], fixed=True)


def _takes_pixels(module: nn.Module) -> bool | None:
    """A features extractor of Stable-Baselines3 keeps its space, and its policy divides only images."""
    space = getattr(module, "_observation_space", None)
    if space is None or not hasattr(space, "low"):
        return None
    bounded = np.all(space.low == 0) and np.all(space.high == 255)
    return bool(bounded and space.dtype == np.uint8 and len(space.shape) == 3)


def python_program(function: Function, format: str, declared: tuple[int | None, ...] = ()) -> Program:
    function = bare(function)

    def weights() -> list[Tensor]:
        return [value for value in module_of(function).state_dict().values() if isinstance(value, Tensor)]

    start = partial(_trace, function, declared[0] if declared else None)
    return Program(format, start, weights, declared, _takes_pixels(module_of(function)))


def load_torchscript(path: Path, trust: bool) -> Program:
    require_trust(trust, "a TorchScript program")
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        return python_program(torch.jit.load(file, map_location="cpu"), "TorchScript")


def load_exported(path: Path, trust: bool) -> Program:
    require_trust(trust, "a torch.export program")
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        program = torch.export.load(file)
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    shape = inputs[0].meta["val"].shape
    return python_program(
        program.module(), "torch.export", tuple(n if type(n) is int else None for n in shape)
    )


def load_onnx(path: Path, trust: bool) -> Program:
    """An ONNX graph holds only standard operations, so it needs no trust."""
    import onnx

    from probe.networks.onnx_graph import OnnxNetwork
    from probe.networks.onnx_signature import signature_of

    model = onnx.load(path, format="protobuf", load_external_data=False)
    if (count := sum(math.prod(tensor.dims) for tensor in model.graph.initializer)) > MAX_WEIGHTS // 2:
        raise ProbeError(f"It claims {count:,} weights, and the limit for ONNX is {MAX_WEIGHTS // 2:,}.")
    onnx.load_external_data_for_model(model, str(path.parent))

    def weights() -> list[Tensor]:
        return [
            torch.tensor(onnx.numpy_helper.to_array(one).astype(np.float32))
            for one in model.graph.initializer
        ]

    signature = signature_of(model)
    inputs = tuple(value.name for value in signature.observations)
    return Program("ONNX", partial(OnnxNetwork, model), weights, signature.shape, inputs=inputs)
