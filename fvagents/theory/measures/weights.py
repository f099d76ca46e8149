"""Random weights: stick breaking, ranked weights and the general urn."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.theory.measures.atoms import as_atoms
from fvagents.theory.numerics.law import Seed, generator
from fvagents.theory.numerics.special import log_rising_ratio

MOST_ATOMS = 10**8
TOLERANCE = 1e-12
_LEAST_ATOMS = 10_000
_SMALLEST_SHAPE = 1e-300


class Weights(NamedTuple):
    """Finitely many `weights` of an infinite sequence, and the `mass_left`, which is the sum of all the others."""

    weights: np.ndarray
    mass_left: float


def parameters(alpha: Any, theta: Any) -> tuple[float, float]:
    """0 ≤ α < 1 and θ > -α. At α = θ = 0 one atom has all the mass."""
    alpha = checks.number("alpha", alpha, least=0, below=1)
    return alpha, checks.number("theta", theta, above=-alpha) if alpha else checks.number("theta", theta, least=0)


def gem(alpha: float, theta: float, k: int, rng: Seed = None) -> Weights:
    """Draw the first weights of GEM(α, θ), in which the i-th takes a Beta(1 - α, θ + iα) share of what is left.

    Args:
        alpha: The discount, from 0 to below 1.
        theta: The concentration, above -α.
        k: The number of weights.
        rng: A seed, a NumPy Generator or None.

    Example:
        >>> from fvagents import theory
        >>> weights, mass_left = theory.gem(0.5, 1, k=10, rng=1)
        >>> round(float(weights.sum() + mass_left), 9)
        1.0
    """
    return Weights(*sticks(*parameters(alpha, theta), _atom_count(k), -1.0, generator(rng)))


def poisson_dirichlet(alpha: float, theta: float, k: int, rng: Seed = None) -> Weights:
    """Draw the largest weights of Poisson-Dirichlet(α, θ), in falling order.

    Sticks are broken until the chance that an unseen weight belongs among them is below 1e-16.

    Args:
        alpha: The discount, from 0 to below 1.
        theta: The concentration, above -α.
        k: The number of weights.
        rng: A seed, a NumPy Generator or None.
    """
    from scipy.special import betainccinv

    alpha, theta = parameters(alpha, theta)
    k = _atom_count(k)
    rng = generator(rng)
    count = _atom_count(2 * k + 32 + int(4 * abs(theta)), "the number of sticks that k and theta need")
    # The weights fall ever more slowly as α nears 1, and this many sticks are the least that it then takes.
    _atom_count(1 + int(10 * alpha * (k - 1) / (1 - alpha)), "the number of sticks that k and alpha need")
    weights, left = sticks(alpha, theta, count, -1.0, rng)
    while True:
        weights = np.sort(weights)[::-1]
        # The unseen shares above x number at most P(next share > x)/x on average.
        unseen = theta + len(weights) * alpha
        share = betainccinv(1 - alpha, unseen + alpha, 1e-16 / (unseen + 2)) if left else 0.0
        if left * share <= weights[k - 1]:
            return Weights(weights[:k].copy(), left + float(weights[k:].sum()))
        _atom_count(2 * len(weights), "the number of sticks that k and alpha need")
        more, share_left = sticks(alpha, unseen, len(weights), -1.0, rng)
        weights = np.concatenate([weights, left * more])
        left *= share_left


def size_biased_permutation(weights: ArrayLike | Mapping[Any, float], rng: Seed = None) -> np.ndarray:
    """Put weights in random order, by picking them in proportion to weight without replacement.

    Args:
        weights: Numbers of at least 0, in a list or by label. They need not sum to 1.
        rng: A seed, a NumPy Generator or None.

    Returns:
        The indices, or the labels of a mapping or Series, in the order picked.
    """
    labels, values = zip(*weights.items(), strict=True) if hasattr(weights, "items") else (None, weights)
    sizes = checks.table("weights", values)
    if sizes.min() < 0:
        raise InputError(f"weights must be at least 0; got {sizes.min():g}")
    with np.errstate(divide="ignore"):
        order = np.argsort(-np.log(sizes) - generator(rng).gumbel(size=len(sizes)))
    return order if labels is None else as_atoms(labels)[order]


class Cut(NamedTuple):
    """Where stick breaking stops: at a tolerance for the mass left, or at so many atoms. `strict` demands the first."""

    tolerance: float
    most: int
    strict: bool

    @classmethod
    def checked(cls, alpha: float, theta: float, tolerance: float | None, max_atoms: int | None) -> "Cut":
        """The cut that a user's settings ask for."""
        strict = tolerance is not None or (max_atoms is None and not alpha)
        tolerance = checks.number("tolerance", TOLERANCE if tolerance is None else tolerance, above=0, below=1)
        if max_atoms is not None:
            return cls(tolerance, _atom_count(max_atoms, "max_atoms"), strict)
        if strict:
            return cls(tolerance, MOST_ATOMS, True)
        # The sticks after the m-th carry about a share (1 + mα/θ)^(1 - 2/α) of the variance of an integral.
        most = max(_LEAST_ATOMS, theta * math.expm1(math.log(100) * alpha / (2 - alpha)) / alpha)
        if most > MOST_ATOMS:
            raise InputError(
                f"a draw at theta = {theta:g} needs over the limit of {MOST_ATOMS:,} atoms; give max_atoms"
            )
        return cls(tolerance, _atom_count(int(most)), False)

    def sticks(self, alpha: float, theta: float, mass: float, rng: np.random.Generator) -> Weights:
        """A mass broken into GEM(α, θ) weights."""
        share = self.tolerance / max(mass, self.tolerance)
        # Hopeless draws are refused before they start, from the mean of the mass left.
        left = math.exp(_log_mean_left(alpha, theta, self.most)) if self.strict else 0.0
        if left <= share:
            weights, left = sticks(alpha, theta, self.most, share, rng)
        if self.strict and left > share:
            raise InputError(
                f"a tolerance of {self.tolerance:g} cannot be met within the limit of {self.most:,} atoms, which leave "
                f"about {mass * left:.2g}; give a larger tolerance. A measure's methods count the mass left in any case"
            )
        checks.fits_in_memory(f"{len(weights):,} atoms", 80.0 * len(weights), "give a larger tolerance")
        return Weights(mass * weights, mass * left)


def _log_mean_left(alpha: float, theta: float, count: int) -> float:
    """The log of the mean mass left after so many sticks."""
    if alpha < 1e-12:
        return -count * math.log1p(1 / (theta + alpha)) if theta + alpha else -math.inf
    return -log_rising_ratio((theta + alpha) / alpha, (1 - alpha) / alpha, float(count))


def dirichlet(shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A Dirichlet draw along the last axis, where shapes may be 0 or so small that gamma draws underflow."""
    small = rng.standard_exponential(shapes.shape) / np.maximum(shapes, _SMALLEST_SHAPE)
    logs = np.where(shapes > 0, np.log(rng.standard_gamma(shapes + 1)) - small, -np.inf)
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class GeneralUrn:
    """An urn whose weights for a new value and for a repeat are any functions that you give.

    The draws are exchangeable when the sum of the weights depends on the number of draws alone.

    Args:
        new_weight: `new_weight(k)` is the weight of a new value after k distinct ones.
        repeat_weight: `repeat_weight(c)` is the weight of a value that has been seen c times.

    Example:
        >>> from fvagents import theory
        >>> urn = theory.GeneralUrn(new_weight=lambda k: 1, repeat_weight=lambda c: c)
        >>> round(urn.log_probability("aa"), 4)  # log ½
        -0.6931
    """

    new_weight: Callable[[int], float]
    repeat_weight: Callable[[int], float]

    def sample(self, n: int, rng: Seed = None) -> np.ndarray:
        """Draw from the urn.

        Args:
            n: The number of draws.
            rng: A seed, a NumPy Generator or None.

        Returns:
            Their labels, numbered from 0 as they appear. `values[labels]` gives them values.
        """
        n = _atom_count(n, "n")
        new, repeat = self._table("new_weight", n), self._table("repeat_weight", n)
        labels = _urn_labels(new, repeat, generator(rng))
        if len(labels) < n:
            raise InputError(f"the urn's weights sum to 0 or overflow after {len(labels)} draws")
        return labels

    def log_probability(self, labels: Iterable[Hashable]) -> float:
        """The log chance that the draws repeat one another just as these labels do, in this order.

        Args:
            labels: One label for each draw. Only which of them are equal matters.
        """
        labels = list(labels)
        new, repeat = (self._table(name, len(labels) + 1).tolist() for name in ("new_weight", "repeat_weight"))
        counts = dict.fromkeys(labels[:1], 1)
        total = 0.0
        repeats = repeat[1] if labels else 0.0
        for label in labels[1:]:
            count = counts.get(label, 0)
            weight = repeat[count] if count else new[len(counts)]
            if not weight:
                return -math.inf
            total += math.log(weight / (repeats + new[len(counts)]))
            counts[label] = count + 1
            repeats += repeat[count + 1] - repeat[count]
        return total

    def _table(self, name: str, size: int) -> np.ndarray:
        """The weights at 1, 2, ..., as far as the first 0, which no urn gets past."""
        function = getattr(self, name)
        table = np.zeros(size + 1)
        if not callable(function):
            raise InputError(f"{name} must be a function of a whole number; got {function!r}")
        for i in range(1, size):
            weight = function(i)
            if not (type(weight) in (int, float) and 0 <= weight < 1e308):
                checks.number(f"{name}({i})", weight, least=0)
            if not weight:
                break
            table[i] = weight
        return table


def _atom_count(count: Any, name: str = "k") -> int:
    count = checks.whole(name, count, least=1, most=MOST_ATOMS)
    checks.fits_in_memory(f"{count:,} weights", 56.0 * count, "ask for fewer")
    return count


@jit
def sticks(alpha: float, theta: float, most: int, tolerance: float, rng: np.random.Generator) -> tuple[Any, float]:
    """Weights of GEM(α, θ) and the mass left, until there are `most` or that is no more than the tolerance."""
    weights = []
    left = 1.0
    for k in range(1, most + 1):
        if not left > tolerance:
            break
        # The odds keep both the share and the rest accurate, however near to 0 either is.
        if alpha:
            odds = np.exp(_log_gamma(1 - alpha, rng) - _log_gamma(theta + k * alpha, rng))
        else:
            odds = np.expm1(rng.standard_exponential() / theta)
        weights.append(left / (1 + 1 / odds))
        left /= 1 + odds
    return np.array(weights), left


@jit
def _log_gamma(shape: float, rng: np.random.Generator) -> float:
    if shape > 1:
        return np.log(rng.standard_gamma(shape))
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential() / shape


@jit
def _urn_labels(new: np.ndarray, repeat: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The draws, cut short if the weights fail. A binary tree holds the sums of the values' weights."""
    n = len(new) - 1
    labels, counts = np.zeros(n, np.int64), np.zeros(n, np.int64)
    leaves = 2 ** math.ceil(math.log2(n))
    sums = np.zeros(2 * leaves)
    k = 0
    for i in range(n):
        total = sums[1] + new[k]
        if i and not 0 < total < np.inf:
            return labels[:i]
        u = rng.random() * total
        if u >= sums[1]:
            node = leaves + k
            k += 1
        else:
            node = 1
            while node < leaves:
                node *= 2
                if u >= sums[node] and sums[node + 1] > 0:
                    u -= sums[node]
                    node += 1
        labels[i] = node - leaves
        counts[labels[i]] += 1
        sums[node] = repeat[counts[labels[i]]]
        while node > 1:
            node //= 2
            sums[node] = sums[2 * node] + sums[2 * node + 1]
    return labels
