"""A PyTorch function of one batch, translated for ONNX Runtime.

On a few small observations, PyTorch spends most of its time in getting to the arithmetic. Here one call is
watched at the dispatcher, which sees eager, TorchScript and exported programs alike, and each operation is
written as ONNX. That takes milliseconds, where PyTorch's own exporter takes seconds.
"""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from probe.networks.recording import VIEWS, tensors_in

log = logging.getLogger(__name__)
_OPSET, _IR_VERSION = 20, 9
_INPUT = "input"
_TOLERANCE = 1e-4  # of the largest output
Sizes = Sequence[int]


class _Node:
    """An ONNX operation. Its inputs are nodes or constants, and the last may be None, to leave it out."""

    shape: tuple[int, ...]  # known where the node stands for a tensor of the function

    def __init__(self, kind: str, *inputs: Any, **attributes: Any) -> None:
        self.kind, self.inputs, self.attributes = kind, inputs, attributes


def _integers(values: Sizes) -> np.ndarray:
    return np.array(values, np.int64)


def _reshape(x: Any, shape: Sizes) -> _Node:
    return _Node("Reshape", x, _integers(shape))


def _times(x: Any, factor: Any) -> Any:
    return x if factor is None or (not torch.is_tensor(factor) and factor == 1) else _Node("Mul", x, factor)


def _transpose(x: _Node, first: int = 0, second: int = -1) -> _Node:
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return _Node("Transpose", x, perm=order)


def _pad(x: _Node, amounts: Sizes, value: float) -> _Node:
    axes = _integers(range(-1, -1 - len(amounts) // 2, -1))
    return _Node("Pad", x, _integers([*amounts[::2], *amounts[1::2]]), value, axes)


def _convolution(x: _Node, weight: Tensor, bias: Any, *options: Any) -> _Node | None:
    stride, padding, dilation, transposed, _, groups = options
    stride, padding, dilation = (_each_axis(x, one) for one in (stride, padding, dilation))
    node = _Node("Conv", x, weight, bias, strides=stride, pads=padding * 2, dilations=dilation, group=groups)
    return None if transposed else node


def _each_axis(x: _Node, sizes: Sizes) -> list[int]:
    """One size may stand for every axis of an image."""
    return list(sizes) * ((len(x.shape) - 2) // len(sizes))


def _pool(kind: str, x: _Node, size: Sizes, stride: Sizes, padding: Sizes, **more: Any) -> _Node:
    size, stride, padding = (_each_axis(x, one) for one in (size, stride or size, padding))
    return _Node(kind, x, kernel_shape=size, strides=stride, pads=padding * 2, **more)


def _adaptive_pool(kind: str, x: _Node, wanted: Sizes) -> _Node | None:
    size, left_over = np.divmod(x.shape[2:], wanted)
    return None if left_over.any() else _pool(kind, x, size.tolist(), [], [0])


def _reduce(kind: str, x: _Node, axes: Sizes | None = None, keep: bool = False, _dtype: Any = None) -> _Node:
    return _Node(kind, x, _integers(axes or []), keepdims=int(keep))


def _layer_norm(x: _Node, shape: Sizes, weight: Any, bias: Any, eps: float) -> _Node:
    weight = torch.ones(*shape) if weight is None else weight
    return _Node("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=eps)


def _batch_norm(x: _Node, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float) -> _Node:
    weight, bias = torch.ones_like(mean) if weight is None else weight, 0 * mean if bias is None else bias
    return _Node("BatchNormalization", x, weight, bias, mean, variance, epsilon=eps)


def _group_norm(x: _Node, weight: Any, bias: Any, *options: Any) -> _Node:
    rows, channels, pixels, groups, eps = options
    grouped = _layer_norm(_reshape(x, [rows, groups, -1]), [channels // groups * pixels], None, None, eps)
    y, by_channel = _reshape(grouped, x.shape), [-1] + [1] * (len(x.shape) - 2)
    y = y if weight is None else _Node("Mul", y, weight.view(by_channel))
    return y if bias is None else _Node("Add", y, bias.view(by_channel))


def _compare(kind: str, x: Any, y: Any) -> _Node:
    return _Node("Cast", _Node(kind, x, y), to=TensorProto.FLOAT)


_COMPARISONS = {"gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}
_SAME_ARGUMENTS = ["Abs", "Exp", "Log", "Mish", "Mul", "Neg", "Pow", "Relu", "Sigmoid", "Sqrt", "Tanh"]
# These pick values by their places, so running them on the places shows what they pick.
_SELECTIONS = {"slice", "select", "split", "split_with_sizes", "unbind", "index", "expand", "repeat", "flip"}
_SELECTIONS |= {"reflection_pad2d", "replication_pad2d"}
# These take only a shape or a type from their tensor.
_BLANKS = {"new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}
# Each takes its operation's arguments, and gives its first result, or None if it cannot.
_RULES: dict[str, Callable[..., Any]] = {
    **{kind.lower(): partial(_Node, kind) for kind in _SAME_ARGUMENTS},
    **{name: partial(_compare, kind) for name, kind in _COMPARISONS.items()},
    "permute": lambda x, order: _Node("Transpose", x, perm=[axis % len(order) for axis in order]),
    "transpose": _transpose,
    "t": _transpose,
    "cat": lambda parts, axis: _Node("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0],
    "constant_pad_nd": _pad,
    "add": lambda x, y, alpha: _Node("Add", x, _times(y, alpha)),
    "sub": lambda x, y, alpha: _Node("Sub", x, _times(y, alpha)),
    "rsub": lambda x, y, alpha: _Node("Sub", y, _times(x, alpha)),
    "div": lambda x, y, rounding=None: None if rounding else _Node("Div", x, y),
    "rsqrt": lambda x: _Node("Reciprocal", _Node("Sqrt", x)),
    "mm": partial(_Node, "MatMul"),
    "bmm": partial(_Node, "MatMul"),
    "addmm": lambda bias, x, y, beta, alpha: _Node("Gemm", x, y, bias, alpha=float(alpha), beta=float(beta)),
    "convolution": _convolution,
    "max_pool2d_with_indices": lambda x, size, stride, padding, dilation, ceil: _pool(
        "MaxPool", x, size, stride, padding, dilations=_each_axis(x, dilation), ceil_mode=ceil
    ),
    "avg_pool2d": lambda x, size, stride, padding, ceil, with_padding, divisor: (
        None
        if divisor
        else _pool("AveragePool", x, size, stride, padding, ceil_mode=ceil, count_include_pad=with_padding)
    ),
    "adaptive_avg_pool2d": partial(_adaptive_pool, "AveragePool"),
    "adaptive_max_pool2d": partial(_adaptive_pool, "MaxPool"),
    "mean": partial(_reduce, "ReduceMean"),
    "sum": partial(_reduce, "ReduceSum"),
    "amax": partial(_reduce, "ReduceMax"),
    "linalg_vector_norm": lambda x, order, *more: _reduce(f"ReduceL{order:g}", x, *more),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": lambda x, weight, bias, mean, variance, training, _, eps: (
        None if training else _batch_norm(x, weight, bias, mean, variance, eps)
    ),
    "native_batch_norm_legit_no_training": lambda *given: _batch_norm(*given[:5] + given[-1:]),
    "elu": lambda x, alpha, scale, input_scale: (
        _times(_Node("Elu", x, alpha=float(alpha)), scale) if input_scale == 1 else None
    ),
    "leaky_relu": lambda x, slope: _Node("LeakyRelu", x, alpha=float(slope)),
    "prelu_kernel": partial(_Node, "PRelu"),
    "gelu": lambda x, approximate: _Node("Gelu", x, approximate=approximate),
    "silu": lambda x: _Node("Mul", x, _Node("Sigmoid", x)),
    "softplus": lambda x, beta, _: _times(_Node("Softplus", _times(x, beta)), 1 / beta),
    "softmax": lambda x, axis, _: _Node("Softmax", x, axis=axis),
    "hardtanh": partial(_Node, "Clip"),
    "clamp": lambda x, low, high: _Node("Clip", x, -math.inf if low is None else low, high),
    "clamp_min": partial(_Node, "Max"),
}


class _Translator(TorchDispatchMode):
    """`nodes` has each tensor that depends on the input, with None for one that ONNX does not give."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[Tensor, _Node | None] = {}  # tensors hash by identity
        self.branches = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would take a second to import its compiler

    def _keep(self, tensor: Tensor, node: _Node | None) -> None:
        self.nodes[tensor] = node
        if node:
            node.shape = tuple(tensor.shape)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._argument(one) for one in value]
        return self.nodes.get(value, value) if isinstance(value, Tensor) else value

    def _translate(self, name: str, func: Any, args: Any, kwargs: Any, results: list[Tensor]) -> list[Any]:
        """A node for each of the first `results`."""
        if results[0].dtype != torch.float32 and name not in _COMPARISONS:
            return []
        if name in VIEWS:
            x, shape = self._argument(args[0]), results[0].shape
            return [x if x.shape == shape else _reshape(x, shape)]
        if name in _SELECTIONS:
            places = torch.arange(args[0].numel(), dtype=torch.float64).view(args[0].shape)
            picked, flat = tensors_in(func(places, *args[1:], **kwargs)), _reshape(self.nodes[args[0]], [-1])
            return [_Node("Gather", flat, one.long().numpy()) for one in picked]
        omitted = [kwargs.get(one.name, one.default_value) for one in func._schema.arguments[len(args) :]]
        return [_RULES[name](*self._argument([*args, *omitted]))] if name in _RULES else []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.strip("_")
        result = func(*args, **kwargs)
        if name == "lift_fresh" and not self.nodes:  # the first tensor that is made from an array
            self._keep(result, _Node(_INPUT))
            return result
        sources = [self.nodes[one] for one in tensors_in([args, kwargs]) if one in self.nodes]
        if not sources or name in _BLANKS:
            return result
        results = tensors_in(result)
        self.branches |= isinstance(result, bool | int | float)  # Python has read a value
        nodes = self._translate(name, func, args, kwargs, results) if results and all(sources) else []
        if func._schema.is_mutable:  # any view of what it overwrote has changed too
            written = {one.untyped_storage().data_ptr() for one in results}
            self.nodes |= {one: None for one in self.nodes if one.untyped_storage().data_ptr() in written}
        for tensor, node in zip(results, nodes + [None] * len(results), strict=False):
            self._keep(tensor, node)
        return result


def _session(output: _Node, input_shape: Sizes) -> onnxruntime.InferenceSession:
    """Only what `output` depends on is computed."""
    names: dict[int, str] = {}
    nodes, constants = [], []

    def name_of(value: Any) -> str:
        if id(value) not in names:
            name = names[id(value)] = f"value{len(names)}"
            if not isinstance(value, _Node):
                array = value if isinstance(value, np.ndarray) else torch.as_tensor(value).detach().float()
                constants.append(numpy_helper.from_array(np.asarray(array), name))
            elif value.kind == _INPUT:
                names[id(value)] = _INPUT
            else:
                inputs = [name_of(one) for one in value.inputs if one is not None]
                nodes.append(helper.make_node(value.kind, inputs, [name], **value.attributes))
        return names[id(value)]

    declare = partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT)
    ends = [declare(_INPUT, shape=input_shape)], [declare(name_of(output), shape=None)]
    model = helper.make_model(
        helper.make_graph(nodes, "translated", *ends, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


@torch.no_grad()
def translated(
    function: Callable[[np.ndarray], Tensor], batch: np.ndarray
) -> Callable[[np.ndarray], np.ndarray] | None:
    """`function` on ONNX Runtime, for arrays of the shape of `batch`.

    It must start by making a float32 tensor of its argument, and must give a row for each row of that. The
    result is None if an operation has no translation, if the operations depend on the batch's values, or if
    the two disagree, on `batch` or on a random one.
    """
    try:
        with _Translator() as translator:
            result = function(batch.copy())
        output = translator.nodes.get(result)
        if translator.branches or not output:
            return None
        session = _session(output, batch.shape)
        outputs = [session.get_outputs()[0].name]

        def run(given: np.ndarray) -> np.ndarray:
            found: np.ndarray = session.run(outputs, {_INPUT: given.astype(np.float32)})[0]
            if given.dtype.kind == "f" and not math.isfinite(given.sum()):  # a ReLU may hide a NaN
                found[~np.isfinite(given.reshape(len(given), -1)).all(axis=1)] = np.nan
            return found

        trials = batch, np.random.default_rng(0).random(batch.shape, np.float32) * max(float(batch.max()), 1)
        expected = np.stack([function(trial.copy()).numpy() for trial in trials])
        found, atol = [run(trial) for trial in trials], _TOLERANCE * np.abs(expected).max()
        np.testing.assert_allclose(found, expected, 0, atol, equal_nan=False)
    except Exception:  # PyTorch then runs it, and reports any fault of the function's own
        log.debug("The network is not translated for ONNX Runtime.", exc_info=True)
        return None
    return run
