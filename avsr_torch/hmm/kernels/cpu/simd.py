"""A vector of 16 numbers for Numba, and raw pointers to load it from.

Numba's own vectoriser gives up on recursions and stops at 256 bits. These primitives emit portable LLVM vector
instructions, which become one register with AVX-512 and several with AVX2 or NEON. They exist only in compiled code,
where they are called without `builder`. A float stands for the vector that holds it in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 16
_CACHE_LINE = 64
_APART = 64  # vectors between workers: a page, or each one's prefetcher keeps taking the other's memory

Vector = Any
Pointer = Any

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def allocate_vectors(workers: int, count: int, dtype: np.typing.DTypeLike, zeros: bool = False) -> np.ndarray:
    """Allocate `count` vectors for each worker, on cache lines, with a margin on either side that kernels may read."""
    size = (count + (_APART if workers > 1 else 1)) * LANES
    memory = (np.zeros if zeros else np.empty)(workers * size + 2 * LANES, dtype)
    start = LANES + -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + workers * size].reshape(workers, size)


class _VectorType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _register(function: Any, emit: Callable, returns: Callable, *accepted: Any) -> None:
    """Make compiled calls of `function` emit `emit(builder, *arguments)`, of the type `returns(*their types)`."""

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: tuple, keywords: dict) -> Any:
            if all(isinstance(*pair) for pair in zip(arguments, accepted, strict=False)):
                return returns(*arguments)(*arguments)
            return None

    infer_global(function, types.Function(Template))

    @lower_builtin(function, *accepted, types.VarArg(types.Any))
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: list) -> Any:
        def convert(value: Any, kind: types.Type) -> Any:
            if isinstance(kind, types.Integer):
                return context.cast(builder, value, kind, types.int64)
            if isinstance(kind, types.Float):
                dtype = next(x.dtype for x in signature.args if isinstance(getattr(x, "dtype", None), types.Float))
                return _splat(builder, context.cast(builder, value, kind, dtype))
            return context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value

        # Loops here have two or three turns. Unrolling them, or copying them for every branch, only spills registers.
        builder.function.attributes.add("optsize")
        result = emit(builder, *map(convert, values, signature.args))
        return context.get_dummy_value() if signature.return_type == types.none else result


def _primitive(returns: Callable) -> Callable[[Callable], Any]:
    def register(emit: Callable) -> Callable:
        _register(emit, emit, returns)
        return emit

    return register


def _vector(first: Any, *_: Any) -> types.Type:
    return _VectorType(first.dtype)


def _mask(*_: Any) -> types.Type:
    return _VectorType(types.boolean)


def _nothing(*_: Any) -> types.Type:
    return types.none


def _constant(element: ir.Type, values: Any) -> ir.Constant:
    return ir.Constant(ir.VectorType(element, LANES), values if isinstance(values, list) else [values] * LANES)


def _splat(builder: ir.IRBuilder, scalar: Any) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, LANES), None), scalar, _INT32(0))
    return builder.shuffle_vector(single, single, _constant(_INT32, 0))


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def _suffix(vector: ir.VectorType) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def _as_vector(builder: ir.IRBuilder, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, LANES).as_pointer())


def _first_lanes(builder: ir.IRBuilder, count: Any) -> Any:
    return builder.icmp_signed(
        "<", _constant(_INT32, list(range(LANES))), _splat(builder, builder.trunc(count, _INT32))
    )


def _layout(vector: Any) -> tuple[ir.IntType, int, int]:
    """Return the integer as wide as the vector's floats, their number of fraction bits, and their exponent's bias."""
    return (_INT64, 52, 1023) if isinstance(vector.type.element, ir.DoubleType) else (_INT32, 23, 127)


for _operator, _emit, _returns in (
    (operator.add, ir.IRBuilder.fadd, _vector),
    (operator.sub, ir.IRBuilder.fsub, _vector),
    (operator.mul, ir.IRBuilder.fmul, _vector),
    (operator.truediv, ir.IRBuilder.fdiv, _vector),
    (operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _mask),
):
    _register(_operator, _emit, _returns, _VectorType)
_register(operator.add, lambda builder, at, count: builder.gep(at, [count]), lambda at, _: at, types.CPointer)


@_primitive(lambda array, _: types.CPointer(array.dtype))
def row_of(builder, array, index):
    """Point at `array[index]`, or at `array[0]` if that is all there is. The caller keeps the array alive."""
    size, *rest = cgutils.unpack_tuple(builder, array.shape)
    index = builder.select(builder.icmp_signed("==", size, _INT64(1)), _INT64(0), index)
    for length in rest:
        index = builder.mul(index, length)
    return builder.gep(array.data, [index])


@_primitive(lambda _: types.int64)
def take_ticket(builder, counter):
    """Return `counter[0]` and add one to it, atomically."""
    return builder.atomic_rmw("add", counter.data, _INT64(1), "monotonic")


@_primitive(_vector)
def full(builder, like, value):
    """Return a vector of the pointer's or vector's type."""
    return value if isinstance(value.type, ir.VectorType) else _splat(builder, builder.trunc(value, like.type.pointee))


@_primitive(_vector)
def load(builder, pointer):
    return builder.load(_as_vector(builder, pointer), align=4)


@_primitive(_vector)
def broadcast(builder, pointer):
    return _splat(builder, builder.load(pointer))


@_primitive(_vector)
def load_first(builder, pointer, count, rest):
    """Read only `count` lanes, and take the others from `rest`."""
    arguments = _as_vector(builder, pointer), _INT32(4), _first_lanes(builder, count), rest
    return _call(builder, f"masked.load.{_suffix(rest.type)}.p0", rest.type, *arguments)


@_primitive(_vector)
def gather(builder, pointer, indices, rest):
    """Read `pointer[index]` in each lane, or take it from `rest` where the index is negative."""
    pointers = builder.gep(pointer, [indices], source_etype=rest.type.element)
    pointers.type = ir.VectorType(pointer.type, LANES)  # llvmlite doesn't know that vector indices give a vector
    wanted = builder.icmp_signed(">=", indices, _constant(indices.type.element, 0))
    name = f"masked.gather.{_suffix(rest.type)}.v{LANES}p0"
    return _call(builder, name, rest.type, pointers, _INT32(4), wanted, rest)


@_primitive(_nothing)
def store(builder, pointer, vector):
    builder.store(vector, _as_vector(builder, pointer), align=4)


@_primitive(_nothing)
def store_first(builder, pointer, count, vector):
    arguments = vector, _as_vector(builder, pointer), _INT32(4), _first_lanes(builder, count)
    _call(builder, f"masked.store.{_suffix(vector.type)}.p0", ir.VoidType(), *arguments)


@_primitive(_nothing)
def prefetch(builder, pointer):
    """Start fetching a cache line. The address need not be valid."""
    byte = builder.bitcast(pointer, cgutils.voidptr_t)
    _call(builder, "prefetch.p0", ir.VoidType(), byte, _INT32(0), _INT32(3), _INT32(1))


@_primitive(lambda mask, chosen, other: chosen)
def where(builder, mask, chosen, other):
    return builder.select(mask, chosen, other)


@_primitive(lambda mask: types.boolean)
def any_lane(builder, mask):
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))


@_primitive(lambda vector: vector.dtype)
def first_lane(builder, vector):
    return builder.extract_element(vector, _INT32(0))


@_primitive(_vector)
def maximum(builder, a, b):
    """Return the larger, or `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_primitive(_vector)
def minimum(builder, a, b):
    """Return the smaller, or `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_primitive(_vector)
def multiply_add(builder, a, b, c):
    return _call(builder, f"fmuladd.{_suffix(a.type)}", a.type, a, b, c)


@_primitive(_vector)
def nearest_integer(builder, vector):
    return _call(builder, f"rint.{_suffix(vector.type)}", vector.type, vector)


def _across_lanes(builder: ir.IRBuilder, vector: Any, combine: Callable) -> Any:
    for distance in 8, 4, 2, 1:
        partners = _constant(_INT32, [lane ^ distance for lane in range(LANES)])
        vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
    return vector


@_primitive(_vector)
def lane_maximum(builder, vector):
    """Put the largest lane in every lane."""
    return _across_lanes(builder, vector, maximum)


@_primitive(_vector)
def lane_sum(builder, vector):
    """Put the sum of the lanes in every lane."""
    return _across_lanes(builder, vector, ir.IRBuilder.fadd)


@_primitive(_vector)
def by_precision(builder, like, single, double):
    """Choose between two constants by the vector's type."""
    return double if _layout(like)[0] is _INT64 else single


@_primitive(_vector)
def polynomial(builder, x, single, double):
    """Evaluate the coefficients, lowest first, that are meant for the vector's type."""
    is_double = _layout(x)[0] is _INT64
    terms = cgutils.unpack_tuple(builder, double if is_double else single)
    *terms, result = (_splat(builder, builder.fptrunc(term, x.type.element)) for term in terms)
    for term in reversed(terms):
        result = multiply_add(builder, result, x, term)
    return result


@_primitive(_vector)
def power_of_two(builder, exponent):
    """Return 2 ** exponent for whole exponents in the normal range, and anything for others."""
    integer, fraction_bits, bias = _layout(exponent)
    # Adding 2 ** fraction_bits leaves the biased exponent in the lowest bits, ready to be shifted into place.
    shifted = builder.fadd(exponent, _constant(exponent.type.element, float(2**fraction_bits + bias)))
    bits = builder.bitcast(shifted, ir.VectorType(integer, LANES))
    return builder.bitcast(builder.shl(bits, _constant(integer, fraction_bits)), exponent.type)


@_primitive(_vector)
def mantissa_of(builder, vector):
    """Return the mantissa, in [1, 2)."""
    integer, fraction_bits, bias = _layout(vector)
    bits = builder.bitcast(vector, ir.VectorType(integer, LANES))
    fraction = builder.and_(bits, _constant(integer, 2**fraction_bits - 1))
    return builder.bitcast(builder.or_(fraction, _constant(integer, bias << fraction_bits)), vector.type)


@_primitive(_vector)
def exponent_of(builder, vector):
    """Return the exponent of a positive number, as a float."""
    integer, fraction_bits, bias = _layout(vector)
    biased = builder.lshr(builder.bitcast(vector, ir.VectorType(integer, LANES)), _constant(integer, fraction_bits))
    return builder.sitofp(
        builder.sub(builder.trunc(biased, _constant(_INT32, 0).type), _constant(_INT32, bias)), vector.type
    )
