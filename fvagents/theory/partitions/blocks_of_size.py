"""The law of M_j, the number of blocks of size j in a partition of n items."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fvagents._support.checks import whole
from fvagents.theory.numerics import contour
from fvagents.theory.numerics.law import MOST_ORDER, power_from_factorials
from fvagents.theory.numerics.masses import STEPS_OF_MASSES, DiscreteLaw, Masses, check_size, checked_log
from fvagents.theory.numerics.special import log_size_weight, log_sum_exp, precise_size_weight
from fvagents.theory.partitions.new_blocks import NewBlocks
from fvagents.theory.partitions.spectrum import NO_ITEMS, expected_counts
from fvagents.theory.partitions.urn import UrnState, item_count, plan_spectrum, sample_spectrum

# While at most this many more blocks of size j fit in, one saddle does not carry Cauchy's integral.
_MOST_SIEVED = 100
_MOST_PAIRED = 600  # the same for j = 1, where parity matters


class BlocksOfSize(DiscreteLaw):
    """The law that `EwensPitman.blocks_of_size` gives without a sample."""

    def __init__(self, first: UrnState, n: int, j: int) -> None:
        self._first = first
        self._n = n
        self._j = j
        self._species = first.room + 1 if first.alpha < 0 else math.inf
        self._most = int(min(n // j, self._species))

    def __repr__(self) -> str:
        return f"EwensPitman({self._first.alpha}, {self._first.theta}).blocks_of_size({self._n}, {self._j})"

    def support(self) -> tuple[int, int]:
        return (0 if self._is_possible(0) else 1), (self._most if self._is_possible(self._most) else self._most - 1)

    def mean(self) -> float:
        return float(expected_counts(*self._first[:2], NO_ITEMS, self._n, np.array(float(self._j))))

    def _is_possible(self, r: int) -> bool:
        """Whether the items outside r blocks of size j can avoid forming another."""
        left, species = self._n - r * self._j, self._species - r
        return left == 0 or not (species == 0 or (left == self._j and (left == 1 or species == 1)))

    def _moment(self, order: int, centre: Any) -> Any:
        context = self._first.context(self._n, order + 1)
        moments = [_falling_moment(context, self._first, self._n, self._j, r) for r in range(order + 1)]
        return power_from_factorials(moments, centre, -1)

    @cached_property
    def _masses(self) -> Masses:
        check_size("n", self._n)
        first = self._first
        noise = 1e-11 + 1e-15 * math.sqrt(min(self._n, abs(first.theta) + first.mean_new_blocks(self._n)))
        return Masses(*self.support(), self._log_mass, noise)

    def _log_mass(self, r: int) -> float:
        if not self._is_possible(r):
            return -math.inf
        if self._j == 1 and self._n - r <= _MOST_PAIRED:
            return self._sum_over_blocks(r)
        if self._most - r <= _MOST_SIEVED:
            return self._sieve(r)
        return self._integrate(r)

    def _sum_over_blocks(self, r: int) -> float:
        """For j = 1, a sum over the number of blocks that the other items form."""
        first = self._first
        left = self._n - r
        context = first.context(self._n)
        mass = _constants(context, first, self._n, 1)[1] / context.factorial(r)
        mass *= first.precise_opens(context, r if left else r - 1)
        if not left:
            return float(context.log(mass))
        blocks = int(min(left // 2, self._species - r))
        log_opens = np.log(first._replace(k=r + 1).new + first.alpha * np.arange(blocks - 1))
        terms = _log_without_singletons(first.alpha)[left, 1 : blocks + 1] + np.r_[0, np.cumsum(log_opens)]
        return float(context.log(mass) + log_sum_exp(terms))

    def _sieve(self, r: int) -> float:
        """Inclusion and exclusion over the factorial moments, in as many digits as cancel."""
        bits = 128
        while True:
            context = self._first.context(self._n, bits=bits)
            total = largest = context.zero
            for i in range(r, self._most + 1):
                term = _binomial_moment(context, self._first, self._n, self._j, i) * math.comb(i, r)
                total += -term if (i - r) % 2 else term
                largest = max(largest, term)
                # By Bonferroni's inequalities, what is left is less than the last term.
                if context.mag(term) < context.mag(total) - 64:
                    break
            if total > 0 and context.mag(largest) - context.mag(total) < bits:
                return float(context.log(total))
            bits *= 2

    def _integrate(self, r: int) -> float:
        """n! c_j^r (θ|α)_r / (r! (θ)_n) times the coefficient of t^(n-rj) in G^(-θ/α-r); see `contour`."""
        first, n, j = self._first, self._n, self._j
        alpha = first.alpha
        left = n - r * j
        weight = first._replace(k=r).new if r else first.theta
        # With θ + rα not clearly positive there is no saddle, but the derivative in t has one.
        derived = r == 0 and alpha > 0 and weight < alpha
        weight = first.new if derived else weight
        kind = contour.DERIVED if derived else contour.OF_SIZE
        f = contour.Integrand(kind, alpha, weight, log_size_weight(alpha, float(j)), float(left), float(j))
        s = contour.saddle(f, 1e-14 * min(weight, 1) / left)
        context = first.context(n, bits=sum(abs(math.frexp(x)[1]) for x in (alpha, s, math.exp(-s))))
        new = first.precise_new(context)
        size_weight, scale = _constants(context, first, n, j)
        power = new if derived else new + (r - 1) * context.mpf(alpha)

        def log_integrand(s: float, sign: int) -> Any:
            t = sign * context.exp(-s)
            if alpha:
                log_root = context.log((1 - t) ** alpha + alpha * size_weight * t**j) / alpha
            else:
                log_root = context.log(1 - t) + size_weight * t**j
            return left * context.mpf(s) - power * log_root

        height = log_integrand(s, 1)
        integral = contour.descend(f, s)
        if j == 1 and left * math.exp(-s) * (2 - alpha) < 150:
            # Nearly all other blocks are pairs, so parity matters, through a second saddle at negative t.
            f = f._replace(kind=contour.MIRRORED)
            s = contour.saddle(f, s - 1)
            second = (-1) ** left * float(context.exp(log_integrand(s, -1) - height)) * contour.descend(f, s)
            integral = integral + second if second > -0.99999 * integral else math.nan
        opened = first.precise_opens(context, r - 1) if r else context.one / (left if derived else power)
        mass = scale * size_weight**r * opened / context.factorial(r)
        return float(context.log(mass) + height) + checked_log(integral)

    def _rvs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        alpha, theta = self._first[:2]
        if self._n and count * (300 + plan_spectrum(alpha, theta, self._n)[0]) < STEPS_OF_MASSES:
            return np.array([sample_spectrum(alpha, theta, self._n, rng)[self._j] for _ in range(count)], np.int64)
        return super()._rvs(count, rng)


def falling_moment_given_blocks(alpha: float, theta: float, n: Any, j: Any, k: Any, order: Any) -> float:
    """E(M(M-1)...(M-r+1) | K_n = k), for the order r. Beside r blocks of size j, the rest follows θ + rα."""
    n = item_count("n", n, least=1)
    j = item_count("j", j, least=1)
    k = UrnState.given(alpha, theta, n, k).k
    r = whole("order", order, most=MOST_ORDER)
    left = n - r * j
    if not (0 < k - r <= left or k - r == left == 0):
        return 0.0
    first = UrnState(alpha, theta)
    rest = UrnState(alpha, first._replace(k=r).new if r else theta)
    log_rest = NewBlocks(rest, left - 1).logpmf(k - r - 1) if left else 0.0
    context = first.context(n)
    odds = context.exp(float(log_rest - NewBlocks(first, n - 1).logpmf(k - 1)))
    return float(_falling_moment(context, first, n, j, r) * odds)


def _falling_moment(context: Any, first: UrnState, n: int, j: int, r: int) -> Any:
    """E M(M-1)...(M-r+1)."""
    if r == 0 or r * j > n or r > first.room + 1:
        return context.mpf(r == 0)
    size_weight, scale = _constants(context, first, n, j)
    others = context.rf(first.precise_new(context) + (r - 1) * context.mpf(first.alpha), n - r * j)
    return scale * size_weight**r * first.precise_opens(context, r - 1) * others / context.factorial(n - r * j)


@lru_cache(64)
def _constants(context: Any, first: UrnState, n: int, j: int) -> tuple[Any, Any]:
    """c_j and n!/(θ+1)_{n-1}."""
    return precise_size_weight(context, first.alpha, j), context.factorial(n) / first.precise_totals(context, n - 1)


@lru_cache(4096)
def _binomial_moment(context: Any, first: UrnState, n: int, j: int, r: int) -> Any:
    return _falling_moment(context, first, n, j, r) / context.factorial(r)


@lru_cache(4)
def _log_without_singletons(alpha: float) -> np.ndarray:
    """Row i, column k: the log coefficient of t^i in (ψ - t)^k/k!, which weighs k blocks of 2 or more."""
    table = np.full((_MOST_PAIRED + 1, _MOST_PAIRED // 2 + 1), -np.inf)
    table[0, 0] = 0.0
    for i in range(2, _MOST_PAIRED + 1):
        k = np.arange(1, i // 2 + 1)
        joins = table[i - 1, k] + np.log(i - 1 - k + k * (1 - alpha))
        table[i, k] = np.logaddexp(joins, table[i - 2, k - 1] + math.log1p(-alpha)) - math.log(i)
    return table
