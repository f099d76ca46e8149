"""Python values as JSON and plain arrays, and back, without running any code.

None, booleans, whole numbers, finite floats and strings are themselves. Anything else is `[tag, contents...]`.
An object that can change is written once and then referred to, so that what was shared stays shared.
"""

import base64
import math
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from fvagents._support.errors import InputError

_PLAIN = frozenset([type(None), bool, int, str])
_FROZEN: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, str, list, dict, set, Counter, deque)}
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "SFC64", "MT19937", "Philox")}
# A smaller array is not worth a file of its own.
_LEAST_FILED_BYTES = 1024


class Unstorable(InputError):
    """A value that only `pickle` could hold."""


class Packer:
    """Packs values one after another. Large arrays go to `arrays`, if given. `known` objects are only referred to."""

    def __init__(self, arrays: list[np.ndarray] | None = None, known: Iterable[Any] = ()) -> None:
        self.arrays = arrays
        # Each object is kept, so that no other gets its id.
        self._seen = {id(value): (place, value) for place, value in enumerate(known)}

    def pack(self, value: Any, what: str) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is float:
            return value if math.isfinite(value) else ["float", repr(value)]
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0]]
        if kind in (tuple, frozenset):
            return [kind.__name__, self.column(value, what)]
        if kind is complex:
            return ["complex", repr(value)]
        if kind is bytes:
            return ["bytes", base64.b64encode(value).decode()]
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return ["scalar", self.array(np.asarray(value))]
        self._seen[id(value)] = len(self._seen), value
        return self._changeable(value, what)

    def _changeable(self, value: Any, what: str) -> list[Any]:
        kind = type(value)
        if kind in (list, set):
            return [kind.__name__, self.column(value, what)]
        if kind is deque:
            return ["deque", value.maxlen, self.column(value, what)]
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return ["defaultdict", value.default_factory.__name__, self._changeable(dict(value), what)]
        if kind in _MAPPINGS.values():
            return [kind.__name__, self.column(value, what), self.column(value.values(), what)]
        if kind is np.ndarray and value.dtype == object:
            return ["objects", value.shape, value.flags.writeable, self.column(value.ravel().tolist(), what)]
        if kind is np.ndarray and not value.dtype.hasobject:
            return ["array", self.array(value), value.flags.writeable]
        if kind is random.Random:
            return ["random", self.pack(value.getstate(), what)]
        if kind is np.random.Generator and type(value.bit_generator) in _BIT_GENERATORS.values():
            return ["generator", self.pack(value.bit_generator.state, what)]
        raise Unstorable(
            f"a checkpoint cannot hold {what}, which has a value of class {kind.__name__}. It holds numbers, "
            "strings, arrays, and lists, tuples, sets and dicts of them; for anything else use pickle"
        )

    def column(self, values: Iterable[Any], what: str) -> Any:
        """Many values, as one array if they are all floats or all whole numbers."""
        values = list(values)
        kinds = set(map(type, values))
        if len(values) > 16 and kinds in ({float}, {np.float64}, {np.int64}):
            return {"python" if kinds == {float} else "numpy": self.array(np.array(values))}
        if len(values) > 16 and kinds == {int} and -(2**63) <= min(values) <= max(values) < 2**63:
            return {"python": self.array(np.array(values, np.int64))}
        return values if kinds <= _PLAIN else [self.pack(value, what) for value in values]

    def rows(self, rows: Sequence[Any], what: str) -> Any:
        """A column of a table. If it holds dicts, as `frequencies` does, they are laid end to end."""
        if set(map(type, rows)) != {dict}:
            return self.column(rows, what)
        parts = map(len, rows), chain.from_iterable(rows), chain.from_iterable(map(dict.values, rows))
        return {"dicts": [self.column(part, what) for part in parts]}

    def array(self, array: np.ndarray) -> Any:
        if self.arrays is None or array.nbytes < _LEAST_FILED_BYTES:
            dtype = np.lib.format.dtype_to_descr(array.dtype)
            if isinstance(dtype, str) and array.dtype.itemsize:
                return [dtype, array.shape, base64.b64encode(array.tobytes()).decode()]
            if self.arrays is None:
                raise Unstorable(f"a checkpoint cannot hold an array of {array.dtype} here; use pickle")
        self.arrays.append(array)
        return len(self.arrays) - 1


class Unpacker:
    """Undoes a `Packer`. Values must be unpacked in the order in which they were packed."""

    def __init__(self, arrays: Sequence[np.ndarray] = (), known: Iterable[Any] = ()) -> None:
        self.arrays = arrays
        self._seen = list(known)

    def unpack(self, packed: Any) -> Any:
        match packed:
            case None | bool() | int() | float() | str():
                return packed
            case ["same", place]:
                return self._seen[place]
            case ["float", text]:
                return float(text)
            case ["complex", text]:
                return complex(text)
            case ["bytes", text]:
                return base64.b64decode(text)
            case ["scalar", array]:
                return self.array(array)[()]
            case [tag, items] if tag in _FROZEN:
                return _FROZEN[tag](self.column(items))
            # What can change is noted before it is filled, because it may hold itself.
            case ["list", items]:
                (value := self._note([])).extend(self.column(items))
            case ["set", items]:
                (value := self._note(set())).update(self.column(items))
            case [tag, keys, values] if tag in _MAPPINGS:
                value = self._fill(_MAPPINGS[tag](), keys, values)
            case ["defaultdict", factory, ["dict", keys, values]]:
                value = self._fill(defaultdict(_FACTORIES[factory]), keys, values)
            case ["deque", most, items]:
                (value := self._note(deque(maxlen=most))).extend(self.column(items))
            case ["objects", shape, writeable, items]:
                value = self._note(np.empty(shape, object))
                value.reshape(-1)[:] = np.fromiter(self.column(items), object, value.size)
                value.flags.writeable = writeable
            case ["array", array, writeable]:
                (value := self._note(self.array(array))).flags.writeable = writeable
            case ["random", state]:
                (value := self._note(random.Random())).setstate(self.unpack(state))
            case ["generator", state]:
                place = len(self._seen)
                self._note(None)
                state = self.unpack(state)
                value = self._seen[place] = np.random.Generator(_BIT_GENERATORS[state["bit_generator"]]())
                value.bit_generator.state = state
            case _:
                raise ValueError(f"{packed!r:.50} is not a stored value")
        return value

    def _fill(self, mapping: Any, keys: Any, values: Any) -> Any:
        self._note(mapping)
        for key, value in zip(self.column(keys), self.column(values), strict=True):
            mapping[key] = value
        return mapping

    def _note(self, value: Any) -> Any:
        self._seen.append(value)
        return value

    def column(self, packed: Any) -> list[Any]:
        match packed:
            case {"python": array}:
                return self.array(array).tolist()
            case {"numpy": array}:
                return list(self.array(array))
            case {"dicts": parts}:
                lengths, keys, values = map(self.column, parts)
                pairs = zip(keys, values, strict=True)
                return [dict(islice(pairs, length)) for length in lengths]
        return [self.unpack(item) if type(item) is list else item for item in packed]

    def array(self, packed: Any) -> np.ndarray:
        if isinstance(packed, int):
            return self.arrays[packed]
        dtype, shape, text = packed
        return np.frombuffer(base64.b64decode(text), np.dtype(dtype)).reshape(shape).copy()
