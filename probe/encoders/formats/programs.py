"""Networks that come with their own code: live modules, TorchScript, `.pt2` and ONNX."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from probe.encoders.formats.outputs import likely_output
from probe.encoders.formats.saved import require_trust
from probe.encoders.formats.weights import MAX_WEIGHTS
from probe.errors import ProbeError
from probe.networks.conventions import EMBEDDING, FEATURES, Q_VALUES, Conventions
from probe.networks.inputs import (
    DIMMEST_PIXELS,
    TRIAL_ROWS,
    Example,
    check_observations,
    prepare,
    settle_inputs,
    shape_mismatch,
)
from probe.networks.network import OUTPUT, Agent, Network, fingerprint_of, last_line
from probe.networks.threads import one_thread
from probe.networks.traced import Function, Traced, bare, module_of
from probe.store.provenance import digest

if TYPE_CHECKING:
    from probe.networks.onnx_graph import OnnxNetwork

_MOST_DECLARED_VALUES = 100_000_000


@dataclass(frozen=True)
class Program:
    """`start` raises unless it takes the batch. `declared` is its input's shape, batch first, if known."""

    format: str
    start: Callable[[Tensor], "Traced | OnnxNetwork"]
    weights: Callable[[], list[Tensor]]
    declared: tuple[int | None, ...] = ()


def _trace(function: Function, rows: int | None, inputs: Tensor) -> Traced:
    """Programs that were saved for a robot often take one observation at a time."""
    if rows:
        return Traced(function, inputs[torch.arange(rows) % len(inputs)], fixed=True)
    try:
        return Traced(function, inputs)
    except Exception:
        return Traced(function, inputs[:1], fixed=True)


def python_program(function: Function, format: str, declared: tuple[int | None, ...] = ()) -> Program:
    function = bare(function)

    def weights() -> list[Tensor]:
        return [value for value in module_of(function).state_dict().values() if isinstance(value, Tensor)]

    return Program(format, partial(_trace, function, declared[0] if declared else None), weights, declared)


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
    try:
        import onnx

        from probe.networks.onnx_graph import OnnxNetwork, declared_shape
    except ImportError as error:
        raise ProbeError(
            'Reading ONNX needs an extra. In the probe folder, run: pip install ".[onnx]"'
        ) from error
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if (count := sum(math.prod(tensor.dims) for tensor in model.graph.initializer)) > MAX_WEIGHTS // 2:
        raise ProbeError(f"It claims {count:,} weights, and the limit for ONNX is {MAX_WEIGHTS // 2:,}.")
    onnx.load_external_data_for_model(model, str(path.parent))

    def weights() -> list[Tensor]:
        return [
            torch.tensor(onnx.numpy_helper.to_array(one).astype(np.float32))
            for one in model.graph.initializer
        ]

    return Program("ONNX", partial(OnnxNetwork, model), weights, declared_shape(model))


def _blank_example(program: Program) -> Example:
    """White images, or zeros, of the shape that the program declares, or that its first weights suggest."""
    suggested = ((one.shape[1], *[84] * (one.ndim - 2)) for one in program.weights() if one.ndim in (2, 4))
    shape = tuple(size or 0 for size in program.declared[1:]) or next(suggested, (0,))
    if 0 in shape:
        raise ProbeError("The shape of its input is unknown. Give --data or --env.")
    check_observations(shape, np.dtype(np.uint8))
    return Example(np.full((TRIAL_ROWS, *shape), 255 if len(shape) == 3 else 0, np.uint8))


def _start(
    program: Program, given: Mapping[str, object], example: Example
) -> "tuple[Traced | OnnxNetwork, str | None]":
    """The network, and the first layout that it takes: images as they are stored, or else turned round."""
    errors = []
    for layout in [example.layout, "hwc" if example.layout == "chw" else "chw"][: 1 + example.is_image]:
        trial = Conventions(given)
        settle_inputs(trial, example.white or 1, layout)
        try:
            return program.start(prepare(example.observations[:TRIAL_ROWS], trial)), layout
        except ProbeError:
            raise
        except Exception as error:  # the user's own code may raise anything
            errors.append(error)
    declared = tuple(size or "any" for size in program.declared[1:])
    if declared and example.shape != declared:
        raise shape_mismatch(example, f"takes {declared}") from errors[0]
    raise shape_mismatch(example, f"fails on them ({last_line(errors[0])})") from errors[0]


def _lets_pixels_through(
    network: Network, given: Mapping[str, object], layout: str | None, example: Example
) -> bool:
    """Whether white reaches the first layer undivided."""
    trial = Conventions({**given, "scale": 1})
    settle_inputs(trial, 1, layout)
    with torch.no_grad():
        first = network.first_input(prepare(np.full_like(example.observations[:TRIAL_ROWS], 255), trial))
    return first is not None and bool(first.abs().max() > DIMMEST_PIXELS)


def fit(program: Program, conventions: Conventions, example: Example | None) -> Agent:
    """Settle the conventions by watching the program run."""
    if (values := math.prod(size or 1 for size in program.declared)) > _MOST_DECLARED_VALUES:
        raise ProbeError(f"It claims {values:,} input values, and the limit is {_MOST_DECLARED_VALUES:,}.")
    example = example or _blank_example(program)
    network, layout = _start(program, conventions.given, example)
    divide = example.white == 255 and _lets_pixels_through(network, conventions.given, layout, example)
    settle_inputs(conventions, 255 if divide else 1, layout)
    if isinstance(network, Traced) and network.names_features:
        conventions.read("output", Q_VALUES if network.names_q_values else FEATURES)
    policy = network.layers.squashed or network.returns_several
    has_head = network.default_layer != OUTPUT and len(network.shapes[OUTPUT]) <= 1
    width = math.prod(network.shapes[OUTPUT])
    output = conventions.assume("output", likely_output(width, example, policy) if has_head else FEATURES)
    if output in (FEATURES, EMBEDDING) and conventions.settled["output"].source != "read":
        network.choose_default(OUTPUT)
    weights = program.weights()
    if not all(weight.isfinite().all() for weight in weights if weight.ndim == 2):
        raise ProbeError("It has NaN or infinite weights. The training that wrote it probably diverged.")
    operations, readable = network.computation(prepare(example.observations, conventions))
    kind = [list(network.shapes.items()), operations]
    agent = Agent(
        program.format, network, conventions, fingerprint_of(kind, weights, conventions), readable=readable
    )
    if readable:
        return agent
    with one_thread():
        outputs = agent.run(example.observations, {network.default_layer, OUTPUT})
    return replace(agent, fingerprint=digest(agent.fingerprint, outputs))
