"""The likelihood of allele counts over time, on grids that are refined until they agree."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaln, ellipk, gammaln

from fvagents._support.compiled import jit
from fvagents._support.threads import on_one_thread
from fvagents.inference.series.diffusion import Forces, FrequencyGrid, Transitions, advance, grid_of, moves_by_size

TOLERANCE = 0.01
_STEPS = np.array([size << doubling for doubling in range(9) for size in (24, 32)])
_CHEAP_STEPS = 512
_CELLS_A_CALL = 50_000
_FEW_LOCI = 20
_MOST_REMEMBERED = 20_000
_MOST_SECONDS = 20.0  # by the plan's count, not the clock, for one series on one grid
_MOST_CELLS_KEPT = 30_000_000
# From a pool this many times larger than the reads, they are beta-binomial to well within the tolerance.
_LARGE_POOL = 30


class SizeHistory(NamedTuple):
    """The population's size as a multiple of n. It is `ratios[0]` at first, and takes the next at each of `changes`."""

    changes: np.ndarray = np.empty(0)
    ratios: np.ndarray = np.ones(1)

    def between(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These times with the changes among them, and the ratio in each gap."""
        times = np.union1d(times, self.changes[(times[0] < self.changes) & (self.changes < times[-1])])
        return times, self.ratios[np.searchsorted(self.changes, times[:-1], "right")]


@dataclass(eq=False)
class AlleleCounts:
    """Checked `counts` and `sizes`, as loci × replicates × times, at rising and distinct `generations`.

    `pools`, as replicates × times, has the gene copies behind each sample's reads, or infinity. A number as `start`
    is the frequency at the first generation. Otherwise each series starts at its own first sample, or with `same_start`
    all replicates start as one. The start then has the shape that the forces give, or a law of (frequencies, chances).
    """

    generations: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    pools: np.ndarray
    history: SizeHistory
    start: float | Literal["uniform"] | tuple[np.ndarray, np.ndarray] | None
    same_start: bool

    def __post_init__(self) -> None:
        generations, counts, sizes = self.generations, self.counts, self.sizes
        self.initial = self.start if isinstance(self.start, float) else None
        self.same_start &= self.initial is None and counts.shape[1] > 1
        self.duration = float(generations[-1] - generations[0])
        self.first = (sizes > 0).argmax(axis=2) * (self.initial is None)
        if self.same_start:
            self.first[:] = sizes.any(axis=1).argmax(axis=1)[:, None]
        # Under the default start nearly every series shows one allele only, whatever s is. Those are left out.
        varies = counts.any(axis=2) & (counts < sizes).any(axis=2)
        self._counted = np.asarray(varies if self.start is None else sizes.any(axis=2))
        if self.same_start:
            self._counted[:] = np.arange(counts.shape[1]) == 0  # The first replicate takes in the others.
        # The likelihood is carried from knot to knot. Those at which only the size changes have the column -1.
        knots, ratios = self.history.between(generations)
        gaps = np.diff(knots, prepend=knots[0])
        self._columns = np.where(np.isin(knots, generations), np.searchsorted(generations, knots), -1)
        self._drifts = gaps[1:] / ratios
        self._gaps = _by_ratio(gaps[1:], ratios)
        # Each stretch of one size runs back from its last knot. The first also takes in the first sample.
        edges = itertools.pairwise([0, *(np.flatnonzero(np.diff(ratios)) + 2), len(knots)])
        self._stretches = [(self._columns[begin:end], gaps[begin:end], ratios[end - 2]) for begin, end in edges]
        self._encode()
        # A known start makes the first samples' chance a constant. On a grid it could be too steep to interpolate.
        self.start_chances = np.ones(counts.shape[:2])
        self._uncertain_codes = self._codes
        if self.initial is not None:
            x = np.array([0, self.initial, 1 - self.initial, 1])
            self.start_chances = self._chances(np.arange(len(self._powers)), x)[self._codes[..., 0], 1]
            self._uncertain_codes = self._codes * (generations > generations[0])
        # The searches for n and for s, and the tests, ask for many of the same values.
        self._remembered: dict[tuple[object, ...], tuple[np.ndarray, np.ndarray] | None] = {}
        self._tables: dict[FrequencyGrid, tuple[np.ndarray, np.ndarray]] = {}

    def _encode(self) -> None:
        """Number the distinct samples, whose chances all loci share. The empty sample is 0."""
        radix = int(self.sizes.max()) + 1
        pools, which = np.unique(self.pools, return_inverse=True)
        keys = (self.counts * radix + self.sizes) * len(pools) + which.reshape(self.pools.shape)
        codes, keys = pd.factorize(np.r_[0, keys.ravel()])
        self._codes = codes[1:].reshape(self.counts.shape).astype(np.int32)
        self._pool = pools[keys % len(pools)]
        carriers, size = np.divmod(keys // len(pools), radix)
        self._powers = _powers(carriers, size)
        self._copies = size / (1 + np.maximum(size - 1, 0) / self._pool)
        seen = ((carriers + 2) / (size + 4))[self._codes]
        lowest = seen.min(axis=(1, 2), where=self.sizes > 0, initial=1)
        highest = seen.max(axis=(1, 2), where=self.sizes > 0, initial=0)
        central = np.minimum(np.maximum(lowest, 0.5), highest)
        # The greatest sin u that a locus visits.
        self._extent = 2 * np.sqrt(central * (1 - central))

    def copies(self, loci: np.ndarray) -> np.ndarray:
        """For each sample of these loci, the size of a binomial one that is as precise."""
        return self._copies[self._codes[loci]]

    def minor_copies(self, loci: np.ndarray, n: np.ndarray) -> np.ndarray:
        """For each locus, about how many independent copies of the rarer allele are seen at the end of its series.

        Kalman's filter gives the last frequency and its precision. Copies that share an ancestor since the start
        count as one.
        """
        copies = self.copies(loci)
        seen = self.counts[loci] / np.maximum(self.sizes[loci], 1)
        drifts = np.r_[0, np.cumsum(self._drifts)][self._columns >= 0]
        x, precision, latest = np.zeros((3, *copies.shape[:2]))
        for time, drift in enumerate(drifts.tolist()):
            sampled = copies[..., time] > 0
            precision = precision / (1 + precision * sampled * (drift - latest) / n[:, None]) + copies[..., time]
            x += (seen[..., time] - x) * copies[..., time] / np.maximum(precision, 1e-300)
            latest[sampled] = drift
        shared = np.maximum(latest - drifts[self.first[loci]], 0) / (2 * n[:, None])
        return (np.minimum(x, 1 - x) * precision / (1 + precision * shared)).sum(axis=1)

    def forget(self) -> None:
        """Free the memory that only a search needs."""
        self._tables.clear()

    @on_one_thread
    def log_likelihood(
        self, loci: np.ndarray, forces: Forces, floor: np.ndarray | float = -math.inf, *, thorough: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood of each of these loci, and its change from the grid before, which bounds its error.

        A value that two grids put below `floor` is refined no further; with `thorough`, only while that is cheap.
        """
        values = np.full(len(loci), np.nan)
        errors = np.full(len(loci), np.inf)
        of_start = np.log(np.maximum(self.start_chances[loci], 1e-300)).sum(axis=1)
        floor = floor - of_start
        focuses, levels = self._first_grids(loci, forces)
        for focus in np.unique(focuses).tolist():
            waiting = focuses == focus
            for refinement, level in enumerate(range(levels[waiting].min(), len(_STEPS))):
                rows = np.flatnonzero(waiting & (levels <= level))
                if not len(rows):
                    continue
                grid = grid_of(int(_STEPS[level]), focus)
                key = forces, focus, level, refinement, loci[rows].tobytes()
                found = self._remembered.get(key) or self._on_grid(loci[rows], forces, grid, refinement)
                if len(rows) <= _FEW_LOCI and len(self._remembered) < _MOST_REMEMBERED:
                    self._remembered[key] = found
                if found is None:
                    break
                new, positive = found
                errors[rows] = np.where(positive & ~np.isnan(values[rows]), np.abs(new - values[rows]), np.inf)
                done = errors[rows] < TOLERANCE / 2
                if not thorough or _STEPS[level] >= _CHEAP_STEPS:
                    done |= np.maximum(new, values[rows]) < floor[rows]
                values[rows] = new
                waiting[rows[done]] = False
                if not waiting.any():
                    break
        return values + of_start, np.where(self.start_chances[loci].all(axis=1), errors, np.inf)

    @on_one_thread
    def smoothed(self, locus: int, forces: Forces, generations: np.ndarray, tail: float) -> np.ndarray:
        """The mean frequency and its two quantiles given all counts, as replicates × generations × 3.

        They are NaN before a series starts, and for one without samples.
        """
        (focus,), (level,) = self._first_grids(np.array([locus]), forces)
        summary = None
        for steps in _STEPS[min(max(level + 2, 6), len(_STEPS) - 1) :].tolist():
            before = summary
            summary = self._smoothed_on(locus, forces, generations, tail, grid_of(steps, focus))
            if steps >= 2 * _CHEAP_STEPS or (before is not None and not (np.abs(summary - before) > 1e-3).any()):
                break
        assert summary is not None
        if self.initial is not None:
            summary[:, generations == self.generations[0]] = self.initial
        return summary

    def _first_grids(self, loci: np.ndarray, forces: Forces) -> tuple[np.ndarray, np.ndarray]:
        """For each locus, the grid's focus, and the coarsest level that can resolve what the samples tell."""
        precision = _precision(self._codes, self._copies, loci, self._columns, self._drifts / forces.n, self.same_start)
        extent = self._extent[loci]
        strength = abs(forces.s) + 1e-100
        # Selection presses the likelihood into a layer at one end, until drift stops it.
        layer = np.maximum(np.sqrt(precision / (forces.n * strength)), math.exp(-strength * self.duration / 2))
        focus = 2 * 4.0 ** np.rint(np.log2(np.maximum(np.minimum(layer, extent), 1e-4)) / 2)
        m = 1 / (1 + focus**2)
        steps = 2 * ellipk(m) * np.sqrt((1 - m + m * extent**2) * precision) / 1.4
        h = forces.dominance
        if h is not None and not 0 <= h <= 1 and forces.s * (1 - 2 * h) > 0:
            # An unstable balance makes a cliff in the likelihood, which coarse grids can agree on and both misplace.
            rate = forces.s * h * (h - 1) / (1 - 2 * h)
            cliff = np.minimum(2 * rate * forces.n, precision * math.exp(min(2 * rate * self.duration, 50)))
            steps = np.maximum(steps, np.minimum(2 * ellipk(m) * np.sqrt(cliff), _CHEAP_STEPS))
        return focus, np.minimum(np.searchsorted(_STEPS, steps), len(_STEPS) - 2)

    def _chances(self, codes: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The chance of each of these samples at each frequency."""
        chances = np.empty((len(codes), len(x)))
        for pool in np.unique(self._pool[codes]).tolist():
            rows = self._pool[codes] == pool
            chances[rows] = _chances_of_reads(self._powers[codes[rows]], pool, x)
        return chances

    def _start(self, forces: Forces, grid: FrequencyGrid) -> np.ndarray:
        law = self.start if self.initial is None else (np.array([self.initial]), np.ones(1))
        return grid.weights_at(*law) if isinstance(law, tuple) else grid.beta_weights(*forces.start)

    def _on_grid(
        self, loci: np.ndarray, forces: Forces, grid: FrequencyGrid, refinement: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """log |likelihood| and whether the likelihood came out positive; None if that would take too long."""
        replicates = self.counts.shape[1]
        series = len(loci) * replicates
        moves = moves_by_size(grid, forces, self._gaps, series, refinement, _MOST_SECONDS * series)
        if not moves:
            return None
        start = self._start(forces, grid)
        totals = np.empty((len(loci), replicates))
        scales = np.zeros_like(totals)
        at_once = max(max(_CELLS_A_CALL // len(grid.x), 32) // replicates, 1)  # They fit the processor's cache.
        for begin in range(0, len(loci), at_once):
            part = slice(begin, begin + at_once)
            codes, chances = self._table(self._uncertain_codes[loci[part]].reshape(-1, len(self.generations)), grid)
            first = self.first[loci[part]].ravel()
            future = np.ones((len(codes), len(start)))
            begun = np.empty_like(future)
            logs = scales[part].ravel()  # a view, which the kernels add to
            for columns, gaps, ratio in reversed(self._stretches):
                future = _backward(future, logs, begun, codes, chances, first, columns, gaps, moves[ratio])
            if self.same_start:
                _join_replicates(begun, logs, replicates)
            totals[part] = (begun @ start).reshape(-1, replicates)
        counted = self._counted[loci]
        scales += np.log(np.maximum(np.abs(totals), 1e-300))
        return scales.sum(axis=1, where=counted), np.all(totals > 1e-300, axis=1, where=counted)

    def _table(self, codes: np.ndarray, grid: FrequencyGrid) -> tuple[np.ndarray, np.ndarray]:
        """These samples' rows in a table of their chances, and that table."""
        cells = len(self._powers) * len(grid.x)
        if cells > _MOST_CELLS_KEPT:
            used, places = np.unique(codes, return_inverse=True)
            return places.reshape(codes.shape).astype(np.int32), self._chances(used, grid.x)
        if grid not in self._tables:
            while cells + sum(table.size for table, _ in self._tables.values()) > 2 * _MOST_CELLS_KEPT:
                del self._tables[next(iter(self._tables))]
            self._tables[grid] = np.empty((len(self._powers), len(grid.x))), np.zeros(len(self._powers), bool)
        table, known = self._tables[grid]
        if not known.all() and len(new := np.unique(codes[~known[codes]])):
            # Filling it all at once spares the later calls this check.
            new = np.flatnonzero(~known) if cells < 20 * _CELLS_A_CALL else new
            table[new] = self._chances(new, grid.x)
            known[new] = True
        return codes, table

    def _smoothed_on(
        self, locus: int, forces: Forces, generations: np.ndarray, tail: float, grid: FrequencyGrid
    ) -> np.ndarray:
        times, ratios = self.history.between(np.union1d(self.generations, generations))
        gaps = np.diff(times)
        replicates = self.counts.shape[1]
        backward = moves_by_size(grid, forces, _by_ratio(gaps, ratios), replicates, 4, math.inf)
        forward = {ratio: moves.transposed() for ratio, moves in backward.items()}
        chances = np.ones((len(times), replicates, len(grid.x)))
        sampled = self._chances(self._uncertain_codes[locus].T.ravel(), grid.x)
        chances[np.searchsorted(times, self.generations)] = sampled.reshape(-1, replicates, len(grid.x))
        future = np.ones_like(chances)
        for i in reversed(range(len(gaps))):
            future[i] = advance(_scaled(future[i + 1] * chances[i + 1]), gaps[i], backward[ratios[i]])
        first = np.searchsorted(times, self.generations[self.first[locus]])
        start = np.tile(self._start(forces, grid), (replicates, 1))
        if self.same_start:
            told = _scaled(future[first[0]] * chances[first[0]])
            start *= [np.delete(told, replicate, axis=0).prod(axis=0) for replicate in range(replicates)]
        weights = np.empty_like(chances)
        past = start.copy()
        for i in range(len(times)):
            past[first == i] = start[first == i]
            past = _scaled(past * chances[i])
            weights[i] = past * future[i]
            if i < len(gaps):
                past = advance(past, gaps[i], forward[ratios[i]])
        weights = weights[np.searchsorted(times, generations)].swapaxes(0, 1)
        weights /= weights.sum(axis=2, keepdims=True)
        # A point's weight stands for the frequencies nearest to it.
        edges = np.r_[0, 0, (grid.x[1:-2] + grid.x[2:-1]) / 2, 1, 1]
        below = np.maximum.accumulate(np.cumsum(np.pad(weights, ((0, 0), (0, 0), (1, 0))), axis=2), axis=2)
        limits = np.apply_along_axis(lambda row: np.interp([tail, 1 - tail], row, edges), 2, below)
        summary = np.dstack([np.clip(weights @ grid.x, 0, 1), limits])
        summary[generations < times[first, None]] = np.nan
        if not self.same_start and self.initial is None:
            summary[~self.sizes[locus].any(axis=1)] = np.nan
        return summary


def _by_ratio(gaps: np.ndarray, ratios: np.ndarray) -> dict[float, np.ndarray]:
    return {ratio: gaps[ratios == ratio] for ratio in set(ratios.tolist())}


def _scaled(functions: np.ndarray) -> np.ndarray:
    return functions / np.abs(functions).max(axis=1, keepdims=True)


def _powers(carriers: np.ndarray, size: np.ndarray) -> np.ndarray:
    """For each sample: the powers of x and of 1 - x in its chance, and the log of the binomial coefficient."""
    choices = gammaln(size + 1) - gammaln(carriers + 1) - gammaln(size - carriers + 1)
    return np.column_stack([carriers, size - carriers, choices])


def _binomial(powers: np.ndarray, x: np.ndarray, least: float = -640) -> np.ndarray:
    """Each sample's chance at each frequency, or 0 if its log is below `least`. x is symmetric, from 0 to 1."""
    # The finite stand-in for log 0 vanishes when a count of 0 multiplies it.
    log_x = np.concatenate([[-1e30], np.log(x[1:])])
    logs = powers @ np.array([log_x, log_x[::-1], np.ones(len(x))])
    return np.exp(logs, out=np.zeros_like(logs), where=logs > least)


def _chances_of_reads(powers: np.ndarray, pool: float, x: np.ndarray) -> np.ndarray:
    """The same for reads that are drawn, with replacement, from a binomial sample of `pool` copies."""
    if math.isinf(pool):
        return _binomial(powers, x)
    if pool > _LARGE_POOL * powers[:, :2].sum(axis=1).max():
        a = (pool - 1) * x + 1e-300
        logs = betaln(powers[:, :1] + a, powers[:, 1:2] + a[::-1]) - betaln(a, a[::-1]) + powers[:, 2:]
        return np.exp(logs, out=np.zeros_like(logs), where=logs > -640)
    carriers = np.arange(pool + 1)
    drawn = _binomial(_powers(carriers, np.array(pool)), x, -320)
    parts = np.array_split(powers, math.ceil(len(powers) * pool / (20 * _CELLS_A_CALL)))
    return np.vstack([_binomial(part, carriers / pool, -320) @ drawn for part in parts])


@jit
def _precision(
    codes: np.ndarray, copies: np.ndarray, loci: np.ndarray, columns: np.ndarray, drifts: np.ndarray, same_start: bool
) -> np.ndarray:
    """The greatest 1/variance of the angle that the samples reach, by Kalman's filter run backward."""
    greatest = np.ones(len(loci))
    for row in range(len(loci)):
        at_start = 0.0
        for replicate in range(codes.shape[1]):
            precision = 0.0
            for i in range(len(drifts), -1, -1):
                if columns[i] >= 0:
                    precision += copies[codes[loci[row], replicate, columns[i]]]
                greatest[row] = max(greatest[row], precision)
                if i:
                    precision /= 1 + precision * drifts[i - 1]
            at_start += precision
        if same_start:
            greatest[row] = max(greatest[row], at_start)
    return greatest


@jit
def _backward(
    future: np.ndarray,
    scales: np.ndarray,
    begun: np.ndarray,
    codes: np.ndarray,
    chances: np.ndarray,
    first: np.ndarray,
    columns: np.ndarray,
    gaps: np.ndarray,
    moves: Transitions,
) -> np.ndarray:
    """Carry the chance of the later samples, as a function of the frequency, back over these knots and their gaps.

    The function at each series's start goes into `begun`, and the logs of the factors taken out of it into `scales`.
    """
    size = future.shape[1]
    for knot in range(len(columns) - 1, -1, -1):
        column = columns[knot]
        for row in range(len(codes)):
            if column < first[row]:
                continue
            values, chance = future[row], chances[codes[row, column]]
            large = 0
            for i in range(size):
                values[i] *= chance[i]
                large += abs(values[i]) > 1e-10
            if not large:
                scales[row] += _rescale(values)
            if column == first[row]:
                for i in range(size):
                    begun[row, i] = values[i]
        if gaps[knot]:
            future = advance(future, gaps[knot], moves)
    return future


@jit
def _join_replicates(begun: np.ndarray, scales: np.ndarray, replicates: int) -> None:
    """Multiply the function of each locus's first replicate by those of the others."""
    for first in range(0, len(begun), replicates):
        for row in range(first + 1, first + replicates):
            for i in range(begun.shape[1]):
                begun[first, i] *= begun[row, i]
            scales[first] += scales[row] + _rescale(begun[first])


@jit
def _rescale(values: np.ndarray) -> float:
    """Divide by the greatest value, and return its log."""
    top = 1e-300
    for i in range(len(values)):
        top = max(top, abs(values[i]))
    for i in range(len(values)):
        values[i] /= top
    return math.log(top)
