"""Estimating selection from the counts of an allele over time."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc, chdtri

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.interrupts import Progress
from fvagents.inference.series.curves import Curves, equal_rows, lattice_step
from fvagents.inference.series.likelihood import TOLERANCE, AlleleCounts, SizeHistory
from fvagents.inference.series.population_size import Sizes, shared_size, sizes_of_each, steps_seen
from fvagents.inference.series.search import DOMINANCE, LARGEST_S, ImpatientProfiles, N, Profiles, S
from fvagents.inference.series.selection_fit import SelectionFit
from fvagents.theory.numerics.law import numbers

LARGEST_SAMPLE = 10**6
LONGEST_SERIES = 1e7
MOST_CHANGES = 10_000
_LOCI_A_SEARCH = 25_000
_BEYOND_CHANCE = 30  # So many samples with both alleles do not all equal their first replicate's.
# Beyond this fall of the log likelihood, at p = 1e-23, the neutral one is refined only while that is cheap.
_DECISIVE = 50
# Degrees of freedom beyond the one of s, which were set with benchmarks/calibration.py. A path that ends in loss or
# fixation stops when it is furthest from its trend, which by the reflection principle doubles the chance of its
# likelihood ratio at s = 0. Where s opposes the loss, the bound is the chance of the loss itself, as for χ² with two.
_FREEDOM_OF_LOSS = 0.6
_FREEDOM_OF_OPPOSED_LOSS = 1.0
_FREEDOM_OF_DOMINANCE = 0.35  # At s = 0, h has no true value.
# The test of fit divides n by these, for as long as the likelihood rises.
_MORE_DRIFT = (1.5, 2.5, *(4.0**k for k in range(1, 25)))


def fit_selection(
    generations: ArrayLike,
    counts: ArrayLike,
    sizes: ArrayLike,
    n: float | Mapping[float, float] | Sequence[float] | Literal["each"] | None = None,
    dominance: float | Literal["fit"] | None = None,
    *,
    pool: ArrayLike | None = None,
    initial: float | Literal["uniform"] | None = None,
    same_start: bool = False,
    mutation: tuple[float, float] = (0, 0),
    level: float = 0.95,
    loci: Sequence[Hashable] | None = None,
) -> SelectionFit:
    """Estimate the selection coefficient s of an allele from its counts in samples over time.

    The frequency follows the Wright-Fisher diffusion, and each sample is binomial. Every locus gets its own s, which
    its replicates share.

    Args:
        generations: When each sample was taken, counted forward; negate times before the present. Samples of one
            generation are added up.
        counts: The copies of the allele in each sample: for one locus, as loci × times, or as loci × replicates ×
            times. NaN is a missing sample.
        sizes: The gene copies or the reads in each sample: one number, one for each time, or one for each count.
        n: The gene copies in the population, which is 2Ne for diploids. None estimates one n from all loci, and
            "each" estimates one for each locus. A size that changes is a mapping from a generation to the size from
            then on, as {0: 2000, 25: 100}, or a list with the size from each sample to the next.
        dominance: None for haploids, with fitnesses 1 and 1 + s. A number h gives diploids the fitnesses 1, 1 + hs
            and 1 + s, and "fit" estimates h between 0 and 1.
        pool: The gene copies that were sequenced together, if the counts are of reads: one number, one for each time,
            or replicates × times.
        initial: The frequency at the first generation, if it is known, or "uniform". By default its log odds are flat
            at the first sample, and an allele that is not seen there may also have arisen later.
        same_start: Whether the replicates were founded from one population at the time of the first sample. All
            samples of that time are then of the founders. By default each replicate has a start of its own, unless
            all begin with copies of one sample.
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
    if isinstance(initial, str):
        checks.choice("initial, unless it is a number,", initial, [None, "uniform"])
    elif initial is not None:
        initial = checks.number("initial", initial, least=1e-9, most=1 - 1e-9)
    times = checks.table("generations", generations)
    samples = _checked_samples(times, counts, sizes, pool)
    given, history = _checked_size(n, times)
    same_start = checks.flag("same_start", same_start) | _count_founders_once(*samples[1:3])
    data = AlleleCounts(*samples, history, initial, same_start)
    profiles = Profiles(data, *_checked_forces(dominance, mutation))
    if loci is None and isinstance(counts, pd.DataFrame):
        loci = list(counts.index)
    names = pd.Index(range(len(data.counts)) if loci is None else loci, name="locus", tupleize_cols=False)
    if len(names) != len(data.counts):
        raise InputError(f"loci must name each of the {len(data.counts):,} loci; it has {len(names):,} names")

    notes = _uninformative(data)
    usable = np.flatnonzero((notes == "") & data.start_chances.all(axis=1))
    size, source = (Sizes.known(given), "given") if given else (None, "each")
    if n is None and len(usable) > 1:
        with Progress(None, "likelihoods") as report:
            size, source = shared_size(replace(profiles, report=report), usable, _drop(level))
    elif size is None:
        is_short = steps_seen(data, usable) < 2
        notes[usable[is_short]] = "no information: two times cannot tell selection from drift; give n"
        usable = usable[~is_short]
    table, points = _estimates(profiles, usable, size, level)
    if size:
        table[["n", "n_low", "n_high"]] = [given, np.nan, np.nan] if given else profiles.value(N, size.limits[0])
    notes[np.isinf(table["s"])] = f"only a bound: the likelihood does not fall again by |s| = {LARGEST_S:g}"
    notes[np.isneginf(table["s_low"]) & np.isposinf(table["s_high"])] = "no information: the counts fit every s"
    notes[table["fit_p_value"] * len(usable) < 0.01] = (
        "a bad fit: no constant s explains the counts; s changes, or n is too large, or the samples are noisier"
    )
    failed = usable[~(table["error"].to_numpy()[usable] < TOLERANCE)]
    notes[failed] = "no estimate: the counts are too unlikely for the finest grid; n may be too large"
    notes[data.start_chances.min(axis=1) < 1e-9] = "a bad fit: the first sample contradicts the given initial frequency"
    table.iloc[failed, :4] = table.iloc[failed, 7:-1] = points[failed] = np.nan
    table["note"] = notes
    table.index = names
    data.forget()
    shares_n = not isinstance(n, str)
    return SelectionFit(table, level, profiles, points, np.arange(len(table)), np.ndim(counts) == 1, shares_n, source)


def _drop(level: float, freedom: np.ndarray | float = 1) -> Any:
    """The fall of the log likelihood at the ends of an interval."""
    return chdtri(freedom, 1 - level) / 2


def _estimates(
    profiles: Profiles, loci: np.ndarray, size: Sizes | None, level: float
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table and the coordinates of the estimates, with NaN for the other loci. With no size, each has its own."""
    columns = ["s", "s_low", "s_high", "p_value", "n", "n_low", "n_high"]
    columns += ["dominance", "dominance_low", "dominance_high"] * (DOMINANCE in profiles.free)
    columns += ["log_likelihood", "fit_p_value", "error"]
    table = np.full((len(profiles.data.counts), len(columns)), np.nan)
    points = np.full((len(table), 3), np.nan)
    at_once = _LOCI_A_SEARCH if size and size.nodes.size == 1 else _LOCI_A_SEARCH // 5
    by_loci = len(loci) > at_once
    with Progress(len(loci), "loci") if by_loci else Progress(None, "likelihoods") as report:
        for begin in range(0, len(loci), at_once):
            part = loci[begin : begin + at_once]
            shown = replace(profiles, report=(lambda _: report(begin)) if by_loci else report)  # noqa: B023
            sizes = size or sizes_of_each(shown, part, _drop(level))
            points[part], found = _search(ImpatientProfiles(shown), part, sizes, level)
            found["fit_p_value"] = found["fit_p_value"] if size else np.full(len(part), np.nan)
            table[part] = np.column_stack(np.broadcast_arrays(*(found[column] for column in columns)))
    return pd.DataFrame(table, columns=columns), points


def _search(
    profiles: Profiles, loci: np.ndarray, size: Sizes, level: float
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The coordinates of the estimates, and the table's columns."""
    points = np.zeros((len(loci), 3))
    points[:, N] = size.used
    limits = {N: list(size.limits.T)}
    loss = 1 / (1 + profiles.data.minor_copies(loci, profiles.value(N, points[:, N])))
    least = 1 + _FREEDOM_OF_DOMINANCE * (DOMINANCE in profiles.free)
    freedom = least + _FREEDOM_OF_LOSS * loss
    drop, wide = _drop(level, freedom), _drop(level, least + _FREEDOM_OF_OPPOSED_LOSS * loss)
    curves = profiles.curves(S, profiles.free[1:], loci, points, wide)
    at, height = curves.summit()
    tests = _Tests(profiles, loci, size, height, freedom)
    found = {"log_likelihood": height, "p_value": tests.of_neutrality()}
    # Up to s = 0 the interval has the law of the test, so the two give one answer.
    opposed = (found["p_value"] >= 1 - level) * -np.sign(at)
    limits[S] = [at, *(curves.crossing(height, side, np.where(opposed == side, wide, drop)) for side in (-1, 1))]
    if DOMINANCE in profiles.free:
        estimate = profiles.curves(DOMINANCE, [S], loci, points, _drop(level, 1 + _FREEDOM_OF_LOSS * loss)).estimate()
        limits[DOMINANCE] = [estimate.at, estimate.low, estimate.high]
    for axis in profiles.free:
        points[:, axis] = np.clip(limits[axis][0], *profiles.ends[axis])
    # The error and the fit are judged at a point nearby that loci share.
    step = lattice_step((limits[S][2] - limits[S][1]) / 8)
    nearby = np.column_stack([np.rint(points[:, S] / step) * step, np.rint(16 * points[:, 1:]) / 16])
    logs, found["error"] = profiles.at(loci, nearby, -np.inf)
    found["fit_p_value"] = _test_of_fit(profiles, loci, nearby, logs)
    if size.nodes.shape[1] > 1:
        limits[S][1:] = tests.interval(points[:, S], 4 * step, level)
    for axis, coordinates in limits.items():
        for suffix, each in zip(("", "_low", "_high"), coordinates, strict=True):
            found[("s", "n", "dominance")[axis] + suffix] = profiles.value(axis, each)
    return points, found


def _test_of_fit(profiles: Profiles, loci: np.ndarray, points: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """The p-value of a one-sided likelihood-ratio test against more drift, which stands for any wandering of s."""
    best = logs.copy()
    for point, rows in equal_rows(points):
        forces = profiles.forces(point)
        for divisor in _MORE_DRIFT:
            if not len(rows) or forces.n < 2 * divisor:
                break
            values = profiles.data.log_likelihood(loci[rows], forces._replace(n=forces.n / divisor), best[rows])[0]
            rising = values > best[rows]
            rows = rows[rising]
            best[rows] = values[rising]
    return np.where(best > logs, chdtrc(1, 2 * (best - logs)) / 2, 1)


class _Tests:
    """Likelihood-ratio tests of values of s, whose p-values are averaged over the posterior of n.

    That is what Student's t does for a normal mean. Profiling n out instead gives intervals that are far too short.
    """

    def __init__(
        self, profiles: Profiles, loci: np.ndarray, size: Sizes, best: np.ndarray, freedom: np.ndarray
    ) -> None:
        shape = len(loci), size.nodes.shape[1]
        self._profiles = profiles
        self._count = len(loci)
        weights, nodes = np.broadcast_to(size.weights, shape), np.broadcast_to(size.nodes, shape)
        # From here on, arrays have an entry for each pair of a locus and a size.
        self._rows, columns = np.nonzero(weights > 1e-24)
        self._loci, self._weights = loci[self._rows], weights[self._rows, columns]
        self._freedom = freedom[self._rows]
        self._points = np.outer(nodes[self._rows, columns], np.eye(3)[N])
        self._best = best
        if shape[1] > 1:
            self._best = profiles.highest(profiles.free, self._loci, self._points, best[self._rows] - 70)

    def of_neutrality(self) -> np.ndarray:
        """The p-value of s = 0, where the dominance has no effect."""
        neutral = self._profiles.at(self._loci, self._points, self._best - _DECISIVE, thorough=True)[0]
        chances = chdtrc(self._freedom, 2 * np.maximum(self._best - neutral, 0))
        return np.minimum(np.bincount(self._rows, self._weights * chances), 1)

    def interval(self, start: np.ndarray, width: np.ndarray, level: float) -> list[np.ndarray]:
        """The coordinates of the least and the greatest s that are not rejected."""
        matters = self._weights > 1e-3 * (1 - level)
        drop = _drop(level)

        def evaluate(curves: np.ndarray, coordinates: np.ndarray, _: np.ndarray) -> np.ndarray:
            s = np.full(self._count, np.nan)
            s[curves] = coordinates
            pairs = np.flatnonzero(matters & ~np.isnan(s[self._rows]))
            points = self._points[pairs] + np.outer(s[self._rows[pairs]], np.eye(3)[S])
            best = self._best[pairs]
            values = self._profiles.highest(self._profiles.free[1:], self._loci[pairs], points, best - drop - 8)
            chances = self._weights[pairs] * chdtrc(self._freedom[pairs], 2 * np.maximum(best - values, 0))
            return -chdtri(1, np.clip(np.bincount(self._rows[pairs], chances)[curves], 1e-300, 1)) / 2

        found = Curves(evaluate, start, self._profiles.ends[S], drop, width).estimate(bend=np.inf, top=0)
        return [found.low, found.high]


def _uninformative(data: AlleleCounts) -> np.ndarray:
    """For each locus, why it tells nothing about s, or an empty text."""
    notes = np.full(len(data.counts), "", object)
    if data.initial is None:
        counts, sizes = (each.sum(1, keepdims=True) if data.same_start else each for each in (data.counts, data.sizes))
        varies = counts.any(axis=2) & (counts < sizes).any(axis=2)
        repeated = np.count_nonzero(sizes, axis=2) > 1
        notes[~(varies & repeated).any(axis=1)] = "no information: no replicate has both alleles and two times"
        notes[(data.counts == 0).all(axis=(1, 2))] = "no information: the allele was never seen"
        notes[(data.counts == data.sizes).all(axis=(1, 2))] = "no information: no other allele was seen"
        notes[~repeated.any(axis=1)] = "no information: it was sampled at fewer than two times"
    else:
        notes[~data.sizes[..., 1:].any(axis=(1, 2))] = "no information: it was not sampled after the start"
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


def _checked_size(n: Any, times: np.ndarray) -> tuple[float | None, SizeHistory]:
    """n if it is given, and how it changes. One that changes is given by its harmonic mean over the series."""
    if n is None or isinstance(n, str):
        checks.choice("n, unless it is a number,", n, [None, "each"])
        return None, SizeHistory()
    if not np.iterable(n):
        return checks.number("n", n, least=2, most=1e15), SizeHistory()
    if not isinstance(n, Mapping | pd.Series):
        sizes = checks.table("n", n)
        if len(times) - len(sizes) not in (0, 1) or (np.diff(times) <= 0).any():
            raise InputError(
                f"a list as n needs rising generations, and the size from each of the {len(times)} to the next; it has "
                f"{len(sizes):,}. For changes at other times, map generations to sizes, as {{0: 2000, 25: 100}}"
            )
        n = dict(zip(times.tolist(), sizes.tolist(), strict=False))
    if not 0 < len(n) <= MOST_CHANGES:
        raise InputError(f"n must hold from 1 to {MOST_CHANGES:,} sizes; it has {len(n):,}")
    by_time = {checks.number("a generation of n", time): size for time, size in n.items()}
    changes = np.array(sorted(by_time))
    sizes = np.array([checks.number(f"n at generation {t:g}", by_time[t], least=2, most=1e15) for t in changes])
    if (delay := changes[0] - times.min()) > 1e-9 * np.ptp(times):
        raise InputError(f"n must give the size from the first sample on; it begins {delay:g} generations later")
    first = max(np.searchsorted(changes, times.min(), "right") - 1, 0)
    history = SizeHistory(changes[first + 1 :], sizes[first:])
    knots, sizes = history.between(np.unique(times))
    mean = float(sizes[0] if np.ptp(sizes) == 0 else np.ptp(knots) / (np.diff(knots) / sizes).sum())
    return mean, history._replace(ratios=history.ratios / mean)


def _checked_samples(
    times: np.ndarray, counts: ArrayLike, sizes: ArrayLike, pool: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rising, distinct generations; counts and sizes as loci × replicates × times; and the pools.

    A missing sample has size 0.
    """
    carriers = numbers("counts", counts)
    if carriers.ndim not in (1, 2, 3) or carriers.shape[-1] != len(times) or not carriers.size:
        raise InputError(
            f"counts must hold a count for each of the {len(times)} generations: for one locus, as loci × times, or as "
            f"loci × replicates × times; its shape is {carriers.shape}"
        )
    carriers = np.atleast_2d(carriers)
    totals = _spread("sizes", sizes, carriers.shape, "one for each count")
    if carriers.ndim == 2:
        carriers, totals = carriers[:, None], totals[:, None]
    missing = np.isnan(carriers) | np.isnan(totals)
    carriers, totals = (np.where(missing, 0, table) for table in (carriers, totals))
    for wrong, rule in (
        (totals > LARGEST_SAMPLE, f"sizes may be at most {LARGEST_SAMPLE:,}"),
        ((carriers < 0) | (carriers > totals), "a count must lie between 0 and its size"),
        ((np.rint(carriers) != carriers) | (np.rint(totals) != totals), "counts and sizes must be whole numbers"),
    ):
        if wrong.any():
            cell = locus, replicate, time = tuple(np.argwhere(wrong)[0])
            place = f"locus {locus}, " * (len(wrong) > 1) + f"replicate {replicate}, " * (wrong.shape[1] > 1)
            place += f"generation {times[time]:g}"
            raise InputError(f"{rule}; got {carriers[cell]:.10g} of {totals[cell]:.10g} at {place}")
    pools = _spread("pool", math.inf if pool is None else pool, carriers.shape[1:], "replicates × times")
    if isinstance(pool, bool) or not ((pools >= 2) & (np.rint(pools) == pools)).all():
        raise InputError(f"pool must count the gene copies sequenced together, at least 2; got {pool!r:.200}")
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
    carriers, totals, pools = (np.add.reduceat(each[..., order], starts, -1) for each in (carriers, totals, pools))
    return distinct, carriers.astype(np.int64), totals.astype(np.int64), pools


def _count_founders_once(counts: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether every replicate begins with a copy of one sample, as in many files. If so, the copies are removed."""
    same = ((counts == counts[:, :1]) & (sizes == sizes[:, :1])).all(axis=(0, 1))
    mixed = np.count_nonzero((counts[:, 1:, 0] > 0) & (counts[:, 1:, 0] < sizes[:, 1:, 0]))
    if not same[0] or same.all() or mixed < _BEYOND_CHANCE:
        return False
    counts[:, 1:, 0] = sizes[:, 1:, 0] = 0
    return True


def _spread(name: str, values: ArrayLike, shape: tuple[int, ...], in_full: str) -> np.ndarray:
    given = numbers(name, values)
    try:
        return np.broadcast_to(given, shape)
    except ValueError:
        raise InputError(
            f"{name} must be one number, one for each generation, or {in_full}; its shape is {given.shape}"
        ) from None
