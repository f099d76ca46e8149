"""Things that processors do well and Numba has no word for."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fvagents._support.compiled import inline


@intrinsic
def either(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two integers without a branch, for a condition that cannot be predicted."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@inline
def bisect(ends: Any, first: int, width: int, value: float) -> int:
    """In which of `width` intervals a value lies, by their upper ends from `ends[first]` on. It takes no branch."""
    low = 0
    while width > 1:
        half = width >> 1
        low = either(ends[first + low + half - 1] > value, low, low + half)
        width -= half
    return low


@intrinsic
def rarely(typing_context: Any, condition: Any) -> Any:
    """The condition, with the hint to branch on it, so that what follows need not wait for its value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bit = ir.IntType(1)
        expect = cgutils.get_or_insert_function(builder.module, ir.FunctionType(bit, [bit, bit]), "llvm.expect.i1")
        return builder.call(expect, [args[0], bit(0)])

    return types.boolean(types.boolean), emit


def _promise_of_no_alias(place: int) -> Any:
    @intrinsic
    def promise(typing_context: Any, record: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            context.call_conv.get_arguments(builder.function)[place].add_attribute("noalias")

        return types.none(record), emit

    return promise


#: Promise that nothing else overlaps the record that is this function's first or second argument, so that its fields
#: stay in registers.
unaliased = _promise_of_no_alias(0)
unaliased_second = _promise_of_no_alias(1)


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        where = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        builder.call(function, [where, word(0), word(3), word(1)])

    return types.none(array, types.int64), emit


@intrinsic
def is_set(typing_context: Any, hook: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_signed("!=", builder.extract_value(args[0], 0), cgutils.intp_t(0))

    return types.boolean(hook), emit


def _caller(result: Any) -> Any:
    @intrinsic
    def call_hook(typing_context: Any, hook: Any, *arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address, record = cgutils.unpack_tuple(builder, args[0], 2)
            given = cgutils.unpack_tuple(builder, args[1], len(arguments))
            values = [record]
            values += [context.cast(builder, *pair, types.int64) for pair in zip(given, arguments, strict=True)]
            kinds = [types.int64] * len(values)
            function = builder.inttoptr(address, context.call_conv.get_function_type(result, kinds).as_pointer())
            status, value = context.call_conv.call_function(builder, function, result, kinds, values)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return value

        return result(hook, types.StarArgTuple.from_types(arguments)), emit

    return call_hook


#: Call a hook with its record and any further integers, for an integer or for a real number.
call = _caller(types.int64)
call_for_real = _caller(types.float64)


def emit_python_call(context: Any, builder: Any, address: Any, numbers: list[Any], result: Any) -> Any:
    """Call the Python function at an address with some integers. None counts as 0, and an exception goes on up."""
    python = context.get_python_api(builder)
    arguments = [python.long_from_longlong(number) for number in numbers]
    answer = python.call_function_objargs(builder.inttoptr(address, python.pyobj), arguments)
    for argument in arguments:
        python.decref(argument)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, answer)):
        context.call_conv.return_exc(builder)
    value = cgutils.alloca_once(builder, context.get_value_type(result), zfill=True)
    with builder.if_then(builder.icmp_unsigned("!=", answer, python.borrow_none())):
        builder.store((python.float_as_double if result == types.float64 else python.long_as_longlong)(answer), value)
    python.decref(answer)
    return builder.load(value)


def _emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return emit_python_call(context, builder, args[0], args[1:], signature.return_type)


@intrinsic
def call_python(typing_context: Any, address: Any, one: Any, other: Any) -> Any:
    return types.int64(types.int64, types.int64, types.int64), _emit_call


@intrinsic
def call_python_for_real(typing_context: Any, address: Any, one: Any) -> Any:
    return types.float64(types.int64, types.int64), _emit_call


@intrinsic
def shift_up(typing_context: Any, array: Any, start: Any, count: Any) -> Any:
    """Move `count` items, from `start` on, one place up."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source = builder.gep(args[0], [args[1]])
        target = builder.gep(source, [cgutils.intp_t(1)])
        cgutils.raw_memmove(builder, target, source, args[2], array.dtype.bitwidth // 8)

    return types.none(array, types.int64, types.int64), emit
