"""Frequency counts: how many types were seen once, twice, and so on. Their chance, and their means."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support.checks import fits_in_memory
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.theory.numerics.law import numbers, together
from fvagents.theory.numerics.masses import LARGEST_SIZE
from fvagents.theory.numerics.special import (
    log_beta_binomial,
    log_rising,
    log_rising_ratio,
    log_size_weight,
    log_stepped,
)
from fvagents.theory.partitions.urn import UrnState

# Beyond this, rounding in the log-likelihood begins to move the ends of the intervals.
_MOST_FITTED = 10**12
_MOST_TERMS = 10**8
_MOST_CANCELLED = 2000.0  # terms this many times their sum leave it good to about 1e-12


class HasCounts(Protocol):
    """A `Spectrum`, or a population's measure."""

    @property
    def counts(self) -> np.ndarray:
        """The count of each type."""


Counts = Iterable[float] | Mapping[Any, float] | HasCounts


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Spectrum:
    """A sample's frequency counts: how many types were seen once, twice, and so on.

    Args:
        sizes: A mapping of each size to the number of types of that size, or else the sizes alone.
        multiplicities: The number of types of each size, if `sizes` is a list.
        source: Words that say how a file was read.

    Attributes:
        sizes: The sizes that occur, in increasing order.
        multiplicities: The number of types of each of those sizes.
        n: The number of items.
        k: The number of types.

    Example:
        >>> import fvagents as fv
        >>> sample = fv.Spectrum({1: 40, 2: 12})  # 40 types seen once, and 12 seen twice
        >>> sample.n, sample.k
        (64, 52)
    """

    sizes: np.ndarray
    multiplicities: np.ndarray
    n: int
    k: int
    source: str

    def __init__(
        self, sizes: ArrayLike | Mapping[int, int], multiplicities: ArrayLike | None = None, *, source: str = ""
    ) -> None:
        if multiplicities is None:
            if not hasattr(sizes, "items"):
                raise InputError("Spectrum takes a mapping of size to number of types, or those two lists")
            multiplicities = [repeats for _, repeats in sizes.items()]
            sizes = [size for size, _ in sizes.items()]
        sizes, multiplicities = wholes("sizes", sizes), wholes("multiplicities", multiplicities)
        if len(sizes) != len(multiplicities) or len(np.unique(sizes)) < len(sizes):
            raise InputError("a spectrum needs distinct sizes, and one number of types for each")
        items = float(sizes.astype(float) @ multiplicities)
        if items > LARGEST_SIZE:
            raise InputError(f"the counts add up to {items:.4g} items, and the limit is {LARGEST_SIZE:.0e}")
        kept = np.flatnonzero(sizes * multiplicities)
        kept = kept[np.argsort(sizes[kept])]
        sizes, multiplicities = sizes[kept], multiplicities[kept]
        sizes.flags.writeable = multiplicities.flags.writeable = False
        k = int(multiplicities.sum())
        vars(self).update(sizes=sizes, multiplicities=multiplicities, n=int(items), k=k, source=source)

    @property
    def counts(self) -> np.ndarray:
        """The count of each type, largest first."""
        fits_in_memory(f"a list of {self.k:,} counts", 8 * self.k, "use `sizes` and `multiplicities`")
        return np.repeat(self.sizes[::-1], self.multiplicities[::-1])

    def rarefaction(self, m: ArrayLike) -> Any:
        """The mean number of types among m of these items, chosen without replacement (Hurlbert 1971).

        It rests on no model. `EwensPitman.rarefaction` carries the curve on beyond n.

        Args:
            m: A whole number from 0 to n, or an array of them.
        """
        chosen = numbers("m", m)
        for bad in chosen[~((chosen >= 0) & (chosen <= self.n) & (chosen == np.floor(chosen)))][:1]:
            raise InputError(f"m must be a whole number from 0 to the sample's n = {self.n:,}; got {bad:g}")
        return _rarefied(self.sizes, self.multiplicities, self.n, chosen.ravel()).reshape(chosen.shape)[()]

    def to_dict(self) -> dict[int, int]:
        """The number of types of each size."""
        return dict(zip(self.sizes.tolist(), self.multiplicities.tolist(), strict=True))

    def __repr__(self) -> str:
        return f"<Spectrum of n={self.n:,} items of k={self.k:,} types>"


@jit
def _rarefied(sizes: np.ndarray, repeats: np.ndarray, n: int, chosen: np.ndarray) -> np.ndarray:
    means = np.zeros(chosen.size)
    k = repeats.sum()
    for place, m in enumerate(chosen):
        log_missed = 0.0
        last = 0
        left = k
        for i, size in enumerate(sizes):
            # The larger types are all but sure to be found.
            if size + m > n or log_missed < -40:
                break
            # Each size's chance of being missed extends the last one's.
            if size - last > 8:
                log_missed -= log_rising_ratio(n - size - m + 1, float(size - last), m)
            else:
                for gone in range(last, size):
                    log_missed -= np.log1p(m / (n - gone - m))
            means[place] -= repeats[i] * np.expm1(log_missed)
            last = size
            left -= repeats[i]
        means[place] += left
    return means


def as_spectrum(counts: Any) -> Spectrum:
    """The spectrum of a list of counts, a mapping of names to counts, or an object that has `counts`."""
    if isinstance(counts, Spectrum):
        return counts
    return Spectrum(*np.unique(as_counts(counts), return_counts=True))


def as_counts(counts: Any) -> np.ndarray:
    """The count of each type, in the order given, from anything that `as_spectrum` takes."""
    if isinstance(counts, str | PathLike):
        raise InputError(f"counts must be numbers; to read the file {str(counts)!r:.100}, call read_counts")
    if hasattr(counts, "mass_left"):
        raise InputError("a random measure has no counts; count a sample: list(Counter(measure.sample(n)).values())")
    if _may_be_spectrum(counts):
        raise InputError(
            "a mapping or Series with numbers for keys may be label -> count or size -> number of types; pass "
            "list(mapping.values()) or series.to_numpy() for the first, or fvagents.Spectrum(mapping) for the second"
        )
    if isinstance(counts, Mapping):
        counts = counts.values()
    elif not hasattr(counts, "__array__"):
        counts = getattr(counts, "counts", counts)
    return wholes("counts", counts)


def _may_be_spectrum(counts: Any) -> bool:
    """Whether the keys of a mapping or Series could be sizes as well as labels."""
    if isinstance(counts, Mapping):
        return bool(counts) and all(isinstance(key, Real) or str(key).isdecimal() for key in counts)
    index = getattr(counts, "index", None)
    if index is None or not hasattr(index, "names") or index.dtype.kind not in "iu" or not (index > 0).all():
        return False
    # A column of a table has a name, and so do the labels that pandas has counted, unless they were counts themselves.
    return len(index) > 0 and (index.name == "count" or (index.name is None and getattr(counts, "name", 0) is None))


def wholes(name: str, values: Any) -> np.ndarray:
    """A flat list of whole numbers of at least 0."""
    if isinstance(values, Iterator | type({}.values()) | type({}.keys())):
        values = list(values)
    wanted = f"{name} must be a flat list of whole numbers"
    try:
        array = np.asarray(values)
        if array.dtype == object and array.ndim == 1:
            array = np.array(array.tolist())
    except ValueError:
        raise InputError(f"{wanted}; got rows of different lengths") from None
    if array.ndim > 1:
        raise InputError(f"{wanted}; got a table of shape {array.shape}: pick one sample, or sum over them")
    if array.ndim == 0 or array.dtype.kind not in "iuf":
        hint = "; count labels first, with collections.Counter" if array.dtype.kind in "US" else ""
        raise InputError(f"{wanted}; got {values!r:.100}{hint}")
    bad = np.flatnonzero(~((array >= 0) & (array <= LARGEST_SIZE) & (np.floor(array) == array)))
    if len(bad):
        raise InputError(f"{wanted} from 0 to {LARGEST_SIZE:.0e}; {name}[{bad[0]}] is {array[bad[0]]}")
    return array.astype(np.int64)


def as_sample(counts: Counts) -> Spectrum:
    """The spectrum of counts that inference can take: neither empty nor too large."""
    spectrum = as_spectrum(counts)
    if not spectrum.n:
        raise InputError("the counts are empty or all zero; at least one must be above zero")
    if spectrum.n > _MOST_FITTED:
        raise InputError(f"the counts add up to {spectrum.n:.4g} items, and the limit is {_MOST_FITTED:.0e}")
    return spectrum


NO_ITEMS = Spectrum({})
_FIRST_ITEM = Spectrum({1: 1})


def log_chance(alpha: float, theta: float, spectrum: Spectrum, labelled: bool) -> float:
    """The log chance of one set partition with these counts if `labelled`, and otherwise of them all."""
    first = UrnState(alpha, theta)
    if spectrum.k - 1 > first.room:
        return -math.inf
    if spectrum.n <= 1:
        return 0.0
    context = first.context(spectrum.n, power=2)
    total = context.log(first.precise_opens(context, spectrum.k - 1) / first.precise_totals(context, spectrum.n - 1))
    if not labelled:
        total += context.loggamma(spectrum.n + 1)
    largest = int(spectrum.sizes[-1])
    rest = 0.0
    for size, repeats in spectrum.to_dict().items():
        # Only the largest block and the commonest sizes have terms large enough to cancel those above.
        if size == largest or (repeats > 100 and not labelled):
            total += repeats * context.log(context.rf(1 - context.mpf(alpha), size - 1))
            if not labelled:
                total -= repeats * context.loggamma(size + 1) + context.loggamma(repeats + 1)
        elif labelled:
            rest += repeats * log_rising(1 - alpha, size - 1.0)
        else:
            rest += repeats * log_size_weight(alpha, float(size)) - math.lgamma(repeats + 1)
    return float(total + rest)


def log_chances(alpha: np.ndarray, theta: np.ndarray, spectrum: Spectrum, labelled: bool) -> np.ndarray:
    """`log_chance` at arrays of parameters: in floats, and in more digits only where its terms cancel."""
    sizes = spectrum.sizes.astype(float)
    repeats = spectrum.multiplicities.astype(float)
    n = spectrum.n
    k = spectrum.k
    alphas, thetas = together(alpha, theta)
    if n <= 1:
        return np.zeros(alphas.shape)
    # Each term is found on the arrays as they were given, so a grid pays for two of them only along its sides.
    blocks = _log_rising_products(1 - alpha.ravel(), sizes[sizes > 1] - 1, repeats[sizes > 1]).reshape(alpha.shape)
    totals = _log_rising_products(1 + theta.ravel(), np.array([n - 1.0]), np.ones(1)).reshape(theta.shape)
    opens = _log_opens(alphas.flatten(), thetas.flatten(), float(k)).reshape(alphas.shape)
    ways = 0.0 if labelled else math.lgamma(n + 1)
    orders = 0.0 if labelled else sum(map(math.lgamma, repeats + 1)) + repeats @ [*map(math.lgamma, sizes + 1)]
    chances = opens + (blocks + (ways - orders)) - totals
    rounding = np.abs(opens) + (np.abs(blocks) + ways + orders + k) + np.abs(totals)
    for place in np.flatnonzero(rounding > _MOST_CANCELLED * np.abs(chances)):
        chances.flat[place] = log_chance(alphas.flat[place].item(), thetas.flat[place].item(), spectrum, labelled)
    return chances


@jit
def _quick_log_rising(z: float, d: float) -> float:
    """`log_rising`, by the quicker difference of log gammas wherever that loses at most a digit."""
    return math.lgamma(z + d) - math.lgamma(z) if z < 8 * d else log_rising(z, d)


@jit
def _log_rising_products(points: np.ndarray, lengths: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """For each point z, the log of ∏ (z)_length^power."""
    terms = np.zeros(points.size)
    for place, z in enumerate(points):
        for i in range(lengths.size):
            terms[place] += powers[i] * _quick_log_rising(z, lengths[i])
    return terms


@jit
def _log_opens(alphas: np.ndarray, thetas: np.ndarray, k: float) -> np.ndarray:
    """The log of (θ + α)(θ + 2α)...(θ + (k-1)α)."""
    terms = np.empty(alphas.size)
    for place, alpha in enumerate(alphas):
        first = thetas[place] + alpha
        if alpha < 0:
            room = np.rint(first / -alpha)
            terms[place] = log_stepped((room - k + 2) * -alpha, -alpha, k - 1) if room >= k - 1 else -np.inf
        elif alpha > 1e-3 and k > 1:
            terms[place] = (k - 1) * math.log(alpha) + _quick_log_rising(first / alpha, k - 1)
        else:
            terms[place] = log_stepped(first, alpha, k - 1)
    return terms


def expected_counts(alpha: float, theta: float, sample: Spectrum, m: int, j: np.ndarray) -> np.ndarray:
    """The mean number of blocks of each size j, after m draws beyond a sample that may be empty."""
    if not sample.n:
        if not m:
            return np.zeros(j.shape)
        sample = _FIRST_ITEM
        m -= 1
    state = UrnState.given(alpha, theta, sample.n, sample.k)
    rest = UrnState(alpha, theta).new
    wanted = j.astype(float).ravel()
    if (terms := sample.sizes.searchsorted(wanted, side="right").sum()) > _MOST_TERMS:
        raise InputError(f"these sizes take {terms:.1e} terms, and the limit is {_MOST_TERMS:.0e}; ask for fewer")
    means = _mean_counts(alpha, state.new, rest, float(sample.n), float(m), sample.sizes, sample.multiplicities, wanted)
    return means.reshape(j.shape)


@jit
def _mean_counts(
    alpha: float, new: float, rest: float, n: float, m: float, sizes: np.ndarray, repeats: np.ndarray, j: np.ndarray
) -> np.ndarray:
    """Each block, present or new, gains a beta-binomial number of items. `rest` is θ + α."""
    means = np.zeros(j.size)
    for place, size in enumerate(j):
        for i in range(np.searchsorted(sizes, size, side="right")):
            gain = size - sizes[i]
            log_share = log_beta_binomial(gain, m - gain, sizes[i] - alpha, rest + (n - sizes[i]))
            means[place] += repeats[i] * math.exp(log_share)
        opened = m / size * new / (rest + (n - alpha))
        means[place] += opened * math.exp(log_beta_binomial(size - 1, m - size, 1 - alpha, rest + n))
    return means
