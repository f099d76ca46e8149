"""The likelihood of allele counts over time, on grids that are refined until they agree."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import ellipk, gammaln

from fvagents._support.compiled import jit
from fvagents._support.threads import on_one_thread
from fvagents.inference.series.grid import Forces, Grid, grid_of
from fvagents.inference.series.transitions import Transitions, advance, plan, transitions, transposed

TOLERANCE = 0.01
_STEPS = np.array([size << doubling for doubling in range(9) for size in (24, 32)])
_CHEAP_STEPS = 512
_MOST_SECONDS = 20.0  # by the plan's count, not the clock, for one locus on one grid
_CELLS_A_CALL = 50_000
_FEW_LOCI, _MOST_REMEMBERED = 20, 20_000


class AlleleCounts:
    """Checked `counts` and `sizes`, as loci × times, at rising and distinct `generations`.

    The frequency is `initial` at the first generation, or with None uniform at each locus's own first sample.
    """

    def __init__(self, generations: np.ndarray, counts: np.ndarray, sizes: np.ndarray, initial: float | None) -> None:
        self.generations, self.counts, self.sizes, self.initial = generations, counts, sizes, initial
        self.gaps, self.duration = np.diff(generations), float(generations[-1] - generations[0])
        self.first = (sizes > 0).argmax(axis=1) * (initial is None)
        radix = int(sizes.max()) + 1
        pairs, codes = np.unique(counts.astype(np.int64) * radix + sizes, return_inverse=True)
        self._codes = codes.reshape(counts.shape).astype(np.int32)
        carriers, size = np.divmod(pairs, radix)
        choices = gammaln(size + 1) - gammaln(carriers + 1) - gammaln(size - carriers + 1)
        self._powers = np.column_stack([carriers, size - carriers, choices])
        seen = ((carriers + 2) / (size + 4))[self._codes]
        lowest, highest = seen.min(axis=1, where=sizes > 0, initial=1), seen.max(axis=1, where=sizes > 0, initial=0)
        central = np.minimum(np.maximum(lowest, 0.5), highest)
        # The greatest sin u that a locus visits.
        self._extent = 2 * np.sqrt(central * (1 - central))
        # The searches for n and for s, and the tests, ask for many of the same values.
        self._remembered: dict[tuple[object, ...], tuple[np.ndarray, np.ndarray] | None] = {}

    @on_one_thread
    def log_likelihood(
        self, loci: np.ndarray, forces: Forces, floor: np.ndarray | float = -math.inf, *, thorough: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood of each of these loci, and its change from the grid before, which bounds its error.

        A value that two grids put below `floor` is refined no further; with `thorough`, only while that is cheap.
        """
        values, errors = np.full(len(loci), np.nan), np.full(len(loci), np.inf)
        floor = np.broadcast_to(floor, len(loci))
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
                values[rows], waiting[rows[done]] = new, False
                if not waiting.any():
                    break
        return values, errors

    @on_one_thread
    def smoothed(self, locus: int, forces: Forces, generations: np.ndarray, tail: float) -> np.ndarray:
        """The mean frequency and its two quantiles, given all counts, in a row for each of these generations.

        Rows before the locus's start are NaN.
        """
        begin = self.generations[self.first[locus]]
        times = np.union1d(self.generations, generations)
        times = times[times >= begin]
        (focus,), (level,) = self._first_grids(np.array([locus]), forces)
        summary = None
        for steps in _STEPS[min(max(level + 2, 6), len(_STEPS) - 1) :].tolist():
            summary, before = self._smoothed_on(locus, forces, times, tail, grid_of(steps, focus)), summary
            if steps >= 2 * _CHEAP_STEPS or (before is not None and np.abs(summary - before).max() < 1e-3):
                break
        assert summary is not None
        if self.initial is not None:
            summary[0] = self.initial
        return np.where((generations >= begin)[:, None], summary[np.searchsorted(times, generations)], np.nan)

    def _first_grids(self, loci: np.ndarray, forces: Forces) -> tuple[np.ndarray, np.ndarray]:
        """For each locus, the grid's focus, and the coarsest level that can resolve what the samples tell."""
        precision, extent = _precision(self.sizes, loci, self.gaps / forces.n), self._extent[loci]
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

    def _chances(self, codes: np.ndarray, grid: Grid) -> np.ndarray:
        """The chance of each of these samples at each frequency."""
        logs = self._powers[codes] @ np.array([grid.log_x, grid.log_x[::-1], np.ones(len(grid.x))])
        return np.exp(logs, out=np.zeros_like(logs), where=logs > -640)

    def _on_grid(
        self, loci: np.ndarray, forces: Forces, grid: Grid, refinement: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """log |likelihood| and whether the likelihood came out positive; None if that would take too long."""
        band, start = grid.generator(forces), grid.start(self.initial)
        planned = plan(band, self.gaps, len(loci), _implicit_steps(forces, self.gaps, refinement))
        if planned.seconds > _MOST_SECONDS * len(loci):
            return None
        moves = transitions(band, self.gaps, len(loci), planned)
        logs, positive = np.empty(len(loci)), np.empty(len(loci), bool)
        for part, codes, chances in self._batches(loci, grid):
            _backward(codes, chances, self.first[loci[part]], self.gaps, moves, start, logs[part], positive[part])
        return logs, positive

    def _batches(self, loci: np.ndarray, grid: Grid) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of loci that fit the processor's cache, with their samples as rows of a table of chances."""
        count = max(_CELLS_A_CALL // len(grid.x), 32)
        few = len(self._powers) <= min(len(loci), 4 * count) * len(self.generations)
        table = self._chances(np.arange(len(self._powers)), grid) if few else None
        for begin in range(0, len(loci), count):
            part = slice(begin, begin + count)
            codes = self._codes[loci[part]]
            if table is None:
                used, places = np.unique(codes, return_inverse=True)
                yield part, places.reshape(codes.shape).astype(np.int32), self._chances(used, grid)
            else:
                yield part, codes, table

    def _smoothed_on(self, locus: int, forces: Forces, times: np.ndarray, tail: float, grid: Grid) -> np.ndarray:
        band, gaps, first = grid.generator(forces), np.diff(times), self.first[locus]
        chances = np.ones((len(times), len(grid.x)))
        chances[np.searchsorted(times, self.generations[first:])] = self._chances(self._codes[locus, first:], grid)
        planned = plan(band, gaps, 1, _implicit_steps(forces, gaps, 4))
        forward, backward = (transitions(way, gaps, 1, planned) for way in (transposed(band), band))
        weights, future = chances.copy(), np.ones(len(grid.x))
        weights[0] *= grid.start(self.initial)
        for i, gap in enumerate(gaps):
            weights[i + 1] *= advance(weights[i : i + 1] / np.abs(weights[i]).max(), gap, forward)[0]
        for i in reversed(range(len(gaps))):
            future *= chances[i + 1]
            future = advance(future[None] / np.abs(future).max(), gaps[i], backward)[0]
            weights[i] *= future
        weights /= weights.sum(axis=1, keepdims=True)
        # A point's weight stands for the frequencies nearest to it.
        edges = np.r_[0, 0, (grid.x[1:-2] + grid.x[2:-1]) / 2, 1, 1]
        below = np.maximum.accumulate(np.cumsum(np.pad(weights, ((0, 0), (1, 0))), axis=1), axis=1)
        limits = [np.interp([tail, 1 - tail], row, edges) for row in below]
        return np.column_stack([np.clip(weights @ grid.x, 0, 1), limits])


def _implicit_steps(forces: Forces, gaps: np.ndarray, refinement: int) -> int:
    """The implicit steps for a gap. They grow with each refinement, so that two grids also differ by their error."""
    gap, h = float(gaps.max()), forces.dominance
    push = abs(forces.s) * (1 if h is None else max(abs(h), abs(1 - h)))
    # In a step, selection may move the frequency by a part of the spread that drift gives it over the whole gap.
    return math.ceil((6 + push * math.sqrt(forces.n * gap) / 2) * 1.5**refinement)


@jit
def _precision(sizes: np.ndarray, loci: np.ndarray, drifts: np.ndarray) -> np.ndarray:
    """The greatest 1/variance of the angle that the samples reach, by Kalman's filter run backward."""
    greatest = np.ones(len(loci))
    for row in range(len(loci)):
        precision = 0.0
        for i in range(len(drifts), -1, -1):
            precision += sizes[loci[row], i]
            greatest[row] = max(greatest[row], precision)
            precision /= 1 + precision * drifts[i - 1]
    return greatest


@jit
def _backward(
    codes: np.ndarray,
    chances: np.ndarray,
    first: np.ndarray,
    gaps: np.ndarray,
    moves: Transitions,
    start: np.ndarray,
    logs: np.ndarray,
    positive: np.ndarray,
) -> None:
    """Carry the chance of the later samples, as a function of the frequency, back to each locus's start."""
    size = len(start)
    future, scales = np.ones((len(codes), size)), np.zeros(len(codes))
    for time in range(len(gaps), -1, -1):
        for row in range(len(codes)):
            values, chance = future[row], chances[codes[row, time]]
            large = 0
            for i in range(size):
                values[i] *= chance[i]
                large += abs(values[i]) > 1e-10
            if not large:
                top = 1e-300
                for i in range(size):
                    top = max(top, abs(values[i]))
                for i in range(size):
                    values[i] /= top
                scales[row] += math.log(top)
            if time == first[row]:
                total = 0.0
                for i in range(size):
                    total += start[i] * values[i]
                logs[row], positive[row] = scales[row] + math.log(max(abs(total), 1e-300)), total > 1e-300
        if time:
            future = advance(future, gaps[time - 1], moves)
