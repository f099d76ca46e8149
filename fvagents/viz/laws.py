"""The exact means that a plot may show. Each is given only where it is the model's law at this very n."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fvagents.forces.mutation import FiniteAlleles, InfiniteAlleles, Stepwise
from fvagents.theory.partitions.ewens_pitman import EwensPitman
from fvagents.viz.subject import Subject, listed_types


class Mean(NamedTuple):
    """A statistic's mean: at equilibrium, or as a function of time given the start."""

    at_equilibrium: float | None = None
    over_time: Callable[[np.ndarray], np.ndarray] | None = None


def partition_law(subject: Subject) -> EwensPitman | None:
    """The law of the partition into types at equilibrium, where that is Ewens's or Pitman's."""
    alpha = subject.model.alpha
    if not subject.is_steady or not (
        subject.model.neutral and isinstance(subject.model.mutation, InfiniteAlleles) and (alpha or subject.model.theta)
    ):
        return None
    return None if alpha and subject.model.scheduler.clock == "semi-markov" else EwensPitman(alpha, subject.model.theta)


def mean_of(subject: Subject, column: str) -> Mean:
    """What is known of the mean of a column of the history."""
    if not (subject.model.neutral and subject.is_steady):
        return Mean()
    if column == "heterozygosity":
        return _heterozygosity(subject)
    if column == "k":
        return Mean(_types(subject))
    if subject.model.alpha:
        return Mean()
    n, collector = subject.model.n, subject.collector_of(column)
    if collector == "tree_height":
        return Mean(2 * (1 - 1 / n))
    if collector == "tree_length":
        from scipy.special import digamma

        return Mean(2 * float(digamma(n) + np.euler_gamma))
    if (
        collector in ("lines_of_descent", "founders_left")
        and subject.columns[column][0] == n
        and not subject.intervened
    ):
        return Mean(over_time=lambda times: _lines(subject.model.theta * (collector == "lines_of_descent"), n, times))
    return Mean()


def _heterozygosity(subject: Subject) -> Mean:
    theta, mutation = subject.model.theta, subject.model.mutation
    start, lag = subject.columns["heterozygosity"][0], 0.0
    is_timed = not subject.intervened and subject.model.exchangeable
    if partition_law(subject):
        end = (theta + subject.model.alpha) / (1 + theta)
        is_timed = is_timed and (not subject.model.alpha or subject.model.scheduler.clock == "constant")
    elif subject.model.alpha:
        return Mean()
    elif theta == 0:
        end = 0.0
    elif isinstance(mutation, FiniteAlleles):
        alike = float(mutation.chances @ mutation.chances)
        end = theta * (1 - alike) / (1 + theta)
        if frequencies := subject.collected("frequencies"):
            # A mutant matches another individual with a chance that relaxes from `matching` to `alike` at rate θ/2.
            first = [frequencies[0].get(x, 0.0) for x in listed_types(subject.model)]
            matching = float(mutation.chances @ first)
            lag = theta * (alike - matching) / (1 + theta / 2)
        else:
            is_timed = False
    else:
        # Ohta and Kimura's formula.
        return Mean(1 - (1 + 2 * theta) ** -0.5 if isinstance(mutation, Stepwise) else None)

    def over_time(t: np.ndarray) -> np.ndarray:
        return end + lag * np.exp(-theta * t / 2) + (start - end - lag) * np.exp(-(1 + theta) * t)

    return Mean(end, over_time if is_timed else None)


def _types(subject: Subject) -> float | None:
    if law := partition_law(subject):
        return float(law.blocks(subject.model.n).mean())
    if not (isinstance(subject.model.mutation, FiniteAlleles) and subject.model.theta):
        return None
    from scipy.special import betaln

    # A type is absent with a beta-binomial chance.
    others = subject.model.theta * (1 - subject.model.mutation.chances).clip(0)
    return float(-np.expm1(betaln(subject.model.theta, subject.model.n) - betaln(others, subject.model.n)).sum())


def _lines(theta: float, n: int, times: np.ndarray) -> np.ndarray:
    from fvagents.theory.diffusion.lines_of_descent import LinesOfDescent

    return np.array([LinesOfDescent(theta, t, start=n).mean() if t else n for t in times.tolist()])
