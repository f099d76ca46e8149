"""The exact filter and smoother of the neutral Fleming-Viot process (Papaspiliopoulos, Ruggiero and Spanò 2016).

Given samples, the hidden measure is a mixture of Dirichlet processes, one for each vector that counts, by type, the
sampled individuals whose lines of descent are still unmutated. A vector's sum is its level.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from fvagents._support.compiled import jit
from fvagents.theory.diffusion.lines_of_descent import SHORTEST_TIME, LinesOfDescent

_POOL = -1
_MOST_CELLS = 2e7
_MOST_KEPT = 500_000
# Levels are dropped once they are this far below the likeliest, in the logarithm: far below rounding.
_NEGLIGIBLE = 300.0


# A box of vectors: its lowest corner, its sides, and how many of its cells are at each level.
_Box = tuple[np.ndarray, np.ndarray, np.ndarray]


class TooManyComponents(Exception):
    """The exact mixture has more components than the work allowed can handle."""


class Components(NamedTuple):
    """`vectors[i, j]` counts the lines of type `types[j]` in component i. The type -1 pools several."""

    types: np.ndarray
    vectors: np.ndarray
    log_weights: np.ndarray


class Observations(NamedTuple):
    """`counts[i, j]` of type j at the rising `times[i]`, in diffusion units. `masses[j]` is θ times its base chance."""

    theta: float
    masses: np.ndarray
    times: np.ndarray
    counts: np.ndarray

    def reversed(self) -> "Observations":
        """The same with time running backward, under which the process has the same law."""
        return Observations(self.theta, self.masses, -self.times[::-1], self.counts[::-1].copy())

    def first(self, count: int) -> "Observations":
        """The first samples only."""
        return self._replace(times=self.times[:count], counts=self.counts[:count])


def death_table(theta: float, wait: float, least: int, most: int) -> np.ndarray:
    """The log chances that n lines leave l after a wait: row n - least, for n up to `most`, and column l."""
    wait = max(float(f"{wait:.13g}"), SHORTEST_TIME)  # Regular times then give equal waits.
    row = _uniformised(theta, wait, most)
    return _lower_rows(row if len(row) else _by_contour(theta, wait, most), theta, least)


@lru_cache(64)
def _by_contour(theta: float, wait: float, start: int) -> np.ndarray:
    return LinesOfDescent(theta, wait, start).logpmf(np.arange(start + 1))


class Filter:
    """The exact filter, which keeps the mixtures that it has passed through.

    With `pooling`, types that no later sample holds are counted together. `work` is about the number of
    multiplications allowed in all.
    """

    def __init__(self, data: Observations, work: float, *, pooling: bool = False) -> None:
        self._data = data
        self._pooling = pooling
        self._work = work / max(len(data.times) - 1, 1)
        self._seen = np.cumsum(data.counts, axis=0)
        self._new = (data.counts > 0) & (self._seen == data.counts)
        self._reach = _reach(data, self._seen, pooling)
        self._kept = {0: Components(np.zeros(0, int), np.zeros((1, 0), np.int32), np.zeros(1))}

    def after(self, samples: int) -> Components:
        """The mixture after so many samples. Its weights sum to their chance, once all samples are in."""
        data = self._data
        done = max(count for count in self._kept if count <= samples)
        mixture = self._kept[done]
        if samples > self._reach:
            raise TooManyComponents
        for i in range(done, samples):
            types, vectors, logs = self._waited(mixture, i, data.times[i])
            types = np.concatenate([types, self._new[i].nonzero()[0]])
            if len(types) * len(vectors) > 10 * _MOST_CELLS:
                raise TooManyComponents
            mixture = Components(types, *_observed(vectors, logs, types, data.counts[i], data.masses, data.theta))
            if len(mixture.vectors) <= _MOST_KEPT and not self._pooling:
                self._kept[i + 1] = mixture
        return mixture

    def at(self, samples: int, t: float) -> Components:
        """The mixture after so many samples, at a time that is not before the last of them."""
        return self._waited(self.after(samples), samples, t)

    def _waited(self, mixture: Components, samples: int, t: float) -> Components:
        data, (types, vectors, logs) = self._data, mixture
        if not len(types) or t == data.times[samples - 1]:
            return mixture
        later = self._seen[-1] > self._seen[samples - 1]
        if self._pooling and not (needed := later[types] & (types != _POOL)).all():
            vectors = np.column_stack([vectors[:, needed], vectors[:, ~needed].sum(axis=1, dtype=np.int32)])
            types = np.append(types[needed], _POOL)
        levels, box, least, most, work = _box(vectors, types, later, data.masses)
        if work > self._work:
            raise TooManyComponents
        deaths = death_table(data.theta, t - data.times[samples - 1], least, most)
        margin = _NEGLIGIBLE + advantage(data.masses, later)
        vectors, logs = _spread(vectors, logs, levels, box, deaths, margin)
        is_possible = logs > -np.inf
        if not is_possible.all():
            vectors, logs = vectors[is_possible], logs[is_possible]
        return Components(types, vectors, logs)


def joined(past: Components, future: Components, data: Observations, work: float) -> Components:
    """The mixture given both sides, from the filter run forward and the one run backward to the same time."""
    types = np.union1d(past.types, future.types)
    masses = data.masses[types]
    weighed = (masses > 0) | (np.isin(types, past.types) & np.isin(types, future.types))

    def log_moment(vectors: np.ndarray) -> np.ndarray:
        """log E ∏ x_j^m_j under the prior, less what cancels."""
        return gammaln(masses[weighed] + vectors[:, weighed]).sum(axis=1) - gammaln(data.theta + vectors.sum(axis=1))

    sides = []
    for side in (past, future):
        if len(types) * len(side.vectors) > 10 * _MOST_CELLS:
            raise TooManyComponents
        vectors = np.zeros((len(side.vectors), len(types)), np.int32)
        vectors[:, np.searchsorted(types, side.types)] = side.vectors
        logs = side.log_weights - log_moment(vectors)
        # By Cauchy and Schwarz, a pair weighs at most the product of these bounds. They need every mass above 0.
        sides.append((vectors, logs, logs + log_moment(2 * vectors) / 2 if masses.all() else np.zeros(len(logs))))
    for margin in (45.0, 90.0, 300.0, math.inf):
        kept = [bounds >= bounds.max() - margin for _, _, bounds in sides]
        left, left_logs, _ = (array[kept[0]] for array in sides[0])
        right, right_logs, _ = (array[kept[1]] for array in sides[1])
        low = left.min(axis=0) + right.min(axis=0)
        shape = (left.max(axis=0) + right.max(axis=0) - low + 1).astype(float)
        if 10 * len(left) * len(right) > work or np.log(shape).sum() + math.log(len(types)) > math.log(5 * _MOST_CELLS):
            raise TooManyComponents
        strides = (np.cumprod(shape) / shape).astype(np.int64)
        vectors = (np.arange(int(shape.prod()))[:, None] // strides % shape.astype(int) + low).astype(np.int32)
        places = [(side - side.min(axis=0)) @ strides for side in (left, right)]
        weights, scale = _pair_up(places[0], left_logs, places[1], right_logs, log_moment(vectors))
        wholes = [logsumexp(bounds) for _, _, bounds in sides]
        lost = max(logsumexp(np.r_[-np.inf, sides[i][2][~kept[i]]]) + wholes[1 - i] for i in (0, 1))
        if lost < scale + math.log(1e-12 * weights.sum()):
            break
    return Components(types, vectors[weights > 0], np.log(weights[weights > 0]))


@jit
def _uniformised(theta: float, wait: float, start: int) -> np.ndarray:
    """log d(start, ·) by a series of positive terms, for few lines or a short wait. It is empty if they overflow."""
    lost = np.arange(start + 1.0)
    rates = (start - lost) * (start - lost + theta - 1) / 2 * wait
    if rates[0] > 600:
        return np.empty(0)
    # The chance of losing j lines is divided by the product of their rates over j!, so that it cannot underflow.
    total = np.zeros(start + 1)
    term = np.zeros(start + 2)
    last = np.zeros(start + 2)
    total[0] = term[1] = 1.0
    idle = int(rates[0] + 9 * math.sqrt(rates[0]) + 20)
    for order in range(1, start + idle):
        term, last, share = last, term, 1 / order
        for j in range(np.uint64(max(order - idle, 0)), np.uint64(min(order, start) + 1)):
            after = j + np.uint64(1)
            term[after] = ((rates[0] - rates[j]) * last[after] + lost[j] * last[j]) * share
            total[j] += term[after]
    logs = np.empty(start + 1)
    log_scale = -rates[0]
    for k in range(start + 1):
        logs[start - k] = log_scale + math.log(total[k])
        log_scale += math.log(rates[k] / (k + 1))
    return logs


@jit
def _lower_rows(top: np.ndarray, theta: float, least: int) -> np.ndarray:
    """By Kolmogorov's two equations, λ_n d(n-1, l) = (λ_n - λ_l) d(n, l) + λ_{l+1} d(n, l+1), where nothing cancels."""
    table = np.full((len(top) - least, len(top)), -np.inf)
    row = top.copy()
    # The ratios of neighbours follow the same rule, and spare an exponential for each entry.
    ratios = np.exp(top[1:] - top[:-1])
    factors = np.empty(len(top))
    for n in range(len(top) - 1, least - 1, -1):
        for left in range(n + 1):
            table[n - least, left] = row[left]
        if n > least:
            each = 1 / (n * (n - 1 + theta))
            for left in range(n):
                rest, share = (n - left) * (n + left - 1 + theta), (left + 1) * (left + theta)
                factors[left] = (rest + share * ratios[left]) * each
                row[left] += math.log(factors[left])
            for left in range(n - 1):
                ratios[left] *= factors[left + 1] / factors[left]
    return table


@jit
def _observed(
    before: np.ndarray, logs: np.ndarray, types: np.ndarray, counts: np.ndarray, masses: np.ndarray, theta: float
) -> tuple[np.ndarray, np.ndarray]:
    """The vectors with a sample added, in more columns if it has new types, and the weights times its chance."""
    vectors = np.zeros((len(before), len(types)), np.int32)
    logs = logs.copy()
    added = counts[types] * (types != _POOL)
    for j in range(before.shape[1]):
        for i in range(len(before)):
            vectors[i, j] = before[i, j]
    levels, highs = _extents(vectors)
    factors = np.empty(levels.max() + 1)
    for level in range(len(factors)):
        factors[level] = math.lgamma(theta + level) - math.lgamma(theta + level + added.sum())
    for i in range(len(logs)):
        logs[i] += factors[np.uint64(levels[i])]
    for j in range(len(added)):
        if added[j]:
            for lines in range(highs[j] + 1):
                shape = masses[types[j]] + lines
                factors[lines] = math.lgamma(shape + added[j]) + (-math.lgamma(shape) if shape else math.log(theta))
            for i in range(len(logs)):
                logs[i] += factors[np.uint32(vectors[i, j])]
                vectors[i, j] += added[j]
    return vectors, logs


@jit
def _extents(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's level, and each type's greatest count."""
    levels, highs = np.zeros(len(vectors), np.int64), np.zeros(vectors.shape[1], np.int64)
    for j in range(len(highs)):
        high = 0
        for i in range(len(levels)):
            levels[i] += vectors[i, j]
            high = max(high, vectors[i, j])
        highs[j] = high
    return levels, highs


@jit
def advantage(masses: np.ndarray, later: np.ndarray) -> float:
    """About the most that the types seen later can favour a high level, as a logarithm."""
    return np.log1p(1 / masses[later & (masses > 0)]).sum()


@jit
def _reach(data: Observations, seen: np.ndarray, pooling: bool) -> int:
    """The most samples that the filter can take in, by a lower bound on each wait's box. It spares hopeless work."""
    theta, masses, times, counts = data
    highs = np.zeros(len(masses))
    for i in range(len(times) - 1):
        volume, forced = 1.0, 0
        for j in range(len(masses)):
            later = seen[-1, j] > seen[i, j]
            highs[j] = (highs[j] + counts[i, j]) * (later or not pooling)
            low = later and highs[j] > 0 and not masses[j]
            volume, forced = volume * (highs[j] + 1 - low), forced + low
        if volume > _MOST_CELLS:
            return i + 1
        # So many lines outlast the wait with a chance that is not negligible.
        lasting = math.sqrt(theta**2 / 4 + _NEGLIGIBLE / 2 / (times[i + 1] - times[i])) - theta / 2
        for j in range(len(masses)):
            highs[j] = min(highs[j], max(np.floor(lasting) - forced, 0.0))
    return len(times)


@jit
def _box(
    vectors: np.ndarray, types: np.ndarray, later: np.ndarray, masses: np.ndarray
) -> tuple[np.ndarray, _Box, int, int, float]:
    """The vectors' levels; the box below them; the least and the greatest level; and the work of a wait."""
    levels, sides = _extents(vectors)
    lows = np.zeros_like(sides)
    least = levels.min()
    most = levels.max()
    volume = 1.0
    axes = 0
    for j, kind in enumerate(types):
        # Mutation never brings back a value that has no mass in the base law, so one seen later must keep a line.
        lows[j] = kind != _POOL and later[kind] and not masses[kind]
        sides[j] += 1 - lows[j]
        volume, axes = volume * sides[j], axes + (sides[j] > 1)
    cells = np.zeros(most + 1, np.int64)
    work = 0.0
    if volume > _MOST_CELLS or (most - least + 1) * most > 2 * _MOST_CELLS:
        return levels, (lows, sides, cells), least, most, np.inf
    cells[lows.sum()] = 1
    for side in sides:
        for level in range(1, most + 1):
            cells[level] += cells[level - 1]
        for level in range(most, side - 1, -1):
            cells[level] -= cells[level - side]
    for level in range(most + 1):
        work += cells[level] * (100 + most - max(level, least)) * max(axes, 1)
    return levels, (lows, sides, cells), least, most, work


@jit
def _lattice(lows: np.ndarray, sides: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The box's vectors in order of level, the cell of each, and for each cell its place in that order."""
    vectors, cells = np.empty((ends[-1], len(sides)), np.int32), np.empty(ends[-1], np.int32)
    places = np.empty(np.prod(sides), np.int32)
    free = ends.copy()
    vector = lows.copy()
    level = lows.sum()
    for cell in range(len(places)):
        if level < len(ends):
            free[level] -= 1
            places[cell], cells[free[level]] = free[level], cell
            for j in range(len(sides)):
                vectors[free[level], j] = vector[j]
        for j in range(len(sides)):
            if vector[j] < lows[j] + sides[j] - 1:
                vector[j] += 1
                level += 1
                break
            vector[j] = lows[j]
            level -= sides[j] - 1
    return vectors, cells, places


@jit
def _spread(
    sources: np.ndarray, logs: np.ndarray, levels: np.ndarray, box: _Box, deaths: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mixture after a wait, by removing one line at a time.

    What came from level `most - c` stays apart in column c, with its own scale, as each has its own chances to stop.
    """
    lows, sides, counts = box
    most = len(counts) - 1
    columns = len(deaths)
    ends = np.cumsum(counts)
    vectors, cells, places = _lattice(lows, sides, ends)
    strides, highs = np.cumprod(sides) // sides, lows + sides - 1
    scales = np.full(columns, -1e300)
    weights = np.zeros(len(cells))
    tops = np.full(most + 1, -np.inf)
    for i in range(len(logs)):
        scales[most - levels[i]] = max(scales[most - levels[i]], logs[i])
    for i in range(len(logs)):
        cell = 0
        for j in range(len(sides)):
            cell += (sources[i, j] - lows[j]) * strides[j]
        weights[places[cell]] += math.exp(logs[i] - scales[most - levels[i]])
    above = np.zeros((0, 0))
    stops = np.empty(columns)
    for level in range(most, lows.sum() - 1, -1):
        end = ends[level]
        begin = end - counts[level]
        carried = above.shape[1]
        here = np.zeros((counts[level], min(carried + 1, columns)))
        each = 1 / (level + 1)
        for i in range(len(here)):
            at = np.uint64(begin + i)
            for j in range(len(sides) if carried else 0):
                if vectors[at, j] < highs[j]:
                    parent = np.uint64(places[np.uint64(cells[at] + strides[j])] - end)
                    share = (vectors[at, j] + 1) * each
                    for c in range(carried):
                        here[i, c] += share * above[parent, c]
            if carried < columns:
                here[i, carried] = weights[begin + i]
        if level % 16 == 0 and lows.any():
            # The lines that must survive drain the columns.
            for c, column in enumerate(here.T):
                total = column.sum() + 1e-300
                column /= total
                scales[c] += math.log(total)
        top = -1e300
        for c in range(here.shape[1]):
            top = max(top, scales[c] + deaths[columns - 1 - c, level])
        for c in range(here.shape[1]):
            log_stop = scales[c] + deaths[columns - 1 - c, level] - top
            stops[c] = math.exp(log_stop) if log_stop > -700 else 0.0  # An underflow is slow.
        stopped = np.dot(here, stops[: here.shape[1]])
        for i in range(len(here)):
            weights[begin + i] = top + math.log(stopped[i]) if stopped[i] > 0 else -np.inf
        above = here
        tops[level] = top + np.log(stopped.max())
    highest = np.flatnonzero(tops >= tops.max() - margin)[-1]
    return vectors[: ends[highest]], weights[: ends[highest]]


@jit
def _pair_up(
    left: np.ndarray, left_logs: np.ndarray, right: np.ndarray, right_logs: np.ndarray, moments: np.ndarray
) -> tuple[np.ndarray, float]:
    """The weight of each sum of two places, and the logarithm of the weights' unit."""
    top = -np.inf
    weights = np.zeros(len(moments))
    for i in range(len(left)):
        for k in range(len(right)):
            top = max(top, left_logs[i] + right_logs[k] + moments[left[i] + right[k]])
    for i in range(len(left)):
        for k in range(len(right)):
            log = left_logs[i] + right_logs[k] + moments[left[i] + right[k]] - top
            if log > -50:
                weights[left[i] + right[k]] += math.exp(log)
    return weights, top
