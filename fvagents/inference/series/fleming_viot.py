"""The Fleming-Viot process as a prior for a distribution that changes over time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from fvagents._support import checks
from fvagents._support.errors import InputError
from fvagents._support.interrupts import Progress
from fvagents.inference.series import particles as monte_carlo
from fvagents.inference.series.curves import Curves
from fvagents.inference.series.dual import Filter, Observations, TooManyComponents, joined
from fvagents.inference.series.measure_law import MeasureLaw
from fvagents.inference.series.samples import Sample, TimedSamples
from fvagents.theory.measures.remainder import Base, BaseLike
from fvagents.theory.numerics.law import Seed, generator
from fvagents.theory.numerics.special import log_sum_exp

_Parameter = tuple[float, tuple[float, float] | None]  # an estimate and its interval

_WORK = 5e10
_PARTICLES = 20_000
# A fit searches powers of 4: of θ, and of the mean wait between samples in diffusion units.
_THETA, _PACE = range(2)
_RANGES = [(-8, 9), (-8, 8)]
# With so many values the likelihood is dear, and may have a peak so sharp that a few points describe it.
_MANY_VALUES = 300
_SHARP = 0.25  # the greatest standard error, in powers of 4, of such a peak


@dataclass(frozen=True, eq=False)
class FlemingViot:
    """A hidden distribution that drifts as the stationary, neutral Fleming-Viot diffusion, and is sampled at times.

    At any one time it is a Dirichlet process DP(θ, ν). With finitely many types it is the Wright-Fisher diffusion.

    Args:
        theta: The mutation rate θ, above 0, which is also the Dirichlet process's concentration.
        base: The base law ν. A list of chances gives the types 0, 1, ..., and a mapping gives named types. With None,
            or another law without atoms, every mutation is new and the values may be any labels.
        pace: The diffusion units in one unit of your times: 1/n if they are generations of n gene copies.

    Example:
        >>> model = FlemingViot(theta=2, base={"a": 0.5, "b": 0.5})
        >>> series = model.filter([0, 0.1], [["a", "a", "b"], ["a", "a"]])
        >>> round(series.log_likelihood, 3), round(series.predict(0.3).mean("a"), 3)
        (-3.403, 0.69)
    """

    theta: float
    base: BaseLike = None
    pace: float = 1.0

    def __post_init__(self) -> None:
        checks.number("theta", self.theta, least=1e-12, most=1e6)
        checks.number("pace", self.pace, above=0, most=1e50)
        _ = self._base  # checks the base law

    @cached_property
    def _base(self) -> Base:
        return Base(self.base)

    def filter(
        self,
        times: ArrayLike,
        samples: Iterable[Sample],
        *,
        work: float = _WORK,
        particles: int = _PARTICLES,
        rng: Seed = 0,
    ) -> "FilteredSeries":
        """Condition on samples drawn from the hidden distribution.

        Args:
            times: When each sample was taken, counted forward, in any order.
            samples: For each time a list of values, a mapping of values to counts, or a population's `Measure`.
            work: About the most multiplications that an exact answer may take. The default is some ten seconds.
            particles: The size of the Monte Carlo sample that is used beyond that.
            rng: Its seed.

        Returns:
            A `FilteredSeries`, with `log_likelihood`, `filtered(t)`, `smoothed(t)` and `predict(t)`.
        """
        return FilteredSeries(self, TimedSamples(self._base, times, samples), _Effort.checked(work, particles, rng))

    @classmethod
    def fit(
        cls,
        times: ArrayLike,
        samples: Iterable[Sample],
        base: BaseLike = None,
        *,
        theta: float | None = None,
        pace: float | None = None,
        level: float = 0.95,
        rng: Seed = 0,
    ) -> "FlemingViotFit":
        """Estimate θ and the pace of time by maximum likelihood, with profile-likelihood intervals.

        Args:
            times: When each sample was taken, as for `filter`.
            samples: The values seen at each time, as for `filter`.
            base: The base law, which is taken as known.
            theta: A value at which to hold θ fixed.
            pace: A value at which to hold the pace fixed. `pace=1` says that the times are in diffusion units.
            level: The level of the intervals.
            rng: The seed, if the likelihood needs Monte Carlo.

        Returns:
            A `FlemingViotFit`, with `theta`, `pace`, their intervals, and the filtered `series` at the estimates.
        """
        data = TimedSamples(Base(base), times, samples)
        cls(1 if theta is None else theta, base, 1 if pace is None else pace)
        level = checks.number("level", level, least=0.5, most=1 - 1e-9)
        if theta is not None and pace is not None:
            raise InputError("theta and pace are both given, so there is nothing to fit; use filter")
        if data.counts.sum() < 2:
            raise InputError("a fit needs at least two sampled values")
        if pace is None and data.counts.any(axis=1).sum() < 2:
            raise InputError("the pace needs samples from at least two times; give pace=1 to fit theta alone")
        final = _Effort.checked(_WORK, _PARTICLES, rng)
        with Progress(None, "likelihoods") as report:
            # A search may evaluate the likelihood over a hundred times.
            search = _Search(data, (theta, pace), _Effort(_WORK / 50, _PARTICLES // 5, final.seed), report)
            of_theta, of_pace = search.estimates(float(ndtri((1 + level) / 2)))
            theta, pace = search.values(search.best)
            series = FilteredSeries(cls(theta, base, pace), data, final)
        return FlemingViotFit(*of_theta, *of_pace, series.log_likelihood, level, series)


class _Effort(NamedTuple):
    work: float
    particles: int
    seed: int

    @classmethod
    def checked(cls, work: float, particles: int, rng: Seed) -> "_Effort":
        count = checks.whole("particles", particles, least=10 * monte_carlo.ISLANDS, most=1e8)
        seed = checks.whole("rng", rng) if isinstance(rng, int) else int(generator(rng).integers(2**63))
        return cls(checks.number("work", work, least=0), count, seed)


class FilteredSeries:
    """A `FlemingViot` model given samples over time. Its methods take a time t in the units of the samples' times.

    Attributes:
        model: The model.
        times: The distinct times of the samples, rising.
        log_likelihood: The log chance of the values in their order. With a base law without atoms, the density of each
            distinct value is left out.
        error: The Monte Carlo standard error of `log_likelihood`, or 0.
        exact: Whether `log_likelihood` is exact, to rounding. Each law has its own `exact` and `error`.
    """

    def __init__(self, model: FlemingViot, samples: TimedSamples, effort: _Effort) -> None:
        self.model = model
        self.times = samples.times
        self._samples = samples
        self._effort = effort
        self._data = samples.under(model.theta, model.pace)
        self.log_likelihood, self.error, self.exact = _log_likelihood(self._data, effort)

    @cached_property
    def _filters(self) -> tuple[Filter, Filter]:
        return Filter(self._data, self._effort.work), Filter(self._data.reversed(), self._effort.work)

    def __repr__(self) -> str:
        accuracy = "exact" if self.exact else f"Monte Carlo error {self.error:.2g}"
        return f"<FilteredSeries of {len(self.times)} times, log_likelihood={self.log_likelihood:.6g}, {accuracy}>"

    def filtered(self, t: float) -> MeasureLaw:
        """The law of the hidden measure at time t, given the samples up to and including that time."""
        return self._law(t, smoothing=False)

    def smoothed(self, t: float) -> MeasureLaw:
        """The law of the hidden measure at any time t, given all the samples."""
        return self._law(t, smoothing=True)

    def predict(self, t: float) -> MeasureLaw:
        """The law of the hidden measure at a time t that is not before the last sample, given all the samples."""
        if checks.number("t", t) < self.times[-1]:
            raise InputError(
                f"predict takes a time from the last sample's, {self.times[-1]:g}, on, and not a wait; got {t:g}. "
                "For an earlier time use smoothed or filtered"
            )
        return self.filtered(t)

    def _law(self, t: float, *, smoothing: bool) -> MeasureLaw:
        time = self.model.pace * (checks.number("t", t, least=-1e40, most=1e40) - self.times[0])
        taken = int(np.searchsorted(self._data.times, time, side="right"))
        work = self._effort.work
        data = self._data if smoothing else self._data.first(taken)
        forward, backward = self._filters
        if len(data.times) < len(self.times) and not data.masses.all():
            # The whole series' filter keeps alive the values without base mass that come later, which is hindsight.
            forward = Filter(data, work)
        try:
            mixture = forward.at(taken, time)
            if data.counts[taken:].any():
                mixture = joined(mixture, backward.at(len(self.times) - taken, -time), data, work)
            return MeasureLaw(data.theta, self._samples, mixture, exact=True)
        except TooManyComponents:
            if time not in data.times:
                counts = np.insert(data.counts, taken, 0, axis=0)
                data = data._replace(times=np.insert(data.times, taken, time), counts=counts)
                taken += 1
            mixture = monte_carlo.sampled(data, taken - 1, self._effort.particles, self._effort.seed)
            return MeasureLaw(data.theta, self._samples, mixture, exact=False)


@dataclass(frozen=True)
class FlemingViotFit:
    """Estimates for a `FlemingViot` model. A value of 0 or infinity means that the samples set no limit on that side.

    Attributes:
        theta: The estimate of θ, or the value given.
        pace: The same for the pace. With times in generations, 1/pace is the number of gene copies.
        theta_interval: The profile-likelihood interval of θ at `level`, or None if θ was given.
        pace_interval: The same for the pace.
        log_likelihood: Its value at the estimates; `series.error` is its Monte Carlo error.
        series: The samples filtered at the estimates. `series.model` is the fitted model.
    """

    theta: float
    theta_interval: tuple[float, float] | None
    pace: float
    pace_interval: tuple[float, float] | None
    log_likelihood: float
    level: float
    series: FilteredSeries = field(repr=False)


def _log_likelihood(data: Observations, effort: _Effort) -> tuple[float, float, bool]:
    """The value, its standard error, and whether it is exact."""
    try:
        logs = Filter(data, effort.work, pooling=True).after(len(data.times)).log_weights
        return log_sum_exp(logs), 0.0, True
    except TooManyComponents:
        return *monte_carlo.log_likelihood(data, effort.particles, effort.seed), False


@dataclass
class _Search:
    """Profile likelihoods of θ and the pace. A point holds the two as powers of 4, and `best` is within range."""

    samples: TimedSamples
    given: tuple[float | None, float | None]
    effort: _Effort
    report: Callable[[int], None]

    def __post_init__(self) -> None:
        theta, pace = self.given
        self._free = [axis for axis in (_THETA, _PACE) if self.given[axis] is None]
        self._units = [theta or 1.0, pace or (len(self.samples.times) - 1) / np.ptp(self.samples.times)]
        self.best = np.array([0.0, -1.0 if _PACE in self._free else 0.0])
        self._heights: dict[tuple[float, ...], float] = {}
        # For each axis, where it peaked at each value of the other.
        self._peaks: list[dict[float, float]] = [{}, {}]

    def estimates(self, reach: float) -> list[_Parameter]:
        """θ and the pace, with intervals that end where the signed root of the likelihood ratio is ±reach."""
        # With few types, the likelihood ratio of θ is wider than χ². The 0.7 comes from simulation.
        reaches = [reach * math.sqrt(1 + 0.7 / len(self.samples.values)), reach]
        is_dear = len(self._free) == 2 and self.samples.counts.sum() >= _MANY_VALUES
        if is_dear and (covariance := self._sharp_peak()) is not None:
            return [self._along_ridge(axis, covariance, reaches[axis]) for axis in self._free]
        return [self._by_profile(axis, reaches[axis]) for axis in (_THETA, _PACE)]

    def values(self, point: np.ndarray) -> list[float]:
        return (self._units * 4.0**point).tolist()

    def _height(self, point: np.ndarray) -> float:
        key = tuple(point.tolist())
        if key not in self._heights:
            self._heights[key] = _log_likelihood(self.samples.under(*self.values(point)), self.effort)[0]
            self.report(len(self._heights))
        return self._heights[key]

    def _curve(self, height: Callable[[np.ndarray], float], axis: int, through: np.ndarray, drop: float) -> Curves:
        def evaluate(_: np.ndarray, places: np.ndarray, __: np.ndarray) -> np.ndarray:
            point = through.copy()
            point[axis] = places[0]
            return np.array([height(point)])

        return Curves(evaluate, through[[axis]], _RANGES[axis], drop, width=0.25, stride=4)

    def _parameter(self, axis: int, *places: float) -> _Parameter:
        value, low, high = (float(self._units[axis] * 4.0**place) for place in places)
        return value, (low, high)

    def _by_profile(self, axis: int, reach: float) -> _Parameter:
        if (value := self.given[axis]) is not None:
            return value, None
        other = 1 - axis
        peaks = self._peaks[other]

        def profile(point: np.ndarray) -> float:
            if other not in self._free:
                return self._height(point)
            if peaks:
                point[other] = peaks[min(peaks, key=lambda known: abs(known - point[axis]))]
            (peaks[point[axis]],), (height,) = self._curve(self._height, other, point, 0.05).peak(bend=1.0)
            return height

        found = self._curve(profile, axis, self.best, reach**2 / 2).estimate(bend=0.3)
        self.best[axis] = np.clip(found.at[0], *_RANGES[axis])
        return self._parameter(axis, found.at[0], found.low[0], found.high[0])

    def _sharp_peak(self) -> np.ndarray | None:
        """Climb to the peak by Newton's method, and give its covariance; or None if the peak is not sharp."""
        for axis in (_PACE, _THETA):
            self.best[axis] = self._curve(self._height, axis, self.best, 0.05).peak(bend=math.inf)[0][0]
        steps = np.full(2, _SHARP / 2)
        for _ in range(6):
            centre = self._height(self.best)
            above, below = np.array([[self._height(self.best + s * step) for step in np.diag(steps)] for s in (1, -1)])
            bends = np.diag(2 * centre - above - below)
            bends[0, 1] = bends[1, 0] = above.sum() - centre - self._height(self.best + steps)
            information = bends / np.outer(steps, steps)
            if np.linalg.eigvalsh(information)[0] < 1 / _SHARP**2:
                break
            covariance = np.linalg.inv(information)
            move = covariance @ ((above - below) / (2 * steps))
            self.best = np.clip(self.best + np.clip(move, -0.5, 0.5), *np.transpose(_RANGES))
            errors = np.sqrt(np.diag(covariance))
            if (np.abs(move) < errors / 2).all() and (steps < 2 * errors).all():
                return covariance
            steps = errors
        return None

    def _along_ridge(self, axis: int, covariance: np.ndarray, reach: float) -> _Parameter:
        """Near a sharp peak the other parameter's best value and the signed root are both nearly linear."""
        ends = []
        for side in (-1, 1):
            step = side * reach * covariance[axis] / math.sqrt(covariance[axis, axis])
            fall = self._height(self.best) - self._height(self.best + step)
            ends.append(self.best[axis] + step[axis] * reach / math.sqrt(2 * max(fall, reach**2 / 8)))
        return self._parameter(axis, self.best[axis], *ends)
