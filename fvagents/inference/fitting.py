"""Fitting the Ewens-Pitman model to counts, and predicting from the fit."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, softmax

from fvagents._support.checks import flag, number, whole
from fvagents._support.errors import InputError
from fvagents.inference import likelihood, report
from fvagents.inference.neutrality import slatkin_tail
from fvagents.inference.prediction import MOST_DRAWS, Futures, Prediction, for_each, least_draws
from fvagents.theory.partitions.ewens_pitman import EwensPitman
from fvagents.theory.partitions.spectrum import Counts, Spectrum, as_sample

if TYPE_CHECKING:
    import pandas as pd

# Estimates are made under a finite pool when the test of α = 0 against it has a p-value below this.
_CLEAR_POOL = 0.05


class EwensTest(NamedTuple):
    """The test of α = 0 against α > 0. `theta` is the estimate at α = 0.

    The `statistic`, twice the log likelihood ratio, is far from χ² when types or repeats are few. So `p_value` is
    Slatkin's chance of counts at least as uneven, given n and k, which is free of θ.
    """

    statistic: float
    p_value: float
    theta: float


class Pool(NamedTuple):
    """The finite pool of types that fits a sample best.

    Attributes:
        size: the number of types in the pool, seen or not.
        size_interval: its profile-likelihood interval. The upper end is infinite unless Ewens's model is rejected.
        model: the `EwensPitman` with α < 0. The more negative α is, the more even are the types' frequencies.
        log_likelihood: the log EPPF under that model.
        p_value: of α = 0 against α < 0: Slatkin's chance, given n and k, of counts at least as even.
    """

    size: int
    size_interval: tuple[int, float]
    model: EwensPitman
    log_likelihood: float
    p_value: float


class SizeClass(NamedTuple):
    """The types seen from `least` to `most` times: how many there are, and how many the fit's predictor expects."""

    least: int
    most: int
    observed: int
    expected: float


def fit(counts: Counts, *, level: float = 0.95) -> "Fit":
    """Estimate α and θ by maximum likelihood over 0 ≤ α < 1, θ > -α, and compare a finite pool of types (α < 0).

    Args:
        counts: the count of each type (a list, array, Series, or mapping of names to counts), a `Spectrum` such as
            `read_counts` returns, or a population's measure.
        level: the level of every interval, from 0.5 to 0.999.

    Returns:
        A `Fit`, which prints as a report and predicts what more draws will bring.

    Example:
        >>> fitted = fit(Spectrum({1: 40, 2: 12, 3: 6, 5: 3, 11: 2, 40: 1}))
        >>> round(fitted.alpha, 3), round(fitted.theta, 2)
        (0.553, 8.15)
        >>> fit([50] * 20).pool.size
        20
    """
    spectrum = as_sample(counts)
    level = number("level", level, least=0.5, most=0.999)
    n, k = spectrum.n, spectrum.k
    if n == 1:
        raise InputError("one item is equally likely under every α and θ, so there is nothing to estimate")
    if k == n:
        raise InputError(
            f"all {n:,} items are of different types, so the likelihood has no maximum: it keeps rising as θ grows "
            "or α nears 1. An estimate needs a type that was seen twice"
        )
    if k == 1:
        raise InputError(
            f"all {n:,} items are of one type, so the likelihood has no maximum: it keeps rising as θ falls "
            "towards -α, where no second type can appear. An estimate needs two types"
        )
    alpha = likelihood.best_alpha(spectrum)
    return Fit(alpha, likelihood.best_theta(spectrum, alpha), spectrum, level)


@dataclass(frozen=True, eq=False)
class Fit:
    """The estimates for a sample. Printing it gives a report.

    Each prediction's interval includes the uncertainty of α and θ, unless `parameter_uncertainty=False` takes the
    estimates for the truth, which gives an interval that is too narrow. That uncertainty covers α < 0, where the
    types can run out.

    Attributes:
        alpha: the estimate of the discount, from 0 to below 1.
        theta: the estimate of the concentration.
        spectrum: the data.
        level: the level of every interval.
    """

    alpha: float
    theta: float
    spectrum: Spectrum
    level: float

    @property
    def n(self) -> int:
        """The number of items."""
        return self.spectrum.n

    @property
    def k(self) -> int:
        """The number of types."""
        return self.spectrum.k

    @cached_property
    def model(self) -> EwensPitman:
        """The model at the estimates."""
        return EwensPitman(self.alpha, self.theta)

    @cached_property
    def log_likelihood(self) -> float:
        """The log EPPF at the estimates."""
        return float(self.model.log_eppf(self.spectrum))

    @cached_property
    def alpha_interval(self) -> tuple[float, float]:
        """The profile-likelihood interval of α."""
        low, high = likelihood.alpha_range(self.spectrum, self.alpha, self._floors(self._top))
        return low if low and self.ewens_test.p_value < self._tails[0] else 0.0, high

    @cached_property
    def theta_interval(self) -> tuple[float, float]:
        """The profile-likelihood interval of θ."""
        return likelihood.theta_range(self.spectrum, self.theta, self._floors(self._top)[::-1])

    @cached_property
    def ewens_test(self) -> EwensTest:
        """The test of α = 0 against α > 0."""
        theta = likelihood.best_theta(self.spectrum, 0.0)
        statistic = max(2 * (self._top - likelihood.log_likelihood(self.spectrum, 0.0, theta)), 0.0)
        return EwensTest(statistic, slatkin_tail(self.spectrum, -1), theta)

    @cached_property
    def pool(self) -> Pool | None:
        """The finite pool of types that fits best, if it fits better than `model`; otherwise None."""
        if (unseen := self._unseen) is None or (top := likelihood.pool_profile(self.spectrum, unseen)) <= self._top:
            return None
        size = self.k + unseen
        evenness = likelihood.best_evenness(self.spectrum, size)
        low, high = likelihood.unseen_range(self.spectrum, unseen, self._floors(top))
        sizes = self.k + low, self.k + high if self._p_even < self._tails[0] else math.inf
        return Pool(size, sizes, EwensPitman(-evenness, size * evenness), top, self._p_even)

    @property
    def predictor(self) -> EwensPitman:
        """The model behind the predictions' estimates: the pool's if its p-value is below 0.05, and else `model`."""
        return self.pool.model if self.pool and self.pool.p_value < _CLEAR_POOL else self.model

    def frequency_counts(self, sizes: ArrayLike | None = None) -> "pd.DataFrame":
        """Compare the sample with `predictor`, size by size.

        Args:
            sizes: the numbers of times seen; by default, 1 to 20 and every size observed.

        Returns:
            A table by size, of the `observed` and the `expected` number of types.
        """
        import pandas as pd

        if sizes is None:
            sizes = np.union1d(np.arange(1, min(20, self.n) + 1), self.spectrum.sizes)
        sizes = [whole("size", size, least=1) for size in np.ravel(sizes).tolist()]
        observed = self.spectrum.to_dict()
        columns = {
            "observed": [observed.get(size, 0) for size in sizes],
            "expected": self.predictor.expected_spectrum(self.n, sizes),
        }
        return pd.DataFrame(columns, index=pd.Index(sizes, name="size"))

    def size_classes(self) -> list[SizeClass]:
        """As `frequency_counts`, in at most 12 classes that hold every size: 1 to 5 singly, then ever wider."""
        sizes, multiplicities = self.spectrum.sizes, self.spectrum.multiplicities
        ends = [end for end in (1, 2, 3, 4, 5, 10, 20, 50, 100, 1000, 10_000) if end < sizes[-1]]
        up_to = np.cumsum(self.predictor.expected_spectrum(self.n, np.arange(1, ends[-1] + 1)))[np.array(ends) - 1]
        expected = np.maximum(np.diff([0, *up_to, self.predictor.blocks(self.n).mean()]), 0).tolist()
        return [
            SizeClass(below + 1, most, int(multiplicities[(sizes > below) & (sizes <= most)].sum()), mean)
            for below, most, mean in zip([0, *ends], [*ends, self.n], expected, strict=True)
        ]

    def new_types(self, m: ArrayLike, *, parameter_uncertainty: bool = True) -> Prediction:
        """Predict the number of types, not yet seen, that more draws will bring.

        Args:
            m: the number of further draws, or an array of such numbers.
            parameter_uncertainty: whether the interval includes the uncertainty of α and θ.

        Returns:
            The mean and an interval, in the shape of `m`.

        Example:
            >>> fitted = fit(Spectrum({1: 40, 2: 12, 3: 6, 5: 3, 11: 2, 40: 1}))
            >>> fitted.new_types([10, 100]).estimate.round(1).tolist()
            [2.6, 23.3]
        """
        is_uncertain = flag("parameter_uncertainty", parameter_uncertainty)

        def predict(draws: int) -> tuple[float, float, float]:
            draws = whole("m", draws, most=MOST_DRAWS)
            law = self.predictor.new_blocks(draws, n=self.n, k=self.k)
            if is_uncertain:
                low, high = np.quantile(self._uncertain.new_types(draws), self._tails, method="inverted_cdf")
            else:
                low, high = law.interval(self.level)
            return float(law.mean()), int(low), int(high)

        return Prediction(*for_each(predict, m), self.level, is_uncertain)

    def discovery(self, m: ArrayLike = 0, *, parameter_uncertainty: bool = True) -> Prediction:
        """Predict the chance that a draw is of a new type, which is the total frequency of the unseen types.

        Args:
            m: the number of further draws before that one, or an array of such numbers.
            parameter_uncertainty: whether the interval includes the uncertainty of α and θ.

        Returns:
            The mean and an interval, in the shape of `m`.
        """
        futures = self._futures(parameter_uncertainty)
        model = self.predictor

        def predict(draws: int) -> tuple[float, float, float]:
            draws = whole("m", draws, most=MOST_DRAWS)
            chance = float(model.discovery(draws, n=self.n, k=self.k))
            if draws or parameter_uncertainty or not chance:
                low, high = np.quantile(futures.unseen_mass(draws), self._tails).tolist()
            else:
                opened = self.k * model.alpha
                low, high = betaincinv(model.theta + opened, self.n - opened, self._tails).tolist()
            return chance, low, high

        return Prediction(*for_each(predict, m), self.level, parameter_uncertainty)

    def coverage(self, m: ArrayLike = 0, *, parameter_uncertainty: bool = True) -> Prediction:
        """Predict the total frequency of the types seen: one less `discovery`, with the same arguments."""
        unseen = self.discovery(m, parameter_uncertainty=parameter_uncertainty)
        return Prediction(1 - unseen.estimate, 1 - unseen.high, 1 - unseen.low, self.level, parameter_uncertainty)

    def draws_needed(
        self,
        *,
        new_types: ArrayLike | None = None,
        coverage: ArrayLike | None = None,
        parameter_uncertainty: bool = True,
    ) -> Prediction:
        """Predict the further draws that it takes to reach a target. Give one of the two targets, or an array of it.

        Args:
            new_types: the number of new types to find.
            coverage: the coverage to reach, below 1.
            parameter_uncertainty: whether the interval includes the uncertainty of α and θ.

        Returns:
            The least number of draws at which the mean reaches the target, and an interval. A figure is infinite
            if it is above 10^15, or if the types run out first.
        """
        targets = [target for target in (new_types, coverage) if target is not None]
        if len(targets) != 1:
            raise InputError("give one target: new_types or coverage")
        futures = self._futures(parameter_uncertainty)
        model = self.predictor

        def predict(target: float) -> tuple[float, float, float]:
            if coverage is None:
                found = whole("new_types", target)
                estimate = least_draws(lambda m: model.new_blocks(m, n=self.n, k=self.k).mean() >= found)
            else:
                unseen = 1 - number("coverage", target, least=0, below=1)
                estimate = least_draws(lambda m: model.discovery(m, self.n, self.k) <= unseen)

            def draws_for(chance: float) -> float:
                def is_enough(m: int) -> bool:
                    reached = futures.new_types(m) >= found if coverage is None else futures.unseen_mass(m) <= unseen
                    return bool(reached.mean() >= chance)

                return least_draws(is_enough, precision=1e-4)

            return estimate, draws_for(self._tails[0]), draws_for(self._tails[1])

        return Prediction(*for_each(predict, targets[0]), self.level, parameter_uncertainty)

    def __str__(self) -> str:
        return report.as_text(report.of_fit(self))

    def __repr__(self) -> str:
        return f"<Fit alpha={self.alpha:.6g}, theta={self.theta:.6g} to n={self.n:,} items of k={self.k:,} types>"

    def _repr_html_(self) -> str:
        return report.as_html(report.of_fit(self))

    @cached_property
    def _top(self) -> float:
        """The greatest log-likelihood, rounded as the profiles that it is compared with are."""
        return likelihood.log_likelihood(self.spectrum, self.alpha, self.theta)

    def _floors(self, top: float) -> tuple[float, float]:
        """The log-likelihoods at which an interval ends: towards a smaller α, and towards a larger one.

        The estimate of α is too low by about 2/√k standard errors, as simulation shows, so that side reaches further.
        """
        reach = float(ndtri(self._tails[1]))
        return top - reach**2 / 2, top - (reach + 2 / math.sqrt(self.k)) ** 2 / 2

    @property
    def _tails(self) -> tuple[float, float]:
        return (1 - self.level) / 2, (1 + self.level) / 2

    @cached_property
    def _p_even(self) -> float:
        return slatkin_tail(self.spectrum, 1)

    @cached_property
    def _unseen(self) -> int | None:
        """The unseen types in the best finite pool, unless the sample is far too uneven for any."""
        at_zero = likelihood.log_likelihood(self.spectrum, 0.0, likelihood.best_theta(self.spectrum, 0.0))
        return likelihood.best_unseen(self.spectrum) if at_zero > self._top - likelihood.GRID_DEPTH else None

    @cached_property
    def _uncertain(self) -> Futures:
        """The posterior on each side of α = 0. The exact test shares out the weight, which no prior does fairly."""
        parts = []
        below = 0.0
        if self._unseen is not None:
            # Counts that tie with the sample's are shared equally.
            below = (self.ewens_test.p_value + 1 - self._p_even) / 2
            top = self.pool.log_likelihood if self.pool else self._top
            grid, p_value = likelihood.equal_types(self.spectrum, top)
            # Equally common types lie at the edge of the model, and are covered only with a weight of their own.
            equal = below * min(6 * p_value, 0.75)
            parts += [(grid, equal), (likelihood.grid_below_zero(self.spectrum, self._unseen, top), below - equal)]
        parts.append((likelihood.grid_above_zero(self.spectrum, self.alpha, self._top), 1 - below))
        for part, share in parts:
            # The root of the chance that two items are alike makes the prior Jeffreys's where repeats are few.
            alike = (1 - part[:, 0]) / (1 + part[:, 1])
            part[:, 2] = share * softmax(part[:, 2] + np.log(alike) / 2)
        grid = np.concatenate([part for part, _ in parts])
        return Futures(self.n, self.k, grid[grid[:, 2] > 1e-9])

    def _futures(self, parameter_uncertainty: bool) -> Futures:
        if flag("parameter_uncertainty", parameter_uncertainty):
            return self._uncertain
        return Futures(self.n, self.k, np.array([[self.predictor.alpha, self.predictor.theta, 1.0]]))
