"""Exact laws of a few small demes, with migration and changes of size. Their states are the product of each deme's."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, permutations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fvagents._support import checks
from fvagents.theory.chain import algebra, model
from fvagents.theory.chain.exact import Strengths
from fvagents.theory.chain.model import SelectionRule, one_of, require
from fvagents.theory.chain.questions import Chain, Initial, Size, StateLaw
from fvagents.theory.chain.rules import Rules, introduction, multinomial
from fvagents.theory.chain.states import State, StateSpace, draws

Counts = tuple[int, ...]
ByDeme = Strengths | Mapping[Any, Strengths] | None

_EVENTS = ("n", "ancestors", "pulse", "introduce", "deme", "end")
_ADVICE = "use smaller demes"


@dataclass(frozen=True, slots=True)
class DemeState:
    """One state of a `DemeChain`, or a sample by deme.

    Attributes:
        names: The demes.
        counts: For each deme in that order, the count of each type.
    """

    names: tuple[Hashable, ...]
    counts: tuple[Counts, ...]

    def deme(self, name: Hashable) -> State:
        """The `State` of the deme with this name."""
        counts = self.counts[_place(self.names, name)]
        return State(counts, tuple(range(len(counts))))

    @property
    def total(self) -> State:
        """The `State` of all the demes pooled."""
        return State(tuple(map(sum, zip(*self.counts, strict=True))), tuple(range(len(self.counts[0]))))

    @property
    def k(self) -> int:
        """The number of types present anywhere."""
        return self.total.k

    @property
    def heterozygosity(self) -> float:
        """The chance that two different individuals of the pooled demes differ in type."""
        return self.total.heterozygosity

    @property
    def fst(self) -> float:
        """Hudson's F_ST with unweighted means; NaN with one type, one deme, or a deme of fewer than two."""
        if self.k == 1 or len(self.names) < 2 or min(map(sum, self.counts)) < 2:
            return math.nan
        within = np.mean([self.deme(name).heterozygosity for name in self.names])
        between = np.mean([1 - np.dot(a, b) / (sum(a) * sum(b)) for a, b in combinations(self.counts, 2)])
        return float(1 - within / between)

    def in_class(self, index: int) -> int:
        """The number of individuals of this type in all the demes."""
        return self.total.in_class(index)

    def samples(self, size: Size) -> Iterator[tuple["State | DemeState", float]]:
        """Each uniform sample without replacement and its chance, for one size or a mapping of deme to size."""
        if not isinstance(size, Mapping):
            yield from self.total.samples(size)
            return
        for parts in product(*(self.deme(name).samples(taken) for name, taken in size.items())):
            yield DemeState(tuple(size), tuple(part.counts for part, _ in parts)), math.prod(p for _, p in parts)


class DemeChain(Chain):
    """Demes of finitely many alleles under the Moran policy, solved exactly. It answers what an `ExactChain` does.

    Give `base` or `matrix`. A selection is given as for an `ExactChain`, and then holds in every deme, or as a
    mapping of deme to that. Each deme may have one kind. Means, partners and frequencies are those of the deme.

    Besides new values of `theta`, `migration`, `displaced`, `rho` and the selection, a change may hold these, made in
    this order: `n`, a mapping of deme to its new size; with a new name there, `ancestors`, a mapping of deme to
    the chance of descending from it; `pulse`, a mapping of source to the chance that it replaces an individual of
    `deme`; `introduce`, a type that one individual of `deme` takes; and `end`, the deme that dies.

    Args:
        n: A mapping of each deme's name to its size.
        theta: The scaled mutation rate. Each individual mutates at rate θ/2.
        migration: One M for every ordered pair of demes, or a mapping of (source, destination) to M. Each
            individual of the destination is replaced by a copy from the source at rate M/2. Migrants take the place
            of the share ΣM/scale of the deme's own neutral births, or of all of them.
        displaced: A further share of the neutral births that is left out, or a mapping of deme to it. A demes file
            leaves out 1 − N(N − 1)/(N′(N′ − 1)) in the generation before a growth from N to N′.
        scale: The number of generations in a unit of time, by which strengths are divided too. By default it is
            the total size. Changes of size leave it as it is.
        base: The chances that a mutant has each of the types 0, 1, ....
        matrix: A mutation matrix, whose row x is the law of a mutant of type x.
        fitness: Relative fitnesses: a list for haploids, or a symmetric table of genotypes.
        fertility: Scaled strengths σ of parents.
        viability: Scaled strengths β of those replaced.
        diploid: A symmetric table of scaled strengths for pairs of types.
        game: A table of payoffs, to the row's type against the column's.
        intensity: The intensity of the games, or a mapping of deme to it.
        rho: The rate at which each individual recombines with another of its deme.
        recombination: `recombination[x][y][z]` is the chance that x, on meeting y, becomes z.
        loci: The numbers of alleles at two loci, in place of a `recombination` table.

    Attributes:
        states: Every `DemeState` of the chain, in the order of the generator's rows.

    Example:
        >>> from fvagents.theory import DemeChain
        >>> chain = DemeChain({"a": 3, "b": 3}, 0, base=[0.5, 0.5], migration=1)
        >>> chain.fixation({"a": {0: 2, 1: 1}, "b": {0: 3}}).probability.round(4).tolist()
        [0.8333, 0.1667]
    """

    def __init__(
        self,
        n: Mapping[Any, int],
        theta: float,
        *,
        migration: float | Mapping[tuple[Any, Any], float] = 0.0,
        displaced: float | Mapping[Any, float] = 0.0,
        scale: int | None = None,
        base: ArrayLike | None = None,
        matrix: ArrayLike | None = None,
        fitness: ByDeme = None,
        fertility: ByDeme = None,
        viability: ByDeme = None,
        diploid: ByDeme = None,
        game: ByDeme = None,
        intensity: float | Mapping[Any, float] = 1.0,
        rho: float = 0.0,
        recombination: ArrayLike | None = None,
        loci: tuple[int, int] | None = None,
    ) -> None:
        self._arguments = {name: value for name, value in dict(locals()).items() if name != "self"}
        require(isinstance(n, Mapping) and n, f"n must be a mapping of deme to size; got {n!r}")
        self.n = _sizes(n)
        self._names = names = tuple(n)
        scale = sum(self.n.values()) if scale is None else checks.whole("scale", scale, least=1)
        self._arguments["scale"] = scale
        theta = checks.number("theta", theta, least=0)
        rho = checks.number("rho", rho, least=0)
        require(base is not None or matrix is not None, "demes need finite alleles: give base or matrix")
        mutation = model.mutation_table(*one_of(base=base, matrix=matrix))
        self._kinds = len(mutation)
        self._routes = _routes(migration, names)
        self._spaces = spaces = [model.state_space(size, self._kinds, infinite=False) for size in self.n.values()]
        count = math.prod(space.size() for space in spaces)
        require(
            count <= model.MOST_STATES,
            f"these demes would have over {model.MOST_STATES:,} states; use smaller demes or fewer types, or simulate",
        )
        kernel = model.recombination_table(*one_of(recombination=recombination, loci=loci), spaces[0]) if rho else None
        forces = {force: self._by_deme(self._arguments[force]) for force in model.SELECTIONS}
        intensities = self._by_deme(intensity)
        require(forces["game"] or set(intensities.values()) <= {1}, "intensity needs a game")
        self._rules = []
        for name, space in zip(names, spaces, strict=True):
            force, strengths = one_of(**{force: tables.get(name) for force, tables in forces.items()})
            strength = checks.number("intensity", intensities.get(name, 1.0), least=0) if force == "game" else 1.0
            selection = SelectionRule(force, strengths, space, scale, strength) if force else None
            share = checks.number("displaced", self._by_deme(displaced).get(name, 0.0), least=0, most=1)
            share += sum(rate for (_, place), rate in self._routes.items() if names[place] == name) / scale
            rules = Rules(space, theta, mutation, "moran", selection=selection, rho=rho, recombination=kernel)
            self._rules.append(replace(rules, pace=scale / space.n, displaced=min(1.0, share)))
        self.states = tuple(DemeState(names, counts) for counts in product(*map(_all_counts, spaces)))
        self._set_generator(self._generator_with(self._rules))

    def stationary(self) -> StateLaw:
        """The law of the state in the long run. A chain with several stationary laws is refused."""
        return self._law(algebra.stationary_law(self.generator))

    def _by_deme(self, value: Any) -> dict[Hashable, Any]:
        if not isinstance(value, Mapping):
            return {} if value is None else dict.fromkeys(self._names, value)
        return {self._names[_place(self._names, name)]: entry for name, entry in value.items()}

    def _generator_with(self, demes: list[Rules]) -> sparse.csr_array:
        within = [_acting(self._spaces, {place: rules.generator()}) for place, rules in enumerate(demes)]
        return algebra.generator_of(sum(within, _migration_rates(self._spaces, self._routes)))

    def _parts(self, deme: Hashable) -> list[State]:
        return [state.total if deme is None else state.deme(deme) for state in self.states]

    def _start_from(self, initial: Initial) -> np.ndarray:
        starts = self._by_deme(initial) if isinstance(initial, Mapping) else {}
        require(len(starts) == len(self.n), f"initial must be a mapping with a start for each of {self._names}")
        demes = []
        for name, size in self.n.items():
            counts = model.counts_of(starts[name], size)
            counts = {checks.whole("a type in initial", x, most=self._kinds - 1): c for x, c in counts.items()}
            demes.append(tuple(counts.get(x, 0) for x in range(self._kinds)))
        start = tuple(demes)
        return np.array([state.counts == start for state in self.states], float)

    @cached_property
    def _neutral_equilibrium(self) -> np.ndarray:
        neutral = self._generator_with([replace(rules, selection=None, rho=0.0) for rules in self._rules])
        return self._equilibrium_of(neutral, self._rules[0].mutation, bool(self._rules[0].theta))

    def _changed(self, laws: np.ndarray, change: dict[str, Any]) -> tuple[Chain, np.ndarray]:
        allowed = ("theta", "migration", "displaced", *model.SELECTIONS, "intensity", "rho", *_EVENTS)
        arguments = model.replaced(self._arguments, change, allowed)
        events = {name: arguments.pop(name) for name in _EVENTS if name in change}
        require(isinstance(events.get("n", {}), Mapping), "n in a change must be a mapping of deme to size")
        require("deme" not in events or events.keys() & {"pulse", "introduce"}, "deme goes with pulse or introduce")
        resized = _sizes(events.get("n", {}))
        founded = resized.keys() - self.n.keys()
        require(bool(founded) == ("ancestors" in events), "a new deme in n and its ancestors go together")
        sizes = self.n | resized
        names = tuple(sizes)
        if "end" in events:
            del sizes[names[_place(names, events["end"])]]
            require(sizes, "the last deme cannot end")
            arguments = {name: _without(name, value, events["end"]) for name, value in arguments.items()}
        arguments["n"] = sizes
        chain = DemeChain(**arguments)

        joint = _Joint(laws, self._spaces)
        for name in names[len(self._names) :]:
            joint.found(resized[name], _shares("ancestors", events["ancestors"], self._names, exactly=True))
        for place, name in enumerate(self._names):
            if name in resized:
                joint.resize(place, resized[name])
        if events.keys() & {"pulse", "introduce"}:
            require("deme" in events or len(names) == 1, "pulse and introduce need a deme")
            place = _place(names, events.get("deme", names[0]))
            if "pulse" in events:
                joint.pulse(place, _shares("pulse", events["pulse"], names, exactly=False))
            if "introduce" in events:
                joint.introduce(place, checks.whole("introduce", events["introduce"], most=self._kinds - 1))
        if "end" in events:
            joint.end(names.index(events["end"]))
        return chain, joint.laws


def _place(names: tuple[Hashable, ...], name: Hashable) -> int:
    require(name in names, f"there is no deme {name!r} at that time; the demes are {', '.join(map(repr, names))}")
    return names.index(name)


def _sizes(n: Mapping[Any, int]) -> dict[Hashable, int]:
    return {name: checks.whole(f"n[{name!r}]", size, least=1) for name, size in n.items()}


def _routes(migration: Any, names: tuple[Hashable, ...]) -> dict[tuple[int, int], float]:
    """M for each pair of places, (source, destination)."""
    if not isinstance(migration, Mapping):
        migration = dict.fromkeys(permutations(names, 2), checks.number("migration", migration, least=0))
    routes = {}
    for route, rate in migration.items():
        is_pair = isinstance(route, tuple) and len(route) == 2 and route[0] != route[1]
        require(is_pair, f"a route of migration is a pair of different demes, (source, destination); got {route!r}")
        routes[_place(names, route[0]), _place(names, route[1])] = checks.number("migration", rate, least=0)
    return routes


def _without(argument: str, value: Any, deme: Hashable) -> Any:
    """An argument without what it says of a deme."""
    if not isinstance(value, Mapping):
        return value
    return {key: entry for key, entry in value.items() if deme not in (key if argument == "migration" else [key])}


def _shares(what: str, chances: Any, names: tuple[Hashable, ...], exactly: bool) -> dict[int, float]:
    """Chances by the place of a deme. They sum to exactly 1, or else to at most 1."""
    require(isinstance(chances, Mapping), f"{what} must be a mapping of deme to chance; got {chances!r}")
    shares = {_place(names, name): checks.number(f"{what}[{name!r}]", p, least=0) for name, p in chances.items()}
    total = sum(shares.values())
    wanted = "1" if exactly else "at most 1"
    require(exactly - 1e-9 <= total <= 1 + 1e-9, f"{what} must sum to {wanted}; it sums to {total:.12g}")
    return shares


def _all_counts(deme: StateSpace) -> list[Counts]:
    """The states of one deme, in the order of its generator."""
    return [deme.state(key).counts for key in deme.index]


def _frequencies(deme: StateSpace) -> np.ndarray:
    return np.array(_all_counts(deme)) / deme.n


def _acting(demes: list[StateSpace], factors: dict[int, sparse.sparray]) -> sparse.csr_array:
    """These matrices on their demes, while the other demes stay as they are."""
    parts = (factors.get(place, sparse.eye_array(len(deme.index))) for place, deme in enumerate(demes))
    return sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, format="csr"), parts))


def _migration_rates(demes: list[StateSpace], routes: dict[tuple[int, int], float]) -> sparse.csr_array:
    """The rates between joint states, given M for each pair of places, (source, destination)."""
    rates = sparse.csr_array((math.prod(len(deme.index) for deme in demes),) * 2)
    for (source, destination), rate in routes.items():
        for x, shares in enumerate(_frequencies(demes[source]).T):
            factors = {source: sparse.diags_array(shares), destination: introduction(demes[destination], x)}
            rates += rate / 2 * demes[destination].n * _acting(demes, factors)
    return rates


class _Joint:
    """Several laws on the joint states of demes. Each method changes one deme."""

    def __init__(self, laws: np.ndarray, demes: list[StateSpace]) -> None:
        self._demes = list(demes)
        # An axis for each deme, and a last one for the laws.
        self._chances = laws.T.reshape(*(len(deme.index) for deme in demes), -1)

    @property
    def laws(self) -> np.ndarray:
        return self._chances.reshape(-1, self._chances.shape[-1]).T

    def resize(self, place: int, size: int) -> None:
        """Keep a uniform subset, or add copies of uniform members."""
        before = self._demes[place]
        after = self._space(size, self._chances.size / len(before.index))
        newcomers = np.array(_all_counts(replace(before, n=max(size - before.n, 0))))

        def outcomes(counts: Counts) -> Iterator[tuple[Counts, float]]:
            if size <= before.n:
                return draws(counts, size)
            chances = multinomial(newcomers, np.array(counts) / before.n)
            return zip(map(tuple, (newcomers + counts).tolist()), chances.tolist(), strict=True)

        possible = np.flatnonzero(np.moveaxis(self._chances, place, 0).reshape(len(before.index), -1).any(axis=1))
        sources = _all_counts(before)
        columns = {counts: column for column, counts in enumerate(_all_counts(after))}
        self._chances = self._chances.take(possible, axis=place)
        self._apply(place, algebra.matrix_of([sources[row] for row in possible], columns, outcomes))
        self._demes[place] = after

    def introduce(self, place: int, new: int) -> None:
        self._apply(place, introduction(self._demes[place], new))

    def found(self, size: int, sources: dict[int, float]) -> None:
        """Add a last deme of so many copies, each from a deme that is drawn in proportion to these shares."""
        deme = self._space(size, self._chances.size)
        self._chances = self._chances[..., None, :]
        self._demes.append(deme)
        self._redraw(len(self._demes) - 1, sources)

    def pulse(self, place: int, sources: dict[int, float]) -> None:
        """Replace each individual, with these chances, by a copy from a source.

        While the sources stand still, that is migration for as long as leaves the right share unreplaced.
        """
        share = sum(sources.values())
        if share >= 1:
            self._redraw(place, sources)
        elif place in sources:
            # A copy of the deme stands still in its place.
            copy = len(self._demes)
            states = len(self._demes[place].index)
            checks.fits_in_memory("a deme's pulse into itself", 400.0 * self._chances.size * states, _ADVICE)
            self._chances = self._chances[..., None, :] * self._along(place, np.eye(states))[..., None]
            self._demes.append(self._demes[place])
            self.pulse(place, {copy if source == place else source: p for source, p in sources.items()})
            self.end(copy)
        elif share:
            rates = _migration_rates(self._demes, {(source, place): 2 * p / share for source, p in sources.items()})
            laws = algebra.evolved(algebra.generator_of(rates), self.laws, -math.log1p(-share))
            self._chances = laws.T.reshape(self._chances.shape)

    def end(self, place: int) -> None:
        self._chances = self._chances.sum(axis=place)
        del self._demes[place]

    def _space(self, size: int, others: float) -> StateSpace:
        """The states of a deme of this size, if the laws will fit with so many chances for each of them."""
        space = replace(self._demes[0], n=size)
        checks.fits_in_memory("the law during this change", 200.0 * others * space.size(), _ADVICE)
        return space

    def _along(self, place: int, table: np.ndarray) -> np.ndarray:
        """A table with its rows on the axis of a deme, and its columns after those of all demes."""
        return np.expand_dims(table, [other for other in range(len(self._demes)) if other != place])

    def _apply(self, place: int, matrix: sparse.csr_array) -> None:
        chances = np.moveaxis(self._chances, place, 0)
        moved = matrix.T @ chances.reshape(len(chances), -1)
        self._chances = np.moveaxis(moved.reshape(-1, *chances.shape[1:]), 0, place)

    def _redraw(self, place: int, sources: dict[int, float]) -> None:
        counts = np.array(_all_counts(self._demes[place]))
        mixture: Any = sum(share * self._along(d, _frequencies(self._demes[d])) for d, share in sources.items())
        checks.fits_in_memory("the newcomers' chances", 24.0 * mixture.size * len(counts), _ADVICE)
        newcomers = multinomial(counts, mixture / sum(sources.values()))
        axes = [*range(len(self._demes))]
        law = len(axes)
        new = len(axes) + 1
        kept = [*axes[:place], new, *axes[place + 1 :], law]
        self._chances = np.einsum(self._chances, [*axes, law], newcomers, [*axes, new], kept)
