"""Networks that come with their own code: live modules, TorchScript, `.pt2` and ONNX.

Their conventions and default layer are settled by watching them run.
"""

import math
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from probe.encoders.formats.heads import C51_ATOMS, MOST_ACTIONS, action_sizes, likely_output, output_doubt
from probe.encoders.formats.input_fitting import scale_guess
from probe.encoders.formats.saved import require_trust
from probe.encoders.formats.weights import MAX_WEIGHTS
from probe.errors import ProbeError
from probe.networks.conventions import (
    ACTIONS,
    EMBEDDING,
    FEATURES,
    LOGITS,
    OTHER_HEAD,
    STATE_VALUE,
    UNSQUASHED,
    Conventions,
)
from probe.networks.example import DIMMEST_PIXELS, Example, check_observations
from probe.networks.graph import SOFTMAX, TANH, GraphNetwork
from probe.networks.inputs import TRIAL_ROWS, ShapeMismatch, prepare, settle_inputs, shape_mismatch
from probe.networks.network import OUTPUT, Agent, Network, fingerprint_of, last_line
from probe.networks.threads import one_thread
from probe.networks.traced import Function, Traced, bare, module_of
from probe.store.provenance import digest

_MOST_DECLARED_VALUES = 100_000_000
_MOST_SHAPES_TRIED = 8


@dataclass(frozen=True)
class Program:
    """`start` raises unless it takes the batch. `declared` is its input's shape, batch first, if known.

    `takes_pixels` says whether its observations are pixels from 0 to 255, where it records that.
    `inputs` names the parts of an observation, if it has names for them.
    """

    format: str
    start: Callable[[Tensor], GraphNetwork]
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

    from probe.networks.onnx_graph import OnnxNetwork, signature_of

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


def _blank_example(program: Program) -> Example:
    """White images, or zeros, of the shape that the program declares, or that one of its weights suggests."""
    suggested = [(one.shape[1], *[84] * (one.ndim - 2)) for one in program.weights() if one.ndim in (2, 4)]
    declared = tuple(size or 0 for size in program.declared[1:])
    for shape in [declared] if declared else list(dict.fromkeys(suggested))[:_MOST_SHAPES_TRIED]:
        if 0 not in shape:
            check_observations(shape, np.dtype(np.uint8))
            example = Example(np.full((TRIAL_ROWS, *shape), 255 if len(shape) == 3 else 0, np.uint8))
            with suppress(ShapeMismatch):
                _start(program, {}, example)
                return example
    raise ProbeError("The shape of its input is unknown. Give --data or --env.")


def _start(
    program: Program, given: Mapping[str, object], example: Example
) -> tuple[GraphNetwork, str | None]:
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
    if len(program.inputs) > 1 and example.shape != declared:
        raise ShapeMismatch(
            f"The observations have shape {example.shape}, but the network takes {declared[0]:,} values: its "
            f"inputs {', '.join(program.inputs)}, each flattened, in one row. Join the parts of a dict "
            "observation in that order with --observation-key A,B."
        ) from errors[0]
    if declared and example.shape != declared:
        raise shape_mismatch(example, f"takes {declared}", program.declared[1]) from errors[0]
    inputs = next((weight.shape[1] for weight in program.weights() if weight.ndim in (2, 4)), None)
    raise shape_mismatch(example, f"fails on them ({last_line(errors[0])})", inputs) from errors[0]


def _lets_pixels_through(
    network: Network, given: Mapping[str, object], layout: str | None, example: Example
) -> bool:
    """Whether white reaches the first layer undivided."""
    trial = Conventions({**given, "scale": 1})
    settle_inputs(trial, 1, layout)
    with torch.no_grad():
        first = network.first_input(prepare(np.full_like(example.observations[:TRIAL_ROWS], 255), trial))
    return first is not None and bool(first.abs().max() > DIMMEST_PIXELS)


def _settle_inputs(
    program: Program, network: Network, layout: str | None, conventions: Conventions, example: Example
) -> dict[str, str]:
    """Pixels are divided by 255, unless the program is seen to do that itself. Returns the doubts."""
    are_pixels = example.white == 255
    if program.takes_pixels is not None and example.observations.dtype == np.uint8:
        are_pixels = program.takes_pixels
    may_be_divided = example.is_image or example.holds_bytes
    undivided = may_be_divided and _lets_pixels_through(network, conventions.given, layout, example)
    settle_inputs(conventions, 255 if are_pixels and undivided else 1, layout)
    doubts = {}
    if undivided and conventions.is_guess("scale") and program.takes_pixels is not False:
        guess = scale_guess(conventions["scale"], example)
        if guess:
            doubts["scale"] = guess
    if example.is_cube and not conventions.given.keys() & {"stored", "layout"}:
        doubts["stored"] = (
            "the observations' shape does not show their layout, and they go in as they are stored. "
            "To turn them, use --assume stored=hwc --assume layout=chw"
        )
    return doubts


def _likely_output(network: GraphNetwork, example: Example) -> str:
    shape, (count, continuous) = network.shapes[OUTPUT], action_sizes(example)
    width, squash = math.prod(shape), network.layers.squash
    if network.default_layer == OUTPUT:
        return FEATURES
    if len(shape) > 1:  # atoms or quantiles for each action
        has_actions = count in shape if count else min(shape) <= MOST_ACTIONS
        return OTHER_HEAD if len(shape) == 2 and has_actions else FEATURES
    if width in (count * C51_ATOMS, 2 * continuous):
        return OTHER_HEAD
    output = likely_output(width, example, bool(squash) or network.returns_several)
    is_choice = squash == SOFTMAX or OUTPUT in network.layers.values
    if network.samples or re.search(r"(?i)(^|_)actions?$", network.output_name):
        if is_choice or "discrete" in network.output_name:
            return LOGITS
        if width != count:
            return OTHER_HEAD if count else ACTIONS
    if output == STATE_VALUE and squash:
        return ACTIONS
    return LOGITS if output == ACTIONS and is_choice else output


def _settle_output(network: GraphNetwork, conventions: Conventions, example: Example) -> dict[str, str]:
    """Choose the default layer by what the output is. Returns the doubts."""
    if network.named_output:
        conventions.read("output", network.named_output)
    if network.has_masks:
        conventions.read("masks", "on")
    has_head, shape = network.default_layer != OUTPUT, network.shapes[OUTPUT]
    output = conventions.assume("output", _likely_output(network, example))
    if output in (FEATURES, EMBEDDING) and conventions.settled["output"].source != "read":
        network.choose_default(OUTPUT)
    if output == ACTIONS:
        may_need_scaling = network.layers.squash == TANH and not network.layers.rescaled
        (conventions.assume if may_need_scaling else conventions.read)("squash", UNSQUASHED)
    if not conventions.is_guess("output"):
        return {}
    if output == FEATURES and len(shape) == 2:
        return {
            "layer": f"its output has {shape[0]} × {shape[1]} values, as a transformer's tokens do, and all "
            "are measured. To measure a pooled vector, return that from the model"
        }
    is_evident = output in (ACTIONS, LOGITS) and (network.returns_several or any(action_sizes(example)))
    return {"output": output_doubt(output, math.prod(shape))} if has_head and not is_evident else {}


def fit(program: Program, conventions: Conventions, example: Example | None) -> Agent:
    """Settle the conventions by watching the program run."""
    if (values := math.prod(size or 1 for size in program.declared)) > _MOST_DECLARED_VALUES:
        raise ProbeError(f"It claims {values:,} input values, and the limit is {_MOST_DECLARED_VALUES:,}.")
    example = example or _blank_example(program)
    network, layout = _start(program, conventions.given, example)
    doubts = _settle_inputs(program, network, layout, conventions, example)
    doubts |= _settle_output(network, conventions, example)
    weights = program.weights()
    if not all(weight.isfinite().all() for weight in weights if weight.ndim == 2):
        raise ProbeError("It has NaN or infinite weights. The training that wrote it probably diverged.")
    operations, readable = network.computation(prepare(example.observations, conventions))
    kind = [list(network.shapes.items()), operations]
    fingerprint = fingerprint_of(kind, weights, conventions)
    chooses = OUTPUT in network.layers.values
    samples = network.samples or (conventions["output"] == LOGITS and "output" not in doubts and not chooses)
    agent = Agent(
        program.format, network, conventions, fingerprint, doubts=doubts, readable=readable, samples=samples
    )
    if readable:
        return agent
    return replace(agent, fingerprint=digest(agent.fingerprint, _fixed_outputs(agent, example)))


def _fixed_outputs(agent: Agent, example: Example) -> dict[str, np.ndarray]:
    """On inputs of many sizes that depend on no data, so that every command finds the same encoder."""
    generator, kind = np.random.default_rng(0), example.observations.dtype
    sizes = np.geomspace(0.1, 1000, 16).reshape(-1, *[1] * len(example.shape))
    fixed = (sizes * generator.normal(size=(len(sizes), *example.shape))).astype(np.float32)
    if kind.kind != "f":
        fixed = (np.abs(fixed).astype(int) % (2 if kind == np.bool_ else 128)).astype(kind)
    layers = {agent.network.default_layer, OUTPUT}
    with one_thread():
        try:
            return agent.run(fixed, layers)
        except Exception:  # the user's code may take only real observations
            return agent.run(example.observations, layers)
