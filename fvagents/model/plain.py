"""Rules as plain data, in a scenario's words, and back. Reading calls only registered constructors and scipy's laws.

A rule is a table of its tag and its constructor's arguments, so the defaults and the checks are the constructor's.

| Data | Stands for |
|---|---|
| `{"kind": "urn", "alpha": 0.5}`, `{"shape": "step", ...}` | a registered rule; its tag alone may do |
| `{"law": "beta", "a": 2, "b": 3}` | a law of scipy.stats |
| `{"attribute": "size"}` | the name of an attribute |
| `{"generations": 500}`, `{"per_generation": 0.001}` | a time and a rate; see `units` |
| `{"code": "name"}` | a gap where the user's own code goes |
| `{"packed": ...}` | a value that JSON has no words for; see `packing` |
| any other table | values by type, where a key that spells a number is that number |
"""

import inspect
import math
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np

from fvagents import forces, policies
from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.packing import Packer, Unpacker, Unstorable
from fvagents._support.values import REGISTRY, TAGS, Quantity, Value
from fvagents.model import units

_RESERVED = frozenset(["kind", "shape", "law", "attribute", "code", "packed", *units.MAKERS])
_REQUIRED = inspect.Parameter.empty
_LONGEST_LIST = 1000
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]+)?")


@cache
def _import_rules() -> None:
    """A rule registers itself when its file is imported."""
    for package in (forces, policies):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)


def constructors(family: str | None = None) -> dict[str, Callable[..., Any]]:
    """The registered constructors by tag: those of one family, such as "policy", or else all."""
    _import_rules()
    return REGISTRY[family] if family else {tag: make for by_tag in REGISTRY.values() for tag, make in by_tag.items()}


def name_of(code: Any) -> str:
    """What to call a user's function, class or object in a message."""
    return getattr(code, "__qualname__", type(code).__qualname__).rpartition("<locals>.")[2]


def words_for(rule: Any) -> str:
    """A few words on a rule, for a title."""
    return str(rule) if isinstance(rule, Value) and type(rule).__str__ is not object.__str__ else name_of(type(rule))


@contextmanager
def within(place: str) -> Iterator[None]:
    """Begin the message of bad input with where it was met."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


# Writing


def write(value: Any) -> Any:
    """A setting as data that JSON can hold."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype.kind in "iuf"):
        value = value.tolist()
    if type(value) in (type(None), bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, Quantity):
        return {value.unit: value.amount}
    constructor, settings = getattr(value, "_made_with", (None, {}))
    if constructor in TAGS:
        family, tag = TAGS[constructor]
        return {_tag_key(family): tag} | {key: _write_setting(constructor, key, x) for key, x in settings.items()}
    if type(value) in (list, tuple):
        return [*map(write, value)]
    if isinstance(value, Mapping):
        keys = [key if isinstance(key, str) else repr(write(key)) for key in value]
        same_keys = [(type(x), x) for x in map(type_of_key, keys)] == [(type(x), x) for x in value]
        is_plain = same_keys and not _RESERVED.intersection(keys)
        return dict(zip(keys, map(write, value.values()), strict=True)) if is_plain else packed(dict(value))
    if isinstance(value, attrgetter) and len(names := value.__reduce__()[1]) == 1:
        return {"attribute": names[0]}
    return write_law(value) or packed(value)


def _write_setting(constructor: Any, key: str, value: Any) -> Any:
    meaning = getattr(constructor, "_reads", {}).get(key)
    if meaning == "type" and value is not None:
        return write_type(value)
    if meaning == "array" and np.size(value) > _LONGEST_LIST:
        return packed(value)
    return {"attribute": value} if meaning == "shape" and isinstance(value, str) else write(value)


def write_type(value: Any) -> Any:
    """A type as data, for `read_type`."""
    return write(value) if is_plain_type(value) else packed(value)


def packed(value: Any) -> dict[str, Any]:
    """Any value, exactly; or a gap, if it holds code."""
    try:
        return {"packed": Packer().pack(value, "")}
    except Unstorable:
        return {"code": name_of(value)}


def is_plain_type(value: Any) -> bool:
    """Whether `as_type` gives this type back from what `write` makes of it."""
    if type(value) is tuple:
        return all(map(is_plain_type, value))
    return type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def gaps(entry: Any) -> list[str]:
    """The names of the user's code that this data leaves out."""
    if _is_only("code", entry):
        return [entry["code"]]
    if not isinstance(entry, dict | list):
        return []
    items = entry.values() if isinstance(entry, dict) else entry
    return [name for item in items if isinstance(item, dict | list) for name in gaps(item)]


# Reading


def read(field: str, entry: Any, own: Any = None) -> Any:
    """The value that `write` wrote. `own` is a value like it, whose code fills the gaps."""
    if isinstance(entry, list):
        owns = own if isinstance(own, list | tuple) and len(own) == len(entry) else [None] * len(entry)
        return [read(field, x, mine) if isinstance(x, dict | list) else x for x, mine in zip(entry, owns, strict=True)]
    if not isinstance(entry, dict):
        return entry
    if _is_only("code", entry):
        if own is None:
            raise InputError(f"{field} needs your own {entry['code']}, and data holds no code; give it from Python")
        return own
    if _is_only("attribute", entry):
        return entry["attribute"]
    if len(entry) == 1 and (unit := next(iter(entry))) in units.MAKERS:
        with within(field):
            return units.MAKERS[unit](entry[unit])
    if "packed" in entry and len(entry) == 1 and isinstance(entry["packed"], list):
        return Unpacker().unpack(entry["packed"])
    if isinstance(entry.get("law"), str):
        return read_law(field, entry)
    if isinstance(entry.get("kind"), str):
        return read_rule(None, field, entry, own)
    if isinstance(entry.get("shape"), str):
        return read_rule("shape", field, entry, own)
    return _by_type(field, entry, own)


def read_rule(family: str | None, field: str, entry: Any, own: Any = None) -> Any:
    """A registered rule of this family, or else of any."""
    if _is_only("code", entry):
        return read(field, entry, own)
    options = constructors(family)
    tag, given = _tagged(field, entry, _tag_key(family), options)
    constructor = options[checks.choice(f"{field}.{_tag_key(family)}", tag, options)]
    completed(field, tag, given, defaults_of(constructor))
    owns: dict[str, Any] = getattr(own, "_made_with", (None, {}))[1]
    settings = {
        key: _read_setting(f"{field}.{key}", getattr(constructor, "_reads", {}).get(key), value, owns.get(key))
        for key, value in given.items()
        if value is not None
    }
    with within(field):
        return constructor(**settings)


def read_type(field: str, entry: Any) -> Any:
    if not isinstance(entry, dict):
        return as_type(entry)
    if entry.keys() != {"packed"}:
        raise InputError(f"{field} must be a type: a number, text or a list; got {entry!r:.200}")
    return read(field, entry)


def as_type(entry: Any) -> Any:
    """The type that plain data stands for: a list is a tuple."""
    return tuple(map(as_type, entry)) if isinstance(entry, list) else entry


def _tag_key(family: str | None) -> str:
    return "shape" if family == "shape" else "kind"


def _is_only(key: str, entry: Any) -> bool:
    return isinstance(entry, dict) and len(entry) == 1 and isinstance(entry.get(key), str)


def is_plain_key(name: Any) -> bool:
    """Whether a table can have this text or whole number as a key, and not be taken for something else."""
    return (isinstance(name, str) or type(name) is int) and name not in _RESERVED and type_of_key(str(name)) == name


def type_of_key(key: str) -> Any:
    if not (number := _NUMBER.fullmatch(key)):
        return key
    return float(key) if number[2] or number[3] else int(key)


def _by_type(field: str, table: dict[str, Any], own: Any) -> dict[Any, Any]:
    by_type = {}
    for key, entry in table.items():
        of_type = type_of_key(key)
        if isinstance(of_type, int) and isinstance(entry, dict) and all(map(str.isdecimal, entry)):
            raise InputError(
                f'{field}.{key} must be a number; write a type with a decimal point in quotes, as in "0.5" = 10'
            )
        if of_type in by_type:
            raise InputError(f"{field} names the type {of_type!r} twice")
        by_type[of_type] = read(f"{field}.{key}", entry, own.get(of_type) if isinstance(own, Mapping) else None)
    return by_type


def _read_setting(field: str, meaning: str | None, entry: Any, own: Any) -> Any:
    """A constructor's `_reads` says which of its arguments may be a type, or the bare name of a law or a shape."""
    is_special = isinstance(entry, dict) and len(entry) == 1 and not _RESERVED.isdisjoint(entry)
    if meaning == "type" and not is_special:
        return as_type(entry)
    is_law = meaning == "law" or (meaning == "number or law" and isinstance(entry, str | dict))
    if is_law and not (is_special and "law" not in entry):
        return read_law(field, entry)
    has_words = isinstance(entry, str) or (isinstance(entry, dict) and str in map(type, entry.values()))
    if meaning == "shape" and has_words and not is_special:
        return read_rule("shape", field, entry, own)
    return read(field, entry, own)


# Tables that stand for a call: the tag names the constructor, and the other keys are its arguments.


def _tagged(field: str, entry: Any, tag_key: str, options: Collection[str]) -> tuple[Any, dict[str, Any]]:
    """What a table stands for, and its other keys. A bare name is a table with no others."""
    if isinstance(entry, str):
        return entry, {}
    if not isinstance(entry, dict) or tag_key not in entry:
        raise InputError(
            f"{field} must be a table with a {tag_key}, such as {', '.join(map(repr, options))}; got {entry!r:.200}"
        )
    return entry[tag_key], {key: value for key, value in entry.items() if key != tag_key}


@cache
def defaults_of(constructor: Callable[..., Any]) -> dict[str, Any]:
    return {
        name: parameter.default
        for name, parameter in inspect.signature(constructor).parameters.items()
        if name != "seed" and parameter.kind is not parameter.VAR_KEYWORD
    }


def completed(field: str, tag: str, given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The arguments with their defaults filled in. Unknown and missing ones are refused."""
    for key in given:
        if not defaults:
            raise InputError(
                f"{field}: {tag!r} takes no settings; got {key!r}. In TOML, every key below a [heading] belongs to it"
            )
        checks.choice(f"each key of {field} {tag!r}", key, defaults)
    settings = defaults | {key: value for key, value in given.items() if value is not None}
    if missing := [key for key, value in settings.items() if value is _REQUIRED]:
        raise InputError(f"{field}: {tag!r} needs {' and '.join(missing)}")
    return settings


# The continuous laws of scipy.stats


def is_frozen_law(value: Any) -> bool:
    return all(hasattr(value, name) for name in ("dist", "args", "kwds"))


def law_parameters(law: Any) -> dict[str, Any]:
    """A frozen scipy.stats law's parameters, by name."""
    return dict(zip(_law_defaults(law.dist), law.args, strict=False)) | law.kwds


def write_law(law: Any) -> dict[str, Any] | None:
    """The data of a law that `read_law` can make again, and None for anything else."""
    stats = sys.modules.get("scipy.stats")
    if stats is None or not is_frozen_law(law):
        return getattr(law, "plain_entry", None)
    known = vars(stats).get(law.dist.name)
    if not isinstance(known, stats.rv_continuous) or type(law.dist) is not type(known):
        return None
    parameters = _law_defaults(law.dist) | law_parameters(law)
    if any(map(np.ndim, parameters.values())):
        return None
    return {"law": law.dist.name} | {key: float(value) for key, value in parameters.items()}


def _law_defaults(law: Any) -> dict[str, Any]:
    return dict.fromkeys(re.findall(r"\w+", law.shapes or ""), _REQUIRED) | {"loc": 0.0, "scale": 1.0}


def read_law(field: str, entry: Any) -> Any:
    """A continuous scipy.stats law, of one variable or several."""
    from scipy import stats

    if isinstance(entry, list):
        raise InputError(f'{field} must name a continuous law; for a list of chances use kind = "finite-alleles"')
    name, given = _tagged(field, entry, "law", ("norm", "beta", "gamma"))
    laws = {
        known: law
        for known, law in vars(stats).items()
        if not isinstance(law, type) and hasattr(law, "rvs") and hasattr(law, "pdf")
    }
    if not isinstance(name, str) or name not in laws:
        raise InputError(
            f"{field}.law must name a continuous law of scipy.stats, such as 'norm', 'beta' or 'gamma'; "
            f"got {name!r:.200}{checks.suggestion(name, laws)}"
        )
    law = laws[name]
    if isinstance(law, stats.rv_continuous):
        settings = completed(field, name, given, _law_defaults(law))
        settings = {key: checks.number(f"{field}.{key}", value) for key, value in settings.items()}
        if np.isnan(law.support(**settings)).any():
            raise InputError(f"{field}: {settings} is outside the range of scipy.stats.{name}'s parameters")
        return law(**settings)
    settings = completed(field, name, given, defaults_of(law))
    try:
        frozen = law(**settings)
        if isinstance(frozen.rvs(size=2, random_state=0), tuple):
            raise ValueError("a draw must be one array")
    except (ValueError, TypeError) as error:
        raise InputError(f"{field}: scipy.stats.{name} refuses these parameters: {error}") from None
    # A law of several variables does not give its parameters back.
    frozen.plain_entry = {"law": name} | settings
    return frozen
