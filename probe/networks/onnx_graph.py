"""An ONNX model as a network with layers, run by onnxruntime."""

import copy
import hashlib
import math
from collections.abc import Collection
from functools import partial

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from torch import Tensor

from probe.errors import ProbeError
from probe.networks.agent import seeded
from probe.networks.graph import BOUND, CHOICE, SOFTMAX, TANH, Kind, Operation, Returned, find_layers
from probe.networks.identity import Computation
from probe.networks.initialising import gain_by_name, redraw
from probe.networks.network import OUTPUT, Network, in_fixed_batches

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN"}
_FUNCTIONS = {"Tanh": TANH, "Softmax": SOFTMAX, "LogSoftmax": SOFTMAX, "ArgMax": CHOICE}
_FUNCTIONS |= dict.fromkeys(["Sigmoid", "Clip"], BOUND)
_KINDS: dict[Kind, set[str]] = {
    "activation": {"Tanh", "Softmax", "LogSoftmax"}
    | {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Sigmoid", "Softplus", "Mish", "Clip"}
    | {"HardSwish", "HardSigmoid", "Swish", "Erf"},
    "pointwise": {"Add", "Sub", "Mul", "Div", "Neg", "Pow", "Abs"},
    "norm": {"BatchNormalization", "LayerNormalization", "GroupNormalization", "InstanceNormalization"},
    "view": {"Flatten", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Cast", "Dropout"},
}


def _inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in constants]


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    """For a batch of one."""
    return [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]


def _memories(model: onnx.ModelProto) -> dict[str, str]:
    """A recurrent model takes its state after the observation, and returns the next state last."""
    inputs, outputs = _inputs(model), list(model.graph.output)
    states = inputs[1:]
    following = outputs[max(len(outputs) - len(states), 1) :]
    recurs = any(node.op_type in ("LSTM", "GRU", "RNN") for node in model.graph.node)
    returns_them = [len(_sizes(one)) for one in states] == [len(_sizes(one)) for one in following]
    if not inputs or (states and not (recurs and returns_them)):
        raise ProbeError(
            f"The model has {len(inputs)} inputs ({', '.join(value.name for value in inputs)}), "
            "and not just the observation. Wrap it in a function that supplies the others, for --model."
        )
    return {state.name: output.name for state, output in zip(states, following, strict=True)}


def model_input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    """The observation."""
    _memories(model)
    return _inputs(model)[0]


def declared_shape(model: onnx.ModelProto) -> tuple[int | None, ...]:
    """The input's, batch first, with None where any size will do."""
    return tuple(dim.dim_value or None for dim in model_input(model).type.tensor_type.shape.dim)


def _operations(model: onnx.ModelProto) -> list[Operation]:
    dependent, operations = {model_input(model).name}, list[Operation]()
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


class OnnxNetwork(Network):
    """`inputs` must be a batch that the model takes."""

    def __init__(self, model: onnx.ModelProto, inputs: Tensor) -> None:
        self.model, self.input_shape = model, tuple(inputs.shape[1:])
        self._memories = _memories(model)
        self._remembered: dict[str, np.ndarray] | None = None
        outputs = [value for value in model.graph.output if value.name not in self._memories.values()]
        returned = [Returned(one.name, math.prod(_sizes(one)[1:]), one.name) for one in outputs]
        self.layers = find_layers(_operations(model), returned)
        self.returns_several, self.is_recurrent = len(outputs) > 1, bool(self._memories)
        self.default_layer, self.profile = self.layers.default, self.layers.profile
        self._input, self._fixed = model_input(model), (declared_shape(model) or [None])[0]
        if self._memories:
            self._fixed = self._fixed or 1
        self._values = {OUTPUT: (outputs[self.layers.returned].name,)} | self.layers.values
        self._session = self._start()
        self.shapes = {name: tuple(value.shape[1:]) for name, value in self.run(inputs, self._values).items()}

    def _start(self) -> onnxruntime.InferenceSession:
        """Hidden values can be fetched only if they are outputs of the graph."""
        opened = copy.deepcopy(self.model)
        wanted = {value for values in self._values.values() for value in values} | {self.layers.first_input}
        for name in sorted(
            filter(None, wanted - {self._input.name, *(one.name for one in opened.graph.output)})
        ):
            opened.graph.output.add(name=name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        return onnxruntime.InferenceSession(opened.SerializeToString(), options, ["CPUExecutionProvider"])

    def _run_batch(self, inputs: Tensor, layers: dict[str, tuple[str, ...]]) -> dict[str, Tensor]:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self._input.type.tensor_type.elem_type)
        found = {self._input.name: inputs.numpy().astype(dtype, copy=False)}
        found |= self._remembered or {
            one.name: np.zeros(_sizes(one), dtype)
            for one in self.model.graph.input
            if one.name in self._memories
        }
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

    def _fetch(self, inputs: Tensor, layers: dict[str, tuple[str, ...]]) -> dict[str, Tensor]:
        run = partial(self._run_batch, layers=layers)
        return in_fixed_batches(run, inputs, self._fixed) if self._fixed else run(inputs)

    def run(self, inputs: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        return self._fetch(inputs, {name: self._values[name] for name in layers})

    def first_input(self, inputs: Tensor) -> Tensor | None:
        value = self.layers.first_input
        return None if value is None else self._fetch(inputs, {value: (value,)})[value]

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
