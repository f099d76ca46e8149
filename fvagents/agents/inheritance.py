"""Passing a parent's attributes on to a newborn.

Whatever can be changed in place and is compared by its contents, such as a list, a dict, a set, an array or a
dataclass, is copied, so that each line of descent has its own. Python marks these values by refusing to hash them.
"""

import copy
from collections import deque
from collections.abc import Container, MutableMapping
from typing import Any

import numpy as np

from fvagents.agents.mesa_versions import AGENT_ATTRIBUTES

#: Every agent's `__dict__` has these, and they stay with it.
FIXED_ATTRIBUTES = dict.fromkeys(["_index", *AGENT_ATTRIBUTES])

_SCALARS = frozenset([type(None), bool, int, float, complex, str, bytes, np.float64, np.int64])

Attributes = dict[str, Any]


def own_attributes(agent: object) -> Attributes:
    """The attributes that the user gave an agent."""
    return {name: value for name, value in vars(agent).items() if name not in FIXED_ATTRIBUTES}


def estate_of(parent: Attributes, shared: Container[int]) -> Attributes:
    """What a newborn gets of its parent's `__dict__`. The objects whose ids are in `shared` are not copied."""
    estate: Attributes = {}
    copies: dict[int, Any] = {}
    for name in parent:
        if name not in FIXED_ATTRIBUTES:
            value = parent[name]
            estate[name] = value if type(value) in _SCALARS else _copied(value, shared, copies)
    return estate


def inherit(newborn: Attributes, estate: Attributes) -> None:
    """Replace the attributes of the user's in an agent's `__dict__`."""
    newborn.update(estate)
    if len(newborn) > len(estate) + len(FIXED_ATTRIBUTES):
        for name in newborn.keys() - estate.keys() - FIXED_ATTRIBUTES.keys():
            del newborn[name]


def _copied(value: Any, shared: Container[int], copies: dict[int, Any]) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    if id(value) in shared or _is_constant(value):
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_copied(item, shared, copies) for item in value])
    twin = copies[id(value)] = copy.copy(value)
    if isinstance(twin, np.ndarray):
        holder: Any = twin.reshape(-1) if twin.dtype == object else []
    elif isinstance(twin, list | deque | MutableMapping):
        holder = twin
    else:
        holder = getattr(twin, "__dict__", [])
    keys, items = (holder, holder.values()) if isinstance(holder, MutableMapping) else (range(len(holder)), holder)
    if not _SCALARS.issuperset(map(type, items)):
        for key, item in [*zip(keys, items, strict=True)]:
            holder[key] = _copied(item, shared, copies)
    return twin


def _is_constant(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    try:
        hash(value)
    except TypeError:
        return False
    return True
