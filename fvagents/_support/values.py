"""The base of policies and forces, and the registry by which plain data names them."""

import copy
import copyreg
import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from numbers import Real
from types import CodeType
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from fvagents._support import checks
from fvagents._support.errors import InputError

Code = TypeVar("Code", bound=Callable[..., Any])

_COMPILED = "_runs_compiled"
_TIMES = ("step_every", "every")
_VARIANTS: WeakValueDictionary[Any, type] = WeakValueDictionary()

#: Constructors by family and tag, and the family and tag of each constructor.
REGISTRY: dict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)
TAGS: dict[Any, tuple[str, str]] = {}


def register(family: str, tag: str) -> Callable[[Code], Code]:
    """Give a rule the name by which scenarios, checkpoints, sweeps and provenance know it."""

    def registered(constructor: Code) -> Code:
        assert all(tag != known for _, known in TAGS.values()), f"the tag {tag!r} is taken"
        REGISTRY[family][tag] = constructor
        TAGS[constructor] = (family, tag)
        return constructor

    return registered


def compiled(code: Code) -> Code:
    """Run a subclass of `Individual` or `Policy`, or a fitness, payoff or kernel function, in machine code.

    With one seed, the run is the same without it. [The manual](running.md#compiled-code) says what the code may use.

    Args:
        code: The class or the function, which stays as it is for Python.

    Example:
        >>> @fv.compiled
        ... def fitness(x):
        ...     return 1 + x
        >>> fv.Population(100, theta=1, selection=fv.Fitness(fitness), rng=1).run(1).mean_fitness > 1
        True
    """
    if not (inspect.isfunction(code) or (inspect.isclass(code) and hasattr(code, "using"))):
        raise InputError(f"compiled goes above a function, or a subclass of Individual or Policy; got {code!r:.200}")
    setattr(code, _COMPILED, True)
    return code


def is_compiled(code: object) -> bool:
    return getattr(code, _COMPILED, False) is True


def own_functions(owner: type) -> dict[str, Any]:
    """The methods and properties of a class and its bases that users have written, or that are marked as compiled."""
    ours = ("fvagents", "mesa", "builtins")
    bases = [base for base in owner.__mro__ if _COMPILED in vars(base) or base.__module__.partition(".")[0] not in ours]
    spaces = [vars(base) for base in owner.__mro__]
    members = {name: next(x[name] for x in spaces if name in x) for base in bases for name in vars(base)}
    return {name: x for name, x in members.items() if inspect.isfunction(x) or isinstance(x, property | staticmethod)}


def function_of(member: Any) -> Any:
    return getattr(member, "fget", None) or getattr(member, "__func__", member)


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that code names, also within its comprehensions."""
    yield from code.co_names
    for constant in filter(inspect.iscode, code.co_consts):
        yield from names_in(constant)


def names_used_by(owner: type) -> set[str]:
    """Those that the user's methods of a class name."""
    functions = map(function_of, own_functions(owner).values())
    return {name for function in functions if inspect.isfunction(function) for name in names_in(function.__code__)}


class Parameterised:
    """A class whose numeric attributes are its parameters."""

    @classmethod
    def using(cls, **parameters: Any) -> type[Self]:
        """The class with other parameters. That compiles nothing.

        Args:
            parameters: New values for attributes of the class that are numbers or arrays, or for traits' defaults.
        """
        base, changed = variant_of(cls)
        known = parameters_of(base)
        for name, value in parameters.items():
            old = known[checks.choice(f"each parameter of {cls.__name__}", name, known)]
            if name in getattr(base, "__dataclass_fields__", ()) and name in inspect.signature(base).parameters:
                raise InputError(f"{name} is a field of {cls.__name__}; pass it to the constructor, and not to using")
            changed[name] = _checked_parameter(f"{cls.__name__}.{name}", value, old)
        return _variant(base, changed)


def parameters_of(owner: type) -> dict[str, Any]:
    """A class's public attributes that are numbers, arrays, times or traits, and the times that it leaves at None."""
    names = {name for base in owner.__mro__ if base.__module__.partition(".")[0] != "mesa" for name in vars(base)}
    members = {name: inspect.getattr_static(owner, name) for name in sorted(names) if name[0] != "_"}
    return {name: x for name, x in members.items() if name in _TIMES or _is_numeric(x) or hasattr(x, "_with_default")}


def variant_of(owner: type) -> tuple[type, dict[str, Any]]:
    """The class that `using` was called on, and the parameters that it was given."""
    base, changed = vars(owner).get("_variant", (owner, {}))
    return base, dict(changed)


def with_parameters(holder: Any, parameters: Mapping[str, Any]) -> Any:
    """A class with other parameters, or a copy of an object whose class has them."""
    if not parameters:
        return holder
    if isinstance(holder, type):
        return holder.using(**parameters)  # type: ignore[attr-defined]
    changed = copy.copy(holder)
    object.__setattr__(changed, "__class__", holder.using(**parameters))
    return changed


def _is_numeric(value: Any) -> bool:
    with suppress(ValueError):
        return isinstance(value, Real | np.bool_ | np.ndarray | list | tuple) and np.array(value).dtype.kind in "biuf"
    return False


def _checked_parameter(name: str, value: Any, old: Any) -> Any:
    if name.rpartition(".")[2] in _TIMES and (value is None or isinstance(value, Quantity)):
        return value
    if not _is_numeric(value):
        raise InputError(f"{name} must be a number, or an array of numbers; got {value!r:.200}")
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(old, np.ndarray):
        return np.array(value, np.result_type(old, np.array(value)))
    return float(value) if isinstance(old, float) and isinstance(value, Real) else value


def _variant(base: type, changed: dict[str, Any]) -> Any:
    key = base, repr(sorted((name, np.array(value).tolist()) for name, value in changed.items()))
    if (variant := _VARIANTS.get(key)) is None:
        traits = {name: old for name in changed if hasattr(old := getattr(base, name), "_with_default")}
        members = changed | {name: trait._with_default(changed[name]) for name, trait in traits.items()}
        members |= {"_variant": (base, changed), "__module__": base.__module__, "__qualname__": base.__qualname__}
        _VARIANTS[key] = variant = _kind_of_variants(type(base))(base.__name__, (base,), members)
    return variant


@cache
def _kind_of_variants(metaclass: type) -> type:
    """A variant has no name by which pickle could find it, so its metaclass says how to make it again."""
    if hasattr(metaclass, "makes_variants"):
        return metaclass
    kind = type("Variant", (metaclass,), {"makes_variants": True})
    copyreg.pickle(kind, lambda x: (_variant, vars(x)["_variant"]) if "_variant" in vars(x) else x.__qualname__)
    return kind


@dataclasses.dataclass(frozen=True, repr=False)
class Quantity:
    """An amount in a unit that only a model can convert, because that takes its size. See `model.units`."""

    amount: float
    unit: ClassVar[str]

    def __repr__(self) -> str:
        return f"{self.unit}({self.amount!r}".removesuffix(".0") + ")"


@dataclasses.dataclass(frozen=True, repr=False)
class Generations(Quantity):
    """A time that `generations` made."""

    unit: ClassVar[str] = "generations"


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A small frozen value. Two are equal when their settings are, tables included."""

    def _settle(self, **values: Any) -> None:
        """Store checked settings during construction."""
        self.__dict__.update(values)

    @property
    def _made_with(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The constructor, and the arguments with which it makes an equal value."""
        return type(self), self._settings()

    def _settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}

    def _key(self) -> tuple[Any, ...]:
        return type(self), *map(_hashable, self._settings().values())

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Value) and self._key() == other._key())

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self._key())

    def __getstate__(self) -> dict[str, Any]:
        # The hashes of text and bytes differ between processes.
        return {name: value for name, value in vars(self).items() if name != "_hash"}


def _hashable(setting: Any) -> Any:
    if isinstance(setting, np.ndarray):
        return setting.shape, tuple(setting.flat) if setting.dtype.hasobject else setting.tobytes()
    return tuple(setting.items()) if isinstance(setting, Mapping) else setting
