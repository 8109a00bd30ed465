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
from probe.networks.graph import BOUND, CHOICE, JOIN, SOFTMAX, TANH, Kind, Operation, Returned, find_layers
from probe.networks.identity import Computation
from probe.networks.initialising import gain_by_name, redraw
from probe.networks.network import OUTPUT, Network, in_fixed_batches
from probe.networks.onnx_signature import WEIGHTED, Signature, signature_of, sizes, without_sampling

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


def _operations(model: onnx.ModelProto, signature: Signature) -> list[Operation]:
    dependent, operations = {value.name for value in signature.observations}, list[Operation]()
    for node in model.graph.node:
        inputs = tuple(value for value in node.input if value in dependent)
        if not inputs or node.op_type == "Shape":
            continue
        dependent.update(node.output)
        kind: Kind = next((kind for kind, types in _KINDS.items() if node.op_type in types), "other")
        layer = ""
        if node.op_type in WEIGHTED and node.input[1] not in dependent:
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
        (self.model, self.samples), self.input_shape = without_sampling(model), tuple(inputs.shape[1:])
        self.signature = signature_of(self.model)
        self._memories, outputs = self.signature.memories, self.signature.outputs
        self._remembered: dict[str, np.ndarray] | None = None
        returned = [Returned(one.name, math.prod(sizes(one)[1:]), one.name) for one in outputs]
        self.layers = find_layers(_operations(self.model, self.signature), returned)
        self.returns_several = self.samples or len(model.graph.output) - len(self._memories) > 1
        self.is_recurrent = bool(self._memories)
        self.default_layer, self.profile = self.layers.default, self.layers.profile
        self._fixed = (self.signature.shape or [None])[0] or (1 if self._memories else None)
        self._values = {OUTPUT: (outputs[self.layers.returned].name,)} | self.layers.values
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

    def _run_batch(self, inputs: Tensor, layers: dict[str, tuple[str, ...]]) -> dict[str, Tensor]:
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
                if node.op_type in WEIGHTED:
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
