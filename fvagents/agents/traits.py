"""Traits: agents' attributes that live in arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.engines.engine import Engine
from fvagents.measure import Measure

_KINDS = {"b": "?", "i": "i8", "u": "i8", "f": "f8"}
_KIND_NAMES = {"?": "a bool", "i8": "an int", "f8": "a float"}
_RESERVED = ("type", "index", "model", "serial", "parent_serial", "age", "unique_id", "pos", "t", "generation")


class NoSuchName(InputError, KeyError):
    __str__ = InputError.__str__


class Trait:
    """An attribute of each agent that is kept in an array and in the genealogy, and that compiled code can use.

    Declare it in the body of a subclass of `Individual`. An `__init__` may set it, after `super().__init__`.

    Args:
        default: The founders' value: a bool, an int, a float, or an array of these. It fixes the kind and the shape.
        inherited: Whether a newborn gets its parent's value. If not, it gets the default.

    Example:
        >>> class Beetle(fv.Individual):
        ...     size = fv.Trait(1.0)
        ...     def on_mutation(self, old_type):
        ...         self.size *= 2
        >>> pop = fv.Population(20, theta=10, agent_class=Beetle, rng=1).run(2)
        >>> bool(pop.traits["size"].min() > 1)
        True
    """

    def __init__(self, default: ArrayLike, inherited: bool = True) -> None:
        self.default = value = np.array(default, object if isinstance(default, str | dict | set) else None)
        if value.dtype.kind not in _KINDS or not value.size:
            raise InputError(
                f"a Trait is a bool, an int, a float or an array of these; got {default!r:.200}. "
                "Keep anything else in a plain attribute"
            )
        self.inherited = checks.flag("inherited", inherited)
        self._kind = _KINDS[value.dtype.kind]

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"Trait({self.default.tolist()!r}{'' if self.inherited else ', inherited=False'})"

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        if agent is None:
            return self
        return agent.model._engine.columns[self._name][agent._index]

    def __set__(self, agent: Any, value: Any) -> None:
        try:
            column = agent.model._engine.columns[self._name]
        except AttributeError:
            raise InputError(f"the trait {self._name} is set too early; call super().__init__(model) first") from None
        try:
            if type(column) is memoryview:
                column[agent._index] = value
            else:
                np.copyto(column[agent._index], value, "same_kind")
        except InputError:
            raise
        except (TypeError, ValueError):
            shape = f" in the shape {self.default.shape}" * bool(self.default.ndim)
            raise InputError(
                f"the trait {self._name} holds {_KIND_NAMES[self._kind]}{shape}, as its default does; got "
                f"{value!r:.200}. For floats, give a default such as 0.0"
            ) from None

    def _with_default(self, default: ArrayLike) -> "Trait":
        try:
            value = np.broadcast_to(default, self.default.shape)
        except ValueError:
            raise InputError(f"{self._name} has the shape {self.default.shape}; got {default!r:.200}") from None
        return Trait(value.astype(float) if self._kind == "f8" else value, self.inherited)


def traits_of(agent_class: type) -> dict[str, Trait]:
    """A class's traits in the order of their declaration, but with the inherited ones first."""
    names = dict.fromkeys(name for base in agent_class.__mro__[::-1] for name in vars(base))
    traits = {name: x for name in names if isinstance(x := getattr(agent_class, name, None), Trait)}
    for name in traits.keys() & _RESERVED:
        raise InputError(f"{agent_class.__name__} has a Trait called {name}, which has a meaning already; rename it")
    if strays := [name for name, trait in traits.items() if vars(trait).get("_name") != name]:
        raise InputError(f"{strays[0]} needs a Trait of its own, in the body of {agent_class.__name__}")
    return dict(sorted(traits.items(), key=lambda item: not item[1].inherited))


class Traits(Mapping[str, np.ndarray]):
    """Each trait's array, by the agents' index. It is the population's own until the next step, and may be written."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in (names := [*self]):
            raise NoSuchName(f"the agents have no Trait {name!r}{checks.suggestion(name, names)}; they have {names}")
        return self._engine.rows[name][: self._engine.n]  # type: ignore[call-overload]

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        column = self[name]
        try:
            np.copyto(column, values, "same_kind")
        except (TypeError, ValueError):
            raise InputError(
                f"the trait {name} takes one value, or an array of {column.dtype} in the shape {column.shape}; "
                f"got {values!r:.200}"
            ) from None

    def measure(self, name: str) -> Measure:
        column = self[name]
        if column.dtype.kind == "f" and np.isnan(column).any():
            raise InputError(f"some agent's {name} is NaN, so the trait has no measure; read population.traits instead")
        if column.ndim == 1:
            values, counts = np.unique(column, return_counts=True)
        else:
            rows, counts = np.unique(column.reshape(len(column), -1), axis=0, return_counts=True)
            values = np.fromiter(map(tuple, rows.tolist()), object, len(rows))
        return Measure._of_arrays(values, counts, len(column), {})

    def __iter__(self) -> Iterator[str]:
        return (trait[0] for trait in self._engine.layout or ())

    def __len__(self) -> int:
        return len(self._engine.layout or ())

    def __repr__(self) -> str:
        return repr(dict(self))
