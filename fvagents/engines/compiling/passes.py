"""The passes that users' code goes through, besides Numba's own."""

import operator
import random
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, imputils, ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.typed_passes import NopythonTypeInference
from numba.core.untyped_passes import IRProcessing
from numba.extending import intrinsic, overload

from fvagents._support.errors import InputError
from fvagents._support.interrupts import interrupts
from fvagents.engines.compiling import handles
from fvagents.engines.compiling.handles import Handle, as_index
from fvagents.state import kinds
from fvagents.state.machine import emit_python_call

#: A `while` loop that has gone round this often in one call lets Python look for Ctrl-C.
_ROUNDS_BETWEEN_LOOKS = 2**24
_POWERS = (operator.pow, operator.ipow)
UNSEEDED = "it draws from a global generator, which no seed would reach; draw from model.rng, or the rng that is given"


def _encoded_choice(policy: Any, chosen: Any) -> int:
    """What a policy chose, as `ProposalState.choose` gives it."""
    raise NotImplementedError


def _encoded_births(births: np.ndarray, parents: Any, victims: Any) -> int:
    """Several births, or a bad pair, are left in `births`."""
    raise NotImplementedError


@intrinsic
def _present(typing_context: Any, optional: Any) -> Any:
    """The value of one that might have been None."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = context.cast(builder, args[0], optional, optional.type)
        # Its arrays get one more owner.
        return imputils.impl_ret_borrowed(context, builder, optional.type, value)

    return numba.core.typing.signature(optional.type, optional), emit


@overload(_encoded_choice, strict=False)
def _encode_choice(policy: Any, chosen: Any) -> Any:
    births = handles.reader(Handle("hook", policy.program), "births")

    def nothing(policy: Any, chosen: Any) -> int:
        return kinds.NO_BIRTH

    def optional(policy: Any, chosen: Any) -> int:
        return kinds.NO_BIRTH if chosen is None else _encoded_choice(policy, _present(chosen))

    def given(policy: Any, chosen: Any) -> int:
        parents, victims = chosen
        return _encoded_births(births(*handles.parts(policy)), parents, victims)

    if isinstance(chosen, types.NoneType | types.Optional):
        return nothing if isinstance(chosen, types.NoneType) else optional
    return given


@overload(_encoded_births, strict=False)
def _encode_births(births: Any, parents: Any, victims: Any) -> Any:
    def pair(births: np.ndarray, parents: Any, victims: Any) -> int:
        parent, victim = as_index(parents), as_index(victims)
        if 0 <= parent < births.shape[1] and 0 <= victim < births.shape[1]:
            return parent << 32 | victim
        births[0, 0], births[1, 0] = parent, victim
        return kinds.SEVERAL_BIRTHS - 1

    def brood(births: np.ndarray, parents: Any, victims: Any) -> int:
        return _encoded_births(births, (parents,), victims)

    def arrays(births: np.ndarray, parents: Any, victims: Any) -> int:
        if len(parents) not in (1, len(victims)):
            raise InputError("choose needs as many parents as victims, or one parent")
        if len(victims) > births.shape[1]:
            raise InputError("choose names more victims than there are agents, but victims must differ")
        for i in range(len(victims)):
            births[0, i] = as_index(parents[min(i, len(parents) - 1)])
            births[1, i] = as_index(victims[i])
        return kinds.SEVERAL_BIRTHS - len(victims)

    if not isinstance(victims, types.Number | types.Boolean):
        return brood if isinstance(parents, types.Number) else arrays
    return pair


def _check_power(base: Any, exponent: Any) -> None:
    """Numba would give 2 ** -k as 0, since the kind of a result cannot depend on a value."""
    if exponent < 0:
        raise InputError("compiled code cannot raise an int to a negative int; make the base a float, as in 2.0 ** -k")


@overload(_check_power, strict=False)
def _check_whole_power(base: Any, exponent: Any) -> Any:
    are_whole = isinstance(base, types.Integer) and isinstance(exponent, types.Integer)
    return _check_power if are_whole else lambda base, exponent: None


def _look_for_interrupts(*_: int) -> None:
    interrupts.check()


@intrinsic
def _count_round(typing_context: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = cgutils.intp_t
        with builder.goto_entry_block():
            counter = cgutils.alloca_once_value(builder, word(0))
        rounds = builder.add(builder.load(counter), word(1))
        builder.store(rounds, counter)
        is_due = builder.icmp_signed("==", builder.and_(rounds, word(_ROUNDS_BETWEEN_LOOKS - 1)), word(0))
        with cgutils.if_unlikely(builder, is_due):
            emit_python_call(context, builder, word(id(_look_for_interrupts)), [], types.int64)
        return context.get_dummy_value()

    return types.none(), emit


def _as_pass(run: Callable[[Any], None]) -> type:
    """A pass of Numba's compiler, from a function that looks at or changes the compiler's state."""

    @register_pass(mutates_CFG=False, analysis_only=False)
    class Pass(FunctionPass):
        _name = f"fvagents{run.__name__}"

        def __init__(self) -> None:
            super().__init__()

        def run_pass(self, state: Any) -> bool:
            run(state)
            state.func_ir._definitions = numba.core.ir_utils.build_definitions(state.func_ir.blocks)
            return True

    return Pass


def _insert_call(block: Any, place: int, function: Any, *arguments: Any) -> Any:
    """Put a call among a block's statements. Returns the variable that holds its result."""
    where = block.body[place].loc
    callee, result = (block.scope.make_temp(where) for _ in range(2))
    block.body[place:place] = [
        ir.Assign(ir.Global(function.__name__, function, where), callee, where),
        ir.Assign(ir.Expr.call(callee, [*arguments], (), where), result, where),
    ]
    return result


@_as_pass
def _insert_calls(state: Any) -> None:
    blocks = state.func_ir.blocks
    # A policy may return a pair here and arrays there, which have no type in common until they are encoded.
    if getattr(state.func_id.func, "returns_choice", False):
        policy = blocks[min(blocks)].body[0].target
        for block in blocks.values():
            if isinstance(block.terminator, ir.Return):
                cast = block.body[-2].value
                cast.value = _insert_call(block, -2, _encoded_choice, policy, cast.value)
    for block in blocks.values():
        for power in [x for x in block.find_exprs() if x.op.endswith("binop") and x.fn in _POWERS]:
            place = [getattr(statement, "value", None) is power for statement in block.body].index(True)
            _insert_call(block, place, _check_power, power.lhs, power.rhs)
    # Machine code hears no signal, so a loop that may never end must ask.
    for header in (blocks[label] for label in compute_cfg_from_blocks(blocks).loops()):
        if not any(header.find_exprs("iternext")):
            _insert_call(header, 0, _count_round)


@_as_pass
def _check_statements(state: Any) -> None:
    """In silence, Numba would cut a float down to an int, and draw from a global generator that no seed reaches."""
    for block in state.func_ir.blocks.values():
        for call in block.find_exprs("call"):
            owner = getattr(getattr(state.typemap[call.func.name], "typing_key", None), "__self__", None)
            if isinstance(owner, np.random.RandomState | random.Random):
                raise TypingError(UNSEEDED, loc=call.loc)
        for statement in block.find_insts(ir.SetAttr):
            if isinstance(handle := state.typemap[statement.target.name], Handle):
                try:
                    handle.program.check_assignment(handle.kind, statement.attr, state.typemap[statement.value.name])
                except TypingError as error:
                    raise TypingError(error.msg, loc=statement.loc) from None


class _Compiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_insert_calls, IRProcessing)
        passes.add_pass_after(_check_statements, NopythonTypeInference)
        passes.finalize()
        return [passes]


OPTIONS = {
    "boundscheck": True,
    "forceinline": True,
    "pipeline_class": _Compiler,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
