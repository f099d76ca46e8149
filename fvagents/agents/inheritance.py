"""Passing a parent's attributes on to a newborn.

Whatever can be changed in place, such as a list, an array or an instance of the user's class, is copied, so that each
line of descent has its own. What belongs to no line is passed on as it is: an agent, a cell, a random generator, or
something that the population or the agents' class holds.
"""

import copy
import dataclasses
import inspect
import sys
from collections import deque
from collections.abc import Collection, Iterable, MutableMapping
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from itertools import islice
from typing import Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents.agents.mesa_versions import AGENT_ATTRIBUTES

#: Every agent's `__dict__` has these, and they stay with it.
FIXED_ATTRIBUTES = dict.fromkeys(["_index", *AGENT_ATTRIBUTES])

_SCALARS = frozenset([type(None), bool, int, float, complex, str, bytes, np.float64, np.int64])
# What these libraries let one hash is a constant or a service, such as a law, a logger or an open file.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "numba", "matplotlib"}
# How far within an attribute of the population an object may lie, as in `model.world.rows[0][0]`, and count as held.
_DEEPEST_HELD = 4

Attributes = dict[str, Any]
# mypy does not let a function under `cache` take a class.
_once_for_a_class: Any = cache


def own_attributes(agent: object) -> Attributes:
    """The attributes that the user gave an agent."""
    return {name: value for name, value in vars(agent).items() if name not in FIXED_ATTRIBUTES}


class Commons:
    """What a population, its policy and its agents' class hold during one step. It belongs to no line of descent."""

    def __init__(self, population: Any, policy: object, agent_class: type) -> None:
        self._population = population
        self._policy = policy
        self._agent_class = agent_class
        #: Those of the population's attributes, which are shared whatever they are.
        self.ids = set(map(id, vars(population).values()))
        #: The attributes that a newborn does not get. What its parent has cached need not hold for it.
        self.not_inherited = FIXED_ATTRIBUTES.keys() | _cached_names(agent_class)
        #: By id, the objects that have been found, and how many items each attribute had when it was searched.
        self._found: dict[int, object] = {}
        self._searched: dict[int, tuple[object, int]] = {}

    def hold(self, instance: object) -> bool:
        """Whether an instance of a plain class is among them, or within them. A hook may just have put it there."""
        if id(instance) in self._found:
            return True
        for holder in (*map(vars(self._population).get, self._names), *self._of_code):
            size = len(holder) if isinstance(holder, list | dict | set) else 0
            _, searched = self._searched.get(id(holder), (None, -1))
            if 0 <= searched < size and not isinstance(holder, set):
                # A log may grow at every birth, so only its new end is searched.
                ends = (holder, holder.values()) if isinstance(holder, dict) else (holder,)
                self._search([x for end in ends for x in islice(reversed(end), size - searched)], _DEEPEST_HELD - 1)
            elif searched != size:
                self._search([holder], _DEEPEST_HELD)
            self._searched[id(holder)] = holder, size
        return id(instance) in self._found or (id(instance) in map(id, vars(self._population).values()))

    @cached_property
    def _names(self) -> list[str]:
        return [name for name, x in vars(self._population).items() if isinstance(x, list | dict | set) or _parts(x)]

    @cached_property
    def _of_code(self) -> list[Any]:
        return [*getattr(self._policy, "__dict__", {}).values(), *held_by(self._agent_class)]

    def _search(self, values: Collection[Any], depth: int) -> None:
        if not _SCALARS.issuperset(map(type, values)):
            for value in values:
                if _is_plain(type(value)):
                    self._found[id(value)] = value
                if depth:
                    self._search(_parts(value), depth - 1)


def estate_of(parent: Attributes, commons: Commons) -> Attributes:
    """What a newborn gets of its parent's `__dict__`."""
    estate: Attributes = {}
    copies: dict[int, Any] = {}
    try:
        for name in parent:
            if name not in commons.not_inherited:
                value = parent[name]
                estate[name] = value if type(value) in _SCALARS else _copied(value, commons, copies)
    except RecursionError:
        raise InputError(
            f"each newborn gets a copy of the attribute {name!r}, which is a chain of objects too long to copy. Make "
            "its links tuples or frozen dataclasses, which are shared"
        ) from None
    return estate


def inherit(newborn: Attributes, estate: Attributes) -> None:
    """Replace the attributes of the user's in an agent's `__dict__`."""
    newborn.update(estate)
    if len(newborn) > len(estate) + len(FIXED_ATTRIBUTES):
        for name in newborn.keys() - estate.keys() - FIXED_ATTRIBUTES.keys():
            del newborn[name]


def _copied(value: Any, commons: Commons, copies: dict[int, Any]) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    if id(value) in commons.ids or _is_constant(value, commons):
        return value
    if isinstance(value, tuple | frozenset):
        base: Any = tuple if isinstance(value, tuple) else frozenset
        return base.__new__(type(value), [_copied(item, commons, copies) for item in value])
    twin = copies[id(value)] = copy.copy(value)
    if twin is value:
        return value
    if isinstance(twin, set) and not _SCALARS.issuperset(map(type, twin)):
        twin.clear()
        twin.update(_copied(item, commons, copies) for item in value)
    if isinstance(twin, np.ndarray):
        holder: Any = twin.reshape(-1) if twin.dtype == object else []
    elif isinstance(twin, list | deque | MutableMapping):
        holder = twin
    else:
        holder = getattr(twin, "__dict__", [])
        for slot in _slots(type(twin)):
            with suppress(AttributeError):
                slot.__set__(twin, _copied(slot.__get__(twin), commons, copies))
    keys, items = (holder, holder.values()) if isinstance(holder, MutableMapping) else (range(len(holder)), holder)
    if not _SCALARS.issuperset(map(type, items)):
        for key, item in [*zip(keys, items, strict=True)]:
            holder[key] = _copied(item, commons, copies)
    return twin


def _is_constant(value: Any, commons: Commons) -> bool:
    """Whether a line can have no use for its own copy. It does not recurse, since a pedigree may be a long chain."""
    if type(value).__hash__ is None and not isinstance(value, np.ndarray):
        return False
    waiting = [value]
    seen = set()
    while waiting:
        kind = type(value := waiting.pop())
        if kind in _SCALARS or id(value) in seen or id(value) in commons.ids:
            continue
        seen.add(id(value))
        if _is_frozen(kind):
            if not _SCALARS.issuperset(map(type, parts := _parts(value))):
                waiting += parts
        elif isinstance(value, np.ndarray):
            if value.flags.writeable:
                return False
        elif kind.__hash__ is None or (_is_plain(kind) and not commons.hold(value)):
            return False
    return True


@_once_for_a_class
def _cached_names(kind: type) -> set[str]:
    return {name for name in dir(kind) if isinstance(inspect.getattr_static(kind, name, None), cached_property)}


@_once_for_a_class
def _is_frozen(kind: Any) -> bool:
    is_frozen_dataclass = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[union-attr]
    return issubclass(kind, tuple | frozenset) or (is_frozen_dataclass and not _is_of_framework(kind))


@_once_for_a_class
def _is_plain(kind: Any) -> bool:
    """Whether instances can be hashed, and yet hold attributes that a user may change."""
    if kind.__hash__ is None or _is_frozen(kind) or _is_of_framework(kind) or issubclass(kind, Enum | type):
        return False
    return bool(kind.__dictoffset__ or _slots(kind)) and kind.__module__.partition(".")[0] not in _LIBRARIES


def _is_of_framework(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in ("mesa", "fvagents") for base in kind.__mro__)


@_once_for_a_class
def _slots(kind: type) -> list[Any]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [slot for base in bases for slot in vars(base).values() if inspect.ismemberdescriptor(slot)]


def _parts(value: Any) -> Collection[Any]:
    """The items of a container, or the attributes of an instance of the user's class."""
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, np.ndarray):
        return value.ravel().tolist() if value.dtype == object else ()
    if _is_plain(type(value)) or (dataclasses.is_dataclass(type(value)) and not _is_of_framework(type(value))):
        in_slots = [getattr(value, slot.__name__, None) for slot in _slots(type(value))]
        return [*getattr(value, "__dict__", {}).values(), *in_slots]
    return ()


def held_by(agent_class: type) -> Iterable[Any]:
    """A class's attributes, and the constants that its methods name, such as the `HAWK` of `self.strategy is HAWK`."""
    for base in agent_class.__mro__:
        for value in () if base.__module__.startswith(("mesa.", "fvagents.", "builtins")) else vars(base).values():
            if inspect.isfunction(function := getattr(value, "fget", value)):
                named = map(function.__globals__.get, function.__code__.co_names)
                yield from (constant for constant in named if _is_plain(type(constant)))
            elif type(value) not in _SCALARS:
                yield value
