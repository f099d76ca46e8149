"""The questions that every exact chain answers, and their answers: laws of states, and of the moment of a stop."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fvagents._support import checks
from fvagents.theory.chain import algebra
from fvagents.theory.chain.model import Table, require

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
        """
        # A statistic such as F_ST may be NaN in states that have no chance.
        possible = self.probabilities > 0
        values = np.array(self._values(statistic), dtype=float)
        return np.tensordot(self.probabilities[possible], values[possible], 1)[()]

    def given(self, condition: Condition) -> "StateLaw":
        """The law, on the same states, given that a condition holds.

        Args:
            condition: A function that says whether a state is kept. Its chance must be above 0.
        """
        kept = self.probabilities * np.array(self._values(condition), dtype=bool)
        require(kept.sum() > 0, "the condition has chance 0, so there is no law given it")
        return StateLaw(self.states, kept / kept.sum())

    def surviving(self, type: int) -> "StateLaw":
        """The law, on the same states, given that a type is present.

        Args:
            type: A finite allele, or a class of infinite alleles.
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
        """The chance that the run has stopped by a time.

        Args:
            t: A time, in diffusion units.
        """
        stopped = self._stopped_by(checks.number("t", t, least=0))
        return float(stopped[self.law.probabilities > 0].sum() / self.probability)

    def given(self, condition: Condition) -> "Passage":
        """The same stop, given that a condition holds of the state there. Its `probability` is the chance of that.

        Args:
            condition: A function that says whether a state is kept.
        """
        return self._within(self.law.given(condition))

    def surviving(self, type: int) -> "Passage":
        """The same stop, given that a type is present there. Its `probability` is the chance of that.

        Args:
            type: A finite allele, or a class of infinite alleles.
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


Initial = Mapping[Any, Any] | Sequence[Any] | np.ndarray | StateLaw | None
Changes = Sequence[Mapping[str, Any]]


class Chain(ABC):
    """A finite Markov chain of populations. A *phase* is a row of its generator: a state, and anything hidden."""

    states: tuple[Any, ...]
    generator: sparse.csr_array
    _kinds: int
    _draws: sparse.csr_array  # the law of the phase on entering each state
    _state_of_phase: np.ndarray
    _is_markov = True

    def at(self, t: float, initial: Initial = None, changes: Changes = ()) -> StateLaw:
        """The law of the state after a time. A semi-Markov urn draws its first jump at time 0.

        Args:
            t: The time, in diffusion units.
            initial: A mapping of type to count, with levels, mates and nodes at random; a sequence of types,
                from level 1 up, with mates side by side or node by node; with demes, a mapping of deme to either;
                a `StateLaw` of a chain with the same states; or None, for the neutral equilibrium. An infinite
                allele is any label, or (class, label) where there are several classes.
            changes: Mappings with a time "t", and either new values of the chain's arguments or the type to
                "introduce". Naming any selection replaces all of the old one. Those of one instant are made in
                their order, and those at exactly t are made. `DemeChain` has further changes.

        Example:
            >>> import fvagents as fv
            >>> chain = fv.ExactChain(4, 0, base=[0.5, 0.5])
            >>> law = chain.at(1, {0: 4}, changes=[{"t": 0.5, "introduce": 1}])
            >>> law.mean("counts").round(6).tolist()
            [3.0, 1.0]
        """
        chain, laws = self._follow(initial, changes, [], checks.number("t", t, least=0))
        return chain._law(laws[()])

    def samples(self, takes: Sequence[tuple[float, Size]], initial: Initial = None, changes: Changes = ()) -> StateLaw:
        """The joint law of samples at several times. Each is uniform without replacement, and is put back.

        Args:
            takes: Pairs of a time and a size, in the order of time. A size is a number, or a mapping by deme.
            initial: The state at time 0, in any form that `at` takes.
            changes: As for `at`. A sample is taken after the changes of its instant.

        Returns:
            A law whose states are tuples, with one sample for each take.
        """
        takes = [(checks.number("the time of a sample", t, least=0), size) for t, size in takes]
        times = [t for t, _ in takes]
        require(times and times == sorted(times), f"takes must hold samples in the order of time; got times {times}")
        _, laws = self._follow(initial, changes, takes, times[-1])
        chances = np.array([law.sum() for law in laws.values()])
        return StateLaw(tuple(laws), chances / chances.sum())

    def until(self, stop: Condition, initial: Initial) -> Passage:
        """The first moment at which a condition holds.

        Args:
            stop: A function that says whether a run ends in a state. The end must be certain.
            initial: The state at time 0, in any form that `at` takes.
        """
        stops = np.array([stop(state) for state in self.states], dtype=bool)
        return self._passage(stops, self._start(initial), "the stop")

    def fixation(self, initial: Initial) -> Fixation:
        """Which type is the first to take over the population, and how long that takes.

        Args:
            initial: The state at time 0, in any form that `at` takes.

        Example:
            >>> import fvagents as fv
            >>> fv.ExactChain(4, 0, base=[0.5, 0.5]).fixation({0: 1, 1: 3}).probability.round(2).tolist()
            [0.25, 0.75]
        """
        start = self._start(initial)
        winners = self._winners()
        require(start[winners < 0].any(), "initial has one type only, so there is no fixation to wait for")
        passage = self._passage(winners >= 0, start, "fixation")
        probability = np.bincount(winners + 1, passage.law.probabilities, self._kinds + 1)[1:]
        given = [passage.surviving(x).mean_time if p else np.nan for x, p in enumerate(probability)]
        return Fixation(probability, passage.mean_time, np.array(given), passage)

    def reaching(self, type: int, frequency: float, initial: Initial, deme: Hashable = None) -> Passage:
        """The first moment at which a type reaches or passes a frequency, or can no longer do so.

        Args:
            type: A finite allele, or a class of infinite alleles.
            frequency: The frequency, which is approached from the side of the start.
            initial: The state at time 0, in any form that `at` takes.
            deme: The deme in which the frequency is read; by default it is that of the whole population.

        Example:
            >>> import fvagents as fv
            >>> stop = fv.ExactChain(8, 0, base=[0.5, 0.5]).reaching(1, 0.5, {0: 7, 1: 1})
            >>> round(stop.surviving(1).probability, 6)
            0.25
        """
        type = checks.whole("type", type, most=self._kinds - 1)
        frequency = checks.number("frequency", frequency, least=0, most=1)
        shares = np.array([part.in_class(type) / sum(part.counts) for part in self._parts(deme)])
        start = self._start(initial)
        sides = np.sign(shares - frequency)
        start_sides = set(sides[start > 0].tolist()) - {0}
        require(len(start_sides) < 2, f"initial lies on both sides of the frequency {frequency:g}")
        reached = sides != (start_sides.pop() if start_sides else 1)
        in_reach = _reachable(self.generator.T, reached[self._state_of_phase])
        return self._passage(reached | (np.bincount(self._state_of_phase, in_reach) == 0), start, "the stop")

    @abstractmethod
    def _changed(self, laws: np.ndarray, change: dict[str, Any]) -> tuple["Chain", np.ndarray]:
        """The chain after a change, and what each row of `laws` becomes on its states."""

    @abstractmethod
    def _start_from(self, initial: Initial) -> np.ndarray:
        """The law at time 0 that is given by counts or types."""

    @property
    @abstractmethod
    def _neutral_equilibrium(self) -> np.ndarray:
        """The law of the default start."""

    def _evolved(self, laws: np.ndarray, start: float, end: float, stopped: Any = None) -> np.ndarray:
        """What the laws at one time become at another, perhaps under a generator that is stopped."""
        return algebra.evolved(self.generator if stopped is None else stopped, laws, end - start)

    def _parts(self, deme: Hashable) -> Sequence[Any]:
        """The `State` of a deme, or of the whole population, in each state."""
        require(deme is None, "deme needs a DemeChain")
        return self.states

    def _set_generator(self, generator: sparse.csr_array) -> None:
        """Complete a chain whose phases are its states."""
        self.generator = generator
        self._draws = sparse.eye_array(len(self.states), format="csr")
        self._state_of_phase = np.arange(len(self.states))

    def _start(self, initial: Initial) -> np.ndarray:
        if initial is None:
            return self._neutral_equilibrium
        if isinstance(initial, StateLaw):
            require(initial.states == self.states, "initial is the law of a chain with other states")
            return initial.probabilities
        return self._start_from(initial)

    def _law(self, phases: np.ndarray) -> StateLaw:
        return StateLaw(self.states, np.bincount(self._state_of_phase, phases) / phases.sum())

    def _winners(self) -> np.ndarray:
        """The class of the only type in each state, or -1."""
        return np.array([s.classes[s.counts.index(sum(s.counts))] if s.k == 1 else -1 for s in self._parts(None)])

    def _equilibrium_of(self, neutral: sparse.csr_array, mutation: Table, mutates: bool) -> np.ndarray:
        """The stationary law of a neutral generator; without mutation, everyone has one type of the base law."""
        if mutates:
            return algebra.stationary_law(neutral)
        require(all(row == mutation[0] for row in mutation), "a mutation matrix at theta = 0 needs an initial state")
        winners = self._winners()
        require(
            all(winners[states[0]] >= 0 for states in algebra.closed_classes(neutral)),
            "some lines of descent can never meet, so there is no default start; give initial",
        )
        return np.where(winners >= 0, np.array(mutation[0])[winners], 0.0)

    def _follow(
        self, initial: Initial, changes: Changes, takes: Sequence[tuple[float, Size]], end: float
    ) -> tuple["Chain", dict[tuple[Any, ...], np.ndarray]]:
        """The chain at the end and, for each series of samples, its chance together with each phase."""
        if changes or len(takes) > 1:
            require(self._is_markov, "the semi-markov clock takes no changes, and one sample only")
        events: list[tuple[float, str, Any]] = []
        for change in changes:
            require(isinstance(change, Mapping) and "t" in change, f"a change is a mapping with a 't'; got {change!r}")
            settings = dict(change)
            events.append((checks.number("the time of a change", settings.pop("t"), least=0), "change", settings))
        events += [(t, "sample", size) for t, size in takes] + [(end, "end", None)]
        chain = self
        now = 0.0
        series: list[tuple[Any, ...]] = [()]
        laws = (self._start(initial) @ self._draws)[None]
        for t, kind, value in sorted((event for event in events if event[0] <= end), key=lambda event: event[0]):
            laws = chain._evolved(laws, now, t)
            now = t
            if kind == "change":
                chain, laws = chain._changed(laws, value)
            elif kind == "sample":
                chances = chain._sample_chances(value, len(laws))
                series = [(*seen, sample) for seen in series for sample in chances]
                laws = (laws[:, None] * np.array([*chances.values()])).reshape(len(series), -1)
        return chain, dict(zip(series, laws, strict=True))

    def _sample_chances(self, size: Size, series: int) -> dict[Hashable, np.ndarray]:
        """The chance of each sample in each phase."""
        chances: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(len(self.states)))
        for i, state in enumerate(self.states):
            for sample, chance in state.samples(size):
                chances[sample][i] += chance
        needed = series * len(chances) * (16.0 * len(self._state_of_phase) + 400)
        checks.fits_in_memory("the joint law of these samples", needed, "take fewer or smaller samples")
        return {sample: by_state[self._state_of_phase] for sample, by_state in chances.items()}

    def _passage(self, stops: np.ndarray, law: np.ndarray, what: str) -> Passage:
        start = law @ self._draws
        ended = stops[self._state_of_phase]
        stopped = sparse.csr_array(sparse.diags_array(1.0 * ~ended) @ self.generator)
        stopped.eliminate_zeros()
        is_open = _reachable(stopped, start > 0) & ~ended
        require(
            not any(is_open[states[0]] for states in algebra.closed_classes(stopped)),
            f"{what} is not certain: this chain can be trapped before it, as by weights of 0; use at(t, initial)",
        )

        def by_state(phases: np.ndarray) -> np.ndarray:
            return np.bincount(self._state_of_phase, phases * ended)

        chances = by_state(start)
        timed = np.zeros(len(stops))
        if is_open.any():
            phases = np.flatnonzero(is_open)
            exits = stopped[phases] @ sparse.diags_array(1.0 * ended)
            solver = algebra.Elimination(stopped[phases][:, phases], exits.sum(axis=1))
            with np.errstate(over="ignore"):
                times = np.exp(solver.log_times(start[phases]))
            require(times.sum() < 1e150, f"the mean time to {what} is over 1e150; use weaker selection")
            chances = chances + by_state(times @ exits)
            timed = by_state(np.exp(solver.log_times(times)) @ exits)
        mean_times = np.divide(timed, chances, out=np.zeros(len(stops)), where=chances > 0)
        law_there = StateLaw(self.states, chances)
        return Passage(law_there, mean_times, lambda t: by_state(self._evolved(start, 0.0, t, stopped)))


def _reachable(rates: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    """Whether some path leads to each row from one of the sources."""
    return np.isfinite(csgraph.dijkstra(abs(rates), indices=np.flatnonzero(sources), min_only=True))
