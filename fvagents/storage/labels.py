"""What identifies the value of a setting: a label, and a checksum of all that it holds.

Seeds follow from labels, so a label is the same in every process and version. It cannot show a change inside an object
or a function, which is what the checksum is for.
"""

import copyreg
import dataclasses
import dis
import hashlib
import inspect
import json
import random
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from fvagents._support.values import Quantity, variant_of
from fvagents.forces.selection import Selection
from fvagents.measure import Measure
from fvagents.model.demography import Demography
from fvagents.model.plain import is_frozen_law, law_parameters, name_of
from fvagents.policies.graph.families import Edges

Label = bool | int | float | str

_LONGEST = 200
_SCALARS = frozenset([type(None), bool, int, float, str])

#: Stands for the checksum of a value that holds something unreadable, such as a lock or an open file.
UNREADABLE = "unreadable"
#: Begins the checksum of a value that holds more than plain data and the user's code.
WITH_OBJECTS = "objects-"


def label_of(value: Any) -> Label:
    """What stands for a value in a table: a number, flag or string is itself, and anything else is text."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (bool, int, str) or (type(value) is float and np.isfinite(value)):
        return value
    text = text_of(value)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 20]}... #{digest(text)}"


def digest(text: str) -> str:
    return hashlib.shake_128(text.encode(errors="backslashreplace")).hexdigest(8)


def text_of(value: Any, within: tuple[int, ...] = ()) -> str:
    """The value as one would write it, with 1.0 as 1, an array as a list, and defaults left out."""
    if type(value) is int or (type(value) is float and abs(value) < 2**52 and not value.is_integer()):
        # The same as below, and quicker for the many numbers of a prior.
        return repr(value)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None:
        return "none"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        value = int(value)
    if isinstance(value, bool | int | float | str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Quantity):
        return repr(value)
    if id(value) in within:
        return "..."
    inner = partial(text_of, within=(*within, id(value)))
    if isinstance(value, pd.DataFrame | pd.Series):
        return f"<table #{digest(value.to_csv())}>"
    if isinstance(value, nx.Graph):
        return f"<{value} #{digest(inner([dict(value.nodes(data=True)), nx.to_dict_of_dicts(value)]))}>"
    if isinstance(value, Edges):
        fields = [np.asarray(x).tolist() for x in (value.sources, value.targets, value.weights, value.positions)]
        return f"<{value} and {len(value.nodes):,} nodes #{digest(inner(value.nodes) + json.dumps(fields))}>"
    if isinstance(value, Demography):
        settings = {key: x for key, x in _chosen_fields(value).items() if key != "source"}
        content = f"<demes {', '.join(value.names):.60} #{digest(json.dumps(value.source, sort_keys=True))}>"
        return f"Demography({', '.join([content, *(f'{key}={inner(x)}' for key, x in settings.items())])})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(inner, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(inner, value)))}}}"
    name = name_of(value)
    if isinstance(value, partial):
        name = inner(value.func)
        settings = dict(enumerate(value.args)) | value.keywords
    elif inspect.isclass(value) and (parameters := variant_of(value)[1]):
        name = f"{value.__name__}.using"
        settings = dict(sorted(parameters.items()))
    elif inspect.isroutine(value) or hasattr(value, "__name__"):
        name = getattr(value, "__name__", name)
        if not (settings := _captured(value)):
            return name
    elif is_frozen_law(value):
        name = value.dist.name
        settings = dict(sorted(law_parameters(value).items()))
    elif dataclasses.is_dataclass(value):
        settings = _chosen_fields(value, inner)
    elif hasattr(value, "__dict__") and is_users(type(value).__module__):
        settings = {key: item for key, item in sorted(vars(value).items()) if not key.startswith("_")}
    else:
        return re.sub(r" at 0x\w+", "", repr(value))
    if variant_of(type(value))[1]:
        name = inner(type(value))
    words = (f"{key}={inner(item)}" if isinstance(key, str) else inner(item) for key, item in settings.items())
    return f"{name}({', '.join(words)})"


@cache
def is_users(module: str | None) -> bool:
    """Whether a module is the user's own, and not an installed library."""
    if module is None or module == "__main__" or module not in sys.modules:
        return True
    if module.partition(".")[0] in ("fvagents", *sys.stdlib_module_names):
        return False
    file = getattr(sys.modules[module], "__file__", None)
    return file is not None and not {"site-packages", "dist-packages"} & set(Path(file).parts)


def has_derived_bounds(value: Any) -> bool:
    """Whether this is a selection whose bounds came from its table or shape, and not from the user."""
    if not isinstance(value, Selection):
        return False
    is_table = isinstance(value._strengths, np.ndarray | Mapping)
    return is_table or getattr(value._strengths, "_bounds", None) == vars(value).get("bounds")


def _closure_of(function: Any) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            values[name] = cell.cell_contents
    return values


def _captured(function: Any) -> dict[Any, Any]:
    """The numbers and strings that tell apart the functions made by one line of code."""
    if not inspect.isfunction(function):
        return {}
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    values = _closure_of(function) | defaults | (function.__kwdefaults__ or {})
    return {name: values[name] for name in sorted(values) if isinstance(values[name], int | float | str | np.number)}


def _chosen_fields(value: Any, inner: Callable[[Any], str] = text_of) -> dict[Any, Any]:
    chosen = {}
    for field in dataclasses.fields(value):
        if field.init and not (field.name == "bounds" and has_derived_bounds(value)):
            setting = getattr(value, field.name)
            if field.default is dataclasses.MISSING or inner(setting) != inner(field.default):
                chosen[field.name] = setting
    return chosen


class Content:
    """Looks into the user's code and what it names, and into any other object as pickle would.

    Comments, layout and docstrings do not count, and installed libraries count by name only. Folders and checkpoints
    hold the checksum, so what goes into it must not change.
    """

    def __init__(self, value: Any) -> None:
        #: The modules that the user's code in the value comes from.
        self.modules: set[str] = set()
        self._is_all_in_label = True
        self._is_readable = True
        self._prefix = ""
        self._enclosing: list[int] = []
        self._checksums: dict[int, tuple[Any, str]] = {}
        try:
            checksum = self._checksum(value)
            self.checksum = self._prefix + checksum if self._is_readable else UNREADABLE
        except RecursionError:
            self.checksum = UNREADABLE
        #: The checksum, or None if the value's label shows all of it.
        self.beyond_label = None if self._is_all_in_label and self.checksum != UNREADABLE else self.checksum

    def _checksum(self, value: Any) -> str:
        if isinstance(value, np.generic) and type(value.item()) in _SCALARS:
            value = value.item()
        if type(value) in _SCALARS or type(value) in (bytes, complex):
            return repr(int(value) if type(value) is float and value.is_integer() else value)
        if id(value) in self._enclosing:
            return f"enclosing {self._enclosing[::-1].index(id(value))}"
        if id(value) not in self._checksums:
            self._enclosing.append(id(value))
            if type(value) in (set, frozenset):
                words = ["set", *sorted(map(self._checksum, value))]
            else:
                words = [*map(self._checksum, value if type(value) in (list, tuple) else [self._parts(value)])]
            self._enclosing.pop()
            # Keeping the value keeps its id from being used again.
            self._checksums[id(value)] = value, digest(ascii(words))
        return self._checksums[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if (shown := _parts_in_label(value)) is not None:
            return shown
        if inspect.isfunction(value) or inspect.isclass(value):
            if is_users(value.__module__):
                self.modules.add(value.__module__ or "__main__")
            elif "<" not in value.__qualname__:  # A library's, and not made at run time.
                return value.__module__.partition(".")[0], value.__qualname__
        self._is_all_in_label = False
        if inspect.isfunction(value) and is_users(value.__module__):
            return _code_parts(value)
        if isinstance(value, ModuleType):
            public = {name: item for name, item in vars(value).items() if not name.startswith("_")}
            return public if is_users(value.__name__) else value.__name__
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if isinstance(value, type):
            members = {name: x for name, x in sorted(vars(value).items()) if _is_own_attribute(name, x)}
            return value.__bases__, members
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return value.func
        if inspect.ismethod(value):
            return value.__func__, value.__self__
        self._prefix = WITH_OBJECTS
        if inspect.isfunction(value):
            # A library made it at run time.
            return value.__qualname__, value.__code__.co_code, _closure_of(value), value.__defaults__
        parts = _object_parts(value)
        self._is_readable &= parts is not None
        return parts


def _parts_in_label(value: Any) -> Any:
    """The parts of a value whose label shows them all, or else None."""
    kind = type(value)
    if kind is dict or (isinstance(value, Mapping) and kind.__module__.partition(".")[0] in ("builtins", "fvagents")):
        return [*value.items()]
    if kind is np.ndarray:
        is_large = value.size > 10_000 and not value.dtype.hasobject
        return (value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).digest()) if is_large else value.tolist()
    if kind is range:
        return value.start, value.stop, value.step
    if kind is partial:
        return value.func, value.args, sorted(value.keywords.items())
    if dataclasses.is_dataclass(kind) and kind.__module__.startswith("fvagents."):
        return kind, _chosen_fields(value)
    if is_frozen_law(value):
        scipys: Any = getattr(sys.modules.get("scipy.stats"), value.dist.name, None)
        if type(value.dist) is type(scipys):
            return value.dist.name, sorted(({"loc": 0, "scale": 1} | law_parameters(value)).items())
    return None


def _code_parts(function: Any) -> Any:
    """A function's instructions, the outside values that it names, its defaults, and the modules that it imports."""
    instructions = _instructions(function.__code__)
    read = [name for operation, name in instructions if operation == "LOAD_GLOBAL" and not name.startswith("__")]
    used = {name: function.__globals__[name] for name in read if name in function.__globals__} | _closure_of(function)
    attributes = [name for operation, name in instructions if operation in ("LOAD_ATTR", "LOAD_METHOD")]
    for module in [item for item in used.values() if isinstance(item, ModuleType) and is_users(item.__name__)]:
        used |= {f"{module.__name__}.{name}": vars(module)[name] for name in attributes if name in vars(module)}
    # Of a module whose attributes the code names, only those count.
    for name, item in [*used.items()]:
        if isinstance(item, ModuleType) and any(f"{item.__name__}.{x}" in used for x in attributes):
            used[name] = item.__name__
    imported = [_own_source(name) for operation, name in instructions if operation == "IMPORT_NAME"]
    return instructions, used, [function.__defaults__, function.__kwdefaults__], vars(function), imported


def _is_own_attribute(name: str, attribute: Any) -> bool:
    """Whether a class's attribute is the user's, and not Python's or Mesa's bookkeeping."""
    return inspect.isfunction(attribute) or not (name.startswith("__") or name in ("_abc_impl", "_ids"))


def _instructions(code: CodeType) -> list[tuple[str, Any]]:
    """Each operation with its argument by value, inner functions' included."""
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    found: list[tuple[str, Any]] = [("parameters", parameters)]
    for instruction in dis.get_instructions(code):
        argument = instruction.argval
        found += _instructions(argument) if isinstance(argument, CodeType) else [(instruction.opname, argument)]
    return found


def _own_source(module: str) -> bytes | None:
    """The source of a user's module that a function imports only when it runs."""
    with suppress(ImportError, ValueError):
        spec = None if module.partition(".")[0] in ("fvagents", *sys.stdlib_module_names) else find_spec(module)
        if spec and spec.origin and not {"site-packages", "dist-packages"} & set(Path(spec.origin).parts):
            return Path(spec.origin).read_bytes()
    return None


def _object_parts(value: Any) -> Any:
    """The content of an object, without the caches that using it fills; None if it cannot be read."""
    kind = type(value)
    # Every scipy.stats law refers to NumPy's global generator, which our runs never draw from.
    if value is np.random.random.__self__ or value is random.random.__self__:  # type: ignore[attr-defined]
        return "a global generator"
    if isinstance(value, Measure):
        return kind, value.to_dict()
    if isinstance(value, pd.DataFrame | pd.Series):
        return kind, [axis.tolist() for axis in value.axes], value.to_numpy()
    if isinstance(value, nx.Graph):
        return kind, value.graph, [*value.nodes(data=True)], [*value.edges(data=True)]
    if kind.__module__.startswith("scipy.sparse") and hasattr(value, "tocsr"):
        table = value.tocsr(copy=True)
        table.sum_duplicates()
        return kind, table.shape, table.indptr, table.indices, table.data
    if kind.__module__.startswith("scipy.interpolate") and hasattr(value, "get_coeffs") and hasattr(value, "ext"):
        # A UnivariateSpline keeps work arrays that are partly uninitialised.
        return kind, value.get_knots(), value.get_coeffs(), value.ext
    if inspect.ismemberdescriptor(value) or inspect.isgetsetdescriptor(value):
        return value.__name__
    if isinstance(value, np.vectorize):
        return kind, value.pyfunc, value.otypes
    if hasattr(value, "__wrapped__") and not is_users(kind.__module__):
        return kind, value.__wrapped__
    if isinstance(value, np.ufunc) and "(vectorized)" in value.__name__:
        return None  # np.frompyfunc hides its function
    try:
        reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    except Exception:
        return None
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if type(state) is dict:
        state = {key: x for key, x in state.items() if not _is_cache(kind, str(key))}
    return kind, maker, arguments, state, [*(items or ())], [*(pairs or ())]


def _is_cache(kind: type, attribute: str) -> bool:
    is_scipys = kind.__module__.startswith("scipy.") and attribute.endswith("_cache")
    return is_scipys or isinstance(getattr(kind, attribute, None), cached_property)
