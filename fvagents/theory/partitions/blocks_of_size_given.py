"""The law of M_j, the number of blocks of size j, once further draws have joined a sample."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from fvagents._support.errors import InputError
from fvagents.theory.numerics.masses import STEPS_OF_MASSES, Masses
from fvagents.theory.numerics.special import (
    log_rising_ratio,
    log_size_weight,
    precise,
    precise_size_weight,
    precise_stepped,
)
from fvagents.theory.partitions.blocks_of_size import FallingMomentsLaw
from fvagents.theory.partitions.sampling_formula import expected_counts
from fvagents.theory.partitions.size_transform import Transform, log_coefficients
from fvagents.theory.partitions.spectrum import Spectrum
from fvagents.theory.partitions.urn_state import UrnState, grown_spectrum, plan_spectrum

_MOST_DRAWS = 10**9
_MOST_PRODUCTS = 10**7


class BlocksOfSizeGiven(FallingMomentsLaw):
    """The law of the number of blocks of size j, old or new, after m draws beyond a sample.

    `EwensPitman.blocks_of_size(m, j, given=counts)` makes one. It has the methods of a frozen scipy.stats law.
    """

    def __init__(self, alpha: float, theta: float, sample: Spectrum, m: int, j: int) -> None:
        self._state, self._sample, self._m, self._j = UrnState.given(alpha, theta, sample.n, sample.k), sample, m, j
        # The blocks that can end at size j, nearest first. Species not yet seen are blocks of size 0.
        blocks = sample.to_dict() | ({0: self._state.room} if alpha < 0 and self._state.room else {})
        self._within_reach = {size: blocks[size] for size in sorted(blocks, reverse=True) if j - m <= size <= j}
        self._coefficients: dict[int, float] = {}

    def __repr__(self) -> str:
        alpha, theta = self._state[:2]
        return f"EwensPitman({alpha}, {theta}).blocks_of_size({self._m}, {self._j}, given={self._sample!r})"

    def support(self) -> tuple[int, int]:
        state, m, j = self._state, self._m, self._j
        low, high, left = max(self._within_reach.get(j, 0) - m, 0), 0, m
        for size, repeats in self._within_reach.items():
            reached = min(repeats, left // (j - size)) if size < j else repeats
            high, left = high + reached, left - reached * (j - size)
        if state.alpha >= 0:
            return low, high + left // j
        # With finitely many species, a draw may have nowhere else to go.
        if not state.room and self._sample.sizes.tolist() == [j - m] and 1 in (state.k, m):
            low = 1
        return low, high - (left > 0 and high == state.k + state.room)

    def mean(self) -> float:
        return float(expected_counts(*self._state[:2], self._sample, self._m, np.array(float(self._j))))

    def _falling_moments(self, order: int) -> list[Any]:
        """E M(M-1)...(M-r+1) up to the order: r! times the chance, summed over sets of r blocks, that all reach j."""
        state, m, j = self._state, self._m, self._j
        context = precise(state.n + m + abs(state.theta), state.new or 1, 1 - state.alpha, power=order + 1)
        alpha, new = context.mpf(state.alpha), state.precise_new(context)
        total = new + state.n - state.k * alpha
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
        size_weight, moments = precise_size_weight(context, state.alpha, j), [context.zero] * (order + 1)
        for (count, items), product in sets.items():
            for r in range(count, min(order, count + state.room, (m + items) // j) + 1):
                opened = precise_stepped(context, new, state.alpha, r - count) * size_weight ** (r - count)
                rest, left = total - items + r * alpha, m + items - r * j
                # Once every species is among the r, rounding alone is left of the others' weight.
                others = context.rf(rest, left) if r < state.k + state.room else left == 0
                moments[r] += product * opened * math.perm(r, count) * others / context.factorial(left)
        return [moment * context.factorial(m) / context.rf(total, m) for moment in moments]

    @cached_property
    def _transform(self) -> Transform:
        state, j = self._state, float(self._j)
        sizes, repeats = np.array([*self._within_reach.items()], float).reshape(-1, 2).T.copy()
        shapes = sizes - state.alpha
        weights = np.array([_log_multisets(shape, gap) for shape, gap in zip(shapes, j - sizes, strict=True)], float)
        new, total = state.new if state.alpha >= 0 else 0.0, state.new + state.old
        return Transform(
            state.alpha, new, total, j, log_size_weight(state.alpha, j), repeats, j - sizes, shapes, weights
        )

    def _find_masses(self) -> Masses:
        low, high = self.support()
        if self._m > _MOST_DRAWS and low < high:
            raise InputError(
                f"chances given a sample are found for at most {_MOST_DRAWS:.0e} draws; got {self._m:.3g}. "
                "The moments and rvs still work, and blocks_of_size_limit gives the limit law"
            )
        noise = 1e-9 + 1e-14 * min(self._m, self._state.n + abs(self._state.theta))
        return Masses(low, high, self._log_mass, noise, np.zeros(1) if low == high else None)

    def _log_mass(self, x: int) -> float:
        if x not in self._coefficients:
            self._coefficients.update(log_coefficients(self._transform, self._m, x))
        return self._coefficients[x] - _log_multisets(self._transform.total, float(self._m))

    def _rvs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        state, m = self._state, self._m
        steps = 300 + state.k + (plan_spectrum(state.alpha, state.new, max(m, 1))[0] if state.room else 0)
        if count * steps > 20 * STEPS_OF_MASSES and m <= _MOST_DRAWS:
            return super()._rvs(count, rng)
        sizes = self._sample.counts
        return np.array([grown_spectrum(state, sizes, m, rng)[self._j] for _ in range(count)], np.int64)


def _log_multisets(shape: float, count: float) -> float:
    """log (shape)_count / count!, the coefficient of t^count in (1-t)^-shape."""
    return log_rising_ratio(1.0, shape - 1, count) if shape >= 1 else -log_rising_ratio(shape, 1 - shape, count)
