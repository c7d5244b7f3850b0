"""Calling compiled functions by address, which lets one parallel loop run any kernel without the interpreter's lock."""

from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # its stubs wrongly expect callers to pass the typing context

_INT64 = ir.IntType(64)
_TASK = ir.FunctionType(ir.VoidType(), [_INT64, _INT64])  # the address of a kernel's arguments, and a worker's number


def address_of(dispatcher: Any, arguments: tuple) -> int:
    """Compile a function for such arguments, or load it, and return where its code is."""
    kinds = tuple(map(numba.typeof, arguments))
    dispatcher.compile(kinds)
    result = dispatcher.overloads[kinds]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def _call(context: Any, builder: ir.IRBuilder, address: Any, kinds: Sequence[Any], values: Sequence[Any]) -> None:
    function = builder.inttoptr(address, context.call_conv.get_function_type(types.none, kinds).as_pointer())
    context.call_conv.call_function(builder, function, types.none, kinds, values)


@intrinsic
def call_workers(typing_context: Any, spread: Any, workers: Any, function: Any, arguments: Any) -> Any:
    """Call `spread(task, packed, workers)`, where `task(packed, worker)` calls `function(worker, *arguments)`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list) -> Any:
        packed = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values[2:]))
        task = ir.Function(builder.module, _TASK, "task")
        task.linkage = "internal"
        in_task = ir.IRBuilder(task.append_basic_block())
        address, rest = cgutils.unpack_tuple(in_task, in_task.load(in_task.inttoptr(task.args[0], packed.type)))
        _call(
            context, in_task, address, (types.int64, *arguments), (task.args[1], *cgutils.unpack_tuple(in_task, rest))
        )
        in_task.ret_void()
        numbers = builder.ptrtoint(task, _INT64), builder.ptrtoint(packed, _INT64), values[1]
        _call(context, builder, values[0], [types.int64] * 3, numbers)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64, arguments), emit


@intrinsic
def call_task(typing_context: Any, task: Any, packed: Any, worker: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list) -> Any:
        builder.call(builder.inttoptr(values[0], _TASK.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), emit
