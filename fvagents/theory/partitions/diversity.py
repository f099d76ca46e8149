"""Limits as n grows: the α-diversity S with its posterior form Z, and the large deviations of K_n and M_j.

S and Z have E Z^p = (a)_p/(c)_{pα}, with a = k + θ/α and c = θ + n; S is the case n = k = 1. The density is a
Hankel integral of exp(s - x s^α) s^(kα-n). It is simplest in z = log u, where u = x s^α at the saddle s.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.theory.numerics.contour import LIMIT, Integrand, descend
from fvagents.theory.numerics.law import LOG_HALF, Law, numbers, power_from_factorials
from fvagents.theory.numerics.masses import Masses, check_size, checked_log
from fvagents.theory.numerics.special import (
    deviance,
    log1mexp,
    log_gamma_rest,
    positive_root,
    precise,
    precise_size_weight,
)
from fvagents.theory.partitions.urn import UrnState

# Tails are sums over cells in z, so narrow that the midpoint rule is exact in double precision.
_CELL = 2.0**-41
_LOWEST, _HIGHEST = -900.0, 700.0
_STEPS = np.arange(-255.5, 256) / 64
_SHARES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.pi / 64 * np.cosh(_STEPS) * _SHARES * _SHARES[::-1]


class Diversity(Law):
    """The law of the limit of (blocks that m more draws open)/m^α, or of a multiple of it, for α > 0.

    `EwensPitman.diversity` and `blocks_of_size_limit` make one. It has the methods of a frozen scipy.stats law.
    """

    def __init__(self, state: UrnState, scale: float = 1.0) -> None:
        self._state = state
        self._scale = scale
        self._a = state.new / state.alpha

    def __repr__(self) -> str:
        alpha, theta, n, k = self._state
        factor = "" if self._scale == 1 else f"{self._scale} * "
        return f"{factor}EwensPitman({alpha}, {theta}).diversity(n={n}, k={k})"

    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def moment(self, order: ArrayLike) -> Any:
        """E X^order, for any real order; infinite from -(k + θ/α) down."""
        orders = numbers("order", order)
        if not np.isfinite(orders).all():
            raise InputError(f"order must be finite; got {order!r:.200}")
        moment = np.vectorize(lambda p: float(self._powers([p])[0]) if p > -self._a else math.inf)
        return moment(orders)[()]

    def logpdf(self, x: ArrayLike) -> Any:
        """The log density."""
        x = numbers("x", x)
        result = np.where(np.isnan(x), np.nan, -np.inf)
        inside = (x > 0) & (x < math.inf)
        z = self._coordinates(x[inside])
        result[inside] = self._log_densities(z) - np.log(_stretch(self._state, z)) - np.log(x[inside])
        if self._a <= 1:
            at_zero = math.lgamma(self._state.alpha + self._state.old) - math.lgamma(self._state.old)
            result[x == 0] = math.inf if self._a < 1 else at_zero - math.log(self._scale)
        return result[()]

    def pdf(self, x: ArrayLike) -> Any:
        """The density."""
        return np.exp(self.logpdf(x))

    def entropy(self) -> float:
        """The differential entropy, in nats."""
        return -float(_WEIGHTS @ self.logpdf(self._nodes(0.0, math.inf)[0]))

    def _expect(self, func: Callable[[Any], Any], lb: float, ub: float) -> tuple[float, float]:
        nodes, chance = self._nodes(lb, ub)
        if not chance:
            return math.nan, 0.0
        terms = _WEIGHTS * np.array([func(x) for x in nodes.tolist()], dtype=float)
        # The odd and the even nodes are two coarser rules, which agree unless func jumps or kinks.
        if abs(terms[::2].sum() - terms[1::2].sum()) > 1e-6 * np.abs(terms).sum():
            raise InputError("func is not smooth enough to integrate; give lb and ub for each of its smooth pieces")
        return float(terms.sum()), chance

    def _nodes(self, lb: float, ub: float) -> tuple[np.ndarray, float]:
        """The quantiles between the bounds at which the tanh-sinh rule looks, and the chance between the bounds."""
        below, up_to = self.cdf([lb, ub])
        from_on, above = self.sf([lb, ub])
        chance = float(up_to - below if up_to < 0.5 else from_on - above)
        lower, upper = below + chance * _SHARES, above + chance * _SHARES[::-1]
        nodes = np.r_[self.ppf(lower[lower < upper]), self.isf(upper[lower >= upper])]
        return np.clip(nodes, max(lb, 1e-308), ub), chance

    def _powers(self, orders: Sequence[Any]) -> list[Any]:
        state = self._state
        context = precise(state.alpha, 1 - state.alpha, state.new, state.old, power=len(orders) + 1)
        new = context.mpf(state.new)
        alpha = context.mpf(state.alpha)
        scale = context.mpf(self._scale)
        return [scale**p * context.rf(new / alpha, p) / context.rf(new + state.old, p * alpha) for p in orders]

    def _moment(self, order: int, centre: Any) -> Any:
        return power_from_factorials(self._powers(range(order + 1)), centre, 0)

    def _coordinates(self, x: np.ndarray) -> np.ndarray:
        """The z of each x. As log x is concave in z, Newton's method climbs to it from either asymptote."""
        state = self._state
        with np.errstate(divide="ignore"):
            log_x = np.log(x / self._scale)
        from_below = log_x + state.alpha * math.log(state.old)
        from_above = (log_x + state.alpha * math.log(state.alpha)) / (1 - state.alpha)
        z = np.clip(np.maximum(from_below, from_above), _LOWEST, 2 * _HIGHEST)
        for _ in range(60):
            step = (log_x - _log_value(state, z)) / _stretch(state, z)
            step[(z <= _LOWEST) | (z >= 2 * _HIGHEST)] = 0.0
            z += step
            if not (step > 1e-9).any():
                break
        return z

    def _log_densities(self, z: np.ndarray) -> np.ndarray:
        """The log density of z. Many points are interpolated, and then moved from their cells' centres."""
        if z.size < 200:
            return np.array([self._log_density(one) for one in z.tolist()])
        cells = np.floor(np.minimum(z, _HIGHEST - 1) / _CELL).astype(np.int64)
        left, right = self._cells.values(np.r_[cells, cells + 1]).reshape(2, -1) - math.log(_CELL)
        return np.where(z < _HIGHEST - 1, left + (z / _CELL - cells) * (right - left), -np.inf)

    def _log_density(self, z: float) -> float:
        check_size("k + theta/alpha", self._a)
        if z > _HIGHEST:
            return -math.inf
        height, integral = _saddle_terms(self._state.alpha, self._a, self._state.old, z)
        return height + checked_log(integral)

    def _log_cell(self, cell: int) -> float:
        return self._log_density(cell * _CELL) + math.log(_CELL)

    @cached_property
    def _cells(self) -> Masses:
        noise = 4e-12 + 2e-15 * math.sqrt(self._a / (1 - self._state.alpha))
        return Masses(int(_LOWEST / _CELL), int(_HIGHEST / _CELL), self._log_cell, noise)

    def _log_tails(self, z: np.ndarray, upper: bool) -> np.ndarray:
        place = np.clip(z, _LOWEST + 1, _HIGHEST - 1) / _CELL
        cells = np.rint(place).astype(np.int64)
        with np.errstate(divide="ignore"):
            part = np.log(0.5 + (cells - place if upper else place - cells))
        tails = np.logaddexp(self._cells.log_tails(cells - (not upper), upper), self._cells.values(cells) + part)
        if upper:
            return np.where(z < _HIGHEST - 1, tails, -np.inf)
        # Below the cells, the density of z is a multiple of exp(az).
        return np.logaddexp(tails, self._log_density(_LOWEST) - math.log(self._a))

    def _log_small_tail(self, x: np.ndarray, upper: bool) -> np.ndarray:
        return np.where(x > 0, self._log_tails(self._coordinates(x), upper), 0.0 if upper else -np.inf)

    def _quantile(self, log_chance: np.ndarray, upper: bool) -> np.ndarray:
        z = np.empty(log_chance.size)
        small = log_chance < LOG_HALF
        z[small] = self._solve_tail(log_chance[small], upper)
        z[~small] = self._solve_tail(log1mexp(log_chance[~small]), not upper)
        return self._scale * np.exp(_log_value(self._state, z))

    def _solve_tail(self, log_chance: np.ndarray, upper: bool) -> np.ndarray:
        """Newton's method on the log tail, with steps kept short and inside a bracket."""
        low, high = np.full(log_chance.size, _LOWEST + 1), np.full(log_chance.size, _HIGHEST - 1)
        z = np.full(log_chance.size, math.log(self._a))
        moving = np.arange(z.size)
        while moving.size:
            at = z[moving]
            tails = self._log_tails(at, upper)
            short = (tails - log_chance[moving]) * (1 if upper else -1)
            low[moving[short > 0]] = at[short > 0]
            high[moving[short <= 0]] = at[short <= 0]
            with np.errstate(over="ignore", invalid="ignore"):
                step = np.minimum(short * np.exp(tails - self._log_densities(at)), 1 + np.abs(at) / 4)
            close = np.abs(short) < 1e-7
            inside = (low[moving] < at + step) & (at + step < high[moving])
            z[moving] = np.where(inside | close, at + step, (low[moving] + high[moving]) / 2)
            moving = moving[~close & (high[moving] - low[moving] > _CELL)]
        return z

    def _rvs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Beta(θ+kα, n-kα)^α times the diversity at θ + kα, which is a tilted Zolotarev mixture."""
        check_size("k + theta/alpha", self._a)
        alpha, new, old = self._state.alpha, self._state.new, self._state.old
        spread = new * (1 - alpha)
        log_b = np.empty(0)
        while log_b.size < count:
            tries = int(1.5 * (count - log_b.size)) + 4
            if spread <= 1 / (2 * math.pi):
                u = np.pi * (1 - rng.random(tries))
                allowance = np.zeros(tries)
            else:
                u = np.abs(rng.standard_normal(tries)) / math.sqrt(spread)
                u = u[(u > 0) & (u < np.pi)]
                allowance = spread * u**2 / 2
            proposed = _log_zolotarev(alpha, u)
            log_b = np.r_[log_b, proposed[-rng.standard_exponential(u.size) < new / alpha * proposed + allowance]]
        log_s = log_b[:count] - alpha * math.log(alpha)
        log_s += (1 - alpha) * np.log(rng.gamma(1 + spread / alpha, size=count) / (1 - alpha))
        # Gamma variables of tiny shape underflow, while their logarithms do not.
        good, bad = (
            np.log(rng.gamma(shape + 1, size=count)) - rng.standard_exponential(count) / shape for shape in (new, old)
        )
        return self._scale * np.exp(log_s - alpha * np.logaddexp(0, bad - good))


def _log_zolotarev(alpha: float, u: np.ndarray) -> np.ndarray:
    """log B(u)/B(0), where B(u) = sin u/(sin(αu)^α sin((1-α)u)^(1-α)) is symmetric in α and 1 - α."""
    less = min(alpha, 1 - alpha)
    shrunk = np.log1p(-2 * np.sin(less * u / 2) ** 2 - np.sin(less * u) / np.tan(u)) - math.log1p(-less)
    return less * np.log(np.sinc((1 - less) * u / np.pi) / np.sinc(less * u / np.pi)) - shrunk


def _stretch(state: UrnState, z: np.ndarray) -> np.ndarray:
    """d log x / dz."""
    return 1 - state.alpha + state.alpha * state.old / (state.old + state.alpha * np.exp(np.minimum(z, _HIGHEST)))


def _log_value(state: UrnState, z: np.ndarray) -> np.ndarray:
    """log x = z - α log(αu + n - kα), in a form that does not cancel as α nears 1."""
    alpha, old = state.alpha, state.old
    odds = math.log(old / alpha) - z
    asymptote = np.where(odds < 0, (1 - alpha) * z - alpha * math.log(alpha), z - alpha * math.log(old))
    return asymptote - alpha * np.log1p(np.exp(-np.abs(odds)))


@jit
def _saddle_terms(alpha: float, a: float, old: float, z: float) -> tuple[float, float]:
    """The density of z, as the log of its integrand at the saddle and the integral relative to that."""
    u = math.exp(z)
    total = alpha * a + old
    s = alpha * u + old
    if abs(u - a) < 0.5 * a:
        height = deviance(total, s, alpha * (a - u)) - deviance(a, u, a - u)
    else:
        change = alpha * (u - a) / total
        log_ratio = math.log1p(change) if abs(change) < 0.5 else math.log(s) - math.log(total)
        height = a * (z - math.log(a)) - total * log_ratio - (1 - alpha) * (u - a)
    curvature = old + alpha * (1 - alpha) * u
    height += log_gamma_rest(total) - log_gamma_rest(a) + math.log(curvature)
    if curvature > 1e12:
        return height, 1 / math.sqrt(2 * math.pi * curvature)
    return height, descend(Integrand(LIMIT, alpha, old, alpha * u, 0.0, 0.0), 1.0)


def log_mgf_limit(alpha: float, lam: float, j: int | None) -> float:
    """lim (1/n) log E exp(λ K_n), or the same for M_j."""
    if not lam > 0 or alpha <= 0:
        return math.nan if math.isnan(lam) else 0.0
    if j is None:
        return lam + math.log(alpha) if lam > 600 else -_log1mexp(_log1mexp(-lam) / alpha)
    # At small α the root follows the last digits of this logarithm.
    context = precise(alpha, 1 - alpha, j)
    target = float(context.log(alpha * precise_size_weight(context, alpha, j) * context.expm1(lam)))
    if target > 600 * j:
        return target / j
    return positive_root(lambda sigma: alpha * _log1mexp(-sigma) + j * sigma - target)


def rate(alpha: float, x: float, j: int | None) -> float:
    """The rate at which the chance that K_n/n, or M_j/n, is near x decays with n."""
    if x == 0 or math.isnan(x):
        return abs(x)
    if x < 0 or x > 1 / (j or 1) or alpha <= 0:
        return math.inf
    # The transform is stationary at its root σ = -log s, so only its last evaluation needs more digits.
    context = precise(alpha, 1 - alpha, j or 1)
    if j is None:
        if x == 1:
            return -math.log(alpha)
        sigma = context.mpf(positive_root(lambda sigma: math.log(x) - _log_blocks_share(alpha, sigma)))
        return max(float(_log1mexp(-sigma, context) - x * _log1mexp(-alpha * sigma, context)), 0.0)
    share = alpha * precise_size_weight(context, alpha, j)  # p_j, the share of blocks that have size j in the limit
    log_share = float(context.log(share))
    if x == 1 / j:
        return -log_share / j
    sigma = context.mpf(positive_root(lambda sigma: _log_size_share(alpha, j, log_share, sigma) - math.log(x)))
    odds = (-context.expm1(-sigma)) ** alpha * context.exp(j * sigma)
    return max(float(x * context.log1p(odds / share) - sigma), 0.0)


def _log1mexp(x: Any, context: Any = math) -> Any:
    """log(1 - exp(x)) of one number, in floats or in an mpmath context; many times quicker than by way of arrays."""
    return context.log(-context.expm1(x)) if x > -1 else context.log1p(-context.exp(x))


def _log_blocks_share(alpha: float, sigma: float) -> float:
    """The log of the x at which σ is the root for K_n."""
    mean_decay = math.expm1(-alpha * sigma) / alpha if alpha * sigma > 1e-300 else -sigma
    return (alpha - 1) * sigma + math.log(mean_decay / math.expm1(-sigma))


def _log_size_share(alpha: float, j: int, log_share: float, sigma: float) -> float:
    """The log of the x at which σ is the root for M_j."""
    log_odds = alpha * _log1mexp(-sigma) + j * sigma - log_share
    return np.logaddexp(0, -log_odds) - math.log(j - alpha * math.exp(-sigma) / math.expm1(-sigma))
