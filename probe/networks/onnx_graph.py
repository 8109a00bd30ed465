"""An ONNX policy as a plain function of its observation, with layers, run by ONNX Runtime."""

import copy
import hashlib
import math
import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from probe.errors import ProbeError
from probe.networks.agent import seeded
from probe.networks.graph import (
    BOUND,
    CHOICE,
    JOIN,
    SOFTMAX,
    TANH,
    Computation,
    GraphNetwork,
    Kind,
    Operation,
    Returned,
    find_layers,
)
from probe.networks.initialising import gain_by_name, redraw
from probe.networks.network import OUTPUT, in_fixed_batches

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN"}
_RECURRENT = ("LSTM", "GRU", "RNN")
_FUNCTIONS = {"Tanh": TANH, "Softmax": SOFTMAX, "LogSoftmax": SOFTMAX, "ArgMax": CHOICE, "Concat": JOIN}
_FUNCTIONS |= dict.fromkeys(["Sigmoid", "Clip"], BOUND)
_KINDS: dict[Kind, set[str]] = {
    "activation": {"Tanh", "Softmax", "LogSoftmax"}
    | {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Sigmoid", "Softplus", "Mish", "Clip"}
    | {"HardSwish", "HardSigmoid", "Swish", "Erf"},
    "pointwise": {"Add", "Sub", "Mul", "Div", "Neg", "Pow", "Abs"},
    "norm": {"BatchNormalization", "LayerNormalization", "GroupNormalization", "InstanceNormalization"},
    "view": {"Flatten", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Cast", "Dropout"},
}


def _sizes(value: onnx.ValueInfoProto, rows: int = 1) -> list[int]:
    """Its shape, with `rows` for a first axis of any size."""
    dims = value.type.tensor_type.shape.dim
    return [dim.dim_value or (1 if axis else rows) for axis, dim in enumerate(dims)]


def _number_type(value: onnx.ValueInfoProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _without_sampling(model: onnx.ModelProto) -> tuple[onnx.ModelProto, bool]:
    """A copy that takes the likeliest action and adds no noise, and whether the original did otherwise."""
    nodes, samples = [], False
    for node in model.graph.node:
        if node.op_type not in ("RandomNormalLike", "Multinomial"):
            nodes.append(node)
            continue
        samples, between = True, f"{node.output[0]}/before"
        if node.op_type == "Multinomial":
            kind = next((one.i for one in node.attribute if one.name == "dtype"), onnx.TensorProto.INT32)
            nodes.append(helper.make_node("ArgMax", node.input, [between], axis=1))
            nodes.append(helper.make_node("Cast", [between], node.output, to=kind))
        else:
            nodes.append(helper.make_node("Shape", node.input, [between]))
            nodes.append(helper.make_node("ConstantOfShape", [between], node.output))
    if not samples:
        return model, False
    steady = copy.deepcopy(model)
    steady.graph.ClearField("node")
    steady.graph.node.extend(nodes)
    return steady, True


def _reach(model: onnx.ModelProto, name: str) -> tuple[set[str], bool]:
    """The values that depend on an input, and whether a layer with weights is among them."""
    reached, is_weighed = {name}, False
    for node in model.graph.node:
        if node.op_type != "Shape" and reached.intersection(node.input):
            reached.update(node.output)
            is_weighed |= node.op_type in _WEIGHTED
    return reached, is_weighed


class Signature(NamedTuple):
    """What a model takes and gives.

    Attributes:
        observations: The inputs that make up an observation. Several are given as one flat row, in order.
        memories: For each input of recurrent state, the output that has its next value.
        others: All other inputs. Masks get ones, and the rest get zeros.
        outputs: Those that depend on the observation, and are no state.
    """

    observations: list[onnx.ValueInfoProto]
    memories: dict[str, str]
    others: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Of the observations, batch first, with None where any size will do."""
        first = tuple(dim.dim_value or None for dim in self.observations[0].type.tensor_type.shape.dim)
        if len(self.observations) == 1:
            return first
        return first[0], sum(math.prod(_sizes(value)[1:]) for value in self.observations)

    def feed(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Every input, for a batch of observations and an empty memory."""
        parts, rows = [inputs], len(inputs)
        if len(self.observations) > 1:
            shapes = [_sizes(value)[1:] for value in self.observations]
            if inputs.shape[1:] != self.shape[1:]:
                raise ValueError(f"it takes {self.shape[1]} values")
            pieces = np.split(inputs, np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=1)
            parts = [piece.reshape(rows, *shape) for piece, shape in zip(pieces, shapes, strict=True)]
        pairs = zip(self.observations, parts, strict=True)
        return {value.name: part.astype(_number_type(value), copy=False) for value, part in pairs} | {
            value.name: np.full(_sizes(value, rows), "mask" in value.name.lower(), _number_type(value))
            for value in self.others
        }


def _memories(model: onnx.ModelProto, states: list[onnx.ValueInfoProto]) -> dict[str, str]:
    """States go by their names, as `h_in` and `h_out`. Or else they are the last inputs and outputs."""
    outputs = [value.name for value in model.graph.output]
    renamed = {value.name: re.sub(r"(^|_)in(s?)($|_)", r"\1out\2\3", value.name) for value in states}
    named = {name: output for name, output in renamed.items() if output in outputs}
    if named or not any(node.op_type in _RECURRENT for node in model.graph.node):
        return named
    following = list(model.graph.output)[max(len(outputs) - len(states), 1) :]
    if [len(_sizes(one)) for one in states] != [len(_sizes(one)) for one in following]:
        raise ProbeError(
            f"The model is recurrent, but does not return its state, {states[0].name}. "
            "Export it again, with the next state as its last outputs."
        )
    return {state.name: output.name for state, output in zip(states, following, strict=True)}


def signature_of(model: onnx.ModelProto) -> Signature:
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    if not inputs:
        raise ProbeError("The model has no input. Export it again, with an example observation.")
    reach = {value.name: _reach(model, value.name) for value in inputs}
    weighed = [value for value in inputs if reach[value.name][1] and "mask" not in value.name.lower()]
    memories = _memories(model, weighed[1:])
    observations = [value for value in weighed if value.name not in memories] or inputs[:1]
    dependent = set().union(*(reach[value.name][0] for value in observations)) - set(memories.values())
    outputs = [value for value in model.graph.output if value.name in dependent] or list(model.graph.output)
    steady = [value for value in outputs if value.name.startswith("deterministic_")]
    return Signature(
        observations, memories, [one for one in inputs if one not in observations], steady or outputs
    )


def _operations(model: onnx.ModelProto, signature: Signature) -> list[Operation]:
    dependent, operations = {value.name for value in signature.observations}, list[Operation]()
    for node in model.graph.node:
        inputs = tuple(value for value in node.input if value in dependent)
        if not inputs or node.op_type == "Shape":
            continue
        dependent.update(node.output)
        kind: Kind = next((kind for kind, types in _KINDS.items() if node.op_type in types), "other")
        layer = ""
        if node.op_type in _WEIGHTED and node.input[1] not in dependent:
            weight = node.input[1]
            kind, layer = (
                "weighted",
                weight.removesuffix(".weight") if weight.endswith(".weight") else node.name,
            )
        layer = layer or node.output[0]
        operations.append(
            Operation(kind, inputs, tuple(node.output), layer, _FUNCTIONS.get(node.op_type, ""))
        )
    return operations


class OnnxNetwork(GraphNetwork):
    """`inputs` must be a batch that the model takes."""

    def __init__(self, model: onnx.ModelProto, inputs: Tensor) -> None:
        (self.model, self.samples), self.input_shape = _without_sampling(model), tuple(inputs.shape[1:])
        self.signature = signature_of(self.model)
        self._memories, outputs = self.signature.memories, self.signature.outputs
        self._remembered: dict[str, np.ndarray] | None = None
        returned = [Returned(one.name, math.prod(_sizes(one)[1:]), one.name) for one in outputs]
        self.layers = find_layers(_operations(self.model, self.signature), returned)
        self.returns_several = self.samples or len(model.graph.output) - len(self._memories) > 1
        self.is_recurrent = bool(self._memories)
        self.default_layer, self.profile = self.layers.default, self.layers.profile
        self._fixed = (self.signature.shape or [None])[0] or (1 if self._memories else None)
        self.output_name = outputs[self.layers.returned].name
        self.has_masks = any("mask" in value.name.lower() for value in self.signature.others)
        self._values = {OUTPUT: (self.output_name,)} | self.layers.values
        self._session = self._start()
        self.shapes = {name: tuple(value.shape[1:]) for name, value in self.run(inputs, self._values).items()}

    def _start(self) -> onnxruntime.InferenceSession:
        """Hidden values can be fetched only if they are outputs of the graph."""
        opened = copy.deepcopy(self.model)
        wanted = {value for values in self._values.values() for value in values} | {self.layers.first_input}
        for name in sorted(
            filter(None, wanted - {one.name for one in (*opened.graph.input, *opened.graph.output)})
        ):
            opened.graph.output.add(name=name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        return onnxruntime.InferenceSession(opened.SerializeToString(), options, ["CPUExecutionProvider"])

    def _run_batch(self, inputs: Tensor, layers: Mapping[str, tuple[str, ...]]) -> dict[str, Tensor]:
        found = self.signature.feed(inputs.numpy()) | (self._remembered or {})
        names = list(
            {*self._memories.values(), *(one for values in layers.values() for one in values)} - set(found)
        )
        if names:
            found |= zip(names, self._session.run(names, found), strict=True)
        if self._remembered is not None:
            self._remembered = {name: found[output] for name, output in self._memories.items()}

        def join(values: tuple[str, ...]) -> np.ndarray:
            if len(values) == 1 and found[values[0]].shape[:1] == (len(inputs),):
                return found[values[0]]
            return np.concatenate([found[value].reshape(len(inputs), -1) for value in values], axis=1)

        return {name: torch.from_numpy(join(values)) for name, values in layers.items()}

    def values(self, inputs: Tensor, layers: Mapping[str, tuple[str, ...]]) -> dict[str, Tensor]:
        run = partial(self._run_batch, layers=layers)
        return in_fixed_batches(run, inputs, self._fixed) if self._fixed else run(inputs)

    def run(self, inputs: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        return self.values(inputs, {name: self._values[name] for name in layers})

    def remembering(self) -> "OnnxNetwork":
        twin = copy.copy(self)
        twin._remembered = {}
        return twin

    def computation(self, inputs: Tensor) -> Computation:
        """The graph says it all, with no need to run it."""
        graph, hashed = self.model.graph, hashlib.sha256()
        parts = [*self.model.opset_import, *self.model.functions, *graph.node, *graph.output]
        for part in [*parts, *graph.initializer, *graph.sparse_initializer]:
            hashed.update(part.SerializeToString(deterministic=True))
        return Computation(hashed.hexdigest()[:16], readable=True)

    def untrained(self, seed: int) -> "OnnxNetwork":
        twin = copy.copy(self)
        twin.model = copy.deepcopy(self.model)
        with seeded(seed):
            for node in twin.model.graph.node:
                if node.op_type in _WEIGHTED:
                    _draw(node, twin.model.graph, self.init)
        twin._session = twin._start()
        return twin


def _draw(node: onnx.NodeProto, graph: onnx.GraphProto, scheme: str) -> None:
    """Give a weighted node new weights and biases: by default uniform within ±1/√fan-in, as PyTorch's are."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    if node.input[1] not in constants:
        raise ProbeError(f"An untrained twin cannot be drawn: {node.name} computes its weights.")
    sums = [one for one in graph.node if one.op_type == "Add" and node.output[0] in one.input]
    names = [name for one in (node, *sums) for name in one.input if name in constants]
    transposed = any(one.name == "transB" and one.i for one in node.attribute)
    inputs_first = node.op_type == "MatMul" or (node.op_type == "Gemm" and not transposed)
    dims = constants[node.input[1]].dims
    bound = (dims[0] if inputs_first else math.prod(dims[1:])) ** -0.5
    drawn = {name: torch.empty(tuple(constants[name].dims)).uniform_(-bound, bound) for name in names}
    weight, *biases = drawn.values()
    if weight.ndim in (2, 4):
        gain = gain_by_name(node.input[1].removesuffix(".weight"))
        redraw(scheme, weight.T if inputs_first else weight, next(iter(biases), None), gain)
    for name, values in drawn.items():
        kind = onnx.helper.tensor_dtype_to_np_dtype(constants[name].data_type)
        constants[name].CopyFrom(numpy_helper.from_array(values.numpy().astype(kind), name))
