"""A model beside its exact chain, and ways to sample it so that a test of the sample is valid."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from itertools import permutations, product
from typing import Any, Self

import numpy as np
from scipy.linalg import expm

import fvagents as fv
from fvagents.forces.recombination import TwoLoci
from fvagents.model.description import SETTINGS
from fvagents.theory import DemeChain, State, StateLaw
from fvagents.verification import statistics
from fvagents.verification.case import Case, Finding
from fvagents.verification.statistics import against_chances, against_pmf

# A population's history grows with each step, so long samples come from several populations.
_STEPS_A_POPULATION = 4000
_BURN_IN = 3
_NUDGE = 0.01
_SCORE_LIMIT = 5
#: The chain's keywords for forces, and all those that a test of transitions is aimed at.
_FORCES = ("fitness", "fertility", "viability", "diploid", "game", "rho", "pairing_rate")
_RATES = ("theta", "alpha", "psi", *_FORCES)

Populations = Iterator[fv.Population]


@dataclass(frozen=True)
class Alleles:
    """A mutation model whose types fall into a few kinds, on which selection acts.

    A *code* names a type: its kind is the code modulo the number of kinds. Only infinite alleles have several codes
    of one kind.
    """

    text: str
    mutation: fv.Mutation
    #: The chain's keyword and its value: `base`, `matrix` or `classes`.
    keyword: str
    chances: Any
    kind_of: Callable[[Any], int] = int
    type_of: Callable[[int], Any] = int

    @property
    def kinds(self) -> int:
        return len(self.chances)

    @property
    def infinite(self) -> bool:
        return self.keyword == "classes"


@dataclass(frozen=True)
class Trial:
    """A `Model`, the way in which a case runs it, and the exact chain that it is held to.

    A case reads independent populations that start from the `codes`, take so many `steps`, and then `run` with those
    arguments. With `steps=None` it reads a stationary one after each step or run, which must forget the last.
    With `by_level` a state lists the types from level 1 up, or node by node; otherwise it holds their counts, or their
    pairs. `exact` has those of the chain's keywords that cannot be read off the model, or must not be.
    """

    model: fv.Model
    alleles: Alleles
    engine: Any = "events"
    dt: float = 0.25
    genealogy: Any = None
    agent_class: type[fv.Individual] = fv.Individual
    codes: Sequence[int] | None = None
    steps: int | None = 0
    run: dict[str, Any] = field(default_factory=dict)
    by_level: bool = False
    exact: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, n: Any, theta: Any, alleles: Alleles, policy: Any = None, selection: Any = None, **more: Any) -> Self:
        """The further settings are those of a `Model`, and the fields of a trial."""
        own = {name: more.pop(name) for name in [*more] if name not in SETTINGS}
        model = fv.Model(n, theta, policy=policy or fv.Moran(), mutation=alleles.mutation, selection=selection, **more)
        return cls(model, alleles, **own)

    def changed(self, **settings: Any) -> Self:
        own = {name: settings.pop(name) for name in [*settings] if name not in SETTINGS}
        return replace(self, model=self.model.changed(**settings) if settings else self.model, **own)

    def __str__(self) -> str:
        return f"{self.setting}; engine {self.engine}, dt = {self.dt:g}"

    @property
    def setting(self) -> str:
        """The model, its rates and its run, in words."""
        named = (*_FORCES, "intensity", "migration", "changes")
        shown = {name: x for name, x in self.keywords.items() if name in named and np.size(x) and not callable(x)}
        if isinstance(self.keywords["initial"], Mapping):
            shown["initial"] = self.keywords["initial"]
        values = [f"{name} = {_plain(x)}" for name, x in (shown | self.run).items() if x is not None]
        return "; ".join([str(self.model), self.alleles.text, *values])

    def case(self, name: str, law: str, size: int, test: Callable[[Self, Populations], Finding]) -> Case:
        return Case(name, law, str(self), size, lambda size, rng: test(self, self.populations(size, rng)))

    def population(self, rng: np.random.Generator) -> fv.Population:
        """Without `codes` it has the model's own start."""
        settings = self.model.arguments()
        settings.update(dt=self.dt, agent_class=self.agent_class, engine=self.engine, genealogy=self.genealogy)
        if self.codes is not None:
            settings["initial"] = [*map(self.alleles.type_of, self.codes)]
        return fv.Population(**settings, rng=rng)

    def populations(self, size: int, rng: np.random.Generator) -> Populations:
        for done in range(size):
            if self.steps is not None or done % _STEPS_A_POPULATION == 0:
                population = self.population(rng)
                for _ in range(_BURN_IN if self.steps is None else self.steps):
                    population.step()
            if self.run:
                population.run(**self.run)
            elif self.steps is None:
                population.step()
            yield population

    @cached_property
    def keywords(self) -> dict[str, Any]:
        """The model in the chain's words, with its `initial` and `changes`."""
        given = self.model.arguments()
        policy = self.model.policy
        words = {name: given[name] for name in ("n", "theta", "initial")} | {self.alleles.keyword: self.alleles.chances}
        words |= self._selection_words(given["selection"])
        words["changes"] = [dict(change._given) for change in self.model.changes]
        if given["migration"] is not None:
            words["migration"] = given["migration"]
        if isinstance(policy, fv.Urn | fv.Sweepstakes):
            words |= {"policy": type(policy).__name__.lower()} | {name: x for name, x in asdict(policy).items() if x}
        if isinstance(policy, fv.LookDown):
            words |= {"policy": "lookdown", "insert": policy.insert, "by_level": self.by_level}
        if isinstance(policy, fv.Moran | fv.OnGraph) and (update := policy.update):
            words |= {"policy": "fermi", "beta": update.beta} if isinstance(update, fv.Fermi) else {"policy": update}
        if crossing := given["recombination"]:
            kernel = crossing.kernel
            words["rho"] = crossing.rho
            words |= {"loci": kernel.alleles} if isinstance(kernel, TwoLoci) else {"recombination": kernel}
        return words | self.exact

    def _selection_words(self, selection: Any) -> dict[str, Any]:
        if selection is None:
            return {}
        if isinstance(selection, Mapping):
            by_deme: dict[str, Any] = defaultdict(dict)
            for deme, own in selection.items():
                for name, value in self._selection_words(own).items():
                    by_deme[name][deme] = value
            return by_deme
        words = {type(selection).__name__.lower(): self._table(selection)}
        if isinstance(selection, fv.Game):
            words["intensity"] = selection.intensity
            words |= {name: x for name, x in selection._made_with[1].items() if name in ("payoffs", "players")}
        if isinstance(selection, fv.Diploid) and selection.paired:
            words |= {"paired": True, "pairing_rate": selection.pairing_rate}
        return words

    def _table(self, selection: fv.Selection) -> Any:
        """The strengths by kind. A function is asked about one type of each."""
        strengths = selection._strengths
        types = [*map(self.alleles.type_of, range(self.alleles.kinds))]
        if strengths is None:
            return np.exp(np.subtract(types, max(types)))
        if not callable(strengths) or getattr(selection, "players", 2) > 2:
            return strengths
        if selection._by_frequency:

            def by_frequency(shares: np.ndarray) -> list[float]:
                measure = fv.Measure(dict(zip(types, np.rint(shares * self.model.n).astype(int), strict=True)))
                return [strengths(x, measure) for x in types]

            return by_frequency
        return np.array([[strengths(x, y) for y in types] if selection._arity == 2 else strengths(x) for x in types])

    def chain(self, scaled: str = "", factor: float = 1.0) -> Any:
        """The exact chain, perhaps with one of its rates, or its selection, so many times as strong."""
        words = {name: value for name, value in self.keywords.items() if name not in ("initial", "changes")}
        if scaled == "game" and scaled in words:
            scaled = "beta" if "beta" in words else "intensity"
        if callable(value := words.get(scaled)):
            words[scaled] = lambda shares: factor * np.array(value(shares))
        elif value is not None:
            words[scaled] = value**factor if scaled == "fitness" else value * factor
        return (DemeChain if isinstance(words["n"], dict) else fv.ExactChain)(**words)

    def law(self, t: float) -> StateLaw:
        """The chain's law at a time."""
        start = self.keywords["initial"]
        if self.codes is not None:
            kinds = self.alleles.kinds
            types = [(code % kinds, code) if self.alleles.infinite and kinds > 1 else code for code in self.codes]
            start = types if self.by_level and not getattr(self.model.policy, "shuffle", False) else Counter(types)
        elif start is None and self.alleles.keyword == "matrix" and not self.model.demes:
            start = self.changed(selection=None).chain().stationary()
        return self.chain().at(t, start, self.keywords["changes"])

    def state_of(self, population: fv.Population) -> str:
        """The name of a population's state."""
        types = population.types.tolist()
        if self.by_level and not isinstance(self.model.policy, fv.OnGraph):
            types = [types[agent.index] for agent in sorted(population.individuals, key=lambda agent: agent.level or 0)]
        elif "paired" in self.keywords:
            mates = [agent.mate.index for agent in population.individuals if agent.mate]
            types = [types[i] for one, mate in enumerate(mates) if one < mate for i in (one, mate)]
        return self.name_of(map(self.alleles.kind_of, types), types)

    def state_in_chain(self, state: State) -> str:
        """The same name for a state of the chain."""
        types = state.arrangement or [x for x, count in enumerate(state.counts) for _ in range(count)]
        return self.name_of((state.classes[x] for x in types), types)

    def name_of(self, kinds: Iterable[int], types: Sequence[Hashable]) -> str:
        labels = tuple(map(types.index, types)) if self.alleles.infinite else None
        return _state_name(tuple(kinds), labels, self.by_level, "paired" in self.keywords)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(x) for key, x in value.items()}
    return np.round(value, 3).tolist() if isinstance(value, np.ndarray) else value


@cache
def _state_name(kinds: tuple[int, ...], labels: tuple[int, ...] | None, by_level: bool, paired: bool) -> str:
    """A letter for each individual's kind. On infinite alleles, plus signs or numbers tell alleles apart."""
    letters = [chr(ord("A") + kind) for kind in kinds]
    if not by_level and not paired:
        if labels is None:
            return "".join(sorted(letters))
        return "+".join(sorted(letters[label] * count for label, count in Counter(labels).items()))

    def spelt(order: Sequence[int]) -> str:
        if labels is None:
            return "".join(letters[i] for i in order)
        seen = list(dict.fromkeys(labels[i] for i in order))
        return "".join(f"{letters[i]}{seen.index(labels[i]) + 1}" for i in order)

    if by_level:
        return spelt(range(len(kinds)))
    couples = [((i, i + 1), (i + 1, i)) for i in range(0, len(kinds), 2)]
    return min(spelt(sum(seats, ())) for order in permutations(couples) for seats in product(*order))


def law_at(name: str, trial: Trial, codes: Sequence[int] | None, steps: int, size: int = 1500) -> Case:
    """Independent runs from one start, against the chain's law at their end."""

    def test(trial: Trial, populations: Populations) -> Finding:
        exact = trial.law(steps * trial.dt).of(trial.state_in_chain)
        return against_chances(map(trial.state_of, populations), exact, "state")

    start = "the default start" if codes is None else f"the types {list(codes)}"
    law = f"The exact chain's law at t = {steps * trial.dt:g}, from {start}."
    return trial.changed(codes=codes, steps=steps).case(name, law, size, test)


def chances_of_count(law: StateLaw, kind: int) -> np.ndarray:
    """The chance of each number of copies of one kind."""
    chances = law.of(lambda state: state.in_class(kind))
    return np.bincount([*chances], [*chances.values()])


def against_counts(trial: Trial, populations: Populations) -> Finding:
    """The copies of type 1, against the chain's law: at the end of the run, or else the stationary one."""
    law = trial.law(trial.run["until"]) if trial.run else trial.chain().stationary()
    if "surviving" in trial.run:
        law = law.surviving(trial.run["surviving"])
    return against_pmf([x.measure.count(1) for x in populations], chances_of_count(law, 1), "copies of type 1")


def both_engines(name: str, law: str, trial: Trial, size: int, read: Callable[[fv.Population], dict]) -> Case:
    """What is read from populations that leap, against the same from those that visit every event."""

    def experiment(size: int, rng: np.random.Generator) -> Finding:
        events = [*map(read, trial.populations(size, rng))]
        return statistics.against_rows(events, [*map(read, trial.changed(engine="leap").populations(size, rng))])

    return Case(name, law, str(trial).replace("engine events", "both engines"), size, experiment)


def sample(taken: Any, size: int, rng: np.random.Generator, **model: Any) -> fv.Samples:
    return fv.sample(taken, replicates=size, rng=rng, progress=False, **model)


def disequilibrium(population: fv.Population) -> float:
    """The linkage disequilibrium D of two loci with two alleles each."""
    both, first, second, neither = map(population.measure.frequency, range(4))
    return both * neither - first * second


def transitions(name: str, *trials: Trial, size: int = 4000, stride: int = 1, restart: int = 0) -> Case:
    """Readings of a running population after every `stride` steps, against the chain's transition matrix.

    With several trials, θ and the selection switch to the next one's before each reading. With `restart`, every
    agent is given a random type after so many readings, which keeps the path out of traps.
    """
    first = trials[0]

    def path(size: int, rng: np.random.Generator) -> Iterator[tuple[int, str, str]]:
        """For each reading: which trial was in force, the state before, and the state after."""
        # Independent types are exchangeable, as the look-down needs if its counts are to be Moran's.
        count = 1 + len(range(0, size, restart or size))
        starts = rng.integers(first.alleles.kinds * (1 + first.alleles.infinite), size=(count, first.model.n)).tolist()
        population = first.changed(codes=starts.pop()).population(rng)
        state = first.state_of(population)
        for reading in range(size):
            turn = reading % len(trials)
            if len(trials) > 1:
                population.theta = trials[turn].model.theta
                population.selection = trials[turn].model.selection
            if restart and reading % restart == 0:
                for agent, code in zip(population.individuals, starts.pop(), strict=True):
                    agent.type = first.alleles.type_of(code)
                state = first.state_of(population)
            for _ in range(stride):
                population.step()
            before = state
            state = first.state_of(population)
            yield turn, before, state

    def experiment(size: int, rng: np.random.Generator) -> Finding:
        chains = [trial.chain() for trial in trials]
        names = [first.state_in_chain(state) for state in chains[0].states]
        index = {state: i for i, state in enumerate(dict.fromkeys(names))}
        lumps = np.eye(len(index))[[index[state] for state in names]]

        def matrix(chains: list[fv.ExactChain], pace: float = 1.0) -> np.ndarray:
            span = pace * stride * first.dt
            rows = lumps.argmax(axis=0)
            return np.vstack([expm(span * chain.generator.toarray())[rows] @ lumps for chain in chains]).clip(0)

        def score(nearby: np.ndarray) -> np.ndarray:
            """How each log chance changes with the log of a parameter."""
            ratios = np.maximum(chances, statistics.IMPOSSIBLE) / np.maximum(nearby, statistics.IMPOSSIBLE)
            return (np.log(ratios) / _NUDGE).clip(-_SCORE_LIMIT, _SCORE_LIMIT)

        chances = matrix(chains)
        scores = {
            parameter: score(matrix([trial.chain(parameter, 1 - _NUDGE) for trial in trials]))
            for parameter in _RATES
            if any(np.any(trial.keywords.get(parameter, 0)) for trial in trials)
        }
        # What is left of a change of pace, once the other rates are held fixed.
        others = sum(values for parameter, values in scores.items() if parameter != "alpha")
        scores["copy rate"] = score(matrix(chains, 1 - _NUDGE)) - others
        counts = np.zeros((len(trials), len(index), len(index)))
        for done in range(0, size, _STEPS_A_POPULATION):
            for turn, before, after in path(min(_STEPS_A_POPULATION, size - done), rng):
                counts[turn, index[before], index[after]] += 1
        return statistics.against_transitions(counts.reshape(chances.shape), chances, scores)

    law = f"The exact chain's transition matrix over {'one step' if stride == 1 else f'{stride} steps'}"
    law += ", level by level" * first.by_level + ", after setting agent.type" * bool(restart)
    return Case(name, f"{law}.", " ⇄ ".join(map(str, trials)), size, experiment)


def with_each_engine(name: str, trial: Trial, **options: int) -> Iterator[Case]:
    """The `transitions` by events and, if the model can, by leaps. The engine becomes the name's second part."""
    yield transitions(name.replace("/", "/events/", 1), trial, **options)
    if trial.model._leap_obstacle is None and trial.agent_class is fv.Individual:
        yield transitions(name.replace("/", "/leap/", 1), trial.changed(engine="leap"), **options)
