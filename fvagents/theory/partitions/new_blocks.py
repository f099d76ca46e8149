"""The law of the number of blocks that further draws open, and so of the number of blocks itself."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fvagents._support.checks import number, whole
from fvagents._support.compiled import jit
from fvagents._support.errors import InputError
from fvagents.theory.numerics import contour
from fvagents.theory.numerics.law import Seed, elementwise, generator, power_from_factorials
from fvagents.theory.numerics.masses import STEPS_OF_MASSES, DiscreteLaw, Masses, check_size, checked_log
from fvagents.theory.numerics.special import log_rising_ratio, log_sum_exp, positive_root, precise
from fvagents.theory.partitions.urn import MOST_SAMPLED, UrnState, count_openings, plan_spectrum, sample_spectrum

_MOST_TABULATED = 1000


class TailEstimate(NamedTuple):
    """A Monte Carlo estimate of a tail chance.

    Attributes:
        log_chance: The log of the estimate.
        relative_error: Its standard error, as a share of it.
        tilted_theta: The θ under which the draws were made.
    """

    log_chance: Any
    relative_error: Any
    tilted_theta: Any

    @property
    def chance(self) -> Any:
        """The estimate itself, which may underflow to 0."""
        return np.exp(self.log_chance)


class NewBlocks(DiscreteLaw):
    """The law of the number of blocks that draws from the urn open.

    `EwensPitman.blocks` and `new_blocks` make one. It has the methods of a frozen scipy.stats law.
    """

    def __init__(self, state: UrnState, m: int, certain: int = 0) -> None:
        # `certain` counts the block of the very first item, from which the urn then starts.
        self._certain = certain
        self._state = state
        self._m = m
        self._most = min(m, state.room) if state.alpha < 0 else m

    def __repr__(self) -> str:
        alpha, theta, n, k = self._state
        law = f"blocks({self._m + 1})" if self._certain else f"new_blocks({self._m}, n={n}, k={k})"
        return f"EwensPitman({alpha}, {theta}).{law}"

    def support(self) -> tuple[int, int]:
        return self._certain, self._certain + self._most

    def mean(self) -> float:
        return self._certain + self._state.mean_new_blocks(self._m)

    def importance_tail(self, k: ArrayLike, draws: int = 10_000, rng: Seed = None) -> TailEstimate:
        """Estimate P(X ≥ k) by sampling under the larger θ for which k is the mean; α must be at least 0.

        Args:
            k: Where the tail starts; a whole number or an array.
            draws: The number of draws.
            rng: A seed, a NumPy Generator or None.

        Returns:
            The estimate and its error. `logsf(k - 1)` gives the same tail exactly.
        """
        state, m = self._state, self._m
        if state.alpha < 0:
            raise InputError("importance sampling needs alpha of at least 0; logsf(k - 1) gives the exact tail")
        draws = whole("draws", draws, least=2, most=10**8)
        rng = generator(rng)
        if np.ndim(k):
            found = np.array([self.importance_tail(one, draws, rng) for one in np.ravel(k)])
            return TailEstimate(*found.T.reshape(3, *np.shape(k)))
        opened = whole("k", k) - self._certain
        if not 0 < opened <= m:
            return TailEstimate(0.0 if opened <= 0 else -math.inf, 0.0, state.theta)
        tilted = _tilt(state, m, min(opened, m - 0.5))
        values, repeats = np.unique(NewBlocks(tilted, m).rvs(draws, rng), return_counts=True)
        values, repeats = values[values >= opened], repeats[values >= opened]
        if not values.size:
            raise InputError(f"none of the {draws} draws reached k = {k!r}; take more, or use logsf(k - 1)")
        shift = tilted.new - state.new
        if state.alpha:
            ratios = [log_rising_ratio(state.new / state.alpha, shift / state.alpha, x + 0.0) for x in values]
        else:
            ratios = values * math.log1p(shift / state.new)
        log_weights = log_rising_ratio(state.new + state.old, shift, float(m)) - np.array(ratios)
        log_mean = log_sum_exp(log_weights + np.log(repeats / draws))
        square = float(repeats @ np.exp(2 * (log_weights - log_mean))) / draws
        return TailEstimate(log_mean, math.sqrt(max(square - 1, 0) / (draws - 1)), tilted.theta)

    def _moment(self, order: int, centre: Any) -> Any:
        """From the rising moments of a + X, where a = (θ + kα)/α, in enough digits for them to cancel."""
        if not self._most:
            return (self._certain - centre) ** order
        state = self._state
        # The limit at α = 0 is reached to far more digits than a float holds.
        alpha = state.alpha or 2.0**-90
        context = precise(alpha, state.new, state.old, state.new + state.old, self._m, power=order + 1)
        new = state.precise_new(context)
        total = new + state.old
        a = context.mpf(-state.room) if alpha < 0 else new / alpha
        moments = [context.one]
        factor = 1 / context.rf(total, self._m)
        for r in range(1, order + 1):
            factor *= a + (r - 1)
            moments.append(factor and factor * context.rf(total + r * context.mpf(alpha), self._m))
        return power_from_factorials(moments, a + centre - self._certain, 1)

    def _log_mgf(self, lam: float) -> float:
        state, m = self._state, self._m
        if state.alpha or abs(lam) > 200:
            return super()._log_mgf(lam)
        change = state.new * math.expm1(lam)
        least = state.old + state.new * math.exp(min(lam, 0))
        return lam * self._certain + math.copysign(log_rising_ratio(least, abs(change), float(m)), lam)

    @cached_property
    def _masses(self) -> Masses:
        state, m = self._state, self._m
        check_size("the number of draws", m)
        table = _log_table(m, self._most, state.alpha, state.new, state.old) if m <= _MOST_TABULATED else None
        noise = 4e-12 + 1e-15 * math.sqrt(min(m, state.new + state.old + self.mean()))
        return Masses(*self.support(), self._log_mass, noise, table)

    def _log_mass(self, value: int) -> float:
        """m! (θ+kα|α)_x / (x! (θ+n)_m) times the coefficient of t^m in (1-t)^(kα-n) ψ^x."""
        state = self._state
        m = self._m
        opened = value - self._certain
        alpha, old = state.alpha, state.old
        f = contour.Integrand(contour.NEW_BLOCKS, alpha, old, float(opened), float(m - opened))
        s = contour.saddle(f, 0.5 * math.log1p(min(old, m) / m)) if 0 < opened < m else 1.0
        context = precise(alpha, state.new + old + m, s, math.exp(-s))
        mass = state.precise_opens(context, opened) / context.rf(state.precise_new(context) + old, m)
        if opened in (0, m):
            return float(context.log(mass * context.rf(old, m - opened)))
        log_rest = context.log(1 - context.exp(-s))
        psi = (1 - context.exp(alpha * log_rest)) / alpha if alpha else -log_rest
        mass *= context.factorial(m) / context.factorial(opened)
        log_mass = context.log(mass) + m * context.mpf(s) - old * log_rest + opened * context.log(psi)
        return float(log_mass) + checked_log(contour.descend(f, s))

    def _rvs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        state, m = self._state, self._m
        check_size("the number of draws", m)
        mean = state.mean_new_blocks(m)
        if count * mean < STEPS_OF_MASSES or mean < 1:
            return self._certain + count_openings(count, m, state.alpha, state.new, state.old, self._most, rng)
        # The draws that miss the present blocks are a partition of their own, with θ + kα for θ.
        missed = math.ceil(m * state.new / (state.new + state.old))
        reducible = state.alpha >= 0 and m <= MOST_SAMPLED
        if reducible and count * plan_spectrum(state.alpha, state.new, missed)[0] < STEPS_OF_MASSES:
            sizes = rng.binomial(m, rng.beta(state.new, state.old, count)).tolist()
            return self._certain + np.array([sample_spectrum(state.alpha, state.new, n, rng).total() for n in sizes])
        return super()._rvs(count, rng)


def log_stirling(n: ArrayLike, k: ArrayLike, alpha: ArrayLike = 0) -> Any:
    """The log of the generalised Stirling number S(n, k), where S(n + 1, k) = S(n, k - 1) + (n - kα) S(n, k).

    S(0, 0) = 1. At α = 0 these are the unsigned Stirling numbers of the first kind. The arguments broadcast.

    Args:
        n: The number of items, up to 1e15.
        k: The number of blocks.
        alpha: The discount, below 1.

    Returns:
        A number, or an array. It is -inf where S is 0.

    Example:
        >>> import math
        >>> from fvagents import theory
        >>> round(math.exp(theory.log_stirling(4, 2)))
        11
    """
    return elementwise(_log_stirling, n, k, alpha)


def _log_stirling(n: Any, k: Any, alpha: Any) -> float:
    n = whole("n", n)
    k = whole("k", k)
    alpha = number("alpha", alpha, below=1)
    if not 0 < k < n:
        return 0.0 if k == n else -math.inf
    # Any θ that allows k blocks gives the same number. One that makes them likely lets least cancel.
    first = UrnState(alpha, -alpha * k) if alpha < 0 else _tilt(UrnState(alpha, 1.0), n - 1, k - 1)
    context = precise(n + first.theta)
    factor = first.precise_totals(context, n - 1) / first.precise_opens(context, k - 1)
    return float(context.log(factor) + float(NewBlocks(first, n - 1).logpmf(k - 1)))


def _tilt(state: UrnState, m: int, mean: float) -> UrnState:
    """The state with θ raised until m more draws open this many blocks on average."""
    rise = positive_root(lambda rise: state._replace(theta=state.theta + rise).mean_new_blocks(m) - mean)
    return state._replace(theta=state.theta + rise)


@jit
def _log_table(m: int, most: int, alpha: float, new: float, old: float) -> np.ndarray:
    """The log masses of 0..most new blocks, by following the urn's Markov chain through m draws."""
    table = np.full(most + 1, -np.inf)
    table[0] = 0.0
    log_opens = np.log(np.maximum(new + alpha * np.arange(most), 0.0))
    for i in range(m):
        log_total = math.log(new + old + i)
        for k in range(min(i + 1, most), -1, -1):
            stays = table[k] + math.log(old + (i - k) + k * (1 - alpha)) if k <= i else -np.inf
            table[k] = np.logaddexp(stays, table[k - 1] + log_opens[k - 1] if k else -np.inf) - log_total
    return table
