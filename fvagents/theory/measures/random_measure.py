"""One draw of a random measure, which answers as a population's measure does, and the distances between two."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.compiled import kernel
from fvagents._support.errors import InputError
from fvagents.theory.measures.atoms import as_atoms, joined, key_of, keys_of, merged, weighted_atoms
from fvagents.theory.measures.remainder import MOST_POINTS, Chances, Remainder, WeightedAtoms, values_of
from fvagents.theory.measures.weights import TOLERANCE
from fvagents.theory.numerics.law import Seed, generator, numbers

METRICS = ("total-variation", "wasserstein", "prohorov")


@dataclass(frozen=True, eq=False)
class RandomMeasure:
    """A measure on types: a draw from a process, a state of the diffusion, or a predictive law.

    It lists finitely many atoms. The rest of its mass lies on further draws from the base law, and every method counts
    that part as the base law spreads it: exactly for finite chances, by quadrature for a scipy.stats law of one
    variable, and otherwise from up to 131,072 draws, with an error of about 0.003 √mass_left standard deviations.

    Attributes:
        atoms: The distinct values listed, one a row.
        weights: The mass of each.
        mass_left: The mass that is not listed.
        remainder: How that mass is spread.

    Example:
        >>> from fvagents import theory
        >>> law = theory.DirichletProcess(2).posterior([0.1]).predictive()
        >>> round(float(law.integrate(lambda x: x < 0.4)), 6), round(float(law.cdf(0.4)), 6)
        (0.6, 0.6)
    """

    atoms: np.ndarray
    weights: np.ndarray
    mass_left: float = 0.0
    remainder: Remainder | None = None

    @property
    def types(self) -> np.ndarray:
        """The `atoms`, by the name that a population's measure has for them."""
        return self.atoms

    @property
    def frequencies(self) -> np.ndarray:
        """The `weights`, by the name that a population's measure has for them."""
        return self.weights

    @property
    def heterozygosity(self) -> float:
        """The chance that two independent draws differ."""
        same = self._whole.weights @ self._whole.weights
        if rest := self._continuous:
            same += self.mass_left**2 * (1 - rest.alpha) / (1 + rest.theta)
        return float(1 - same)

    def frequency(self, of_type: Hashable | np.ndarray) -> float:
        """The mass of one type; 0 if it has none."""
        return self._by_type.get(key_of(of_type), 0.0)

    def to_dict(self) -> dict[Any, float]:
        """The mass of each type that is known. A type that is an array becomes a tuple."""
        return dict(self._by_type)

    def integrate(self, f: Callable[[Any], ArrayLike]) -> Any:
        """∫ f dμ, the mean of a function under the whole measure.

        Args:
            f: A function of one type, whose value is a number or an array. It is called on the atoms and, if mass is
                left, on values of the base law. For the mass of a very short interval use `cdf`.
        """
        total = np.tensordot(self._whole.weights, values_of(f, self._whole.atoms), 1)
        rest = self._continuous
        if rest and rest.base.has_quantiles:
            # The remainder of a draw is itself random, so its mean needs fewer digits.
            cells, accuracy = (1024, 1e-12) if rest.theta == math.inf else (32, 1e-7)
            total = total + self.mass_left * rest.base.mean(f, cells, accuracy)
        elif rest:
            total = total + self.mass_left * values_of(f, self._stand_ins).mean(axis=0)
        return total[()]

    def moment(self, f: Callable[[Any], float], m: int) -> float:
        """The mean of f(x₁)···f(xₘ) over m independent draws, which is (∫ f dμ)ᵐ.

        Args:
            f: A function from a type to a number.
            m: The number of draws.
        """
        return float(self.integrate(f)) ** checks.whole("m", m)

    def cdf(self, x: ArrayLike) -> Any:
        """The mass of the types up to and including x. The types must be real numbers.

        Args:
            x: A number, or an array of them.
        """
        x = numbers("x", x)
        rest = self._continuous
        exact = rest is not None and rest.base.has_quantiles
        atoms, weights = self._on_the_line("cdf", stand_ins=not exact)
        below = np.r_[0, np.cumsum(weights)][atoms.searchsorted(x, side="right")]
        if rest and exact:
            below = below + self.mass_left * rest.base.cdf(x)
        return np.where(np.isnan(x), np.nan, below)[()]

    def sample(self, n: int, rng: Seed = None) -> np.ndarray:
        """Independent draws from this measure. Those that fall in the mass left follow its exact law.

        Args:
            n: The number of draws.
            rng: A seed, a NumPy Generator or None.

        Returns:
            The types drawn, one a row.
        """
        n = checks.whole("n", n)
        rng = generator(rng)
        checks.fits_in_memory(f"{n:,} draws", 48.0 * n, "ask for fewer")
        places = rng.choice(len(self.weights) + 1, n, p=self.chances("a measure to sample from"))
        unlisted = places == len(self.weights)
        others = self.sample_remainder(int(unlisted.sum()), rng)
        places[unlisted] += np.arange(len(others))
        return joined([self.atoms, others])[places]

    def distance(self, other: Chances, metric: str = "total-variation") -> float:
        """The distance to another probability measure.

        Args:
            other: A `RandomMeasure`, a population's `Measure`, or a mapping of types to chances.
            metric: "total-variation" or, for real types, "wasserstein" or "prohorov".

        Returns:
            The distance. On the line, the mass left is placed at up to 131,072 quantiles of the base law.
        """
        metric = checks.choice("metric", metric.replace("_", "-") if isinstance(metric, str) else metric, METRICS)
        that = as_measure("other", other)
        self.chances("a measure to compare")
        if that is self:
            return 0.0
        if metric != "total-variation":
            one, two = (measure._on_the_line(f"the {metric} distance") for measure in (self, that))
            return _wasserstein(*one, *two) if metric == "wasserstein" else _prohorov(*one, *two)
        differences = merged([self._whole.atoms, that._whole.atoms], [self._whole.weights, -that._whole.weights])[1]
        mine, theirs = (measure.mass_left if measure._continuous else 0.0 for measure in (self, that))
        # The unlisted atoms of a draw are its own, but two predictive laws can share their base law.
        if self._continuous and that._continuous and self._continuous.theta == that._continuous.theta == math.inf:
            if self._continuous.base.given is not that._continuous.base.given:
                raise InputError("the total variation of two predictive laws needs one base object; or use 'prohorov'")
            theirs = -theirs
        return min(1.0, float(np.abs(differences).sum() + abs(mine + theirs)) / 2)

    def chances(self, name: str = "the measure") -> np.ndarray:
        """The weights and then the mass left. They are refused, under this name, unless they sum to 1."""
        return checks.chances(name, np.append(self.weights, self.mass_left))

    def sample_remainder(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._known_remainder().sample(rng, n) if n else np.empty(0)

    def __repr__(self) -> str:
        return f"<RandomMeasure of {len(self.weights)} atoms, mass_left={self.mass_left:.3g}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # What has been cached is no part of the measure, and a sweep would take it for a change.
        return RandomMeasure, (self.atoms, self.weights, self.mass_left, self.remainder)

    def _known_remainder(self) -> Remainder:
        if self.remainder is None:
            raise InputError(f"this measure has mass_left = {self.mass_left:.3g}, but no base law to say where it lies")
        return self.remainder

    @cached_property
    def _continuous(self) -> Remainder | None:
        """The remainder, if it has a mass that counts and a base law without atoms."""
        return self.remainder if self.mass_left > TOLERANCE and not self._known_remainder().base.has_atoms else None

    @cached_property
    def _whole(self) -> WeightedAtoms:
        """The atoms, joined by those of the base law if it has any."""
        if self._continuous or self.mass_left <= TOLERANCE:
            return WeightedAtoms(self.atoms, self.weights)
        atoms, chances = self._known_remainder().base.table
        return WeightedAtoms(*merged([self.atoms, atoms], [self.weights, self.mass_left * chances]))

    @cached_property
    def _by_type(self) -> dict[Any, float]:
        return dict(zip(keys_of(self._whole.atoms), self._whole.weights.tolist(), strict=True))

    @property
    def _stand_ins(self) -> np.ndarray:
        """Equally likely values that stand for a continuous remainder."""
        base = self._known_remainder().base
        count = 16 + int((MOST_POINTS - 16) * min(self.mass_left, 1))
        if base.has_quantiles:
            return base.quantiles((np.arange(count) + 0.5) / count)
        # Each measure has its own seed, so that the errors of many draws average out.
        return base.sample(np.random.default_rng(hash(float(self.mass_left))), count)

    def _on_the_line(self, what: str, stand_ins: bool = True) -> WeightedAtoms:
        """The measure as sorted real atoms."""
        atoms, weights = self._whole
        if self._continuous and stand_ins:
            others = self._stand_ins
            atoms = joined([atoms, others])
            weights = np.r_[weights, np.full(len(others), self.mass_left / len(others))]
        if (atoms := as_atoms(atoms)).dtype.kind not in "biuf" or atoms.ndim > 1:
            raise InputError(f"{what} needs real types; for others use integrate, or the 'total-variation' distance")
        order = np.argsort(atoms)
        return WeightedAtoms(atoms[order].astype(float), weights[order])


def as_measure(name: str, measure: Any) -> RandomMeasure:
    """Any probability measure that a user gives: either kind of measure, a mapping, a Series or a list of chances."""
    if not isinstance(measure, RandomMeasure):
        return RandomMeasure(*weighted_atoms(name, measure))
    measure.chances(name)
    return measure


def total_variation(p: Chances, q: Chances) -> float:
    """The largest difference in the mass that two probability measures give a set.

    Args:
        p: A measure of either kind, a mapping or Series of chances by type, or a list of chances.
        q: Another. Two lists must weigh the same atoms.

    Returns:
        The distance, from 0 to 1.

    Example:
        >>> from fvagents import theory
        >>> theory.total_variation({"a": 0.5, "b": 0.5}, {"b": 0.25, "c": 0.75})
        0.75
    """
    if hasattr(p, "keys") or hasattr(q, "keys") or hasattr(p, "frequencies") or hasattr(q, "frequencies"):
        return as_measure("p", p).distance(as_measure("q", q))
    first, second = checks.chances("p", p), checks.chances("q", q)
    if len(first) != len(second):
        raise InputError(f"p and q must weigh the same atoms; they have {len(first)} and {len(second)} weights")
    return min(1.0, float(abs(first - second).sum() / 2))


def wasserstein(x: Chances, p: Chances, y: ArrayLike | None = None, q: ArrayLike | None = None) -> float:
    """The least mean distance that mass must travel to turn one measure on the real line into another.

    Call it with two measures, or with four arrays.

    Args:
        x: The first measure, or its atoms.
        p: The second measure, or the weights on `x`.
        y: The atoms of the second measure.
        q: The weights on `y`.

    Returns:
        The distance, in the units of the types.
    """
    return _between("wasserstein", x, p, y, q)


def prohorov(x: Chances, p: Chances, y: ArrayLike | None = None, q: ArrayLike | None = None) -> float:
    """The least ε for which a coupling of two measures on the real line moves at most mass ε further than ε.

    Call it with two measures, or with four arrays.

    Args:
        x: The first measure, or its atoms.
        p: The second measure, or the weights on `x`.
        y: The atoms of the second measure.
        q: The weights on `y`.

    Returns:
        The distance, from 0 to 1.

    Example:
        >>> from fvagents import theory
        >>> theory.prohorov([0, 5], [0.75, 0.25], [0.1], [1])
        0.25
    """
    return _between("prohorov", x, p, y, q)


def _between(metric: str, x: Any, p: Any, y: Any, q: Any) -> float:
    if y is not None or q is not None:
        return _of_arrays("x", x, "p", p).distance(_of_arrays("y", y, "q", q), metric)
    if not all(hasattr(measure, "keys") or hasattr(measure, "frequencies") for measure in (x, p)):
        raise InputError(f"{metric} takes two measures, or the atoms and weights of each: (x, p, y, q)")
    return as_measure("the first measure", x).distance(as_measure("the second measure", p), metric)


def _of_arrays(atoms_name: str, atoms: Any, name: str, weights: Any) -> RandomMeasure:
    atoms = checks.table(atoms_name, atoms)
    weights = checks.chances(name, weights)
    if len(atoms) != len(weights):
        raise InputError(f"{name} must have one weight for each of {len(atoms)} atoms; it has {len(weights)}")
    return RandomMeasure(atoms, weights)


def _wasserstein(x: np.ndarray, p: np.ndarray, y: np.ndarray, q: np.ndarray) -> float:
    atoms = np.concatenate([x, y])
    order = np.argsort(atoms, kind="stable")
    surplus = np.cumsum(np.concatenate([p, -q])[order])
    return float(np.abs(surplus[:-1]) @ np.diff(atoms[order]))


def _prohorov(x: np.ndarray, p: np.ndarray, y: np.ndarray, q: np.ndarray) -> float:
    low, high, reach = 0.0, 1.0, 0.0
    # The stranded mass falls as the reach grows, so the answer lies between any reach and its stranded mass.
    while True:
        stranded = _stranded(x, p, y, q, reach)
        low = max(low, min(reach, stranded))
        high = min(high, max(reach, stranded))
        reach = (low + high) / 2
        if not low < reach < high:
            return low if _stranded(x, p, y, q, low) <= low else high


@kernel
def _stranded(x: np.ndarray, p: np.ndarray, y: np.ndarray, q: np.ndarray, reach: float) -> float:
    """The least mass that finds no place within reach. On a line, filling the leftmost place is best."""
    stranded = 0.0
    j = 0
    room = q[0]
    for i in range(len(x)):
        mass = p[i]
        while mass > 0 and j < len(y) and y[j] - x[i] <= reach:
            if room > 0 and x[i] - y[j] <= reach:
                moved = min(mass, room)
                mass -= moved
                room -= moved
            else:
                j += 1
                room = q[min(j, len(y) - 1)]
        stranded += mass
    return stranded
