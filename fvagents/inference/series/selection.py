"""Estimating selection from the counts of an allele over time."""

import math
from collections.abc import Hashable, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc, chdtri

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents.inference.series.guesses import observations
from fvagents.inference.series.likelihood import TOLERANCE, AlleleCounts
from fvagents.inference.series.population_size import Sizes, shared_size, sizes_of_each
from fvagents.inference.series.profiles import DOMINANCE, LARGEST_S, ImpatientProfiles, N, Profiles, S
from fvagents.inference.series.search import Curves, lattice_step
from fvagents.inference.series.selection_fit import SelectionFit, Settings
from fvagents.theory.numerics.law import numbers

LARGEST_SAMPLE = 10**6
LONGEST_SERIES = 1e7
_LOCI_A_SEARCH = 25_000
# Beyond this fall of the log likelihood, at p = 1e-23, the neutral one is refined only while that is cheap.
_DECISIVE = 50


def fit_selection(
    generations: ArrayLike,
    counts: ArrayLike,
    sizes: ArrayLike,
    n: float | Literal["each"] | None = None,
    dominance: float | Literal["fit"] | None = None,
    *,
    initial: float | None = None,
    mutation: tuple[float, float] = (0, 0),
    level: float = 0.95,
    loci: Sequence[Hashable] | None = None,
) -> SelectionFit:
    """Estimate the selection coefficient s of an allele from its counts in samples over time.

    The frequency follows the Wright-Fisher diffusion, and each sample is binomial. Every locus gets its own s.

    Args:
        generations: When each sample was taken, counted forward; negate times before the present. Samples of one
            generation are pooled.
        counts: The copies of the allele in each sample, for one locus or as loci × times. NaN is a missing sample.
        sizes: The gene copies in each sample: one number, one for each time, or one for each count.
        n: The gene copies in the population, which is 2Ne for diploids. None estimates one n from all loci, and
            "each" estimates one for each locus.
        dominance: None for haploids, with fitnesses 1 and 1 + s. A number h gives diploids the fitnesses 1, 1 + hs
            and 1 + s, and "fit" estimates h between 0 and 1.
        initial: The frequency at the first generation, if it is known. By default it is uniform at the first sample.
        mutation: The chances, for a copy in a generation, of mutating to the allele and away from it.
        level: The level of every interval.
        loci: The loci's names. By default they are the index of `counts` if that is a DataFrame, or else 0, 1, ...

    Returns:
        A `SelectionFit`, with `s`, `s_interval`, `p_value`, `n`, `trajectory` and more.

    Example:
        >>> fit = fit_selection([0, 10, 20, 30], [10, 22, 41, 65], 100, n=1000)
        >>> round(fit.s, 2), fit.p_value < 1e-6
        (0.09, True)
    """
    level = checks.number("level", level, least=0.5, most=1 - 1e-9)
    if initial is not None:
        initial = checks.number("initial", initial, least=1e-9, most=1 - 1e-9)
    data = AlleleCounts(*_checked_counts(generations, counts, sizes), initial)
    profiles = Profiles(data, *_checked_forces(dominance, mutation))
    if n is None or isinstance(n, str):
        checks.choice("n, unless it is a number,", n, [None, "each"])
    else:
        n = checks.number("n", n, least=2, most=1e15)
    if loci is None and isinstance(counts, pd.DataFrame):
        loci = list(counts.index)
    names = pd.Index(range(len(data.counts)) if loci is None else loci, name="locus", tupleize_cols=False)
    if len(names) != len(data.counts):
        raise InputError(f"loci must name each of the {len(data.counts):,} loci; it has {len(names):,} names")

    notes, drop = _uninformative(data), float(chdtri(1, 1 - level)) / 2
    size, source = (Sizes.known(n), "given") if isinstance(n, float) else (None, "each")
    if n is None and np.count_nonzero(notes == "") > 1:
        size, source = shared_size(profiles, np.flatnonzero(notes == ""), drop)
    elif size is None:
        short = np.count_nonzero(observations(data, np.arange(len(notes)))[1], axis=1) < 3
        notes[short & (notes == "")] = "no information: two times cannot tell selection from drift; give n"
    columns = ["s", "s_low", "s_high", "p_value", "n", "n_low", "n_high"]
    columns += ["dominance", "dominance_low", "dominance_high"] * (DOMINANCE in profiles.free)
    table = pd.DataFrame(np.nan, names, [*columns, "log_likelihood", "error"])
    usable, points = np.flatnonzero(notes == ""), np.full((len(names), 3), np.nan)
    at_once = _LOCI_A_SEARCH if size and size.nodes.size == 1 else _LOCI_A_SEARCH // 5
    impatient = ImpatientProfiles(profiles)
    for begin in range(0, len(usable), at_once):
        part = usable[begin : begin + at_once]
        points[part], found = _search(impatient, part, size or sizes_of_each(profiles, part, drop), drop)
        table.iloc[part] = np.column_stack(np.broadcast_arrays(*(found[column] for column in table.columns)))
    if size:
        table[["n", "n_low", "n_high"]] = [n, np.nan, np.nan] if n else profiles.value(N, size.limits[0])
    notes[np.isinf(table["s"])] = f"only a bound: the likelihood does not fall again by |s| = {LARGEST_S:g}"
    notes[np.isneginf(table["s_low"]) & np.isposinf(table["s_high"])] = "no information: the counts fit every s"
    failed = usable[~(table["error"].to_numpy()[usable] < TOLERANCE)]
    notes[failed] = "no estimate: the counts are too unlikely for the finest grid; n may be too large"
    table.iloc[failed, :4] = table.iloc[failed, 7:-1] = points[failed] = np.nan
    table["note"] = notes
    shares_n = n != "each"
    return SelectionFit(table, profiles, points, Settings(level, np.ndim(counts) == 1, shares_n, source))


def _search(profiles: Profiles, loci: np.ndarray, size: Sizes, drop: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The coordinates of the estimates, and the table's columns."""
    points, limits, found = np.zeros((len(loci), 3)), {N: list(size.limits.T)}, {}
    points[:, N] = size.used
    for axis in profiles.free:
        estimate = profiles.curves(
            axis, [other for other in profiles.free if other != axis], loci, points, drop
        ).estimate()
        limits[axis] = [estimate.at, estimate.low, estimate.high]
        points[:, axis], found["log_likelihood"] = np.clip(estimate.at, *profiles.ends[axis]), estimate.height
    # The error is taken at a point nearby that loci share.
    step = lattice_step((limits[S][2] - limits[S][1]) / 8)
    nearby = np.column_stack([np.rint(points[:, S] / step) * step, np.rint(16 * points[:, 1:]) / 16])
    found["error"] = profiles.at(loci, nearby, -np.inf)[1]
    tests = _Tests(profiles, loci, size, found["log_likelihood"])
    found["p_value"] = tests.of_neutrality()
    if size.nodes.shape[1] > 1:
        limits[S][1:] = tests.interval(points[:, S], 4 * step, drop)
    for axis, coordinates in limits.items():
        for suffix, each in zip(("", "_low", "_high"), coordinates, strict=True):
            found[("s", "n", "dominance")[axis] + suffix] = profiles.value(axis, each)
    return points, found


class _Tests:
    """Likelihood-ratio tests of values of s, whose p-values are averaged over the posterior of n.

    That is what Student's t does for a normal mean. Profiling n out instead gives intervals that are far too short.
    """

    def __init__(self, profiles: Profiles, loci: np.ndarray, size: Sizes, best: np.ndarray) -> None:
        shape = len(loci), size.nodes.shape[1]
        self._profiles, self._count = profiles, len(loci)
        weights, nodes = np.broadcast_to(size.weights, shape), np.broadcast_to(size.nodes, shape)
        # From here on, arrays have an entry for each pair of a locus and a size.
        self._rows, columns = np.nonzero(weights > 1e-24)
        self._loci, self._weights = loci[self._rows], weights[self._rows, columns]
        self._points = np.outer(nodes[self._rows, columns], np.eye(3)[N])
        self._best = (
            best if shape[1] == 1 else profiles.highest(profiles.free, self._loci, self._points, best[self._rows] - 70)
        )

    def of_neutrality(self) -> np.ndarray:
        """The p-value of s = 0, where the dominance has no effect."""
        neutral = self._profiles.at(self._loci, self._points, self._best - _DECISIVE, thorough=True)[0]
        chances = chdtrc(len(self._profiles.free), 2 * np.maximum(self._best - neutral, 0))
        return np.minimum(np.bincount(self._rows, self._weights * chances), 1)

    def interval(self, start: np.ndarray, width: np.ndarray, drop: float) -> list[np.ndarray]:
        """The coordinates of the least and the greatest s that are not rejected."""
        matters = self._weights > 1e-3 * chdtrc(1, 2 * drop)

        def evaluate(curves: np.ndarray, coordinates: np.ndarray, _: np.ndarray) -> np.ndarray:
            s = np.full(self._count, np.nan)
            s[curves] = coordinates
            pairs = np.flatnonzero(matters & ~np.isnan(s[self._rows]))
            points, best = self._points[pairs] + np.outer(s[self._rows[pairs]], np.eye(3)[S]), self._best[pairs]
            values = self._profiles.highest(self._profiles.free[1:], self._loci[pairs], points, best - drop - 6)
            chances = self._weights[pairs] * chdtrc(1, 2 * np.maximum(best - values, 0))
            return -chdtri(1, np.clip(np.bincount(self._rows[pairs], chances)[curves], 1e-300, 1)) / 2

        found = Curves(evaluate, start, self._profiles.ends[S], drop, width).estimate(bend=np.inf, top=0)
        return [found.low, found.high]


def _uninformative(data: AlleleCounts) -> np.ndarray:
    """For each locus, why it tells nothing about s, or an empty text."""
    notes = np.full(len(data.counts), "", object)
    if data.initial is None:
        notes[(data.counts == 0).all(axis=1)] = "no information: the allele was never seen"
        notes[(data.counts == data.sizes).all(axis=1)] = "no information: no other allele was seen"
        notes[(data.sizes > 0).sum(axis=1) < 2] = "no information: it was sampled at fewer than two times"
    else:
        notes[~data.sizes[:, 1:].any(axis=1)] = "no information: it was not sampled after the start"
    return notes


def _checked_forces(dominance: object, mutation: tuple[float, float]) -> tuple[float | None, tuple[float, float]]:
    """The dominance, which is NaN if it is to be estimated, and the chances of mutation."""
    h = None
    if isinstance(dominance, str):
        checks.choice("dominance, unless it is a number,", dominance, [None, "fit"])
        h = math.nan
    elif dominance is not None:
        h = checks.number("dominance", dominance, least=-10, most=10)
    rates = checks.table("mutation, the chances to the allele and away from it,", mutation)
    if len(rates) != 2 or rates.min() < 0 or rates.max() > 0.1:
        raise InputError(f"mutation must be two chances from 0 to 0.1, to the allele and away from it; got {mutation}")
    return h, (float(rates[0]), float(rates[1]))


def _checked_counts(
    generations: ArrayLike, counts: ArrayLike, sizes: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rising, distinct generations, with counts and sizes as loci × times. A missing sample has size 0."""
    times = checks.table("generations", generations)
    carriers, totals = np.atleast_2d(numbers("counts", counts)), numbers("sizes", sizes)
    if np.ndim(counts) not in (1, 2) or carriers.shape[1] != len(times) or not len(carriers):
        raise InputError(
            f"counts must hold a count for each of the {len(times)} generations, for one locus or as loci × times; "
            f"its shape is {np.shape(counts)}"
        )
    try:
        totals = np.broadcast_to(totals, carriers.shape)
    except ValueError:
        raise InputError(
            f"sizes must be one number, one for each generation, or one for each count; its shape is {totals.shape}"
        ) from None
    missing = np.isnan(carriers) | np.isnan(totals)
    carriers, totals = np.where(missing, 0, carriers), np.where(missing, 0, totals)
    for wrong, rule in (
        (totals > LARGEST_SAMPLE, f"sizes may be at most {LARGEST_SAMPLE:,}"),
        ((carriers < 0) | (carriers > totals), "a count must lie between 0 and its size"),
        ((np.rint(carriers) != carriers) | (np.rint(totals) != totals), "counts and sizes must be whole numbers"),
    ):
        if wrong.any():
            locus, time = np.argwhere(wrong)[0]
            place = f"locus {locus}, " * (len(carriers) > 1) + f"generation {times[time]:g}"
            raise InputError(f"{rule}; got {carriers[locus, time]:.10g} of {totals[locus, time]:.10g} at {place}")
    distinct = np.unique(times)
    if not 1e-3 <= distinct[-1] - distinct[0] <= LONGEST_SERIES:
        raise InputError(
            f"the samples must come from at least two times, 0.001 to {LONGEST_SERIES:,.0f} generations apart; "
            f"these span {distinct[-1] - distinct[0]:g}"
        )
    if (np.diff(times) <= 0).all():
        raise InputError(
            "generations are counted forward, and these fall. If they are generations ago, negate them; "
            "if the latest sample comes first, reverse the order"
        )
    order = np.argsort(times, kind="stable")
    starts = np.searchsorted(times[order], distinct)
    pooled = [np.add.reduceat(table[:, order].astype(np.int64), starts, axis=1) for table in (carriers, totals)]
    return distinct, pooled[0], pooled[1]
