"""Relative fitness: selection that compares the parent with the victim, so that only ratios matter."""

import math
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.values import register
from fvagents.forces import selection, weights
from fvagents.forces.selection import Bounds, Lookup, Selection
from fvagents.forces.weights import SelectionState

Fitnesses: TypeAlias = ArrayLike | Mapping[Any, Any] | Callable[..., float] | str | None

#: Fitnesses are reported on a scale on which the best log fitness present is no further than this from 0.
_LOG_REACH = 100 * math.log(10)
_NO_RANGE = "Fitness leaps only where its range is known ahead, as for a table or a mapping"


@register("selection", "fitness")
@dataclass(frozen=True, eq=False)
class Fitness(Selection):
    """Relative fitness, as in population genetics: a type with w = 1 + s gains about s a generation on one with w = 1.

    Only the ratios of the fitnesses matter, drift is that of the neutral model, and a fitness of 0 is lethal.
    A parent k replaces a victim i with the weight g = 1 + log(wₖ/wᵢ), kept between 0 and 2. For diploids the weight
    is 1 + (wₖ − wᵢ)/max(wₖ, wᵢ). It is 0 wherever wₖ = 0.

    Args:
        w: The fitnesses, each at least 0. They are a list over the types 0..K−1, a mapping by type, a function of
            the type, or the name of an agent's attribute. One number gives everyone that fitness. Without `w`, a
            type is its own log fitness, as under `Effects`.
        diploid: Whether `w` is the fitness of a genotype: a gene and a partner drawn from the whole population. It is
            then a function of two types, a symmetric matrix, or a mapping whose keys are genotypes, written as
            `("A", "S")`, `"AS"` or `"A/S"`. A matrix is always diploid. The population's n counts genes.

    Example:
        >>> pop = fv.Population(1000, 0, selection=fv.Fitness([1, 1.05]), initial={0: 500, 1: 500}, rng=1)
        >>> pop.mean_fitness
        1.025
        >>> pop.run(1).measure.to_dict()
        {1: 1000}
        >>> sickle = fv.Fitness({"AA": 0.89, "AS": 1, "SS": 0.2}, diploid=True)
        >>> pop = fv.Population(2000, 0, selection=sickle, initial={"A": 1000, "S": 1000}, rng=1).run(0.1)
        >>> round(pop.measure.to_dict()["S"] / 2000, 1)
        0.1
    """

    w: Fitnesses = None
    diploid: bool = False
    _symbol = "w"
    _limits = (0.0, sys.float_info.max)
    _wanted = "a fitness must be a finite number, at least 0"
    _reads: ClassVar = {"w": "shape"}

    def __post_init__(self) -> None:
        w: Any = self.w
        diploid = checks.flag("diploid", self.diploid)
        values = None
        is_numbered_frame = hasattr(w, "columns") and [*w.columns] == [*w.index] == [*range(len(w))]
        if hasattr(w, "items") and not is_numbered_frame:
            diploid |= any(hasattr(row, "items") for _, row in w.items())
            w = Genotypes.of_rows(w) if diploid else Lookup.of("w", w)
            values = checks.table("w", [*w.values()])
        elif w is None or isinstance(w, str):
            if diploid:
                raise InputError("diploid=True needs a matrix, a mapping by genotype or a function of two types")
        elif callable(w):
            selection.check_not_by_frequency(w)
            if not checks.takes(w, 1 + diploid):
                raise InputError("w must be a function of one type, or of two types with diploid=True")
        elif isinstance(w, Real):
            w = checks.number("w", w, least=0)
            values = np.array([w])
        elif getattr(w, "ndim", 0) > 1 or (isinstance(w, Sequence) and any(map(np.iterable, w))):
            diploid = True
            values = w = checks.table("w", w, 2)
            selection.check_symmetric_table("w", w)
        elif diploid:
            raise InputError(f"a diploid w is a matrix of genotypes, such as [[w00, w01], [w01, w11]]; got {w!r:.200}")
        else:
            values = w = checks.table("w", w)
        if values is None:
            self._settle(_extremes=(0.0, math.inf), _leap_obstacle=_NO_RANGE)
        elif values.min() < 0:
            raise InputError(f"w must be at least 0, as in 1 + s for a selection coefficient s; got {values.min():g}")
        else:
            self._settle(_extremes=(float(values.min()), float(values.max())))
        self._settle(w=w, diploid=diploid, _calls_python=w is not None)
        if diploid:
            self._settle(_arity=2, _partner_rule=weights.ANYONE, _is_symmetric=self._calls_user)

    def __str__(self) -> str:
        return "diploid Fitness" if self.diploid else "Fitness"

    @property
    def _made_with(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        return type(self), {"w": self.w.by_row() if isinstance(self.w, Genotypes) else self.w, "diploid": self.diploid}

    def _weight_range(self, n: int) -> Bounds:
        low, high = self._extremes
        ratio = low / high if high else 0.0
        least = ratio if self.diploid or ratio == 0 else max(1 + math.log(ratio), 0.0)
        return least, 2 - least

    def _weight_line(self, n: int) -> tuple[float, float]:
        return 0.0, 1.0

    def _install(self, w: SelectionState, table: np.ndarray | None, n: int) -> None:
        super()._install(w, table, n)
        w.relative = weights.BY_LOG if self.w is None else weights.BY_RATIO
        if self.w is None and table is None:
            w.form = weights.OWN_TYPE

    def _evaluate(self, *arguments: Any) -> float:
        """The fitness of a type or a genotype; without `w`, the log fitness."""
        if self.w is not None:
            return super()._evaluate(*arguments) if callable(self.w) else self._strengths
        x = arguments[0]
        if isinstance(x, Real) and (abs(float(x)) < 1e300 or x == -math.inf):
            return max(float(x), weights.LETHAL)
        raise InputError(
            f"under Effects, or Fitness without w, a type is a log fitness, such as 0; got the type {x!r:.200}"
        )

    def _strengths_of(self, types: np.ndarray) -> np.ndarray | None:
        return types.astype(float) if self.w is None and types.dtype.kind in "if" else None

    def _fitness(self, strengths: np.ndarray, counts: np.ndarray, n: int) -> np.ndarray:
        if self.w is not None:
            return strengths @ (counts / counts.sum()) if self.diploid else strengths
        best = strengths.max()
        if best <= weights.LETHAL:
            return np.zeros(len(strengths))
        return np.exp(strengths if abs(best) <= _LOG_REACH else strengths - best + math.copysign(_LOG_REACH, best))


class Genotypes(Lookup):
    """Fitnesses by ordered pair of types, used as a function."""

    @classmethod
    def of_rows(cls, given: Any) -> "Genotypes":
        """From a mapping by genotype, or a mapping of rows. A genotype need be given in one order only."""
        found = cls()
        rows = {key: entry for key, entry in given.items() if hasattr(entry, "items")}
        if 0 < len(rows) < len(dict(given.items())):
            # A scenario's entries have rows, to which a setting such as "selection.w.AS" adds one genotype.
            return cls.of_rows(rows).changed({key: entry for key, entry in given.items() if key not in rows})
        for (x, y), w in _entries(given):
            value = checks.number(f"w({x!r}, {y!r})", w)
            selection.check_symmetry("w", x, y, value, found.get((y, x), value))
            found[x, y] = found[y, x] = value
        types = dict.fromkeys(x for x, _ in found)
        return cls({(x, y): found(x, y) for x in types for y in types})

    def changed(self, given: Mapping[str, Any]) -> "Genotypes":
        """A copy with new fitnesses, in both orders, for genotypes whose types are written as text."""
        changed = Genotypes(self)
        types = {str(x): x for x in self.types()}
        for genotype, w in _entries(given):
            x, y = (types[checks.choice("each type of a genotype", name, types)] for name in genotype)
            changed[x, y] = changed[y, x] = w
        return changed

    def by_row(self) -> dict[Hashable, dict[Hashable, float]]:
        rows: dict[Hashable, dict[Hashable, float]] = {}
        for (x, y), w in self.items():
            rows.setdefault(x, {})[y] = w
        return rows

    def types(self) -> list[Hashable]:
        return [*self.by_row()]

    def __call__(self, x: Hashable, y: Hashable) -> float:  # type: ignore[override]
        if (x, y) not in self:
            raise InputError(f"w has no entry for the genotype {(x, y)!r:.200}; it has types {self.types()!r:.200}")
        return self[x, y]


def _entries(given: Any) -> Iterator[tuple[Any, Any]]:
    """The pairs of types, with their fitnesses, in a mapping by genotype or a mapping of rows."""
    for key, entry in given.items():
        if hasattr(entry, "items"):
            yield from (((key, y), w) for y, w in entry.items())
            continue
        pair = key.split("/") if isinstance(key, str) and "/" in key else key
        if not isinstance(pair, str | tuple | list) or len(pair) != 2:
            raise InputError(f'a diploid w has genotypes as its keys, such as ("A", "S"), "AS" or "A/S"; got {key!r}')
        yield pair, entry
