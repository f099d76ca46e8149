"""Joining compiled programs to one population, and keeping their parameters in step with Python's."""

from collections import defaultdict
from collections.abc import Hashable
from numbers import Number
from types import CodeType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents._support.values import names_in, own_functions
from fvagents.engines.compiling.programs import Program, Setting, fingerprint, type_of, value_of
from fvagents.engines.forward.lives import LifeState
from fvagents.policies.graph.policy import OnGraph
from fvagents.state.codes import FIRST_BOXED, WHOLE_LIMIT
from fvagents.state.struct import Hook

if TYPE_CHECKING:
    from fvagents.engines.engine import Engine

#: Those of one key differ in the types of their parameters.
_PROGRAMS: dict[Hashable, list[Program]] = defaultdict(list)


class Bindings:
    """The compiled hooks of one population, for as long as no Python code can have changed a class or a global.

    Args:
        engine: The population's engine.
        owners: The agents' class and the population, as `"agent"` and `"model"`, if there are agents.
    """

    def __init__(self, engine: "Engine", owners: dict[str, Any]) -> None:
        self._addresses = engine.s.address, engine.s.part(LifeState).address
        self._owners: dict[str, Any] = owners | {"policy": engine.model.policy}
        scheduler = engine.model._scheduler
        row = None if engine.layout is None else engine.rows.dtype
        self._setting = Setting(
            row, _number_for(engine), isinstance(scheduler, OnGraph), scheduler._generations_obstacle
        )
        classes: list[Any] = [x if kind == "agent" else type(x) for kind, x in self._owners.items()]
        self._code = tuple((name, fingerprint(x)) for owner in classes for name, x in own_functions(owner).items())
        self._bound: list[tuple[Program, dict[str, Any], np.ndarray]] = []
        #: By the id of its owner and its name, each parameter as `value_of` gives it.
        self._values: dict[tuple[int, str], Any] = {}
        self._written: dict[tuple[int, str], Any] = {}
        #: By the id of some words and a place there, what Python gave them, unless their copy of it can go stale.
        self._pushed: dict[tuple[int, int], Any] = {}

    @property
    def agent_parameters(self) -> set[str]:
        return {x.name for program, _, _ in self._bound for x in program.parameters if x.owner == "agent"}

    def is_local(self, attribute: str) -> bool:
        """Whether an attribute surely depends on its own agent alone, and no hook can reach a third agent."""
        if not _names_within(self._code).isdisjoint(("individuals", "neighbours", "traits", "reproduce", "getattr")):
            return False
        methods = own_functions(self._owners["agent"])
        read = {attribute}
        for _ in methods:
            read |= _names_within(tuple(code for name, code in self._code if name in read))
        # All agents share what their class holds, and any of them may change it.
        held = [getattr(self._owners["agent"], name, None) for name in read]
        if any(isinstance(x, np.ndarray | list | np.random.Generator) for x in held):
            return False
        return read.isdisjoint({"model", "age", "fitness"} - ({"fitness"} & methods.keys()))

    def hook(self, role: str, function: Any, **given: Any) -> Hook:
        """The hook of a `Program`, which is compiled if need be. Its entry reads what is `given` as parameters."""
        owners = self._owners | {"hook": SimpleNamespace(**given)}
        programs = _PROGRAMS[role, fingerprint(function), self._code, self._setting]
        if (program := next((x for x in programs if x.serves(owners)), None)) is None:
            programs.append(program := Program(role, function, owners, self._setting))
        words = np.zeros(program.words, np.int64)
        words[:2] = self._addresses
        self._bound.append((program, owners, words))
        self._written |= {(id(owners[kind]), name): owners[kind] for kind, name in program.written}
        self._push(program, owners, words)
        return program.address, words.ctypes.data

    def push(self) -> None:
        """Give compiled code the parameters as Python has them now."""
        for bound in self._bound:
            self._push(*bound)

    def _push(self, program: Program, owners: dict[str, Any], words: np.ndarray) -> None:
        for owner, name, kind, place in program.parameters:
            key = id(owners[owner]), name
            given = getattr(owners[owner], name, None)
            if given is not None and given is self._pushed.get((id(words), place)) and key not in self._written:
                continue
            if type_of(value := value_of(owners[owner], name)) != kind:
                raise InputError(
                    f"{name} has become another kind of value within a step, and compiled code reads it; keep it of "
                    "one kind, as by starting a float at 0.0"
                )
            self._pushed[id(words), place] = given if value is given or isinstance(given, Number) else None
            if getattr(held := self._values.get(key), "ndim", None) == 0:
                # A number has one place for all programs, since any of them may set it.
                held[()] = value  # type: ignore[index]
                value = held
            self._values[key] = value
            if isinstance(value, np.ndarray):
                words[place : place + 1 + value.ndim] = value.__array_interface__["data"][0], *value.shape
            else:
                words[place] = value.bit_generator.ctypes.bit_generator.value

    def pull(self) -> None:
        """Give Python the numbers that compiled code may have set."""
        for (key, name), owner in self._written.items():
            setattr(owner, name, self._values[key, name].item())


def _names_within(code: Any) -> set[str]:
    """Those that the functions of a fingerprint name."""
    if isinstance(code, CodeType):
        return set(names_in(code))
    return set().union(*map(_names_within, code)) if isinstance(code, tuple) else set()


def _number_for(engine: "Engine") -> type | None:
    """What compiled code reads a type as, which is what Python would."""
    codebook, model = engine.codebook, engine.model
    if codebook.whole:
        return int if codebook.names is None else None
    codes = engine.codes_present
    if (codes >= FIRST_BOXED).any():
        return None
    makes_floats = model.mutation._parent_independent and (model.theta > 0 or model._alpha > 0)
    return float if makes_floats or codebook.whole_floats or (np.abs(codes) >= WHOLE_LIMIT).any() else int
