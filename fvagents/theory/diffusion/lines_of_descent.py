"""The death process of lines of descent.

The usual series for its law alternates, and loses 0.7/t digits. Here each chance is the inverse of its
Laplace transform, taken along a path through the saddle point, where nothing cancels. With λ_k the rate of
falling from k, and d = s + λ_n,

    ∫ exp(-st) P(D_t = n) dt = (1/d) ∏_{k>n} λ_k / (d + λ_k - λ_n).

The first factors are multiplied out. The rest make a ratio of gamma functions, because
2(s + λ_k) = c² - q² with c = k + (θ-1)/2 and q² = ((θ-1)/2)² - 2s.
"""

import cmath
import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support import checks
from fvagents._support.compiled import kernel
from fvagents._support.errors import InputError
from fvagents.theory.numerics.contour import complex_log
from fvagents.theory.numerics.law import is_single, laws
from fvagents.theory.numerics.masses import DiscreteLaw, Masses
from fvagents.theory.numerics.special import log1mexp, stirling_series

SHORTEST_TIME = 1e-12
_DIRECT = 24  # factors multiplied out, after which Stirling's series is exact to double precision
_STEP = 0.07
_BEND = math.tan(math.pi / 8)


class LinesOfDescent(DiscreteLaw):
    """The law of the number of lines of descent that reach back a time t without meeting a mutation.

    The number falls from k to k - 1 at rate k(k + θ - 1)/2. Read forward, it counts the individuals of time 0 who have
    unmutated descendants at time t. It has the methods of a frozen scipy.stats law. Its arguments may be arrays.

    Args:
        theta: The scaled mutation rate, from 0 to 1e6.
        t: The time, in diffusion units, from 1e-12 up.
        start: The number of lines at the start, up to 1e12. By default it is infinite.

    Example:
        >>> import fvagents as fv
        >>> round(float(fv.LinesOfDescent(theta=1, t=0.02).pmf(100)), 5)
        0.06899
    """

    def __new__(cls, theta: ArrayLike = 0, t: ArrayLike = 0, start: ArrayLike | None = None) -> Any:
        return super().__new__(cls) if is_single(theta, t) and is_single(start) else laws(cls, theta, t, start)

    def __init__(self, theta: float, t: float, start: int | None = None) -> None:
        self.theta = checks.number("theta", theta, least=0, most=1e6)
        self.t = checks.number("t", t, least=0, most=1e100)
        start = None if start == math.inf else start
        self.start = None if start is None else checks.whole("start", start, most=1e12)
        if self.t < SHORTEST_TIME and (self.t or start is None):
            raise InputError(f"t must be at least {SHORTEST_TIME:g}, or 0 with a finite start; got {t!r}")

    def __repr__(self) -> str:
        return f"LinesOfDescent(theta={self.theta!r}, t={self.t!r}, start={self.start!r})"

    def support(self) -> tuple[Any, Any]:
        high = math.inf if self.start is None else self.start
        return (min(high, int(self.theta == 0)) if self.t else high), high

    def _moment(self, order: int, centre: float) -> float:
        def log_power(k: np.ndarray) -> np.ndarray:
            return order * np.log(np.maximum(np.abs(k - centre), 1e-300))

        low, high = self.support()
        if low == high or not order:
            return (low - centre) ** order
        below = self._masses.log_sum(low, min(high, math.ceil(centre) - 1), log_power)
        above = self._masses.log_sum(max(low, math.floor(centre) + 1), high, log_power)
        # Dividing by the whole mass cancels the rounding that all the masses share.
        whole = self._masses.log_sum(low, high)
        return (-1) ** order * math.exp(below - whole) + math.exp(above - whole)

    def _rvs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        # Uneven times need a law for each step, so a few draws must not pay for all of its masses.
        if self.start == 0 or count > 10 or count**2 > 1e6 * self.t:
            return super()._rvs(count, rng)
        return np.array([self._invert(u) for u in rng.random(count).tolist()], np.int64)

    def _invert(self, u: float) -> int:
        """The value at which the masses, added outwards from the approximate mean, pass u."""
        low, high = self.support()
        beta = min((self.theta - 1) * self.t / 2, 700)
        # The logistic curve that the lines follow while they are many.
        inverse = self.t / 2 * (math.expm1(beta) / beta if beta else 1) + math.exp(beta) / high
        centre = min(max(round(1 / inverse), low), high)
        for distance in itertools.count():
            mass = 0.0
            for n in dict.fromkeys((centre + distance, centre - distance)):
                if low <= n <= high and u < (mass := mass + math.exp(self._log_mass(n))):
                    return n
            if not mass:
                break  # Only rounding is left of u.
            u -= mass
        return centre

    @cached_property
    def _masses(self) -> Masses:
        low, high = self.support()
        noise = 1e-12 + 1e-15 * self.theta + 3e-14 / math.sqrt(self.t or 1)
        return Masses(low, min(high, 2**62), self._log_mass, noise)

    def _log_mass(self, n: int) -> float:
        return _log_chance(float(n), self.theta, self.t, float(self.support()[1]))


class LinesDownToOne(LinesOfDescent):
    """The same process, stopped at one line. It is defined for every θ above -1."""

    def __init__(self, theta: float, t: float, start: int | None = None) -> None:
        super().__init__(max(theta, 0.0), t, start)
        self.theta = theta

    def support(self) -> tuple[Any, Any]:
        return 1, super().support()[1]

    def _log_mass(self, n: int) -> float:
        return super()._log_mass(n) if n > 1 else self._log_one

    @cached_property
    def _log_one(self) -> float:
        high = self.support()[1]
        log_mass = super()._log_mass
        if high == 1:
            return 0.0
        if self.theta >= 0:
            return float(np.logaddexp(log_mass(1), log_mass(0) if self.theta else -math.inf))
        # The complement would be mere rounding here, so a bound stands for a chance that is below 1e-13.
        if self.t < 1 and log_mass(2) < -30:
            return log_mass(2) + math.log(self.t / 2)
        return float(log1mexp(Masses(2, min(high, 2**62), log_mass, 1e-12).log_sum(2, min(high, 2**62))))


def lines_by_step(
    law: Callable[[float], LinesOfDescent], times: Any, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The lines of descent across each step of `count` paths, given their law by time; -1 for a step of no length."""
    steps = np.diff(checks.table("times", times), prepend=0.0)
    if (bad := steps[(steps != 0) & (steps < SHORTEST_TIME)]).size:
        raise InputError(f"times must rise from 0, by steps of at least {SHORTEST_TIME:g}; one step is {bad[0]:g}")
    # Even steps differ by rounding, and would each need a law of their own.
    lengths, which, repeats = np.unique([float(f"{step:.11e}") for step in steps], False, True, True)
    lines = np.full((len(steps), count), -1)
    for length, places in zip(lengths, np.split(np.argsort(which), np.cumsum(repeats)[:-1]), strict=True):
        if length:
            lines[places] = law(float(length)).rvs((len(places), count), rng)
    return lines


@kernel
def _log_chance(n: float, theta: float, t: float, start: float) -> float:
    rate = n * (n - 1 + theta) / 2
    if n == start:
        return -rate * t
    # The saddle is where the mean time to leave n, tilted by d, equals t.
    low, high = 1 / t, 4 * (1 / t + 1) * (n + 1 + theta + 4 / t)
    while high > low * (1 + 1e-15 + 0.01 / math.sqrt(low * t)):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if _tilted_time(middle, n, theta, start) > t else (low, middle)
    saddle = low
    slope = _tilted_time(saddle, n, theta, start) - _tilted_time(1.001 * saddle, n, theta, start)
    width = min(saddle, math.sqrt(0.001 * saddle / max(slope, 1e-300)))
    s = saddle - rate
    peak = _log_transform(complex(s), complex(saddle), n, theta, start).real
    total = 0.5
    for node in range(1, 90):
        sinh = math.sinh(node * _STEP)
        cosh = math.cosh(node * _STEP)
        z = width * complex(_BEND * (1 - cosh), sinh)
        exponent = z * t + _log_transform(s + z, saddle + z, n, theta, start) - peak
        if exponent.real < -42:
            break
        # The modulus is greatest at the saddle; only rounding, in tails below exp(-1e20), says otherwise.
        total += (cmath.exp(complex(min(exponent.real, 0), exponent.imag)) * complex(cosh, _BEND * sinh)).real
    return min(0.0, s * t + peak + math.log(abs(total) * width * _STEP / math.pi))


@kernel
def _gap(n: float, steps: float, theta: float) -> float:
    """λ_{n+steps} - λ_n."""
    return steps * (2 * n + steps - 1 + theta) / 2


@kernel
def _tilted_time(d: float, n: float, theta: float, start: float) -> float:
    """Σ_{k≥n} 1/(d + λ_k - λ_n), its far terms as an integral."""
    total = 0.0
    for steps in range(int(min(_DIRECT, start - n + 1))):
        total += 1 / (d + _gap(n, steps, theta))
    if start - n < _DIRECT:
        return total
    centre = n + (theta - 1) / 2
    square = centre**2 - 2 * d
    q = math.sqrt(abs(square)) + 1e-100
    for far, sign in ((_DIRECT - 0.5, 1), (start - n + 0.5, -1)):
        if far < math.inf:
            c = centre + far
            ratio = q * (c + q) / (d + _gap(n, far, theta))
            total += sign * (math.log1p(ratio) if square > 0 else 2 * math.atan(q / c)) / q
    return total


@kernel
def _log_transform(s: complex, d: complex, n: float, theta: float, start: float) -> complex:
    """Both s and d = s + λ_n are given, since either can be too small to be had from the other."""
    total = -cmath.log(d)
    count = int(min(_DIRECT, start - n + 1))
    # A few factors share each logarithm, as all of them together could overflow.
    for first in range(1, count, 6):
        rates = 1.0
        shifted = 1.0 + 0j
        for steps in range(first, min(first + 6, count)):
            rates *= (n + steps) * (n + steps - 1 + theta) / 2
            shifted *= d + _gap(n, steps, theta)
        total += math.log(rates) - cmath.log(shifted)
    if start - n >= _DIRECT:
        centre = n + (theta - 1) / 2
        q = cmath.sqrt((theta - 1) ** 2 / 4 - 2 * s)
        for far, sign in ((float(_DIRECT), 1), (start - n + 1, -1)):
            if far < math.inf:
                tilted = _log_gammas(centre + far, q, 2 * (d + _gap(n, far, theta)))
                k = n + far
                plain = _log_gammas(centre + far, complex(abs(theta - 1) / 2), complex(k * (k - 1 + theta)))
                total += sign * (tilted - plain)
    return total


@kernel
def _log_gammas(c: float, q: complex, product: complex) -> complex:
    """log Γ(c+q)Γ(c-q)/Γ(c)², less a function of c alone. `product` is c² - q², free of cancellation."""
    larger = c + q
    smaller = product / larger
    x = q / c
    if abs(x) < 0.5:
        main = (c - 0.5) * complex_log(1 - x * x, -x * x) + q * complex_log(larger / smaller, 2 * q / smaller)
    else:
        main = (larger - 0.5) * cmath.log(larger / c) + (smaller - 0.5) * cmath.log(smaller / c)
    return main + stirling_series(larger) + stirling_series(smaller)
