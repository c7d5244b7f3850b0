"""A vector of 16 numbers for Numba, and raw pointers to load it from.

Numba's own vectoriser gives up on recursions and stops at 256 bits. These primitives emit portable LLVM vector
instructions, which become one register with AVX-512 and several with AVX2 or NEON. They exist only in compiled code,
where they are called without `builder`. A float stands for the vector that holds it in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from numba import types
from numba.core import cgutils

from avsr_torch.hmm.kernels.cpu.lowering import (
    INT32,
    INT64,
    LANES,
    VectorType,
    a_mask,
    a_vector,
    as_vector,
    call_llvm,
    constant,
    nothing,
    primitive,
    register,
    splat,
    suffix,
)

Vector = Any
Pointer = Any


def _first_lanes(builder: Builder, count: Any) -> Any:
    return builder.icmp_signed("<", constant(INT32, list(range(LANES))), splat(builder, builder.trunc(count, INT32)))


def _layout(vector: Any) -> tuple[ir.IntType, int, int]:
    """Return the integer as wide as the vector's floats, their number of fraction bits, and their exponent's bias."""
    return (INT64, 52, 1023) if isinstance(vector.type.element, ir.DoubleType) else (INT32, 23, 127)


for _operator, _emit, _returns in (
    (operator.add, Builder.fadd, a_vector),
    (operator.sub, Builder.fsub, a_vector),
    (operator.mul, Builder.fmul, a_vector),
    (operator.truediv, Builder.fdiv, a_vector),
    (operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), a_mask),
):
    register(_operator, _emit, _returns, VectorType)
register(operator.add, lambda builder, at, count: builder.gep(at, [count]), lambda at, _: at, types.CPointer)


@primitive(lambda array, _: types.CPointer(array.dtype))
def row_of(builder: Builder, array: Any, index: Any) -> Any:
    """Point at `array[index]`, or at `array[0]` if that is all there is. The caller keeps the array alive."""
    size, *rest = cgutils.unpack_tuple(builder, array.shape)
    index = builder.select(builder.icmp_signed("==", size, INT64(1)), INT64(0), index)
    for length in rest:
        index = builder.mul(index, length)
    return builder.gep(array.data, [index])


@primitive(lambda _: types.int64)
def take_ticket(builder: Builder, counter: Any) -> Any:
    """Return the first number in an array and add one to it, atomically."""
    return builder.atomic_rmw("add", counter.data, INT64(1), "monotonic")


@primitive(a_vector)
def full(builder: Builder, like: Any, value: Any) -> Vector:
    """Return a vector of the pointer's or vector's type."""
    return value if isinstance(value.type, ir.VectorType) else splat(builder, builder.trunc(value, like.type.pointee))


@primitive(a_vector)
def load(builder: Builder, pointer: Pointer) -> Vector:
    return builder.load(as_vector(builder, pointer), align=4)


@primitive(a_vector)
def broadcast(builder: Builder, pointer: Pointer) -> Vector:
    return splat(builder, builder.load(pointer))


@primitive(a_vector)
def load_first(builder: Builder, pointer: Pointer, count: Any, rest: Vector) -> Vector:
    """Read only `count` lanes, and take the others from `rest`."""
    arguments = as_vector(builder, pointer), INT32(4), _first_lanes(builder, count), rest
    return call_llvm(builder, f"masked.load.{suffix(rest.type)}.p0", rest.type, *arguments)


@primitive(a_vector)
def gather(builder: Builder, pointer: Pointer, indices: Vector, rest: Vector) -> Vector:
    """Read `pointer[index]` in each lane, or take it from `rest` where the index is negative."""
    pointers = builder.gep(pointer, [indices], source_etype=rest.type.element)
    pointers.type = ir.VectorType(pointer.type, LANES)  # llvmlite doesn't know that vector indices give a vector
    wanted = builder.icmp_signed(">=", indices, constant(indices.type.element, 0))
    name = f"masked.gather.{suffix(rest.type)}.v{LANES}p0"
    return call_llvm(builder, name, rest.type, pointers, INT32(4), wanted, rest)


@primitive(nothing)
def store(builder: Builder, pointer: Pointer, vector: Vector) -> None:
    builder.store(vector, as_vector(builder, pointer), align=4)


@primitive(nothing)
def store_first(builder: Builder, pointer: Pointer, count: Any, vector: Vector) -> None:
    arguments = vector, as_vector(builder, pointer), INT32(4), _first_lanes(builder, count)
    call_llvm(builder, f"masked.store.{suffix(vector.type)}.p0", ir.VoidType(), *arguments)


def _prefetch(builder: Builder, pointer: Pointer, to_write: bool) -> None:
    byte = builder.bitcast(pointer, cgutils.voidptr_t)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), byte, INT32(int(to_write)), INT32(3), INT32(1))


@primitive(nothing)
def prefetch(builder: Builder, pointer: Pointer) -> None:
    """Start fetching a cache line. The address need not be valid."""
    _prefetch(builder, pointer, to_write=False)


@primitive(nothing)
def prefetch_to_write(builder: Builder, pointer: Pointer) -> None:
    _prefetch(builder, pointer, to_write=True)


@primitive(lambda mask, chosen, other: chosen)
def where(builder: Builder, mask: Vector, chosen: Vector, other: Vector) -> Any:
    return builder.select(mask, chosen, other)


@primitive(lambda mask: types.boolean)
def any_lane(builder: Builder, mask: Vector) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))


@primitive(lambda vector: vector.dtype)
def first_lane(builder: Builder, vector: Vector) -> Any:
    return builder.extract_element(vector, INT32(0))


@primitive(a_vector)
def maximum(builder: Builder, a: Vector, b: Vector) -> Vector:
    """Return the larger, or `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@primitive(a_vector)
def minimum(builder: Builder, a: Vector, b: Vector) -> Vector:
    """Return the smaller, or `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@primitive(a_vector)
def multiply_add(builder: Builder, a: Vector, b: Vector, c: Vector) -> Vector:
    return call_llvm(builder, f"fmuladd.{suffix(a.type)}", a.type, a, b, c)


@primitive(a_vector)
def nearest_integer(builder: Builder, vector: Vector) -> Vector:
    return call_llvm(builder, f"rint.{suffix(vector.type)}", vector.type, vector)


def _across_lanes(builder: Builder, vector: Any, combine: Callable) -> Any:
    for distance in 8, 4, 2, 1:
        partners = constant(INT32, [lane ^ distance for lane in range(LANES)])
        vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
    return vector


@primitive(a_vector)
def lane_maximum(builder: Builder, vector: Vector) -> Vector:
    """Put the largest lane in every lane."""
    return _across_lanes(builder, vector, maximum)


@primitive(a_vector)
def lane_sum(builder: Builder, vector: Vector) -> Vector:
    """Put the sum of the lanes in every lane."""
    return _across_lanes(builder, vector, Builder.fadd)


@primitive(a_vector)
def by_precision(builder: Builder, like: Any, single: Any, double: Any) -> Vector:
    """Choose between two constants by the vector's type."""
    return double if _layout(like)[0] is INT64 else single


@primitive(a_vector)
def polynomial(builder: Builder, x: Vector, single: Any, double: Any) -> Vector:
    """Evaluate the coefficients, lowest first, that are meant for the vector's type."""
    is_double = _layout(x)[0] is INT64
    terms = cgutils.unpack_tuple(builder, double if is_double else single)
    *terms, result = (splat(builder, builder.fptrunc(term, x.type.element)) for term in terms)
    for term in reversed(terms):
        result = multiply_add(builder, result, x, term)
    return result


@primitive(a_vector)
def power_of_two(builder: Builder, exponent: Vector) -> Vector:
    """Return 2 ** exponent for whole exponents in the normal range, and anything for others."""
    integer, fraction_bits, bias = _layout(exponent)
    # Adding 2 ** fraction_bits leaves the biased exponent in the lowest bits, ready to be shifted into place.
    shifted = builder.fadd(exponent, constant(exponent.type.element, float(2**fraction_bits + bias)))
    bits = builder.bitcast(shifted, ir.VectorType(integer, LANES))
    return builder.bitcast(builder.shl(bits, constant(integer, fraction_bits)), exponent.type)


@primitive(a_vector)
def mantissa_of(builder: Builder, vector: Vector) -> Vector:
    """Return the mantissa, in [1, 2)."""
    integer, fraction_bits, bias = _layout(vector)
    bits = builder.bitcast(vector, ir.VectorType(integer, LANES))
    fraction = builder.and_(bits, constant(integer, 2**fraction_bits - 1))
    return builder.bitcast(builder.or_(fraction, constant(integer, bias << fraction_bits)), vector.type)


@primitive(a_vector)
def exponent_of(builder: Builder, vector: Vector) -> Vector:
    """Return the exponent of a positive number, as a float."""
    integer, fraction_bits, bias = _layout(vector)
    biased = builder.lshr(builder.bitcast(vector, ir.VectorType(integer, LANES)), constant(integer, fraction_bits))
    return builder.sitofp(
        builder.sub(builder.trunc(biased, constant(INT32, 0).type), constant(INT32, bias)), vector.type
    )
