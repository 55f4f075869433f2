"""Vectors of one value per topic that numba keeps in SIMD registers.

A loop over twenty topics is too short for LLVM to vectorise well. Here the topics are the lanes of one LLVM vector, so
compiled code can say `weight += decay * evidence[code]` and get a few machine instructions on any processor.
The width is part of the type: it is carried by a tuple from `lanes_for`, and each width compiles once.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import Signature
from numba.extending import (
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

intrinsic: Any = extending.intrinsic

type Lanes = tuple[int, ...]
type Vector = Any
type Rows = Any
# What writes the instruction for two registers.
type Emit = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]

# For functions that only compiled code calls. Leaving out their Python wrappers saves a third of the compile time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled: Any = njit(**_OPTIONS)
# These make no arrays, so they need no reference counts, which would cost more than their arithmetic.
_LEAN: dict[str, Any] = _OPTIONS | {"_nrt": False}
lean: Any = njit(**_LEAN)
inlined: Any = njit(forceinline=True, **_LEAN)
# The lanes of the widest register.
REGISTER = 8


def lanes_for(n_topics: int) -> Lanes:
    """A tuple whose length is the vector width for this many topics."""
    step = 4 if n_topics <= 4 else 8 if n_topics <= 32 else 16
    return (0,) * (math.ceil(n_topics / step) * step)


class VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


class RowsType(types.Type):
    """An array whose last axis is read and written as whole vectors."""

    def __init__(self, array: Any, width: int) -> None:
        self.array, self.vector = array, VectorType(width)
        super().__init__(f"Rows({array}, {width})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        # LLVM takes a vector apart lane by lane unless its width is a power of two, so wider ones are several of 8.
        size = min(kind.width, REGISTER)
        super().__init__(manager, kind, ir.ArrayType(ir.VectorType(ir.DoubleType(), size), kind.width // size))


@register_model(RowsType)
class _RowsModel(models.StructModel):
    def __init__(self, manager: Any, kind: RowsType) -> None:
        super().__init__(manager, kind, [("array", kind.array)])


make_attribute_wrapper(RowsType, "array", "array")


@intrinsic
def _as_rows(_: object, array: Any, lanes: Any) -> Any:
    kind = RowsType(array, len(lanes))

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        rows = cgutils.create_struct_proxy(kind)(context, builder)
        rows.array = arguments[0]
        return impl_ret_borrowed(context, builder, kind, rows._getvalue())

    return kind(array, lanes), generate


def _address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind.array)(context, builder, builder.extract_value(arguments[0], 0))
    if isinstance(index_kind, (types.Tuple, types.UniTuple)):
        indices = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_kind.types, strict=True))
    else:
        indices = [(arguments[1], index_kind)]
    row = context.get_constant(types.intp, 0)
    for size, (index, its_kind) in zip(cgutils.unpack_tuple(builder, array.shape)[:-1], indices, strict=True):
        row = builder.add(builder.mul(row, size), context.cast(builder, index, its_kind, types.intp))
    first = builder.gep(array.data, [builder.mul(row, row.type(kind.vector.width))])
    return builder.bitcast(first, context.get_value_type(kind.vector).as_pointer())


@type_callable(operator.getitem)
def _type_read(_: object) -> Any:
    return lambda rows, index: rows.vector if isinstance(rows, RowsType) else None


@type_callable(operator.setitem)
def _type_write(_: object) -> Any:
    return lambda rows, index, value: types.none if isinstance(rows, RowsType) and value == rows.vector else None


@lower_builtin(operator.getitem, RowsType, types.Any)
def _read(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
    return builder.load(_address(context, builder, signature, arguments), align=8)


@lower_builtin(operator.setitem, RowsType, types.Any, VectorType)
def _write(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
    return context.get_dummy_value()


def _shuffle(builder: ir.IRBuilder, register: ir.Value, lanes: Iterable[int]) -> ir.Value:
    chosen = list(lanes)
    return builder.shuffle_vector(register, register, ir.VectorType(ir.IntType(32), len(chosen))(chosen))


def _registers(context: BaseContext, builder: ir.IRBuilder, value: Any, kind: Any, result: VectorType) -> list[Any]:
    """The parts of a vector, or of a number repeated to the width of `result`."""
    if isinstance(kind, VectorType):
        return list(cgutils.unpack_tuple(builder, value))
    layout = context.get_value_type(result)
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(layout.element(None), number, ir.IntType(32)(0))
    return [_shuffle(builder, first, [0] * layout.element.count)] * int(layout.count)


def _define_binary(function: Callable[..., Any], emit: Emit) -> None:
    """Let `function` take two vectors, or a vector and a number."""

    @type_callable(function)
    def _type(_: object) -> Any:
        return lambda left, right: next((kind for kind in (left, right) if isinstance(kind, VectorType)), None)

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def _lower(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        pairs = zip(arguments, signature.args, strict=True)
        left, right = (_registers(context, builder, value, kind, signature.return_type) for value, kind in pairs)
        return cgutils.pack_array(builder, [emit(builder, *pair) for pair in zip(left, right, strict=True)])


def _arithmetic(name: str) -> Emit:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


def _pick(comparison: str) -> Emit:
    # A NaN on the left survives, so that clipping cannot hide it.
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(comparison, right, left), right, left)


def at_least(vector: Vector, floor: Any) -> Vector:
    """The lane-wise maximum."""
    return np.maximum(vector, floor)


def at_most(vector: Vector, ceiling: Any) -> Vector:
    """The lane-wise minimum."""
    return np.minimum(vector, ceiling)


for _name in ("add", "sub", "mul", "truediv"):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_binary(_function, _arithmetic("f" + _name.removeprefix("true")))
_define_binary(at_least, _pick(">"))
_define_binary(at_most, _pick("<"))


@intrinsic
def full(_: object, lanes: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return cgutils.pack_array(builder, _registers(context, builder, arguments[1], value, signature.return_type))

    return VectorType(len(lanes))(lanes, value), generate


def _reduction(emit: Emit) -> Any:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        vector = reduce(partial(emit, builder), cgutils.unpack_tuple(builder, arguments[0]))
        while half := vector.type.count // 2:
            vector = emit(builder, *(_shuffle(builder, vector, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return intrinsic(lambda _, vector: (types.float64(vector), generate))


total = _reduction(_arithmetic("fadd"))
largest = _reduction(_pick(">"))


@intrinsic
def folded(_: object, vector: VectorType) -> tuple[Signature, Callable[..., ir.Value]]:
    """A vector of one register, `lanes[:REGISTER]`, with the same total. It is cheaper to store, and to make."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        registers = cgutils.unpack_tuple(builder, arguments[0])
        return cgutils.pack_array(builder, [reduce(partial(_arithmetic("fadd"), builder), registers)])

    return VectorType(min(vector.width, REGISTER))(vector), generate


def _on_bits(emit: Callable[[Any, Any, Callable[[int], Any]], Any]) -> Any:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        floats = arguments[0].type.element
        integers = ir.VectorType(ir.IntType(64), floats.count)
        parts = (builder.bitcast(part, integers) for part in cgutils.unpack_tuple(builder, arguments[0]))
        changed = (emit(builder, bits, lambda value: integers([value] * floats.count)) for bits in parts)
        return cgutils.pack_array(builder, [builder.bitcast(bits, floats) for bits in changed])

    return intrinsic(lambda _, vector: (vector(vector), generate))


# Adding this to a small float rounds it to an integer n, and leaves n + 1023 in the lowest bits.
_ROUNDER = 2.0**52 + 1023
_into_exponent = _on_bits(lambda builder, bits, each: builder.shl(bits, each(52)))
_out_of_exponent = _on_bits(lambda builder, bits, each: builder.or_(builder.lshr(bits, each(52)), each(0x433 << 52)))

_LOG2_HIGH = 0.693145751953125
_LOG2_LOW = 1.4286068203094173e-06
_EXPM1_SERIES = tuple(1 / math.factorial(n) for n in range(12, 0, -1))
_ATANH_SERIES = tuple(2 / n for n in range(17, 0, -2))


@inlined
def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """exp(x) as 2ⁿ · (1 + rest), saturating near the ends of the floating-point range."""
    x = at_most(at_least(x, -700.0), 700.0)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    small = x - n * _LOG2_HIGH - n * _LOG2_LOW
    rest = small * (1 / 6227020800)
    for coefficient in _EXPM1_SERIES:
        rest = (rest + coefficient) * small
    return _into_exponent(rounded), rest


@inlined
def exp(x: Vector) -> Vector:
    power, rest = _split_exp(x)
    return power * rest + power


@inlined
def expm1(x: Vector) -> Vector:
    power, rest = _split_exp(x)
    return power * rest + (power - 1.0)


@inlined
def log(x: Vector) -> Vector:
    """The logarithm of positive lanes."""
    rounded = _out_of_exponent(x * math.sqrt(2))
    power = _into_exponent(rounded)
    ratio = (x - power) / (x + power)
    square = ratio * ratio
    series = square * (2 / 19)
    for coefficient in _ATANH_SERIES[:-1]:
        series = (series + coefficient) * square
    return (rounded - _ROUNDER) * math.log(2) + (series + 2.0) * ratio


@inlined
def log1p(x: Vector) -> Vector:
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@compiled
def zeros(lanes: Lanes, shape: tuple[int, ...]) -> Rows:
    """Rows of zeros that start on a cache line."""
    size = len(lanes)
    for length in shape:
        size *= length
    memory = np.zeros(size + 8)
    skip = -np.int64(memory.ctypes.data // 8) % 8
    return _as_rows(memory[skip : skip + size].reshape(shape + (len(lanes),)), lanes)  # noqa: RUF005


@compiled
def copy_topics(source: Any, target: Any) -> None:
    """Copy between contiguous arrays whose last axes differ only by padding."""
    wide, narrow = source.shape[-1], target.shape[-1]
    values, slots = source.reshape(-1), target.reshape(-1)
    for row in range(min(source.size // wide, target.size // narrow)):
        for topic in range(min(wide, narrow)):
            slots[np.uint64(row * narrow + topic)] = values[np.uint64(row * wide + topic)]


@compiled
def padded(lanes: Lanes, array: Any) -> Rows:
    """The rows of an array whose last axis is topics, with zeros in the spare lanes."""
    rows = zeros(lanes, array.shape[:-1])
    copy_topics(array, rows.array)
    return rows
