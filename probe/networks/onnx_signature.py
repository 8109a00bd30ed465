"""An ONNX policy as a plain function of its observation: what each input is for, and no sampling."""

import copy
import math
import re
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from probe.errors import ProbeError

WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN"}
_RECURRENT = ("LSTM", "GRU", "RNN")


def sizes(value: onnx.ValueInfoProto, rows: int = 1) -> list[int]:
    """Its shape, with `rows` for a first axis of any size."""
    dims = value.type.tensor_type.shape.dim
    return [dim.dim_value or (1 if axis else rows) for axis, dim in enumerate(dims)]


def number_type(value: onnx.ValueInfoProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def without_sampling(model: onnx.ModelProto) -> tuple[onnx.ModelProto, bool]:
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
            is_weighed |= node.op_type in WEIGHTED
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
    def has_masks(self) -> bool:
        return any("mask" in value.name.lower() for value in self.others)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Of the observations, batch first, with None where any size will do."""
        first = tuple(dim.dim_value or None for dim in self.observations[0].type.tensor_type.shape.dim)
        if len(self.observations) == 1:
            return first
        return first[0], sum(math.prod(sizes(value)[1:]) for value in self.observations)

    def feed(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Every input, for a batch of observations and an empty memory."""
        parts, rows = [inputs], len(inputs)
        if len(self.observations) > 1:
            shapes = [sizes(value)[1:] for value in self.observations]
            if inputs.shape[1:] != self.shape[1:]:
                raise ValueError(f"it takes {self.shape[1]} values")
            pieces = np.split(inputs, np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=1)
            parts = [piece.reshape(rows, *shape) for piece, shape in zip(pieces, shapes, strict=True)]
        pairs = zip(self.observations, parts, strict=True)
        return {value.name: part.astype(number_type(value), copy=False) for value, part in pairs} | {
            value.name: np.full(sizes(value, rows), "mask" in value.name.lower(), number_type(value))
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
    if [len(sizes(one)) for one in states] != [len(sizes(one)) for one in following]:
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
