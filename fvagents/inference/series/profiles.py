"""Profile likelihoods of s and the dominance, for many loci at once.

A locus's parameters are a row of coordinates on the search's lattice: asinh of s, log of n, and twice the dominance.
"""

import math
from collections.abc import Sequence

import numpy as np

from fvagents.inference.series.grid import Forces
from fvagents.inference.series.guesses import rough_s
from fvagents.inference.series.likelihood import TOLERANCE, AlleleCounts
from fvagents.inference.series.search import Curves, equal_rows

S, N, DOMINANCE = range(3)
LARGEST_S = 5.0
# A nuisance parameter's search need only pass its peak.
_PAST_THE_PEAK = 0.05
_MOST_STALLS, _PROGRESS = 4, 20.0


def coordinate_of_n(n: np.ndarray | float) -> np.ndarray:
    """The inverse of `Profiles.value` on the axis N."""
    return np.log2(np.asarray(n) / 2) / 2


class Profiles:
    """The likelihood of the counts. A dominance of NaN is to be estimated, which makes its axis `free`."""

    def __init__(self, data: AlleleCounts, dominance: float | None, mutation: tuple[float, float]) -> None:
        self.data, self.dominance, self.mutation = data, dominance, mutation
        self.free = (S, DOMINANCE) if dominance is not None and math.isnan(dominance) else (S,)
        reach = max(math.ceil(2 * math.asinh(LARGEST_S * data.duration)), 4)
        self._unit = LARGEST_S / math.sinh(reach / 2)
        self.ends = ((-reach, reach), (0, 25), (0, 2))

    def value(self, axis: int, coordinates: np.ndarray) -> np.ndarray:
        """A parameter from its coordinate. The ends of the range stand for infinity, where that has a meaning."""
        if axis == S:
            return self._unit * np.sinh(coordinates / 2)
        return 2 * 4.0 ** np.maximum(coordinates, 0) if axis == N else np.clip(coordinates / 2, 0, 1)

    def forces(self, point: Sequence[float]) -> Forces:
        """The forces at a row of coordinates."""
        s, n, h = (float(self.value(axis, np.clip(point[axis], *self.ends[axis]))) for axis in (S, N, DOMINANCE))
        return Forces(s, n, h if DOMINANCE in self.free else self.dominance, self.mutation)

    def at(
        self, loci: np.ndarray, points: np.ndarray, floor: np.ndarray | float, *, thorough: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood at each locus's point, and the bound on its error."""
        found, floor = np.empty((2, len(loci))), np.broadcast_to(floor, len(loci))
        for point, rows in equal_rows(points):
            found[:, rows] = self.data.log_likelihood(loci[rows], self.forces(point), floor[rows], thorough=thorough)
        return found[0], found[1]

    def highest(
        self, axes: Sequence[int], loci: np.ndarray, points: np.ndarray, floor: np.ndarray | float
    ) -> np.ndarray:
        """The log likelihood at each locus's point, maximised along these axes."""
        if not axes:
            return self.at(loci, points, floor)[0]
        return self.curves(axes[-1], axes[:-1], loci, points, _PAST_THE_PEAK, floor).peak()[1]

    def curves(
        self,
        axis: int,
        others: Sequence[int],
        loci: np.ndarray,
        points: np.ndarray,
        drop: float,
        floor: np.ndarray | float = -np.inf,
    ) -> Curves:
        """Each locus's log likelihood along one axis through its point, maximised along the others."""

        def evaluate(curves: np.ndarray, coordinates: np.ndarray, floors: np.ndarray) -> np.ndarray:
            moved = points[curves]
            moved[:, axis] = coordinates
            return self.highest(others, loci[curves], moved, floors)

        start, width = np.ones(len(loci)), np.ones(len(loci))
        if axis == S:
            h = self.value(DOMINANCE, points[:, DOMINANCE]) if DOMINANCE in self.free else self.dominance
            s, error = rough_s(self.data, loci, self.value(N, points[:, N]), 0.5 if others else h)
            start, width = 2 * np.arcsinh(s / self._unit), 4 * error / np.hypot(s, self._unit)
        return Curves(evaluate, start, self.ends[axis], drop, width, floor)


class ImpatientProfiles(Profiles):
    """These give up on a locus that no grid has resolved anywhere, once its values stop rising.

    A search would go on to chase the finest grid's noise, at great cost. Such a locus has infinite errors from then on.
    """

    def __init__(self, profiles: Profiles) -> None:
        super().__init__(profiles.data, profiles.dominance, profiles.mutation)
        count = len(self.data.counts)
        self._resolved, self._best, self._stalls = np.zeros(count, bool), np.full(count, -np.inf), np.zeros(count, int)

    def at(
        self, loci: np.ndarray, points: np.ndarray, floor: np.ndarray | float, *, thorough: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._resolved[loci].all():
            return super().at(loci, points, floor, thorough=thorough)
        given_up = self._stalls[loci] >= _MOST_STALLS
        values, errors = super().at(loci, points, np.where(given_up, np.inf, floor), thorough=thorough)
        errors[given_up] = np.inf
        self._resolved[loci[errors < TOLERANCE]] = True
        self._stalls[loci[~self._resolved[loci] & (floor <= values) & (values < self._best[loci] + _PROGRESS)]] += 1
        np.fmax.at(self._best, loci, np.where(floor <= values, values, -np.inf))
        return values, errors
