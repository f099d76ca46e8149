"""The answers of an exact chain: laws of states, and laws of the moment at which a run stops."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import numpy as np

from fvagents._support import checks
from fvagents.theory.chain.model import require

Statistic = str | Callable[[Any], Any]
Condition = Callable[[Any], bool]
Size = int | Mapping[Any, int]


@dataclass(frozen=True, eq=False)
class StateLaw:
    """A probability law on the states of an exact chain, or on samples from it.

    Attributes:
        states: Every state of the chain, or every sample.
        probabilities: The chance of each state, in the same order.
    """

    states: tuple[Any, ...] = field(repr=False)
    probabilities: np.ndarray

    def of(self, statistic: Statistic) -> dict[Any, float]:
        """The law of a statistic.

        Args:
            statistic: A function of a state, or the name of one of its attributes, such as "k".

        Returns:
            The chance of each value that the statistic takes on any state, in the order of the values.
        """
        law: dict[Any, float] = defaultdict(float)
        for value, chance in zip(self._values(statistic), self.probabilities.tolist(), strict=True):
            law[value] += chance
        return dict(sorted(law.items()))

    def mean(self, statistic: Statistic) -> Any:
        """The expectation of a statistic.

        Args:
            statistic: A function of a state, or the name of one of its attributes. Its values must be
                numbers, or arrays of one shape.

        Returns:
            A number, or an array of that shape.
        """
        # A statistic such as F_ST may be NaN in states that have no chance.
        possible, values = self.probabilities > 0, np.array(self._values(statistic), dtype=float)
        return np.tensordot(self.probabilities[possible], values[possible], 1)[()]

    def given(self, condition: Condition) -> "StateLaw":
        """The law given that a condition holds.

        Args:
            condition: A function that says whether a state is kept. Its chance must be above 0.

        Returns:
            A law on the same states.
        """
        kept = self.probabilities * np.array(self._values(condition), dtype=bool)
        require(kept.sum() > 0, "the condition has chance 0, so there is no law given it")
        return StateLaw(self.states, kept / kept.sum())

    def surviving(self, type: int) -> "StateLaw":
        """The law given that a type is present.

        Args:
            type: A finite allele, or a class of infinite alleles.

        Returns:
            A law on the same states.
        """
        require(not isinstance(self.states[0], tuple), "for samples at several times, name the condition in given()")
        return self.given(lambda state: state.in_class(type) > 0)

    def sample(self, size: Size) -> "StateLaw":
        """The law of a uniform sample without replacement.

        Args:
            size: The number taken from the whole population, or a mapping of deme to the number taken there.

        Returns:
            A law whose states describe the sample as if it were a population, with demes in the order asked.

        Example:
            >>> import fvagents as fv
            >>> fv.ExactChain(4, 0, base=[0.5, 0.5]).at(0, {0: 3, 1: 1}).sample(2).of("counts")
            {(0, 2): 0.0, (1, 1): 0.5, (2, 0): 0.5}
        """
        law: dict[Hashable, float] = defaultdict(float)
        for state, mass in zip(self.states, self.probabilities.tolist(), strict=True):
            for sample, chance in state.samples(size):
                law[sample] += mass * chance
        return StateLaw(tuple(law), np.array([*law.values()]))

    def _values(self, statistic: Statistic) -> list[Any]:
        if not callable(statistic):
            kind = type(self.states[0])
            names = [name for name in dir(kind) if not name.startswith("_") and not callable(getattr(kind, name))]
            statistic = attrgetter(checks.choice("statistic", statistic, names))
        return [statistic(state) for state in self.states]


@dataclass(frozen=True, eq=False)
class Passage:
    """Where and when a run stops. Times are in diffusion units.

    Attributes:
        law: The law of the state at the stop.
        probability: The chance of the conditions that `given` and `surviving` have added; 1 with none.
    """

    law: StateLaw
    #: The mean time of the stop, given each state at the stop.
    _mean_times: np.ndarray = field(repr=False)
    #: For a time, the chance of having stopped by then in each state.
    _stopped_by: Callable[[float], np.ndarray] = field(repr=False)
    probability: float = 1.0

    @property
    def mean_time(self) -> float:
        """The mean time of the stop."""
        return float(self.law.probabilities @ self._mean_times)

    def cdf(self, t: float) -> float:
        """The distribution function of the time of the stop.

        Args:
            t: A time, in diffusion units.

        Returns:
            The chance that the run has stopped by then.
        """
        stopped = self._stopped_by(checks.number("t", t, least=0))
        return float(stopped[self.law.probabilities > 0].sum() / self.probability)

    def given(self, condition: Condition) -> "Passage":
        """The same stop, given that a condition holds of the state there.

        Args:
            condition: A function that says whether a state is kept.

        Returns:
            A `Passage` whose `probability` is the chance of the condition.
        """
        return self._within(self.law.given(condition))

    def surviving(self, type: int) -> "Passage":
        """The same stop, given that a type is present there.

        Args:
            type: A finite allele, or a class of infinite alleles.

        Returns:
            A `Passage` whose `probability` is the chance of that.
        """
        return self._within(self.law.surviving(type))

    def _within(self, law: StateLaw) -> "Passage":
        share = float(self.law.probabilities[law.probabilities > 0].sum())
        return replace(self, law=law, probability=self.probability * share)


@dataclass(frozen=True, eq=False)
class Fixation:
    """Which type is the first to take over the population, and when. Times are in diffusion units.

    Attributes:
        probability: `probability[x]` is the chance that the type is x or, on infinite alleles, lies in class x.
        mean_time: The mean time until one type is left.
        mean_time_given: `mean_time_given[x]` is the mean time given that x fixes, and NaN if it cannot.
        passage: The whole law of that moment. `passage.surviving(x).cdf(t)` is that of the time given that x fixes.
    """

    probability: np.ndarray
    mean_time: float
    mean_time_given: np.ndarray
    passage: Passage = field(repr=False)
