"""The vector type that `simd` works on, and the means to teach Numba its operations."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 16
INT32, INT64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def register(function: Any, emit: Callable, returns: Callable, *accepted: Any) -> None:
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
                return splat(builder, context.cast(builder, value, kind, dtype))
            return context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value

        # Loops here have two or three turns. Unrolling them, or copying them for every branch, only spills registers.
        builder.function.attributes.add("optsize")
        result = emit(builder, *map(convert, values, signature.args))
        return context.get_dummy_value() if signature.return_type == types.none else result


def primitive(returns: Callable) -> Callable[[Callable], Any]:
    """Turn a function that emits instructions into one that compiled code calls, without its first argument."""

    def decorate(emit: Callable) -> Callable:
        register(emit, emit, returns)
        return emit

    return decorate


def a_vector(first: Any, *_: Any) -> types.Type:
    return VectorType(first.dtype)


def a_mask(*_: Any) -> types.Type:
    return VectorType(types.boolean)


def nothing(*_: Any) -> types.Type:
    return types.none


def constant(element: ir.Type, values: Any) -> ir.Constant:
    return ir.Constant(ir.VectorType(element, LANES), values if isinstance(values, list) else [values] * LANES)


def splat(builder: ir.IRBuilder, scalar: Any) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, LANES), None), scalar, INT32(0))
    return builder.shuffle_vector(single, single, constant(INT32, 0))


def call_llvm(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def suffix(vector: ir.VectorType) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def as_vector(builder: ir.IRBuilder, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, LANES).as_pointer())
