"""The law of M_j after m draws beyond a sample. Its chances come by Fourier inversion of their generating function.

The chance that M_j = x is m!/(θ+n)_m times the coefficient of t^m u^x in

    F = (1-t)^-(θ+n) (1 - α(u-1)q)^-(θ+kα)/α ∏_s (1 + (u-1)p_s)^(m_s),

where q = c_j t^j (1-t)^-α belongs to the new blocks, and p_s = (s-α)_{j-s}/(j-s)! t^(j-s) (1-t)^(s-α) to the sample's
m_s blocks of size s ≤ j. The coefficients are positive, so at given radii of t and u they are a law on pairs (T, M),
and F is its characteristic function. The radii are chosen to centre that law on (m, x). Then nothing cancels, and the
trapezoid rule needs only the points where F is not negligible. Its rows are angles of t, and its columns angles of u.
"""

import cmath
import math
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.theory.numerics.contour import complex_expm1, complex_log
from fvagents.theory.numerics.law import power_from_factorials
from fvagents.theory.numerics.masses import STEPS_OF_MASSES, DiscreteLaw, Masses
from fvagents.theory.numerics.special import log_rising_ratio, log_size_weight, precise, precise_size_weight
from fvagents.theory.partitions.spectrum import Spectrum, expected_counts
from fvagents.theory.partitions.urn import UrnState, plan_spectrum, sample_spectrum

_MOST_DRAWS = 10**9
_MOST_PRODUCTS = 10**7
_NEGLIGIBLE = math.log(1e-12)
_MOST_TERMS = 10**8
_MOST_COLUMNS_KEPT = 2**17
_FEW_ROWS = 200


class Transform(NamedTuple):
    """The constants of F. The arrays have an entry for each size s; all numbers are floats."""

    alpha: float
    new: float
    total: float
    j: float
    log_size_weight: float
    repeats: np.ndarray
    gaps: np.ndarray
    shapes: np.ndarray
    log_weights: np.ndarray


class BlocksOfSizeGiven(DiscreteLaw):
    """The law that `EwensPitman.blocks_of_size` gives for m draws beyond a sample."""

    def __init__(self, alpha: float, theta: float, sample: Spectrum, m: int, j: int) -> None:
        self._state = UrnState.given(alpha, theta, sample.n, sample.k)
        self._sample = sample
        self._m = m
        self._j = j
        # The blocks that can end at size j, nearest first. Species not yet seen are blocks of size 0.
        blocks = sample.to_dict() | ({0: self._state.room} if alpha < 0 and self._state.room else {})
        self._within_reach = {size: blocks[size] for size in sorted(blocks, reverse=True) if j - m <= size <= j}
        self._coefficients: dict[int, float] = {}

    def __repr__(self) -> str:
        alpha, theta = self._state[:2]
        return f"EwensPitman({alpha}, {theta}).blocks_of_size({self._m}, {self._j}, given={self._sample!r})"

    def support(self) -> tuple[int, int]:
        state, m, j = self._state, self._m, self._j
        low = max(self._within_reach.get(j, 0) - m, 0)
        high = 0
        left = m
        for size, repeats in self._within_reach.items():
            reached = min(repeats, left // (j - size)) if size < j else repeats
            high += reached
            left -= reached * (j - size)
        if state.alpha >= 0:
            return low, high + left // j
        # With finitely many species, a draw may have nowhere else to go.
        if not state.room and self._sample.sizes.tolist() == [j - m] and 1 in (state.k, m):
            low = 1
        return low, high - (left > 0 and high == state.k + state.room)

    def mean(self) -> float:
        return float(expected_counts(*self._state[:2], self._sample, self._m, np.array(float(self._j))))

    def _moment(self, order: int, centre: Any) -> Any:
        """From E M(M-1)...(M-r+1), which is r! times the chance, summed over sets of r blocks, that all reach j."""
        state, m, j = self._state, self._m, self._j
        context = precise(state.n + m + abs(state.theta), state.new or 1, 1 - state.alpha, power=order + 1)
        alpha = context.mpf(state.alpha)
        total = state.precise_new(context) + state.n - state.k * alpha
        # The chance depends on a set of old blocks only by their number, their total size and a product of weights.
        sets: dict[tuple[int, int], Any] = defaultdict(int, {(0, 0): context.one})
        old = {size: repeats for size, repeats in self._within_reach.items() if size}
        span = max(old, default=0) - min(old, default=0)
        growing = sum(min(c * span + 1, math.comb(len(old) + c, c)) for c in range(min(order, sum(old.values()))))
        if growing * len(old) > _MOST_PRODUCTS:
            raise InputError(f"the sample has too many sizes below j for a moment of order {order}; use expect")
        for size, repeats in old.items():
            weight = context.rf(size - alpha, j - size) / context.factorial(j - size)
            factors = [math.comb(repeats, more) * weight**more for more in range(min(repeats, order) + 1)]
            for (count, items), product in [entry for entry in sets.items() if entry[0][0] < order]:
                for more in range(1, min(repeats, order - count) + 1):
                    sets[count + more, items + more * size] += product * factors[more]
        size_weight = precise_size_weight(context, state.alpha, j)
        moments = [context.zero] * (order + 1)
        for (count, items), product in sets.items():
            for r in range(count, min(order, count + state.room, (m + items) // j) + 1):
                opened = state.precise_opens(context, r - count) * size_weight ** (r - count)
                rest = total - items + r * alpha
                left = m + items - r * j
                # Once every species is among the r, rounding alone is left of the others' weight.
                others = context.rf(rest, left) if r < state.k + state.room else left == 0
                moments[r] += product * opened * math.perm(r, count) * others / context.factorial(left)
        scale = context.factorial(m) / context.rf(total, m)
        return power_from_factorials([scale * moment for moment in moments], centre, -1)

    @cached_property
    def _transform(self) -> Transform:
        state = self._state
        j = float(self._j)
        sizes, repeats = np.array([*self._within_reach.items()], float).reshape(-1, 2).T.copy()
        shapes = sizes - state.alpha
        weights = np.array([_log_multisets(shape, gap) for shape, gap in zip(shapes, j - sizes, strict=True)], float)
        new = state.new if state.alpha >= 0 else 0.0
        size_weight = log_size_weight(state.alpha, j)
        return Transform(state.alpha, new, state.new + state.old, j, size_weight, repeats, j - sizes, shapes, weights)

    @cached_property
    def _masses(self) -> Masses:
        low, high = self.support()
        if self._m > _MOST_DRAWS and low < high:
            raise InputError(
                f"chances given a sample are found for at most {_MOST_DRAWS:.0e} draws; got {self._m:.3g}. "
                "The moments and rvs still work, and blocks_of_size_limit gives the limit law"
            )
        noise = 1e-9 + 1e-14 * min(self._m, self._state.n + abs(self._state.theta))
        return Masses(low, high, self._log_mass, noise)

    def _log_mass(self, x: int) -> float:
        if x not in self._coefficients:
            self._coefficients.update(_log_coefficients(self._transform, self._m, x))
        return self._coefficients[x] - _log_multisets(self._transform.total, float(self._m))

    def _rvs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        state, m = self._state, self._m
        steps = 300 + state.k + (plan_spectrum(state.alpha, state.new, max(m, 1))[0] if state.room else 0)
        if count * steps > 20 * STEPS_OF_MASSES and m <= _MOST_DRAWS:
            return super()._rvs(count, rng)
        sizes = self._sample.counts
        return np.array([sample_spectrum(*state[:2], m, rng, sizes)[self._j] for _ in range(count)], np.int64)


def _log_multisets(shape: float, count: float) -> float:
    """log (shape)_count / count!, the coefficient of t^count in (1-t)^-shape."""
    return log_rising_ratio(1.0, shape - 1, count) if shape >= 1 else -log_rising_ratio(shape, 1 - shape, count)


def _log_coefficients(f: Transform, m: int, x: int) -> dict[int, float]:
    """The log coefficient of t^m u^x, and those of the neighbours of x that come with it at no cost."""
    # At the ends of its range the law is centred just inside them.
    most = math.inf if f.new else f.repeats.sum()
    s, log_u, rows, columns, slope = _plan(f, m + 0.5, min(max(x, 0.25 / f.j), most - 0.25 / f.j))
    kept = columns if columns <= _MOST_COLUMNS_KEPT else 1
    # The rule cannot tell T from T + rows, so it serves only those x at which T stays near m.
    reach = int(min(kept, rows / slope) / 4)
    offsets = np.arange(-reach, reach + 1)
    while True:
        sums, height, size = _trapezoid(f, float(m), float(x), s, log_u, rows, columns, kept)
        if math.isnan(size):
            raise InputError("these chances take too long to find to full accuracy; the moments and rvs still work")
        even, odd = np.fft.fft(sums)[:, offsets].real
        # The even rows alone are a rule of half the size, whose error is about the square root of the whole rule's.
        chances = even + odd
        settled = np.abs(even - odd) < 1e-5 * (even + odd) + 1e-12 * size
        if settled[reach]:
            break
        rows *= 2
    if chances[reach] < 1e-11 * size:
        return {x: -math.inf}
    good = (settled & (chances > 1e-3 * size)) | (offsets == 0)
    logs = np.log(chances[good] / rows / columns) + height + m * s - (x + offsets[good]) * log_u
    return dict(zip((x + offsets[good]).tolist(), logs.tolist(), strict=True))


@jit
def _moments(f: Transform, s: float, log_u: float) -> tuple[float, float, float, float]:
    """At t = exp(-s): the means of T and M, the variance of M, and the scale of its geometric tail.

    The means count two blocks too many, which keeps the radii away from the poles of F when the sample is small.
    """
    log_rest = math.log(-math.expm1(-s)) if s < 1 else math.log1p(-math.exp(-s))
    odds = 1 / math.expm1(s)
    items = (f.total + 2) * odds
    mean = 0.0
    variance = 0.0
    tail = 0.0
    if f.new:
        log_q = f.log_size_weight - f.j * s - f.alpha * log_rest
        new = f.new + 2 * f.alpha
        q, uq = math.exp(log_q), math.exp(min(log_q + log_u, 700.0))
        left = 1 - f.alpha * (uq - q)
        if left <= 0:
            return math.inf, math.inf, math.inf, math.inf
        mean, tail = new * uq / left, f.alpha * uq / left
        variance = mean * (1 + tail)
        items += 2 * f.alpha * odds + new * (uq - q) / left * (f.j + f.alpha * odds)
    for i in range(f.repeats.size):
        log_p = min(f.log_weights[i] - f.gaps[i] * s + f.shapes[i] * log_rest, -1e-300)
        miss = -math.expm1(log_p)
        hit = 1 / (1 + miss * math.exp(min(-log_p - log_u, 700.0)))
        mean += f.repeats[i] * hit
        variance += f.repeats[i] * hit * (1 - hit)
        items += f.repeats[i] * (hit - math.exp(log_p)) / miss * (f.gaps[i] - f.shapes[i] * odds)
    return items, mean, variance, tail


@jit
def _log_radius(f: Transform, s: float, x: float) -> float:
    """The log u at which M has the mean x."""
    high = 1000 + (f.j + abs(f.alpha)) * (s + 50)
    low = -high
    while high - low > 2e-16 * (abs(low) + abs(high)) + 1e-20:
        middle = (low + high) / 2
        low, high = (low, middle) if _moments(f, s, middle)[1] > x else (middle, high)
    return low


@jit
def _plan(f: Transform, m: float, x: float) -> tuple[float, float, int, int, float]:
    """The radii -log t and log u that centre the law on (m, x), the rows and columns, and how fast T follows M."""
    low, high = 1e-13, 300.0
    while high > low * (1 + 1e-8):
        s = math.sqrt(low * high)
        low, high = (s, high) if _moments(f, s, _log_radius(f, s, x))[0] > m else (low, s)
    s = low
    log_u = _log_radius(f, low, x)
    step = 1e-3 * min(low, 1.0)
    items, mean, variance, tail = _moments(f, s, log_u)
    # The slope of T's mean at a fixed mean of M is the variance of T given M.
    spread = math.sqrt(abs(items - _moments(f, s + step, _log_radius(f, s + step, x))[0]) / step)
    rows = 24 * (spread + 1 / math.expm1(s)) + 16
    columns = 14 * math.sqrt(variance) + 30 * tail + 24
    fewer, lower, _, _ = _moments(f, s, log_u - 0.1 / math.sqrt(1 + variance))
    return s, log_u, 4 * int(rows / 4), 2 * int(columns / 2), max(f.j, abs((items - fewer) / (mean - lower)))


@jit
def _row(f: Transform, s: complex, log_u: float) -> tuple[complex, np.ndarray, np.ndarray]:
    """All that depends on t alone: a term of log F, and each factor as `fixed + moving` times the phase of u."""
    log_rest = complex_log(-complex_expm1(-s), -cmath.exp(-s))
    base = -f.total * log_rest
    fixed = np.zeros(f.repeats.size + 1, np.complex128)
    moving = np.zeros(f.repeats.size + 1, np.complex128)
    for i in range(f.repeats.size):
        log_p = f.log_weights[i] - f.gaps[i] * s + f.shapes[i] * log_rest
        shift = max(0.0, log_p.real + max(log_u, 0.0))
        if log_p.real < 1:
            fixed[i] = -complex_expm1(log_p) * math.exp(-shift)
        else:
            fixed[i] = math.exp(-shift) - cmath.exp(log_p - shift)
        moving[i] = cmath.exp(log_p + log_u - shift)
        base += f.repeats[i] * shift
    if f.new:
        log_q = f.log_size_weight - f.j * s - f.alpha * log_rest
        fixed[-1] = -cmath.exp(log_q)
        moving[-1] = cmath.exp(log_q + log_u)
    return base, fixed, moving


@jit
def _log_factors(f: Transform, fixed: np.ndarray, moving: np.ndarray, angle: float) -> complex:
    """The rest of log F, at this angle of u."""
    phase = complex(math.cos(angle), math.sin(angle))
    gain = fixed[-1] + moving[-1] * phase
    total = -f.new / f.alpha * complex_log(1 - f.alpha * gain, -f.alpha * gain) if f.alpha > 0 else f.new * gain
    for i in range(f.repeats.size):
        total += f.repeats[i] * cmath.log(fixed[i] + moving[i] * phase + 1e-300)
    return total


@jit
def _peak(f: Transform, fixed: np.ndarray, moving: np.ndarray, column: int, columns: int) -> int:
    """The column at which |F| is greatest in a row, climbing from a guess in ever shorter strides."""
    turn = 2 * math.pi / columns
    stride = columns // 4
    best = _log_factors(f, fixed, moving, turn * column).real
    while stride:
        start = column
        for tried in (start - stride, start + stride):
            value = _log_factors(f, fixed, moving, turn * tried).real
            if value > best:
                best, column = value, tried
        if column == start:
            stride //= 2
    return (column + columns // 2) % columns - columns // 2


@jit
def _trapezoid(
    f: Transform, m: float, x: float, s: float, log_u: float, rows: int, columns: int, kept: int
) -> tuple[np.ndarray, float, float]:
    """The sums by column over the even and the odd rows, log F at the centre, and the sum of all moduli.

    The last is NaN if there are too many terms. The lower half of the rows mirrors the upper.
    """
    base, fixed, moving = _row(f, complex(s), log_u)
    height = (base + _log_factors(f, fixed, moving, 0.0)).real
    turn = 2 * math.pi / columns
    sums = np.zeros((2, kept), np.complex128)
    size = 0.0
    terms = 0
    unvisited = 0
    # Where most blocks are pairs, F has a second peak at negative t.
    for first, direction, peak in ((0, 1, 0), (rows // 2, -1, columns // 2)):
        row = first
        empty = 0
        while unvisited <= row <= rows // 2 and (empty < 3 or rows <= 2 * _FEW_ROWS):
            angle = 2 * math.pi * row / rows
            weight = 2.0 if 0 < row < rows // 2 else 1.0
            base, fixed, moving = _row(f, complex(s, -angle), log_u)
            peak = _peak(f, fixed, moving, peak, columns)
            found = 0
            for column, step in ((peak, 1), (peak - 1, -1)):
                while found < columns:
                    value = base - height + _log_factors(f, fixed, moving, turn * column)
                    if not value.real > _NEGLIGIBLE:
                        break
                    sums[row % 2, column % kept] += weight * cmath.exp(value - 1j * (m * angle + x * turn * column))
                    size += weight * math.exp(value.real)
                    column += step
                    found += 1
            row += direction
            empty = 0 if found else empty + 1
            terms += (found + 50) * fixed.size
            if terms > _MOST_TERMS:
                return sums, height, math.nan
        unvisited = row
    return sums, height, size
