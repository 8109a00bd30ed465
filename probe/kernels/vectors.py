"""Fixed-width float32 vectors for Numba, which live in registers.

Left to itself the compiler keeps sums in memory and uses half of an AVX-512 register. These are plain LLVM
vectors, which it splits to suit any processor. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, extending
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features

from probe.kernels import UNCOUNTED

_FEATURES = vars(config)["CPU_FEATURES"] or get_host_cpu_features()
HAS_AVX512 = "+avx512f" in _FEATURES  # 32 registers of 16 numbers. Other processors have room for a quarter
_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.width))


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **flags: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **flags)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    """Of `array[index]`, the first two arguments, as a pointer to a vector."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    offsets = [context.cast(builder, value, kind, types.intp) for value, kind in index]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, offsets)
    return builder.bitcast(pointer, ir.VectorType(_FLOAT, width).as_pointer())


def _zero(like: Any) -> Any:
    return ir.Constant(like.type, None)


def _lanewise(operands: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic over vectors of one width, in which a number stands for a vector full of it."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
        if kind == vector:
            return value
        blank = ir.Constant(ir.VectorType(_FLOAT, vector.width), None)
        first = builder.insert_element(blank, context.cast(builder, value, kind, types.float32), _INT32(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT32, vector.width), None))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(
            builder, *(widen(context, builder, *pair) for pair in zip(arguments, operands, strict=True))
        )

    return vector(*operands), generate


@intrinsic
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` values along the last axis, from `array[index]` on."""

    def generate(*call: Any) -> Any:
        return call[1].load(_address(*call, width=width.literal_value), align=4)  # type: ignore[misc]

    return Vector(width.literal_value)(array, index, width), generate


@intrinsic
def load_like(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """As many values as `vector` has."""

    def generate(*call: Any) -> Any:
        return call[1].load(_address(*call, width=vector.width), align=4)  # type: ignore[misc]

    return vector(array, index, vector), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector.width), align=4)

    return types.void(array, index, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the second-level cache. It may lie past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments, 1), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT32(0), _INT32(2), _INT32(1)])

    return types.void(array, index), generate


@intrinsic
def add_to(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, vector.width)
        builder.store(builder.fadd(builder.load(address, align=4), arguments[2]), address, align=4)

    return types.void(array, index, vector), generate


@intrinsic
def zeros(_: Any, width: Any) -> Any:
    constant = ir.Constant(ir.VectorType(_FLOAT, width.literal_value), None)
    return Vector(width.literal_value)(width), lambda *_: constant


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, fused where the processor can."""
    return _lanewise(
        (a, b, c), lambda ir_, *v: _call(ir_, f"llvm.fmuladd.v{v[0].type.count}f32", v[0].type, [*v])
    )


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    return _lanewise((vector,), lambda ir_, v: _call(ir_, f"llvm.sqrt.v{vector.width}f32", v.type, [v]))


@intrinsic
def where_positive(_: Any, gate: Any, vector: Any) -> Any:
    """`vector` where `gate` > 0, and 0 elsewhere."""
    return _lanewise(
        (gate, vector), lambda ir_, g, v: ir_.select(ir_.fcmp_ordered(">", g, _zero(g)), v, _zero(v))
    )


@intrinsic
def relu(_: Any, vector: Any) -> Any:
    return _lanewise((vector,), lambda ir_, v: ir_.select(ir_.fcmp_ordered(">", v, _zero(v)), v, _zero(v)))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        return _call(builder, name, _FLOAT, [_FLOAT(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float32(vector), generate


@intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    """An integer whose bit k is set where lane k is not 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", arguments[0], _zero(arguments[0]))
        return builder.zext(builder.bitcast(lanes, ir.IntType(vector.width)), _INT64)

    return types.int64(vector), generate


@intrinsic
def mark_nonzero(_: Any, marks: Any, vector: Any, bits: Any) -> Any:
    """`marks`, whose lanes are 32 raw bits each, with `bits` set in the lanes where `vector` is not 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.bitcast(arguments[0], ir.VectorType(_INT32, vector.width))
        first = builder.insert_element(_zero(words), builder.trunc(arguments[2], _INT32), _INT32(0))
        marked = builder.or_(words, builder.shuffle_vector(first, _zero(words), _zero(words)))
        lanes = builder.fcmp_unordered("!=", arguments[1], _zero(arguments[1]))
        return builder.bitcast(builder.select(lanes, marked, words), arguments[0].type)

    return marks(marks, vector, types.int64), generate


@intrinsic
def pop_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit, and `bits` without it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lowest = builder.cttz(arguments[0], cgutils.true_bit)
        rest = builder.and_(arguments[0], builder.sub(arguments[0], _INT64(1)))
        return context.make_tuple(builder, signature.return_type, [lowest, rest])

    return types.UniTuple(types.int64, 2)(types.int64), generate


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise((a, b), lambda builder, *pair: getattr(builder, instruction)(*pair))

    @extending.overload(operation, jit_options=UNCOUNTED)
    def choose(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 - must match the lambda's
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) or isinstance(b, Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
