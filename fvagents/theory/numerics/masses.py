"""Discrete laws, whose tails, generating functions and draws come from their log masses alone.

A law on 10⁹ values cannot be summed term by term. But its log mass is smooth, so the range is halved until a
polynomial through a few exact values fits each piece, and only pieces that count are ever looked at.
"""

import heapq
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike

from fvagents._support.errors import InputError
from fvagents.theory.numerics.law import LOG_HALF, Law, numbers
from fvagents.theory.numerics.special import log1mexp, log_sum_exp

LogWeight = Callable[[np.ndarray], np.ndarray]
Piece = tuple[int, int]

LARGEST_SIZE = 10**15
STEPS_OF_MASSES = 1e6  # about what finding the masses costs, in steps of a sampler
_DEGREE = 18
_SHORT = 32  # pieces up to this length are not interpolated
_LONG = 2**14  # pieces above this length are summed as integrals
_STEEP = 30.0  # the most that the log of the terms may change over a piece that is summed
_NEGLIGIBLE = 45.0
_MOST_VALUES = 50_000
_MOST_TERMS = 10**7
_CHEBYSHEV = chebyshev.chebpts2(_DEGREE + 1)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


class Masses:
    """The log masses of a law on low..high, given a function that computes one of them.

    `noise` is the absolute error of that function's values. A `table` of all the values takes its place.
    """

    def __init__(
        self, low: int, high: int, exact: Callable[[int], float], noise: float, table: np.ndarray | None = None
    ) -> None:
        self.low = low
        self.high = high
        self._function = exact
        self._noise = noise
        self._table = np.zeros(1) if low == high else table
        self._known: dict[int, float] = {}
        self._fits: dict[Piece, np.ndarray | None] = {}
        self._sums: dict[Piece, float] = {}

    def values(self, k: np.ndarray) -> np.ndarray:
        """The log masses at an array of points."""
        if self._table is not None:
            return self._table[k - self.low]
        points, places = np.unique(k, return_inverse=True)
        groups = _grouped((self.low, self.high), points, self._has_fit)
        parts = [self._terms(piece, inside - piece[0]) for piece, inside in groups]
        return np.concatenate([np.empty(0), *parts])[places]

    def log_sum(self, low: int, high: int, weight: LogWeight | None = None) -> float:
        """log Σ mass(k) exp(weight(k)) over low..high, for a smooth weight."""
        if self._table is not None:
            k = np.arange(low, high + 1)
            return log_sum_exp(self.values(k) + (weight(k) if weight else 0))
        return log_sum_exp(np.array(list(self._pieces(low, high, weight).values())))

    def log_tails(self, k: np.ndarray, upper: bool) -> np.ndarray:
        """log P(X ≤ k) or, if `upper`, log P(X > k)."""
        if self._table is not None:
            return _running_sums(self._table, upper)[k - self.low]
        points, places = np.unique(k, return_inverse=True)
        tails = []
        reached = self.high if upper else self.low - 1
        beyond = -math.inf
        leaves = _grouped((self.low, self.high), points, lambda part, _: self._is_leaf(part, self._survey(part)[1]))
        for piece, inside in leaves[:: -1 if upper else 1]:
            # Neighbouring pieces pass their sum on.
            if reached != (piece[1] if upper else piece[0] - 1):
                beyond = self.log_sum(piece[1] + 1, self.high) if upper else self.log_sum(self.low, piece[0] - 1)
            reached = piece[0] - 1 if upper else piece[1]
            if piece[1] - piece[0] < _LONG:
                terms = self._terms(piece, np.arange(piece[1] - piece[0] + 1))
                sums = _running_sums(terms, upper)[inside - piece[0]]
            else:
                end = np.full(inside.size, piece[upper])
                first, last = (inside + 1, end) if upper else (end, inside)
                sums = self._integrals(piece, first, last, None)
            tails.append(np.logaddexp(beyond, sums))
            beyond = np.logaddexp(beyond, self._piece_sum(piece, *piece, None))
        return np.concatenate(tails[:: -1 if upper else 1])[places]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws by rejection from a step function that lies above the masses."""
        starts, lengths, roofs = self._roof
        chances = lengths * np.exp(roofs)
        draws = np.empty(0, np.int64)
        while draws.size < count:
            cells = rng.choice(starts.size, int(1.1 * (count - draws.size)) + 1, p=chances / chances.sum())
            k = starts[cells] + rng.integers(lengths[cells])
            draws = np.r_[draws, k[rng.standard_exponential(k.size) >= roofs[cells] - self.values(k)]]
        return draws[:count]

    @cached_property
    def _roof(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self._table is not None:
            return np.arange(self.low, self.high + 1), np.ones(self._table.size, int), self._table
        pieces = self._pieces(self.low, self.high, None)
        edges = [low + np.unique(np.linspace(0, high + 1 - low, 257).astype(np.int64)) for low, high in pieces]
        starts = np.concatenate([e[:-1] for e in edges])
        ends = np.concatenate([e[1:] for e in edges])
        # Within a 256th of a piece, the log mass bulges above its ends by far less than the margin.
        return starts, ends - starts, np.maximum(self.values(starts), self.values(ends - 1)) + 0.02

    def _exact(self, points: list[int]) -> np.ndarray:
        for k in points:
            if k not in self._known:
                self._known[k] = self._function(k)
        return np.array([self._known[k] for k in points])

    def _fit(self, piece: Piece) -> np.ndarray | None:
        """The Chebyshev coefficients of the log mass on a piece, if they reproduce it."""
        if piece not in self._fits:
            low, high = piece
            self._fits[piece] = None
            # The log mass is singular just beyond the ends of the support.
            if _SHORT <= high - low <= 1.1 * min(low - self.low, self.high - high) + 2:
                offsets = np.rint((_CHEBYSHEV + 1) / 2 * (high - low - _DEGREE)) + np.arange(_DEGREE + 1)
                values = self._exact([low + int(offset) for offset in offsets])
                if np.isfinite(values).all():
                    basis = chebyshev.chebvander(2 * offsets / (high - low) - 1, _DEGREE)
                    fit = np.linalg.solve(basis, values)
                    if np.abs(fit[-3:]).max() < self._noise + 1e-14 * np.abs(values).min():
                        self._fits[piece] = fit
        return self._fits[piece]

    def _has_fit(self, piece: Piece, points: int) -> bool:
        """Whether a piece has a fit. One is made only for more points than it costs."""
        return (self._fit(piece) if points > _DEGREE else self._fits.get(piece)) is not None

    def _is_leaf(self, piece: Piece, change: float) -> bool:
        """Whether a piece over which the log terms change this much can be summed in one go."""
        length = piece[1] - piece[0]
        return length < _SHORT or ((length < _LONG or change < _STEEP) and self._fit(piece) is not None)

    def _pieces(self, first: int, last: int, weight: LogWeight | None) -> dict[Piece, float]:
        """The pieces that carry the sum over first..last, each with the log of its part, largest first."""
        parts: dict[Piece, float] = {}
        total = -math.inf
        waiting = [(-math.inf, math.inf, (self.low, self.high))]
        budget = len(self._known) + _MOST_VALUES
        while first <= last and waiting and -waiting[0][0] > total - _NEGLIGIBLE:
            _, change, piece = heapq.heappop(waiting)
            low, high = piece
            if self._is_leaf(piece, change):
                parts[piece] = self._piece_sum(piece, max(low, first), min(high, last), weight)
                total = np.logaddexp(total, parts[piece])
                continue
            if len(self._known) > budget:
                raise InputError("this law is too rough to sum in reasonable time; use logpmf or the moments")
            for half in _halves(piece):
                if half[0] <= last and half[1] >= first:
                    heapq.heappush(waiting, (*self._survey(half, weight), half))
        return parts

    def _survey(self, piece: Piece, weight: LogWeight | None = None) -> tuple[float, float]:
        """Minus a bound on a piece's log sum, and how much its log terms change, from three of them."""
        low, high = piece
        points = [max(low - 1, self.low), (low + high) // 2, high]
        values = self._exact(points) + (weight(np.array(points)) if weight else 0)
        left, middle, right = values.tolist()
        if min(left, middle, right) == -math.inf:
            return -math.inf, math.inf
        change = max(abs(middle - left), abs(middle - right))
        # The larger end bounds a convex function; the extended secants bound a concave one.
        bound = max(left, right, 2 * middle - min(left, right))
        return -bound - math.log(high - low + 1), change

    def _piece_sum(self, piece: Piece, first: int, last: int, weight: LogWeight | None) -> float:
        whole = weight is None and (first, last) == piece
        if whole and piece in self._sums:
            return self._sums[piece]
        if piece[1] - piece[0] < _LONG:
            k = np.arange(first, last + 1)
            total = log_sum_exp(self._terms(piece, k - piece[0]) + (weight(k) if weight else 0))
        else:
            total = float(self._integrals(piece, np.array([first]), np.array([last]), weight)[0])
        if whole:
            self._sums[piece] = total
        return total

    def _terms(self, piece: Piece, offsets: np.ndarray) -> np.ndarray:
        low, high = piece
        fit = self._fits.get(piece)
        if fit is None:
            return self._exact((low + offsets).tolist())
        return chebyshev.chebval(2 * offsets / (high - low) - 1, fit)

    def _integrals(self, piece: Piece, first: np.ndarray, last: np.ndarray, weight: LogWeight | None) -> np.ndarray:
        """Log sums within a long piece, by the midpoint formula of Euler and Maclaurin."""
        sums = np.empty(first.size)
        for start in range(0, first.size, 512):
            rows = slice(start, start + 512)
            left, right = first[rows, None] - piece[0], last[rows, None] - piece[0]
            half = (right - left + 1) / 2
            offsets = np.hstack([left - 0.5 + half * (1 + _NODES), left - 1, left, right, right + 1])
            terms = self._terms(piece, offsets) + (weight(piece[0] + offsets) if weight else 0)
            top = terms.max(axis=1)
            terms = np.exp(terms - top[:, None])
            slopes = (terms[:, -1] - terms[:, -2]) - (terms[:, -3] - terms[:, -4])
            with np.errstate(divide="ignore"):
                sums[rows] = top + np.log(half[:, 0] * (terms[:, :-4] @ _WEIGHTS) - slopes / 24)
        return sums


def _halves(piece: Piece) -> tuple[Piece, Piece]:
    middle = (piece[0] + piece[1]) // 2
    return (piece[0], middle), (middle + 1, piece[1])


def _grouped(piece: Piece, k: np.ndarray, serves: Callable[[Piece, int], bool]) -> list[tuple[Piece, np.ndarray]]:
    """Sorted points, by the pieces that hold them. A piece is halved until it is short, or serves so many points."""
    if not k.size:
        return []
    if piece[1] - piece[0] < _SHORT or serves(piece, k.size):
        return [(piece, k)]
    left, right = _halves(piece)
    cut = k.searchsorted(right[0])
    return _grouped(left, k[:cut], serves) + _grouped(right, k[cut:], serves)


def _running_sums(terms: np.ndarray, upper: bool) -> np.ndarray:
    """For each place, the log sum of the terms after it or, if not `upper`, of those up to it."""
    if upper:
        return np.logaddexp.accumulate(np.r_[-np.inf, terms[:0:-1]])[::-1]
    return np.logaddexp.accumulate(terms)


class DiscreteLaw(Law):
    """A `Law` on the whole numbers, which adds `pmf`, `logpmf`, `log_mgf` and `entropy`."""

    @property
    @abstractmethod
    def _masses(self) -> Masses:
        """Those of the support, or of all of it that has a chance. A subclass caches them."""

    def logpmf(self, k: ArrayLike) -> Any:
        """log P(X = k)."""
        k = numbers("k", k)
        low, high = self.support()
        result = np.where(np.isnan(k), np.nan, -np.inf)
        if (inside := (k >= low) & (k <= high) & (k == np.floor(k))).any():
            inside &= k <= self._masses.high
            result[inside] = self._masses.values(k[inside].astype(np.int64))
        # The logarithm of a mass near 1 is best had from the rest.
        if (near_one := result > -1e-3).any():
            mode = k[near_one][0]
            result[near_one] = log1mexp(np.logaddexp(self.logcdf(mode - 1), self.logsf(mode)))
        return result[()]

    def pmf(self, k: ArrayLike) -> Any:
        """P(X = k)."""
        return np.exp(self.logpmf(k))

    def log_mgf(self, lam: ArrayLike) -> Any:
        """log E exp(lam X)."""
        values = numbers("lam", lam)
        if not np.isfinite(values).all():
            raise InputError(f"lam must be finite; got {lam!r:.200}")
        return np.vectorize(lambda one: self._log_mgf(float(one)) if one else 0.0, [float])(values)[()]

    def entropy(self) -> float:
        """Shannon's entropy, in nats."""
        return -self.expect(self.logpmf)

    def _log_mgf(self, lam: float) -> float:
        # E|exp(λX) - 1| has terms of one sign, and keeps its accuracy as λ nears 0.
        low, high = self.support()
        if high == 0:
            return 0.0
        change = self._masses.log_sum(max(low, 1), high, lambda k: _log_change(lam * np.maximum(k, 0.5)))
        if lam > 0:
            return float(np.logaddexp(0, change))
        return log1mexp(change) if change < LOG_HALF else self._masses.log_sum(low, high, lambda k: lam * k)

    def _log_small_tail(self, x: np.ndarray, upper: bool) -> np.ndarray:
        tails = np.full(x.size, -np.inf if upper else 0.0)
        if (inside := x < self._masses.high).any():
            tails[inside] = self._masses.log_tails(x[inside].astype(np.int64), upper)
        return tails

    def _rvs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._masses.draw(count, rng)

    def _expect(self, func: Callable[[Any], Any], lb: float, ub: float) -> tuple[float, float]:
        # Tails that hold less than 1e-30 of the chance between the bounds are left out.
        first = math.ceil(lb)
        last = math.floor(min(ub, 2**61))
        if first > last:
            return math.nan, 0.0
        least = np.array([min(self.logcdf(last), self.logsf(first - 1)) + math.log(1e-30)])
        low, high = (int(np.clip(self._quantile(least, upper)[0], first, last)) for upper in (False, True))
        if high - low > _MOST_TERMS:
            raise InputError(f"the law spreads over more than {_MOST_TERMS:,} values; average over rvs instead")
        k = np.arange(low, high + 1.0)
        logs = self.logpmf(k)
        total = log_sum_exp(logs)
        possible = logs > -np.inf
        return float(np.sum(np.exp(logs[possible] - total) * func(k[possible]))), math.exp(total)

    def _quantile(self, log_chance: np.ndarray, upper: bool) -> np.ndarray:
        below = np.full(log_chance.shape, self._masses.low - 1)
        above = np.full(log_chance.shape, min(self._masses.high, 2**61))
        # The slack makes ppf(cdf(k)) = k despite rounding.
        slack = 1e-12 * np.abs(log_chance) + 2e-16
        # Steps that double from the mean keep the search away from the far tails, which cost more.
        probe = np.full(below.shape, int(self.mean()))
        step = int(self.std()) + 1
        while (open_ := above - below > 1).any():
            k = np.clip(probe[open_], below[open_] + 1, above[open_] - 1)
            excess = self._log_tail(k, upper) - log_chance[open_]
            reached = (-excess if upper else excess) >= -slack[open_]
            above[open_] = np.where(reached, k, above[open_])
            below[open_] = np.where(reached, below[open_], k)
            stride = np.minimum(step, (above[open_] - below[open_]) // 2)
            probe[open_] = np.where(reached, k - stride, k + stride)
            step = min(2 * step, 2**61)
        return above


def _log_change(x: np.ndarray) -> np.ndarray:
    """log |exp(x) - 1|."""
    return np.maximum(x, 0) + log1mexp(-np.abs(x))


def check_size(name: str, size: float) -> None:
    """Refuse a number of items that double precision cannot count."""
    if size > LARGEST_SIZE:
        raise InputError(
            f"{name} = {size:.3g} is above {LARGEST_SIZE:.0e}, the limit for chances and draws; "
            "the moments still work, and diversity() gives the limit law"
        )


def checked_log(integral: float) -> float:
    """The log of a contour integral that must be positive."""
    if not 0 < integral < math.inf:
        raise InputError("this chance cannot be had to full accuracy at these parameters; the moments can")
    return math.log(integral)
