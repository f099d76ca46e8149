"""What every law shares: the methods of a frozen scipy.stats distribution, and broadcasting."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support.checks import fits_in_memory, whole
from fvagents._support.errors import InputError
from fvagents.theory.numerics.special import log1mexp

Seed = int | np.integer | np.random.Generator | np.random.BitGenerator | np.random.SeedSequence | None
Shape = int | tuple[int, ...] | None

LOG_HALF = -math.log(2)
MOST_ORDER = 100
OneLaw = TypeVar("OneLaw", bound="Law")


def numbers(name: str, values: Any) -> np.ndarray:
    """A number, or an array of them, as floats."""
    with suppress(TypeError, ValueError, OverflowError):
        array = np.asarray(values)
        if array.dtype.kind in "biuf" or all(isinstance(value, Real) for value in array.flat):
            return array.astype(float)
    raise InputError(f"{name} must be a number or an array of numbers; got {values!r:.200}")


def generator(rng: Any) -> np.random.Generator:
    """The Generator that a seed, a Generator or None stands for."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"rng must be a seed of at least 0, a Generator or None; got {rng!r}") from None


def shape_of(size: Any) -> tuple[int, ...]:
    """The shape that a sampler's `size` asks for."""
    shape = () if size is None else tuple(whole("size", length) for length in np.atleast_1d(size).tolist())
    fits_in_memory(f"{math.prod(shape):,} draws", 64 * math.prod(shape), "draw them in batches")
    return shape


class Law(ABC):
    """An exact law on the real line, with the methods of a frozen scipy.stats distribution.

    A method that takes a point or a chance also takes an array of them, and then returns an array.
    """

    @abstractmethod
    def support(self) -> tuple[Any, Any]:
        """The least and the greatest possible value."""

    @abstractmethod
    def _moment(self, order: int, centre: Any) -> Any:
        """E (X - centre)^order, in as many digits as it was found. The centre may have as many."""

    @abstractmethod
    def _log_small_tail(self, x: np.ndarray, upper: bool) -> np.ndarray:
        """`logsf` if `upper`, or else `logcdf`, within the support. It need only be accurate where it is below ½."""

    @abstractmethod
    def _quantile(self, log_chance: np.ndarray, upper: bool) -> np.ndarray:
        """The least x with logcdf(x) ≥ log_chance or, if `upper`, with logsf(x) ≤ log_chance."""

    @abstractmethod
    def _rvs(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def _expect(self, func: Callable[[Any], Any], lb: float, ub: float) -> tuple[float, float]:
        """E(func(X) | lb ≤ X ≤ ub), and the chance of that condition."""

    def expect(
        self,
        func: Callable[[Any], Any] | None = None,
        lb: float | None = None,
        ub: float | None = None,
        conditional: bool = False,
    ) -> float:
        """The expectation of a function, over the whole law or a part of it.

        Args:
            func: By default the identity. As in scipy.stats, it gets an array from a discrete law, and single
                numbers from a continuous one.
            lb: The least value to count.
            ub: The greatest value to count.
            conditional: Whether to divide by the chance of lying between the bounds.

        Returns:
            The sum or integral of func(x) against the law, from `lb` to `ub`.
        """
        low, high = self.support()
        low = low if lb is None else max(low, float(numbers("lb", lb)))
        high = high if ub is None else min(high, float(numbers("ub", ub)))
        mean, chance = self._expect(func or np.positive, low, high) if low <= high else (math.nan, 0.0)
        return mean if conditional else mean * chance if chance else 0.0

    def mean(self) -> float:
        """The mean."""
        return float(self._moment(1, 0.0))

    def var(self) -> float:
        """The variance."""
        return self._variance

    def std(self) -> float:
        """The standard deviation."""
        return math.sqrt(self.var())

    def median(self) -> float:
        """The least x with P(X ≤ x) ≥ ½."""
        return self.ppf(0.5)

    def moment(self, order: ArrayLike) -> Any:
        """E X^order, for a whole order up to 100."""
        return np.vectorize(lambda r: float(self._moment(whole("order", r, most=MOST_ORDER), 0.0)), [float])(order)[()]

    def stats(self, moments: str = "mv") -> Any:
        """Those named of the mean (m), variance (v), skewness (s) and excess kurtosis (k)."""
        if not moments or set(moments) - set("mvsk"):
            raise InputError(f"moments must be made of the letters m, v, s and k; got {moments!r}")
        mean = self.mean()
        var = self.var()
        found = {"m": mean, "v": var, "s": math.nan, "k": math.nan}
        if set(moments) & set("sk") and var > 0:
            # The moments are about the rounded mean, which misses the true one by `off` deviations.
            off, third, fourth = (float(self._moment(r, mean)) / var / self.std() ** (r - 2) for r in (1, 3, 4))
            if abs(off) > 10 or math.isinf(fourth):
                raise InputError("this law is too large for its skewness and kurtosis; ask for 'mv' alone")
            found["s"] = third - 3 * off - off**3
            found["k"] = fourth - 4 * off * found["s"] - 6 * off**2 - off**4 - 3
        wanted = tuple(value for letter, value in found.items() if letter in moments)
        return wanted if len(wanted) > 1 else wanted[0]

    def logcdf(self, x: ArrayLike) -> Any:
        """log P(X ≤ x)."""
        return self._log_tail(numbers("x", x), upper=False)[()]

    def logsf(self, x: ArrayLike) -> Any:
        """log P(X > x)."""
        return self._log_tail(numbers("x", x), upper=True)[()]

    def cdf(self, x: ArrayLike) -> Any:
        """P(X ≤ x)."""
        return np.exp(self.logcdf(x))

    def sf(self, x: ArrayLike) -> Any:
        """P(X > x)."""
        return np.exp(self.logsf(x))

    def ppf(self, q: ArrayLike) -> Any:
        """The least x in the support with P(X ≤ x) ≥ q; NaN for q outside [0, 1]."""
        return self._inverse(numbers("q", q), upper=False)[()]

    def isf(self, q: ArrayLike) -> Any:
        """The least x in the support with P(X > x) ≤ q; NaN for q outside [0, 1]."""
        return self._inverse(numbers("q", q), upper=True)[()]

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Any, Any]:
        """The ends of the central interval that holds at least this share of the law."""
        outside = (1 - numbers("confidence", confidence)) / 2
        if not np.all((outside >= 0) & (outside <= 0.5)):
            raise InputError(f"confidence must lie between 0 and 1; got {confidence!r}")
        return self.ppf(outside), self.isf(outside)

    def rvs(self, size: Shape = None, random_state: Seed = None, *, rng: Seed = None) -> Any:
        """Independent draws.

        Args:
            size: The number of draws, or the shape of an array of them.
            random_state: SciPy's name for `rng`.
            rng: A seed, a NumPy Generator or None.

        Returns:
            One value or, with `size`, an array.
        """
        shape = shape_of(size)
        return self._rvs(math.prod(shape), generator(random_state if rng is None else rng)).reshape(shape)[()]

    @cached_property
    def _variance(self) -> float:
        low, high = self.support()
        if low == high:
            return 0.0
        mean = self.mean()
        variance = float(self._moment(2, mean))
        if variance < 1e-10 * mean * mean:  # Rounding the mean would widen so narrow a law.
            variance = float(self._moment(2, self._moment(1, 0.0)))
        return variance

    def _log_tail(self, x: np.ndarray, upper: bool) -> np.ndarray:
        low, high = self.support()
        result = np.where(np.isnan(x), np.nan, np.where((x < low) == upper, 0.0, -np.inf))
        inside = (x >= low) & (x < high)
        if inside.any():
            points = x[inside]
            tail = self._log_small_tail(points, upper)
            if (large := tail > LOG_HALF).any():
                tail[large] = log1mexp(self._log_small_tail(points[large], not upper))
            result[inside] = tail
        return result

    def _inverse(self, q: np.ndarray, upper: bool) -> np.ndarray:
        low, high = self.support()
        result = np.where(q == int(upper), float(low), np.where(q == int(not upper), float(high), np.nan))
        if (inside := (q > 0) & (q < 1)).any():
            result[inside] = self._quantile(np.log(q[inside]), upper)
        return result


def power_from_factorials(factorials: list[Any], centre: Any, step: int) -> Any:
    """E (Y - centre)^r from E Y(Y+step)...(Y+(i-1)step) for i = 0, ..., r."""
    moments = factorials
    centre = factorials[0] * centre  # That is times 1, but in the factorials' many digits.
    while len(moments) > 1:
        moments = [moments[i + 1] - (centre + i * step) * moments[i] for i in range(len(moments) - 1)]
    return moments[0]


def is_single(*values: Any) -> bool:
    """Whether none of the values is a list or an array."""
    return all(type(value) in (int, float) or np.ndim(value) == 0 for value in values)


def elementwise(function: Callable[..., Any], *arguments: Any, kind: type = float) -> Any:
    """`function` of single values, applied to each element of the broadcast arguments."""
    if is_single(*arguments):
        return function(*(one.item() if isinstance(one, np.ndarray) else one for one in arguments))
    arrays = together(*(np.asarray(argument, dtype=object) for argument in arguments))
    results: np.ndarray = np.empty(arrays[0].size, kind)
    results[:] = [function(*values) for values in zip(*(array.flat for array in arrays), strict=True)]
    return results.reshape(arrays[0].shape)


def laws(make: Callable[..., OneLaw], *parameters: Any) -> OneLaw:
    """The law with these parameters or, if any is an array, an array of laws, which has the same methods."""
    made = elementwise(make, *parameters, kind=object)
    return cast(OneLaw, LawArray(made)) if isinstance(made, np.ndarray) else made


def together(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """The arrays, broadcast to one shape."""
    try:
        return np.broadcast_arrays(*arrays)
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays if array.ndim)
        raise InputError(f"arrays of shapes {shapes} do not broadcast together") from None


class LawArray:
    """Laws whose parameters were arrays. It has the methods of its members, and their arguments broadcast against them.

    Attributes:
        members: An array that holds the single laws.
    """

    def __init__(self, members: np.ndarray) -> None:
        if not members.size:
            raise InputError("an array of parameters must hold at least one value")
        self.members = members

    def __repr__(self) -> str:
        return f"<array of laws of shape {self.members.shape}, from {self.members.flat[0]!r}>"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not callable(getattr(self.members.flat[0], name)):
            raise AttributeError(f"an array of laws has no attribute {name!r}; each of its `members` may")
        return lambda *arguments, **named: self._call(name, arguments, named)

    def rvs(self, size: Shape = None, random_state: Seed = None, *, rng: Seed = None) -> np.ndarray:
        """Independent draws; `size`, if given, is a shape to which the parameters broadcast."""
        rng = generator(random_state if rng is None else rng)
        owners = self._owners(np.empty(shape_of(size), bool))
        if size is not None and owners.shape != shape_of(size):
            raise InputError(f"size must end in the parameters' shape, {self.members.shape}; got {size!r}")
        draws = [law.rvs(owners.size // self.members.size, rng) for law in self.members.flat]
        return self._arrange(draws, owners)

    def _owners(self, *arrays: np.ndarray) -> np.ndarray:
        return together(np.arange(self.members.size).reshape(self.members.shape), *arrays)[0]

    def _arrange(self, parts: list[Any], owners: np.ndarray) -> np.ndarray:
        values = np.concatenate([np.atleast_1d(part) for part in parts])
        result = np.empty_like(values)
        result[np.argsort(owners, axis=None, kind="stable")] = values
        return result.reshape(owners.shape)

    def _call(self, name: str, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        owners = self._owners(*(np.asarray(value) for value in (*arguments, *named.values())))
        places = np.argsort(owners, axis=None, kind="stable").reshape(self.members.size, -1)

        def share(value: Any, where: np.ndarray) -> Any:
            return value if is_single(value) else np.broadcast_to(value, owners.shape).flat[where]

        parts = [
            getattr(law, name)(
                *(share(value, where) for value in arguments),
                **{key: share(value, where) for key, value in named.items()},
            )
            for law, where in zip(self.members.flat, places, strict=True)
        ]
        if isinstance(parts[0], tuple):
            columns = [self._arrange(list(column), owners) for column in zip(*parts, strict=True)]
            return getattr(parts[0], "_make", tuple)(columns)
        return self._arrange(parts, owners)
