"""Compiling one of users' methods or functions into a hook, with all that it calls.

Numba freezes the globals that code reads, so a program is known by the `fingerprint` of its code and of those globals.
The attributes of the classes, the policy and the population are not frozen: they are read through the binding's words.
"""

import dis
import inspect
import itertools
import linecache
import re
import types as python_types
from collections.abc import Callable, Hashable
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.errors import TypingError

from fvagents._support.compiled import native_address
from fvagents._support.errors import InputError
from fvagents._support.values import function_of, names_in, own_functions
from fvagents.engines.compiling import handles
from fvagents.engines.compiling.generators import GENERATOR, emit_generator
from fvagents.engines.compiling.handles import Agents, Handle, Member, computed, invoke, stored, view_as, word_at
from fvagents.engines.compiling.passes import OPTIONS, UNSEEDED
from fvagents.state.codes import WHOLE_LIMIT, number_of
from fvagents.state.record import NO_CODE, NOBODY

_KINDS = ("agent", "model", "policy", "measure", "hook")
_ACTING_ROLES = ("on_birth", "on_death", "on_mutation", "step")
_ALLOWED = (
    "Compiled code may use traits, numbers and arrays that are attributes of the class, the policy or the population, "
    "the methods of those classes, and math and NumPy as far as Numba knows them"
)
_REMEDIES = {
    "random": "draw from model.rng",
    "agents": "use model.individuals",
    "types": "read the type of each of model.individuals",
    "type": "call mutate(new_type)",
}


class Setting(NamedTuple):
    """All that a program depends on, besides its code and the types of its parameters."""

    #: The dtype of a row of traits, if rows are kept.
    row: np.dtype | None
    #: What a type is read as: `int`, `float`, or None if types are not numbers.
    number: type | None
    is_on_graph: bool
    #: Why time cannot be counted in generations, if it cannot.
    generations_obstacle: str | None


class Parameter(NamedTuple):
    """An attribute of the agents' class, the model or the policy; and where its words are."""

    owner: str
    name: str
    type: Any
    place: int


def value_of(owner: Any, name: str) -> Any:
    """A parameter as a Generator, or as an array, which has no dimension for a number. It is None for anything else."""
    value = getattr(owner, name, None)
    if isinstance(value, np.random.Generator):
        return value
    if isinstance(value, Number | np.bool_ | list | tuple | np.ndarray):
        try:
            array = np.asarray(value, order="C")
        except ValueError:
            return None
        if array.dtype.kind in "biuf" and array.ndim == 0:
            return array.astype({"b": bool, "f": float}.get(array.dtype.kind, np.int64))
        if array.dtype.kind in "biuf" and array.dtype != np.float16 and array.dtype.isnative:
            # Writing to a copy would be lost.
            array.flags.writeable &= array is value
            return array
    return None


def type_of(value: Any) -> Any:
    if value is None or isinstance(value, np.random.Generator):
        return value and GENERATOR
    item = numba.from_dtype(value.dtype)
    return types.Array(item, value.ndim, "C", readonly=not value.flags.writeable) if value.ndim else item


def fingerprint(value: Any, names: tuple[str, ...] = (), seen: frozenset[int] = frozenset()) -> Hashable:
    """What compiling would freeze of a value, of whose attributes these names may be read."""
    if id(value) in seen:
        return None
    if inspect.isfunction(value := getattr(function_of(value), "py_func", function_of(value))):
        names = tuple(names_in(value.__code__))
        seen = seen | {id(value)}
        outside = [value.__globals__[name] for name in names if name in value.__globals__]
        outside += [*_cell_values(value), value.__defaults__]
        return value.__code__, *(fingerprint(x, names, seen) for x in outside)
    if inspect.ismodule(value) and value.__name__.partition(".")[0] not in ("math", "numpy", "fvagents"):
        return tuple(fingerprint(vars(value)[name], names, seen | {id(value)}) for name in names if name in vars(value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hash(value.tobytes())
    if isinstance(value, tuple):
        return type(value).__name__, *(fingerprint(item, names, seen) for item in value)
    if isinstance(value, Number | str | np.generic | np.ufunc) or inspect.isbuiltin(value) or inspect.ismodule(value):
        return repr(value)
    # Numba can use nothing else but an enum.
    return repr([*value]) if isinstance(value, type) and hasattr(value, "__members__") else type(value).__name__  # type: ignore[misc]


def _cell_values(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell != python_types.CellType()]


class Program:
    """The machine code of one hook.

    Args:
        role: What the hook is for; see `_entry`.
        function: The user's function. That of the role `"attribute"` is the attribute's name.
        owners: The agents' class, the population and the policy, as `"agent"`, `"model"` and `"policy"`.
        setting: What else it depends on.
    """

    _numbers = itertools.count()

    def __init__(self, role: str, function: Any, owners: dict[str, Any], setting: Setting) -> None:
        self.number = next(self._numbers)
        self.parameters: list[Parameter] = []
        self.words = handles.FIRST_PARAMETER
        #: The owners and names of the numbers that the code sets.
        self.written: set[tuple[str, str]] = set()
        self._role, self._owners, self._setting = role, owners, setting
        self._members: dict[tuple[str, str], Member] = {}
        self._copies: dict[Any, Any] = {}
        self._causes: list[str] = []
        self._own = {kind: own_functions(x if kind == "agent" else type(x)) for kind, x in owners.items()}
        try:
            entry, result, arguments = self._entry(function)
            self._dispatcher = numba.njit(entry, no_cpython_wrapper=True, no_cfunc_wrapper=True)
            self.address = native_address(self._dispatcher, result(*[types.int64] * arguments))
        except Exception as error:
            raise self._refusal(function, error) from None
        finally:
            # Programs last as long as the process, and a population need not.
            self._owners = {}

    def serves(self, owners: dict[str, Any]) -> bool:
        return all(type_of(value_of(owners[x.owner], x.name)) == x.type for x in self.parameters)

    # What Numba asks

    def member(self, kind: str, name: str) -> Member:
        """An attribute of a handle."""
        if (kind, name) not in self._members:
            self._members[kind, name] = self._find(kind, name)
        return self._members[kind, name]

    def check_assignment(self, kind: str, name: str, given: Any) -> None:
        member = self.member(kind, name)
        is_trait = kind == "agent" and name in getattr(self._setting.row, "names", ())
        if not is_trait and (kind == "agent" or not any(x[:2] == (kind, name) for x in self.parameters)):
            remedy = f"declare it in the class, as {name} = fv.Trait(0.0)" if kind == "agent" else "set it in Python"
            self._refuse(f"it sets {kind}.{name}", _REMEDIES.get(name, remedy))
        # Numba would take a column of a read-only table for adjacent numbers.
        is_alike = is_trait and isinstance(given, types.Array) and given.copy(readonly=False) == member.type
        if not (is_alike or isinstance(member.type, types.Number | types.Boolean)):
            self._refuse(f"it replaces {kind}.{name}", f"write into the array, as in {name}[:] = values")
        if isinstance(given, types.Float) and not isinstance(member.type, types.Float):
            self._refuse(f"it gives a float to {name}, which is not one", "start that as a float, such as 0.0")
        if not is_trait:
            self.written.add((kind, name))

    def _refuse(self, cause: str, remedy: str) -> NoReturn:
        self._causes.append(f"{cause}; {remedy}")
        raise TypingError(cause)

    def _find(self, kind: str, name: str) -> Member:
        row = self._setting.row
        if kind in ("agent", "traits") and row is not None and name in (row.names or ()):
            return self._trait(name, is_column=kind == "traits")
        if (own := self._own.get(kind, {}).get(name)) is not None:
            if isinstance(own, staticmethod):
                self._refuse(f"it calls the static method {name}", "make that a plain method or a function")
            if isinstance(own, property):
                return self._property(Handle(kind, self), own)
            return handles.method(Handle(kind, self), self._jitted(own))
        if (kind, name) in handles.METHODS:
            if kind != "measure" and self._role not in (_ACTING_ROLES if name == "mutate" else ("step",)):
                self._refuse(f"it calls {name}", f"do that in an agent's step{' or a hook' * (name == 'mutate')}")
            return handles.method(Handle(kind, self), self._jitted(handles.METHODS[kind, name]))
        if kind in self._owners and self._is_parameter(kind, name):
            return self._parameter(kind, name)
        if (member := self._built_in(kind, name)) is not None:
            return member
        remedy = f"if each agent has its own, declare it in the class, as {name} = fv.Trait(0.0). " * (kind == "agent")
        self._refuse(f"it uses {kind}.{name}", _REMEDIES.get(name) or remedy + _ALLOWED)

    def _is_parameter(self, kind: str, name: str) -> bool:
        owner = self._owners[kind]
        is_computed = hasattr(inspect.getattr_static(owner, name, None), "__get__")
        is_mesas = kind == "model" and name in ("time", "steps", "running")
        return not (is_computed or is_mesas) and value_of(owner, name) is not None

    def _built_in(self, kind: str, name: str) -> Member | None:
        if (kind, name) in (("agent", "age"), ("model", "generation")) and self._setting.generations_obstacle:
            self._refuse(f"it reads {name}, but {self._setting.generations_obstacle}", "count time by model.t")
        if kind == "agent" and name in ("serial", "parent_serial", "age"):
            if self._setting.row is None:
                self._refuse(f"it reads {name}, which is not kept", 'give the class a Trait, or genealogy="ancestors"')
            return computed(types.float64, handles.age_of) if name == "age" else self._trait(f"@{name}")
        if (kind, name) == ("agent", "type"):
            return self._type(handles.code_of_agent)
        if (kind, name) == ("agent", "neighbours"):
            if not self._setting.is_on_graph:
                self._refuse("it reads neighbours, but there is no graph", "give policy=fv.OnGraph(...)")
            return Member(Agents("agents", self), _emit_neighbours)
        return {
            ("agent", "index"): computed(types.int64, handles.index_of),
            ("agent", "fitness"): computed(types.float64, handles.fitness_of),
            ("agent", "model"): view_as(Handle("model", self), NOBODY),
            ("model", "t"): computed(types.float64, handles.time_of),
            ("model", "generation"): computed(types.float64, handles.generation_of),
            ("model", "n"): computed(types.int64, handles.size_of),
            ("model", "individuals"): view_as(Agents("agents", self), NOBODY),
            ("model", "traits"): view_as(Handle("traits", self), NOBODY),
            ("model", "measure"): view_as(Handle("measure", self), NOBODY),
            ("model", "policy"): view_as(Handle("policy", self), NOBODY),
        }.get((kind, name))

    def _type(self, find_code: Any) -> Member:
        if self._setting.number is None:
            self._refuse("it reads a type, and the types are not numbers", "number them, as FiniteAlleles([...]) does")
        is_whole = self._setting.number is int
        decode = handles.whole_type if is_whole else handles.real_type

        def read(context: Any, builder: Any, words: Any, index: Any) -> Any:
            return invoke(context, builder, decode, words, invoke(context, builder, find_code, words, index))

        return Member(types.int64 if is_whole else types.float64, read)

    def _trait(self, name: str, is_column: bool = False) -> Member:
        row: Any = self._setting.row
        field, offset = row.fields[name]
        word = cgutils.intp_t

        def locate(context: Any, builder: Any, words: Any, index: Any) -> Any:
            first = invoke(context, builder, handles.row_address, words, word(0))
            address = builder.add(first, word(offset))
            shape = [*map(word, field.shape)]
            if not is_column:
                return builder.add(address, builder.mul(index, word(row.itemsize))), shape, None
            strides = map(word, (row.itemsize, *np.empty(field.shape, field.base).strides))
            return address, [invoke(context, builder, handles.size_of, words, word(NOBODY)), *shape], [*strides]

        item = numba.from_dtype(field.base)
        dimensions = field.ndim + is_column
        return stored(types.Array(item, dimensions, "A" if is_column else "C") if dimensions else item, locate)

    def _parameter(self, kind: str, name: str) -> Member:
        found = type_of(value_of(self._owners[kind], name))
        place = self.words
        dimensions = getattr(found, "ndim", 0)
        self.parameters.append(Parameter(kind, name, found, place))
        self.words += 1 + dimensions

        def locate(context: Any, builder: Any, words: Any, _: Any) -> Any:
            address, *shape = (word_at(builder, words, place + i) for i in range(1 + dimensions))
            return address, shape, None

        if found != GENERATOR:
            return stored(found, locate)
        return Member(found, lambda *where: emit_generator(where[0], where[1], locate(*where)[0]))

    def _property(self, handle: Handle, own: property) -> Member:
        getter = self._jitted(own)
        getter.compile((handle,))

        def read(context: Any, builder: Any, words: Any, index: Any) -> Any:
            return invoke(context, builder, getter, handles.pack(builder, words, index), kinds=(handle,))

        return Member(getter.overloads[(handle,)].signature.return_type, read)

    # Users' functions

    def _jitted(self, member: Any) -> Any:
        """A compiled copy of the function, with compiled ones in place of the plain functions that it calls."""
        function = function_of(member)
        if function not in self._copies:
            outside = dict(function.__globals__)
            cells = tuple(python_types.CellType() for _ in function.__closure__ or ())
            copy = python_types.FunctionType(function.__code__, outside, None, function.__defaults__, cells)
            self._copies[function] = numba.njit(**OPTIONS)(copy)
            for name in outside.keys() & set(names_in(function.__code__)):
                outside[name] = self._compiled_if_plain(outside[name])
            for cell, value in zip(cells, _cell_values(function), strict=False):
                cell.cell_contents = self._compiled_if_plain(value)
        return self._copies[function]

    def _compiled_if_plain(self, value: Any) -> Any:
        is_plain = inspect.isfunction(value) and value.__module__.partition(".")[0] not in ("numpy", "numba", "scipy")
        return self._jitted(value) if is_plain else value

    def _entry(self, function: Any) -> tuple[Callable[..., Any], Any, int]:
        """The hook itself, with its result's type and its number of arguments. NaN and NO_CODE leave it to Python."""
        agent, model, policy, measure, own = (handles.maker(Handle(x, self)) for x in _KINDS)
        role = self._role
        if role == "attribute":
            read = handles.reader(Handle("agent", self), function)

            def attribute(words: int, index: int, code: int, partners_code: int) -> float:
                strength = np.float64(read(words, index))
                return strength if own(words, 0).low <= strength <= own(words, 0).high else np.nan

            return attribute, types.float64, 4
        given = self._jitted(function)
        given.py_func.returns_choice = role == "choose"
        number = _whole if self._setting.number is int else _real
        if role in ("strength", "payoff", "frequency-dependent"):
            evaluate = {
                "strength": lambda words, x, y: given(x),
                "payoff": lambda words, x, y: given(x, y),
                "frequency-dependent": lambda words, x, y: given(x, measure(words, NOBODY)),
            }[role]
            evaluate = numba.njit(evaluate, inline="always")

            def strength(words: int, index: int, code: int, partners_code: int) -> float:
                (x, is_known), (y, is_too) = number(code), number(partners_code)
                strength = np.float64(evaluate(words, x, y)) if is_known and is_too else np.nan
                return strength if own(words, 0).low <= strength <= own(words, 0).high else np.nan

            return strength, types.float64, 4

        def kernel(words: int, index: int, _: int) -> int:
            x, is_known = number(handles.code_of_agent(words, index))
            code = handles.encode(float(given(x, own(words, 0).rng))) if is_known else NO_CODE
            return code if own(words, 0).least_code <= code < own(words, 0).end_code else NO_CODE

        def choose(words: int, _: int, __: int) -> int:
            return given(policy(words, NOBODY), model(words, NOBODY), own(words, 0).rng)

        def on_birth(words: int, child: int, parent: int) -> int:
            given(agent(words, child), agent(words, parent))
            return 0

        def on_mutation(words: int, index: int, is_change: int) -> int:
            if is_change:
                given(agent(words, index), own(words, 0).old_type)
            return 0

        def alone(words: int, index: int, _: int) -> int:
            given(agent(words, index))
            return 0

        if role == "on_mutation":
            code = function.__code__
            is_read = any(code.co_varnames[1] in str(x.argval) for x in dis.get_instructions(code))
            old_type = self._type(handles.old_code) if is_read else computed(types.int64, handles.old_code)
            self._members["hook", "old_type"] = old_type
        entries = {"kernel": kernel, "choose": choose, "on_birth": on_birth, "on_mutation": on_mutation}
        return entries.get(role, alone), types.int64, 3

    def _refusal(self, function: Any, error: Exception) -> InputError:
        """One message, with the innermost of the user's lines that Numba's names."""
        codes = [own.__code__ for own in self._copies if own.__module__ != handles.__name__]
        lines = {(Path(c.co_filename).name, x): c for c in codes for *_, x in c.co_lines()}
        text = re.sub(r"\x1b\[\d*m", "", str(error))
        named = re.findall(r'File "([^"]+)", line (\d+)|at (\S+) \((\d+)\)|from (\S+) \((\d+)\)', text)
        places = [(Path("".join(found[::2])).name, int("".join(found[1::2]))) for found in named]
        where = getattr(function, "__qualname__", function)
        line = ""
        if place := next(filter(lines.__contains__, places), None):
            code = lines[place]
            where = f"{code.co_qualname}, at line {place[1]} of {place[0]},"
            line = f": `{source}`" if (source := linecache.getline(code.co_filename, place[1]).strip()) else ""
        cause = self._causes[0] if self._causes else _cause_in(text)
        return InputError(f"{where} cannot be compiled{line}. In short, {cause}. Or take @fv.compiled away")


def _cause_in(text: str) -> str:
    if UNSEEDED in text:
        return UNSEEDED
    if name := re.search(r"Untyped global name '(\w+)'|Cannot determine Numba type of <class '([\w.]+)", text):
        if name[1] == "super":
            return "it calls super(); move the shared code into a method with a name of its own"
        return f"it uses {name[1] or 'a ' + name[2]}, which is no number, array or function; make it one of these"
    if "yield" in text.lower():
        return "it has a generator; write a for loop, or a list in square brackets"
    if "unify" in text:
        return "a variable or the result has values of different kinds; give it one kind, such as float"
    return f"the compiler does not know what is done there, or with those kinds of value. {_ALLOWED}"


def _emit_neighbours(context: Any, builder: Any, words: Any, agent: Any) -> Any:
    return handles.pack(builder, words, invoke(context, builder, handles.index_of, words, agent))


@numba.njit(inline="always")
def _whole(code: int) -> tuple[int, bool]:
    return code, -WHOLE_LIMIT < code < WHOLE_LIMIT


@numba.njit(inline="always")
def _real(code: int) -> tuple[float, bool]:
    return number_of(code), not np.isnan(number_of(code))
